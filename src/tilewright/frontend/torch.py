"""The PyTorch front end: PyTorch's own exporter writes the model as ONNX, in memory."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch.utils._pytree import tree_map_only

from tilewright.base.errors import Error
from tilewright.frontend.shapes import MAX_SIZE

ASSUMED_LOWEST = 2
"""The exporter takes every dynamic size for at least this, but PyTorch lets such a size be 0 or 1."""


def to_onnx(source: Any, example_inputs: Any = None) -> tuple[onnx.ModelProto, dict[str, range]]:
    """A module, an exported program or a `.pt2` file, with the sizes that each symbol was exported for."""
    if isinstance(source, Path):
        source = _load(source)
    elif isinstance(source, torch.nn.Module):
        source = export(source, example_inputs)
    with _reported("PyTorch cannot write the model as ONNX"):
        converted = torch.onnx.export(source, dynamo=True, verbose=False)
    signature = converted.exported_program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()]:
        raise Error(
            f"the model changes {', '.join(map(repr, changed))} in place, which inference cannot do: "
            "call eval() on it, and return new tensors"
        )
    model = converted.model_proto
    named = {size.dim_param for value in model.graph.input for size in value.type.tensor_type.shape.dim}
    limits = converted.exported_program.range_constraints
    return model, {str(symbol): _sizes(limit) for symbol, limit in limits.items() if str(symbol) in named}


def export(module: Any, example_inputs: Any, dynamic_shapes: Any = None) -> Any:
    """The module as it computes after `eval()`. It is left in the mode that it was in."""
    if example_inputs is None:
        raise Error("a torch.nn.Module needs example_inputs: a tuple of its arguments, or a dict of them")
    given = tree_map_only(np.ndarray, torch.tensor, example_inputs)
    positional, named = tuple(given) if isinstance(given, tuple | list) else (given,), {}
    if isinstance(given, Mapping):
        positional, named = (), dict(given)
    # The exporter takes a tensor that is passed twice for one input.
    positional, named = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (positional, named))
    training = [part for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        with _reported("PyTorch cannot export the module"), torch.no_grad():
            return torch.export.export(module, positional, named, dynamic_shapes=dynamic_shapes)
    finally:
        for part in training:
            part.training = True


def _load(path: Path) -> Any:
    try:
        file = path.open("rb")
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    with file:
        if not zipfile.is_zipfile(file):
            raise Error(f"'{path}' was not written by torch.export.save, or it is truncated")
        file.seek(0)
        with _reported(f"PyTorch cannot load '{path}' as an exported program"):
            return torch.export.load(file)


def _sizes(limit: Any) -> range:
    low = 0 if limit.lower <= ASSUMED_LOWEST else int(limit.lower)
    return range(low, int(min(limit.upper, MAX_SIZE)) + 1)


@contextmanager
def _reported(what: str) -> Iterator[None]:
    """PyTorch raises errors of any class, and wraps the one that says why in pages of advice."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise Error(f"{what}: {reason or type(cause).__name__}") from error
