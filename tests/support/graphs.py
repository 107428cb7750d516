"""Build a graph from a Python function, compile it, and compare it with the reference interpreter."""

import llvmlite.binding as llvm
import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import symbol
from tilewright.compiler import compile_module
from tilewright.graph.interpreter import interpret
from tilewright.ir.tensor import GraphBuilder
from tilewright.runtime.drivers import list_devices
from tilewright.runtime.model import Model
from tilewright.runtime.program import Dispatch
from tilewright.settings import Settings
from tilewright.targets import full_name

TOLERANCE = {DType.f64: 1e-12, DType.f32: 1e-5, DType.f16: 2e-3, DType.bf16: 2e-2}

AVAILABLE = {device.name.removesuffix(":0") for device in list_devices() if device.available}

CPU_TARGETS = ["cpu", "cpu:x86-64-v3"] if llvm.get_host_cpu_features().get("avx512f") else ["cpu"]
"""The host's own vectors, and narrower ones where it can run those too."""

GPU_TARGETS = {"cuda:sm_80": "cuda" if "cuda" in AVAILABLE else "cuda-sim"}
"""Each with the device that runs it."""
if "rocm" in AVAILABLE:
    GPU_TARGETS["rocm"] = "rocm"
if "vulkan" in AVAILABLE:
    GPU_TARGETS["vulkan"] = "vulkan"

HOPPER = "cuda:sm_90a"


def device_for(target):
    if target != HOPPER:
        return GPU_TARGETS.get(target)
    return "cuda" if "cuda" in AVAILABLE and full_name("cuda") == HOPPER else "cuda-sim"


def random(*shape, dtype=DType.f32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if dtype.is_float:
        return generator.standard_normal(shape).astype(dtype.numpy)
    low, high = (-9, 10) if dtype.is_signed else (0, 10 if dtype.is_integer else 2)
    return generator.integers(low, high, shape).astype(dtype.numpy)


def build(function, arrays, dynamic=()):
    """Each size listed in `dynamic` becomes a symbol wherever an input has it."""
    builder = GraphBuilder()
    shapes = [tuple(symbol(f"n{n}") if n in dynamic else n for n in array.shape) for array in arrays]
    inputs = [builder.input(TensorType(DType.of(a.dtype), s)) for a, s in zip(arrays, shapes, strict=True)]
    results = function(*inputs)
    results = results if isinstance(results, tuple | list) else [results]
    names = [f"x{number}" for number in range(len(inputs))]
    return builder.finish(names, [(f"y{number}", result) for number, result in enumerate(results)])


def compiled(function, *arrays, dynamic=(), target="cpu", precision=None):
    program = compile_module(build(function, arrays, dynamic), Settings(target, precision=precision))
    return Model(program, device_for(target))


def kernel_count(model):
    return sum(isinstance(command, Dispatch) for command in model.program.commands)


def assert_matches(actual, expected, slack=1):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    dtype = DType.of(expected.dtype)
    if not dtype.is_float:
        np.testing.assert_array_equal(actual, expected)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = TOLERANCE[dtype] * slack
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def run_poisoned(model, arrays, like):
    """Outputs start as garbage between sentinels, so that a missing or a stray store shows."""
    margin = 256
    memory = [np.full(array.nbytes + 2 * margin, 0xA5, np.uint8) for array in like]
    out = [m[margin:-margin].view(a.dtype).reshape(a.shape) for m, a in zip(memory, like, strict=True)]
    results = model.run({info.name: a for info, a in zip(model.inputs, arrays, strict=True)}, out=out)
    assert all((m[:margin] == 0xA5).all() and (m[-margin:] == 0xA5).all() for m in memory)
    return results


def check(function, *arrays, dynamic=(), target="cpu", kernels=None):
    expected = interpret(build(function, arrays, dynamic), arrays)
    model = compiled(function, *arrays, dynamic=dynamic, target=target)
    for actual, wanted in zip(run_poisoned(model, arrays, expected), expected, strict=True):
        assert_matches(actual, wanted)
    assert kernels in (None, kernel_count(model))
    return model
