"""The special functions. They are computed in f64, whatever their type."""

import math
from collections.abc import Callable
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.frontend.torch.ops.elementary import unary
from tilewright.frontend.torch.registry import Node, pointwise
from tilewright.frontend.torch.special import bessel, error_function, gamma
from tilewright.ir.composites import where
from tilewright.ir.composites.mathematics import absolute, equal, exp, is_infinite, sin
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor

Function = Callable[[Tensor], Tensor]


def _in_f64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*(x.cast(DType.f64) for x in operands))


def _f32_only(function: Function, x: Tensor) -> Tensor:
    check(
        x.dtype is not DType.f64,
        "PyTorch's own f64 result has only six right digits, which ours would not match",
    )
    return function(x.cast(DType.f64))


def _modified_bessel(x: Tensor, order: int) -> Tensor:
    """As in PyTorch, it overflows where the exponential does."""
    return exp(absolute(x)) * bessel.scaled_i(x.cast(DType.f64), order).cast(x.dtype)


unary(
    {
        "erfc": _in_f64(error_function.erfc),
        "erfinv": _in_f64(error_function.erfinv),
        "special_erfcx": _in_f64(error_function.erfcx),
        "special_ndtri": _in_f64(error_function.ndtri),
        "lgamma": _in_f64(gamma.log_gamma),
        "digamma": _in_f64(gamma.digamma),
        "i0": partial(_modified_bessel, order=0),
        "special_i1": partial(_modified_bessel, order=1),
        "special_airy_ai": partial(_f32_only, bessel.airy),
        "special_spherical_bessel_j0": lambda x: where(is_infinite(x), 0, where(equal(x, 0), 1, sin(x) / x)),
    }
)
for _n in (0, 1):
    unary(
        {
            f"special_i{_n}e": _in_f64(partial(bessel.scaled_i, order=_n)),
            f"special_modified_bessel_i{_n}": partial(_modified_bessel, order=_n),
            f"special_modified_bessel_k{_n}": _in_f64(partial(bessel.k, order=_n)),
            f"special_scaled_modified_bessel_k{_n}": _in_f64(partial(bessel.k, order=_n, scaled=True)),
            f"special_bessel_j{_n}": partial(_f32_only, partial(bessel.j, order=_n)),
            f"special_bessel_y{_n}": partial(_f32_only, partial(bessel.y, order=_n)),
        }
    )


@pointwise("polygamma")
def polygamma(order: int, x: Tensor, *, node: Node) -> Tensor:
    check(isinstance(order, int), "the order must be known when compiling")
    wide, s = x.cast(DType.f64), node.tensor(order + 1, DType.f64)
    if order == 0:
        return gamma.digamma(wide)
    if order > 1:
        factorial = exp(node.tensor(math.lgamma(order + 1), x.dtype))
        return gamma.zeta(s, wide).cast(x.dtype) * (factorial if order % 2 else -factorial)
    result = gamma.zeta_of_positive(s, where(x < 0.5, 1 - wide, wide))
    sine = sin(math.pi * x).cast(DType.f64)  # Rounded as PyTorch's is, which keeps the poles finite.
    return where(x < 0.5, math.pi**2 / (sine * sine) - result, where(is_infinite(x), 0, result))


pointwise("special_zeta", "special_zeta.other_scalar", "special_zeta.self_scalar", operands=2)(
    _in_f64(gamma.zeta)
)
pointwise("igamma", operands=2)(_in_f64(partial(gamma.incomplete_gamma, upper=False)))
pointwise("igammac", operands=2)(_in_f64(partial(gamma.incomplete_gamma, upper=True)))
