"""Get an exported program, in the ops that we define, from whatever form a model was given in."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from tilewright.base.errors import Error
from tilewright.frontend.torch.decompositions import decompositions


def exported(source: Any, example_inputs: Any = None) -> Any:
    """From a module, an exported program or a `.pt2` file."""
    if isinstance(source, Path):
        source = _load(source)
    elif isinstance(source, torch.nn.Module):
        source = _export(source, example_inputs)
    with _reported("PyTorch cannot rewrite the program in its core ops"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns of its own code.
        program = source.run_decompositions(dict(decompositions()))
    # Those of a loaded program are text alone, which tracing it again does not find.
    program._guards_code = list(dict.fromkeys([*source._guards_code, *program._guards_code]))
    return program


def _export(module: Any, example_inputs: Any) -> Any:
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
            return torch.export.export(module, positional, named)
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
