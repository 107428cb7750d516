"""JAX's custom calls to LAPACK, to the solvers of GPUs, and to XLA's own for TPUs.

A last result `info` is 0 for each matrix where the method succeeded. JAX turns the others' results into NaN.
LAPACK's options are letters, which come as their codes.
"""

from functools import reduce
from operator import and_

from tilewright.base.dtypes import DType
from tilewright.frontend.stablehlo.ops.linear_algebra import matrix_op, square, triangular_solve
from tilewright.frontend.stablehlo.registry import Node, hlo_op
from tilewright.ir.composites import where, widened
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.linear_algebra import elimination, householder, jacobi, tridiagonal
from tilewright.ir.composites.linear_algebra.elements import (
    Matrix,
    each,
    like,
    parts,
    real,
    rough_size,
    select,
)
from tilewright.ir.composites.linear_algebra.matrices import (
    adjoint,
    column_numbers,
    diagonal,
    first_row_where,
    flipped,
    identity,
    lower_triangle,
    row_numbers,
    symmetric,
)
from tilewright.ir.composites.mathematics import equal, is_finite, is_nan
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

Results = list[Tensor | Complex]
COMPLEX_ROUTINES = {"orgqr": "ungqr", "syevd": "heevd"}


def _lapack(*routines: str) -> list[str]:
    names = [kind + name for name in routines for kind in "sd"]
    names += [kind + COMPLEX_ROUTINES.get(name, name) for name in routines for kind in "cz"]
    return [f"@lapack_{name}_ffi" for name in names]


def _gpu(*routines: str) -> list[str]:
    return [f"@{vendor}solver_{routine}_ffi" for routine in routines for vendor in ("cu", "hip")]


def _letter(code: int, allowed: str) -> str:
    check(code in allowed.encode(), f"an option is {code}, which is the code of none of '{allowed}'")
    return chr(code)


def _vector(column: Matrix) -> Matrix:
    return each(column, lambda part: part.reshape(column.shape[:-1]))


def _column(vector: Matrix) -> Matrix:
    return each(vector, lambda part: part.reshape((*vector.shape, 1)))


def _info(failed: Tensor) -> Tensor:
    """From a column: the first row that failed, counted from 1."""
    first = first_row_where(failed)
    return where(equal(first, DType.i64.highest), 0, first + 1).cast(DType.i32).reshape(failed.shape[:-2])


def _is_all_finite(a: Tensor | Complex) -> Tensor:
    return reduce(and_, map(is_finite, parts([a]))).reduce("min", [-2, -1])


@matrix_op(*_lapack("potrf"), *_gpu("potrf"))
def cholesky(x: Matrix, *, uplo: int = ord("L"), lower: bool = True) -> Results:
    """As with JAX's LAPACK, a NaN that is given spreads, but is no failure."""
    upper = _letter(uplo, "LU") == "U" or not lower
    a = flipped(square(x), upper)
    factor = elimination.cholesky(a)
    failed = is_nan(diagonal(real(factor))) & _is_all_finite(lower_triangle(a))
    return [flipped(select(row_numbers(a) >= column_numbers(a), factor, a), upper), _info(failed)]


@matrix_op(*_lapack("trsm"))
def solve_triangular(a: Matrix, b: Matrix, *, side: int, uplo: int, trans_x: int, diag: int) -> Matrix:
    return triangular_solve(
        a,
        b,
        left_side=_letter(side, "LR") == "L",
        lower=_letter(uplo, "LU") == "L",
        unit_diagonal=_letter(diag, "NU") == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[_letter(trans_x, "NTC")],
    )


@matrix_op(*_lapack("getrf"), *_gpu("getrf"))
def lu(a: Matrix) -> Results:
    factors, swaps = elimination.lu(a)
    return [factors, _vector(swaps + 1).cast(DType.i32), _info(equal(rough_size(diagonal(factors)), 0))]


@matrix_op("@LuDecomposition")
def lu_with_permutation(a: Matrix) -> Results:
    factors, swaps = elimination.lu(each(a, widened))
    order = elimination.permutation(swaps, a.shape[-2])
    return [factors.cast(a.dtype), _vector(swaps).cast(DType.i32), _vector(order).cast(DType.i32)]


@hlo_op("@cu_lu_pivots_to_permutation", "@hip_lu_pivots_to_permutation")
def pivots_to_permutation(swaps: Tensor, *, node: Node) -> Tensor:
    order = elimination.permutation(_column(swaps).cast(DType.i64), node.sizes_of(0)[-1])
    return _vector(order).cast(node.dtype)


@matrix_op(*_lapack("geqrf"), *_gpu("geqrf"), "@Qr")
def reflections(a: Matrix) -> Results:
    factors, taus = householder.reflections(each(a, widened))
    return [factors.cast(a.dtype), _vector(taus).cast(a.dtype)]


@matrix_op(*_lapack("orgqr"), *_gpu("orgqr"), "@ProductOfElementaryHouseholderReflectors")
def product_of_reflections(factors: Matrix, taus: Matrix) -> Matrix:
    wide = each(factors, widened)
    q = householder.times_q(wide, _column(each(taus, widened)), identity(wide, *wide.shape[-2:]))
    return q.cast(factors.dtype)


def _eigen(x: Matrix, lower: bool) -> Results:
    a = symmetric(adjoint(square(x), not lower))
    values, vectors = jacobi.eigenpairs(a)
    return [vectors, values, _info(~_is_all_finite(a))]


@matrix_op(*_lapack("syevd"), *_gpu("syevd"))
def eigh(
    x: Matrix, *, mode: int = ord("V"), uplo: int = ord("L"), lower: bool = True, algorithm: int = 0
) -> Results:
    """Every mode gets the vectors, and every algorithm is Jacobi's."""
    return _eigen(x, lower and _letter(uplo, "LU") == "L")


@matrix_op("@Eigh")
def xla_eigh(x: Matrix, *, backend_config: str) -> Results:
    """The options are the triangle, whether to sort, and two that end the iteration early."""
    return _eigen(x, backend_config.split(",")[0] == "1")[:2]


def _svd(a: Matrix, node: Node, full: bool, vectors: bool) -> tuple[Matrix, Tensor, Matrix, Matrix, Tensor]:
    """The first result is the space that the library worked in."""
    if vectors:
        u, values, vt = jacobi.singular_triples(a, full)
    else:
        values = jacobi.singular_values(a)
        u, vt = (like(a, a.builder.scalar(0, a.dtype).broadcast_to(node.sizes_of(index))) for index in (2, 3))
    return a, values, u, vt, _info(~_is_all_finite(a))


@matrix_op(*_lapack("gesdd", "gesvd"))
def svd(a: Matrix, *, node: Node, mode: int) -> Results:
    return [*_svd(a, node, _letter(mode, "ASN") == "A", chr(mode) != "N")]


@matrix_op(*_gpu("gesvd"), "@hipsolver_gesdd_ffi")
def gpu_svd(a: Matrix, *, node: Node, full_matrices: bool, compute_uv: bool, transposed: bool) -> Results:
    """A `transposed` call reads and writes by rows, so that only the places of the factors change."""
    space, values, u, vt, info = _svd(a, node, full_matrices, compute_uv)
    return [space, values, vt, u, info] if transposed and compute_uv else [space, values, u, vt, info]


@matrix_op(*_gpu("gesvdj"))
def gpu_jacobi_svd(a: Matrix, *, node: Node, full_matrices: bool, compute_uv: bool) -> Results:
    space, values, u, vt, info = _svd(a, node, full_matrices, compute_uv)
    return [space, values, u, adjoint(vt, compute_uv), info]


@hlo_op("@lapack_sgtsv_ffi", "@lapack_dgtsv_ffi", "@cusparse_gtsv2_ffi")
def solve_tridiagonal(below: Tensor, middle: Tensor, above: Tensor, b: Tensor, *, node: Node) -> list[Tensor]:
    """LAPACK's first three results are the space that it worked in."""
    solution, pivots = tridiagonal.solve(_column(below), _column(middle), _column(above), b)
    if len(node.op.results) == 1:
        return [solution]
    return [below, middle, above, solution, _info(equal(pivots, 0))]
