"""Processors before AVX2. Their code runs on every later one."""

import math
import platform
import re
from fractions import Fraction

import numpy as np
import pytest
from support.graphs import build, check, compiled, random

from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.tensor import elementwise
from tilewright.settings import Settings
from tilewright.targets import cpu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
OLDEST = "cpu:x86-64"


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def everything(x, h, codes):
    y = softmax(matmul(elementwise("erf", x), x.builder.constant(random(19, 21))), [-1])
    sums = codes.apply(p.Contract(1, DType.i32), x.builder.constant(random(19, 21, dtype=DType.i8)))
    return y, sums, elementwise("floor", h * h), elementwise("log", y.cast(DType.f64)).cast(DType.f16)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", [OLDEST, "cpu:sandybridge"])
def test_kernels_are_right_and_call_no_library(target, tmp_path):
    arrays = random(9, 19), random(37, dtype=DType.f16), random(9, 19, dtype=DType.u8)
    check(everything, *arrays, target=target)
    compile_module(build(everything, arrays), Settings(target, dump=tmp_path))
    assembly = "".join(path.read_text() for path in tmp_path.glob("*.s"))
    called = set(re.findall(r"(?:call|jmp)q?\s+(\w+)@PLT", assembly))
    assert called and called <= {path.stem for path in tmp_path.glob("*.s")}
    assert "vfmadd" not in assembly and ("%ymm" in assembly) == (target == "cpu:sandybridge")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding(dtype):
    whole = 2.0 ** np.finfo(dtype).nmant
    sizes = [0, 1e-40, 0.3, 0.5, 0.7, 1, 1.5, 2.5, whole - 0.5, whole, whole + 1, 2 * whole - 1, 1e30, np.inf]
    x = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    model = compiled(lambda x: [elementwise(k, x) for k in ("round", "floor", "ceil")], x, target=OLDEST)
    for actual, function in zip(model(x), (np.rint, np.floor, np.ceil), strict=True):
        assert_same_bits(actual, function(x))


@np.errstate(all="ignore")
def test_every_f16_and_every_tie_between_two():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    ties = np.append((wide[1:] + wide[:-1]) / 2, np.float32([65520, 1e30, 1e-40]))
    x = np.concatenate([wide, ties, *(np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf))])
    model = compiled(lambda h, x: (h.cast(DType.f32), x.cast(DType.f16)), halves, x, target=OLDEST)
    for actual, expected in zip(model(halves, x), (wide, x.astype(np.float16)), strict=True):
        assert_same_bits(actual, expected)


def test_functions_that_carry_rounding_errors_keep_their_last_digit():
    """A power of 300 magnifies any error in the logarithm, which takes exact products."""
    x, y = np.linspace(0.2, 9, 101), np.full(101, 300.0)
    expected = [float(Fraction(each) ** 300) for each in x]
    powers = compiled(lambda x, y: elementwise("pow", x, y), x, y, target=OLDEST)(x, y)[0]
    np.testing.assert_array_max_ulp(powers, expected, 1)
    x = np.linspace(-87, 88, 1001, dtype=np.float32)
    exact = np.float32([math.exp(each) for each in x])
    np.testing.assert_array_max_ulp(
        compiled(lambda x: elementwise("exp", x), x, target=OLDEST)(x)[0], exact, 1
    )


@pytest.mark.parametrize("name", ["x86-64", "x86-64-v2", "sandybridge"])
def test_such_a_machine_gets_its_own_target(name, monkeypatch):
    features = cpu.cpu_target(name).features
    monkeypatch.setattr(cpu, "host_features", lambda: frozenset(features))
    assert cpu.cpu_target("").features == features
