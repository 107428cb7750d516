"""Judge an output against the expected one."""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array, DType

RELATIVE_NORM = {"f64": 1e-4, "f32": 1e-4, "tf32": 4e-3, "f16": 4e-3, "bf16": 3e-2}
"""The compiler's promise for f32, and about four units in the last place for the narrow types."""


@dataclass(frozen=True)
class Comparison:
    matches: bool
    relative_error: float | None
    """In the Euclidean norm. None where there is no finite figure."""
    detail: str


def compare(actual: Array, expected: Array, precision: str | None = None, least: float = 0) -> Comparison:
    """`precision` is the one that the model was compiled with. The tolerance is at least `least`."""
    if actual.shape != expected.shape:
        return Comparison(False, None, f"its shape is {actual.shape}, but {expected.shape} is expected")
    tolerance = RELATIVE_NORM.get(DType.of(actual.dtype).name)
    if tolerance is None:
        wrong = np.asarray(actual != expected)
        detail = _first_wrong(actual, expected, wrong) if wrong.any() else "equal"
        return Comparison(not wrong.any(), None, detail)

    tolerance = max(tolerance, RELATIVE_NORM.get(precision or "", 0), least)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    wrong = np.asarray(~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
    if wrong.any():
        return Comparison(False, None, _first_wrong(actual, expected, wrong))
    ours, theirs = np.where(finite, ours, 0), np.where(finite, theirs, 0)
    # Scaled to at most 1, so that the squares in the norms cannot overflow.
    scale = max(np.abs(ours).max(initial=0), np.abs(theirs).max(initial=0)) or 1
    difference = np.abs(ours / scale - theirs / scale)
    distance, size = _norm(difference), _norm(theirs / scale)
    error = distance / size if size else math.inf if distance else 0.0
    detail = f"relative error {error:.2g}"
    if error > tolerance:
        detail += f", above {tolerance:.2g}; at worst {_element(actual, expected, difference)}"
    return Comparison(error <= tolerance, error if math.isfinite(error) else None, detail)


def compare_each(actual: Array, expected: Array, *_: object, rtol: float, atol: float) -> Comparison:
    """Each float may differ by `atol`, and by `rtol` of the expected value."""
    if actual.shape != expected.shape or not DType.of(actual.dtype).is_float:
        return compare(actual, expected)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    wrong, whole = (
        np.asarray(~np.isclose(ours, theirs, rtol, atol, equal_nan=True)),
        compare(actual, expected),
    )
    if not wrong.any():
        return Comparison(True, whole.relative_error, "every element is within the tolerance")
    with np.errstate(invalid="ignore"):
        excess = np.where(
            wrong, np.nan_to_num(np.abs(ours - theirs) - rtol * np.abs(theirs), nan=np.inf), -np.inf
        )
    detail = f"{wrong.sum()} of {wrong.size} values differ; at worst {_element(actual, expected, excess)}"
    return Comparison(False, whole.relative_error, detail)


def _norm(values: Array) -> float:
    """Not `linalg.norm`: the threads of a BLAS would go on spinning, and disturb a timing that follows."""
    return math.sqrt(np.square(values).sum())


def _first_wrong(actual: Array, expected: Array, wrong: Array) -> str:
    return f"{wrong.sum()} of {wrong.size} values differ; first {_element(actual, expected, wrong)}"


def _element(actual: Array, expected: Array, badness: Array) -> str:
    index = tuple(map(int, np.unravel_index(badness.argmax(), actual.shape)))
    return f"{list(index)} is {actual[index]!s}, but {expected[index]!s} is expected"
