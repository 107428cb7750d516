"""Reports go to stdout, notes and errors to stderr. Names from a model stay plain text in both."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.errors import printable
from tilewright.runtime.arguments import TensorInfo


def echo(text: str, end: str = "\n", err: bool = False) -> None:
    if stream := sys.stderr if err else sys.stdout:
        print(text, end=end, file=stream, flush=True)


def report(document: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    echo(json.dumps(document, allow_nan=False) if as_json else "\n".join(map(printable, lines)))


def note(message: str) -> None:
    echo("\n".join(map(printable, message.split("\n"))), err=True)


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def spell_type(dtype: np.dtype[Any], shape: Sequence[int | str] | None) -> str:
    """As `--input` takes it: `2x2xf32`. A dynamic size stands in brackets."""
    sizes = [str(size) if isinstance(size, int) else f"({size})" for size in shape or ()]
    return "x".join([*(["(any rank)"] if shape is None else sizes), DType.of(dtype).name])


def signature_lines(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> list[str]:
    sides = [("input ", inputs), ("output", outputs)]
    return [f"  {role} {t.name}: {spell_type(t.dtype, t.shape)}" for role, side in sides for t in side]


def tensor_record(tensor: TensorInfo) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": DType.of(tensor.dtype).name, "shape": tensor.shape}
