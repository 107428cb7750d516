"""`torch.linalg`, with LAPACK's conventions: pivots count from 1, and `info` is the step that failed."""

from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import maximum, minimum
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.ir.composites import matmul, where
from tilewright.ir.composites.linear_algebra import elimination, householder, jacobi
from tilewright.ir.composites.linear_algebra.exponential import exponential
from tilewright.ir.composites.linear_algebra.matrices import (
    column_numbers,
    diagonal,
    first_row_where,
    flipped,
    identity,
    lower_triangle,
    row_numbers,
    symmetric,
    upper_triangle,
)
from tilewright.ir.composites.mathematics import equal
from tilewright.ir.composites.resampling import along
from tilewright.ir.control import require
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise

SINGULAR = "the matrix must not be singular"
INDEFINITE = "the matrix must be positive definite"
ARBITRARY_SIGNS = "the signs of its vectors would differ from PyTorch's"


def _require_all(condition: Tensor, reason: str) -> None:
    require(condition.reduce("min", range(condition.rank)), reason)


def _info(failed: Tensor, check_errors: bool, reason: str) -> Tensor:
    """From a column that tells which steps failed."""
    if check_errors:
        _require_all(~failed, reason)
    first = first_row_where(failed)
    return where(first < failed.shape[-2], first + 1, 0)


@aten_op("_linalg_check_errors")
def check_info(info: Tensor, name: str, *, is_matrix: bool) -> None:
    _require_all(equal(info, 0), f"{name}: {INDEFINITE if 'cholesky' in name else SINGULAR}")


@aten_op("higher_order.with_effects")
def check_in_order(op: Any, *arguments: Any, node: Node, **named: Any) -> list[Tensor | None]:
    """PyTorch wraps an op that has effects. The first result is an empty token, for the next such op."""
    check(op is torch.ops.aten._linalg_check_errors.default, f"{op} has side effects")
    check_info(*arguments, **named)
    return [node.builder.iota(0), None]


@aten_op("linalg_cholesky_ex")
def cholesky_with_info(a: Tensor, *, upper: bool, check_errors: bool) -> list[Tensor]:
    """At a pivot that is not positive, LAPACK stores it and stops."""
    a = flipped(a, upper)
    factor, columns = elimination.cholesky(a), column_numbers(a)
    info = _info(~(diagonal(factor) > 0), check_errors, INDEFINITE)
    is_done = equal(info, 0) | (columns < info - 1)
    pivots = a - where(is_done, factor * factor, 0).reduce("add", [-1])
    rest = where(equal(columns, info - 1) & equal(row_numbers(a), columns), pivots, lower_triangle(a))
    return [flipped(where(is_done, factor, rest), upper), info]


@aten_op("cholesky")
def cholesky(a: Tensor, upper: bool) -> Tensor:
    return cholesky_with_info(a, upper=upper, check_errors=True)[0]


@aten_op("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool, *, node: Node) -> Tensor:
    factor = flipped(factor, upper)
    half = elimination.solve_triangular(factor, b.broadcast_to(node.shape), lower=True)
    return elimination.solve_triangular(flipped(factor), half, lower=False)


@aten_op("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    _require_all(~equal(diagonal(factor), 0), SINGULAR)
    ones = identity(factor, *factor.shape[-2:])
    inverse = elimination.solve_triangular(flipped(factor, upper), ones, lower=True)
    return matmul(flipped(inverse), inverse)


@aten_op("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool, unitriangular: bool, node: Node
) -> Tensor:
    a, b = (flipped(x.cast(node.dtype), not left) for x in (a, b.broadcast_to(node.shape)))
    return flipped(elimination.solve_triangular(a, b, upper != left, unitriangular), not left)


@aten_op("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool, transpose: bool, unitriangular: bool, *, node: Node
) -> list[Tensor]:
    b = b.broadcast_to(node.shape)
    solution = elimination.solve_triangular(flipped(a, transpose), b, upper == transpose, unitriangular)
    return [solution, a.broadcast_to((*node.shape[:-2], *a.shape[-2:]))]


def _lu(a: Tensor, check_errors: bool) -> tuple[Tensor, Tensor, Tensor]:
    factors, swaps = elimination.lu(a)
    return factors, swaps, _info(equal(diagonal(factors), 0), check_errors, SINGULAR)


@aten_op("linalg_lu_factor_ex")
def lu_factor(a: Tensor, *, pivot: bool, check_errors: bool) -> list[Tensor]:
    check(pivot, "it needs pivot=True")
    factors, swaps, info = _lu(a, check_errors)
    return [factors, swaps + 1, info]


def _swaps(pivots: Tensor, factors: Tensor) -> Tensor:
    swaps = along(pivots.cast(DType.i64), 1) - 1
    _require_all((swaps >= 0) & (swaps < factors.shape[-2]), "a pivot must be the number of a row, from 1")
    return swaps


def _permutation_matrix(swaps: Tensor, factors: Tensor) -> Tensor:
    return equal(row_numbers(factors), flipped(elimination.permutation(swaps, factors.shape[-2])))


def _triangles(factors: Tensor) -> list[Tensor]:
    count = minimum(*factors.shape[-2:])
    lower = where(equal(row_numbers(factors), column_numbers(factors)), 1, lower_triangle(factors))
    return [
        lower.slice(factors.rank - 1, 0, count),
        upper_triangle(factors).slice(factors.rank - 2, 0, count),
    ]


@aten_op("linalg_lu")
def lu(a: Tensor, *, pivot: bool) -> list[Tensor]:
    check(pivot, "it needs pivot=True")
    factors, swaps = elimination.lu(a)
    return [_permutation_matrix(swaps, factors), *_triangles(factors)]


@aten_op("lu_unpack")
def lu_unpack(factors: Tensor, pivots: Tensor, with_data: bool, with_pivots: bool) -> list[Tensor]:
    empty = factors.builder.iota(0)
    order = _permutation_matrix(_swaps(pivots, factors), factors) if with_pivots else empty
    return [order, *(_triangles(factors) if with_data else [empty, empty])]


def _solved(factors: Tensor, swaps: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    return flipped(elimination.lu_solve(factors, swaps, flipped(b, not left), adjoint == left), not left)


@aten_op("linalg_lu_solve")
def lu_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool, adjoint: bool, node: Node) -> Tensor:
    return _solved(factors, _swaps(pivots, factors), b.broadcast_to(node.shape), left, adjoint)


@aten_op("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, *, left: bool, check_errors: bool, node: Node) -> list[Tensor]:
    """`b` may be a vector, or one for each matrix."""
    factors, swaps, info = _lu(a, check_errors)
    b = b.broadcast_to(node.shape)
    b = along(b, 1) if b.rank < a.rank else b
    return [_solved(factors, swaps, b, left, False), factors, swaps + 1, info]


@aten_op("linalg_inv_ex")
def inverse(a: Tensor, *, check_errors: bool) -> list[Tensor]:
    factors, swaps, info = _lu(a, check_errors)
    return [elimination.lu_solve(factors, swaps, identity(a, *a.shape[-2:])), info]


def _signed_pivots(a: Tensor, node: Node) -> list[Tensor]:
    """And the factors and pivots. For a contiguous matrix, PyTorch's gradient expects its transpose's."""
    factors, swaps = elimination.lu(flipped(a, is_contiguous_or_false(node.example(0))))
    return [elimination.signed_pivots(factors, swaps), factors, swaps + 1]


@aten_op("_linalg_det")
def determinant(a: Tensor, *, node: Node) -> list[Tensor]:
    values, *others = _signed_pivots(a, node)
    return [values.reduce("mul", [-2]), *others]


@aten_op("_linalg_slogdet")
def log_determinant(a: Tensor, *, node: Node) -> list[Tensor]:
    values, *others = _signed_pivots(a, node)
    signs = (values > 0).cast(a.dtype) - (values < 0).cast(a.dtype)
    logarithms = elementwise("log", elementwise("abs", values))
    return [signs.reduce("mul", [-2]), logarithms.reduce("add", [-2]), *others]


@aten_op("geqrf")
def reflections(a: Tensor) -> list[Tensor]:
    return list(householder.reflections(a))


@aten_op("linalg_householder_product")
def householder_product(factors: Tensor, taus: Tensor) -> Tensor:
    return householder.times_q(factors, along(taus, 1), identity(factors, *factors.shape[-2:]))


@aten_op("ormqr")
def times_q(factors: Tensor, taus: Tensor, b: Tensor, left: bool, transpose: bool) -> Tensor:
    product = householder.times_q(factors, along(taus, 1), flipped(b, not left), transpose == left)
    return flipped(product, not left)


@aten_op("linalg_qr")
def qr(a: Tensor, mode: str) -> list[Tensor]:
    factors, taus = householder.reflections(a)
    rows = a.shape[-2]
    count = rows if mode == "complete" else minimum(*a.shape[-2:])
    q = a.builder.iota(0) if mode == "r" else householder.times_q(factors, taus, identity(a, rows, count))
    return [q, upper_triangle(factors).slice(a.rank - 2, 0, count)]


@aten_op("linalg_matrix_exp")
def matrix_exponential(a: Tensor) -> Tensor:
    check(a.dtype is a.dtype.computed_as, f"it does not take {a.dtype}")
    return elementwise("exp", a) if a.shape[-1] == 1 else exponential(a)


def _without_nan(a: Tensor) -> Tensor:
    _require_all(equal(a, a), "the matrix must not hold a NaN")
    return a


@aten_op("_linalg_eigh")
def eigenvalues(a: Tensor, triangle: str, with_vectors: bool, *, node: Node) -> list[Tensor | None]:
    check(not node.is_used(1), ARBITRARY_SIGNS)
    return [jacobi.eigenvalues(_without_nan(symmetric(flipped(a, triangle.upper() == "U")))), None]


@aten_op("_linalg_svd")
def singular_values(
    a: Tensor, full: bool, with_vectors: bool, *, driver: str | None, node: Node
) -> list[Tensor | None]:
    check(not with_vectors or not (node.is_used(0) or node.is_used(2)), ARBITRARY_SIGNS)
    empty = None if with_vectors else a.builder.iota(0)
    return [empty, jacobi.singular_values(_without_nan(a)), empty]


@aten_op("linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(
    a: Tensor, *, atol: Tensor | None, rtol: Tensor | None, hermitian: bool, node: Node
) -> Tensor:
    absolute = node.tensor(0 if atol is None else atol, DType.f64)
    usual = node.tensor(maximum(*a.shape[-2:]), DType.f64) * torch.finfo(node.result.dtype).eps
    relative = where(absolute > 0, 0, usual) if rtol is None else rtol.cast(DType.f64)
    a = _without_nan(symmetric(a) if hermitian else a)
    return jacobi.pseudo_inverse(a, along(absolute, 2), along(relative, 2))
