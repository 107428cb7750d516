"""Elementwise ops at the values and types that `op_db` does not sample."""

import math
from functools import partial

import pytest
from support.torch_functions import assert_like_eager, compiled, torch

import tilewright as tw

F = torch.nn.functional
EDGES = [0.0, 1e-40, 1e-20, 1e-8, 0.3, 0.5, 1.0, 2.0, 2.5, 8.0, 30.0, 200.0, 1e20, 3e38, math.inf]
TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-11}


def edges(dtype=torch.float32):
    return torch.tensor([*EDGES, *(-x for x in EDGES), math.nan], dtype=dtype)


def pairs(values):
    return [each.contiguous() for each in torch.cartesian_prod(values, values).T]


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def test_unary_functions_at_the_edges():
    functions = named(
        torch, "sign frac trunc round rsqrt exp2 expm1 log1p log2 log10 asinh angle signbit logit"
    )
    functions |= named(torch, "isposinf isneginf nan_to_num")
    functions |= named(
        F, "softplus logsigmoid elu selu celu hardswish hardsigmoid hardshrink leaky_relu mish"
    )
    functions |= {f"power {n}": partial(torch.pow, exponent=n) for n in (0, 0.5, -0.5, 3, -2, 1.75)}
    functions |= {
        "small constant": lambda x: x * 0 + 1e-8,
        "chained clamps": lambda x: x.clamp(0, 1).clamp(2, 3),
        "crossed clamp": lambda x: x.clamp(3, 1),
        "decimals": lambda x: x.round(decimals=-1),
        "fraction": lambda x: x.frexp()[0],
        "exponent": lambda x: x.frexp()[1],
        "whole logarithm": lambda x: x.log2().floor(),
        "bytes": lambda x: x.view(torch.uint8),
        "far exponent": lambda x: torch.ldexp(x, torch.tensor(140)),
    }
    assert_like_eager(functions, edges(), rtol=2e-6, atol=1e-44)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_binary_functions_at_the_edges(dtype):
    functions = named(
        torch, "atan2 hypot logaddexp logaddexp2 fmax fmin maximum xlogy heaviside floor_divide"
    )
    assert_like_eager(functions, *pairs(edges(dtype)), rtol=TOLERANCE[dtype], atol=1e-37)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_exact_functions_keep_every_bit(dtype):
    def bits(function):
        return lambda x, y: function(x, y).nan_to_num(7).view(torch.int16)

    functions = {name: bits(each) for name, each in named(torch, "nextafter copysign").items()}
    assert_like_eager(functions, *pairs(edges(dtype)))


def test_integers_never_pass_through_floats():
    x, y = pairs(torch.tensor([1, -1, 2, -7, 12, 63, 64, 2**24 + 1, -(2**53) - 1, 2**62 + 6]))
    functions = named(torch, "floor_divide remainder fmod gcd lcm bitwise_left_shift bitwise_right_shift")
    functions |= {
        "trunc": partial(torch.div, rounding_mode="trunc"),
        "power": lambda x, y: x ** (y % 5),
        "clamp": lambda x, y: x.clamp(max=2**53 + 1),
        "narrow": lambda x, y: x.to(torch.uint8) * 3 // 2 + y.to(torch.int8),
        "boolean sum": lambda x, y: (x > 2) + (y > 2),
        "boolean product": lambda x, y: (x > 2) * (y > 2) + 1,
        "linspace": lambda x, y: torch.linspace(-3.7, 50, 9, dtype=torch.int64),
    }
    assert_like_eager(functions, x, y)


def test_integer_division_by_zero_is_an_error():
    x = torch.tensor([4, 5])
    with pytest.raises(tw.Error, match="divided by zero"):
        compiled({"remainder": torch.remainder}, x, x + 1)(x, x - 4)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_special_functions(dtype):
    steps = torch.linspace(-12.03, 12, 200, dtype=dtype)
    x = torch.cat([edges(dtype), steps, steps / 12.1, 1 - 2.0 ** -torch.arange(1, 24)])
    functions = named(torch.special, "erfc erfcx erfinv ndtri log_ndtr i0 i0e i1 i1e spherical_bessel_j0")
    functions |= named(torch.special, "modified_bessel_k0 scaled_modified_bessel_k1")
    assert_like_eager(functions, x, rtol=TOLERANCE[dtype], atol=1e-37)
    functions = named(torch, "lgamma digamma") | {n: partial(torch.polygamma, n) for n in (1, 2, 5)}
    assert_like_eager(functions, x, rtol=max(TOLERANCE[dtype] * 5, 1e-9), atol=TOLERANCE[dtype])


def test_oscillating_functions():
    functions = named(torch.special, "bessel_j0 bessel_j1 bessel_y0 bessel_y1 airy_ai")
    x = torch.cat([torch.linspace(-20, 20, 301), torch.tensor([0, 1e-10, math.inf, -math.inf, math.nan])])
    assert_like_eager(functions, x, rtol=1e-5, atol=1e-5)
    with pytest.raises(tw.Error, match="six right digits"):
        compiled(functions, x.double())


def test_incomplete_gamma_and_zeta():
    values = [-2.25, -1, 0, 1e-5, 0.01, 0.7, 1, 1.9, 2, 2.1, 3, 7, 19, 21, 60, 1000, 1040, math.inf, math.nan]
    functions = named(torch.special, "gammainc gammaincc zeta")
    assert_like_eager(functions, *pairs(torch.tensor(values, dtype=torch.float64)), rtol=1e-8, atol=1e-300)


def test_polynomials():
    x = torch.tensor([-3, -1, -0.6, 0, 0.3, 1, 1.5], dtype=torch.float64)[:, None]
    degree = torch.tensor([-1, 0, 1, 2, 5.5, 9, 10, 40], dtype=torch.float64)
    names = (
        "chebyshev_polynomial_t chebyshev_polynomial_v shifted_chebyshev_polynomial_w hermite_polynomial_h"
    )
    functions = named(torch.special, f"{names} laguerre_polynomial_l legendre_polynomial_p")
    functions["fixed degree"] = lambda x, _: torch.special.chebyshev_polynomial_u(x, 4)
    assert_like_eager(functions, x, degree, rtol=1e-10, atol=1e-12)


def test_sizes_as_numbers():
    functions = {
        "power": lambda x: x ** x.shape[0],
        "remainder": lambda x: (x * 99).long() % x.shape[0],
        "clamp": lambda x: x.clamp(max=1 / x.shape[0]),
        "arange": lambda x: torch.arange(2, 3 * x.shape[0], 2),
    }
    model = compiled(functions, torch.rand(4), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert_like_eager(functions, torch.rand(7), rtol=1e-6, model=model)


def test_gradients():
    functions = [
        F.gelu,
        partial(F.gelu, approximate="tanh"),
        F.silu,
        F.mish,
        F.relu,
        F.relu6,
        F.elu,
        F.softplus,
    ]
    functions += [
        F.hardswish,
        F.softshrink,
        torch.tanh,
        torch.sigmoid,
        torch.erfc,
        lambda x: (x * x).lgamma(),
    ]
    x = torch.linspace(-7, 7, 50).repeat(len(functions), 1).requires_grad_()

    def loss(x):
        return sum(function(row).sum() for function, row in zip(functions, x, strict=True))

    actual, expected = (
        torch.autograd.grad(f(x), x) for f in (torch.compile(loss, backend="tilewright"), loss)
    )
    torch.testing.assert_close(actual, expected)


def test_lerp_between_tensors_that_lie_differently():
    """PyTorch's decomposition then copies its result to other strides."""
    start, end = torch.randn(2, 3, 4), torch.randn(4, 2, 3).permute(1, 2, 0)
    functions = {"lerp": lambda x, y: x.lerp(y, 0.3), "other way": lambda x, y: y.lerp(x, 0.3)}
    assert_like_eager(functions, start, end, atol=1e-6)
