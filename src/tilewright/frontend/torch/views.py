"""Which nodes share memory with their first argument."""

import operator
from typing import Any

import torch


def is_view(node: Any) -> bool:
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return is_view(node.args[0])
    if node.target is torch.ops.aten._unsafe_view.default:
        return True
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)
