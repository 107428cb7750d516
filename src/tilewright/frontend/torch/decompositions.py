"""The ops that PyTorch rewrites in simpler ones before we see them: those that we have no definition for."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table

from tilewright.frontend.torch.importer import op_name
from tilewright.frontend.torch.registry import DECOMPOSED, DEFINITIONS


@cache
def decompositions() -> Mapping[Any, Any]:
    chosen = {op: rule for op, rule in decomposition_table.items() if op_name(op) in DECOMPOSED}
    table = {**torch.export.default_decompositions().materialize(), **chosen}
    return {op: rule for op, rule in table.items() if op_name(op) not in DEFINITIONS}
