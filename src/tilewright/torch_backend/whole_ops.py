"""Keep ops whole that PyTorch would rewrite while it traces, before any table of decompositions is asked.

Its rewriting of interpolation indexes element by element and rounds differently from eager mode, and that of
the multilabel margin loss is wrong. The exporter suspends such kernels in the same way.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from tilewright.frontend.torch.registry import DEFINITIONS

REWRITING = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@contextmanager
def whole_ops() -> Iterator[None]:
    before = {op: dict(op.py_kernels) for op in _kernels()}
    try:
        for op, ours in _kernels().items():
            _set_kernels(op, {key: each for key, each in before[op].items() if key not in REWRITING} | ours)
        yield
    finally:
        for op, kernels in before.items():
            _set_kernels(op, kernels)


def _set_kernels(op: Any, kernels: Mapping[Any, Any]) -> None:
    op.py_kernels.clear()
    op.py_kernels.update(kernels)
    op._dispatch_cache.clear()


@cache
def _kernels() -> dict[Any, dict[Any, Any]]:
    """For each op, what stands in for those of PyTorch's C++ kernels that take no symbolic sizes."""
    aten = torch.ops.aten
    kernels: dict[Any, dict[Any, Any]] = {aten.multilabel_margin_loss_forward.default: {}}
    for name in (name.removesuffix(".vec") for name in DEFINITIONS if "upsample" in name and ".vec" in name):
        op = getattr(aten, name)
        kernels[op.default] = {}
        kernels[op.vec] = dict.fromkeys(REWRITING, partial(_with_sizes, op.default))
        kernels[getattr(aten, f"{name}_backward").default] = {DispatchKey.Meta: _empty_gradient}
    return kernels


def _with_sizes(op: Any, x: Any, sizes: Any, *others: Any) -> Any:
    *aligned, scales = others
    return op(x, upsample_compute_output_size(x.shape, sizes, scales), *aligned, *scales or ())


def _empty_gradient(gradient: Any, sizes: Any, shape: Any, *_: Any) -> Any:
    layout = suggest_memory_format(gradient)
    return torch.empty(shape, dtype=gradient.dtype, device=gradient.device, memory_format=layout)
