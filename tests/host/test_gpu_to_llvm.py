"""The lowered code, executed against wrappers on the CPU."""

import ctypes
import random as random_module
from ctypes import c_double, c_float, c_int64, c_uint16, c_void_p

import numpy as np
import pytest
from support.graphs import assert_matches, build, random
from support.mgpu import WORDS, Wrappers
from xdsl.context import Context
from xdsl.dialects import builtin

from tilewright import compiler
from tilewright.base.symbolic import evaluate, maximum, minimum, symbol
from tilewright.compiler import compile_module
from tilewright.graph.interpreter import interpret
from tilewright.host.chain_tokens import ChainTokens
from tilewright.host.gpu_to_llvm import GpuToLlvm
from tilewright.host.program_to_llvm import ENTRY
from tilewright.host.runtime_calls import FunctionBuilder
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.dialects.parsing import Source, parse
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.memory import allocate
from tilewright.runtime.program import Dispatch
from tilewright.settings import Settings

MARGIN = 64


def lowered(text, *passes, kernels=None):
    module = parse(Source("test", text)).module
    for stage in (*passes, GpuToLlvm()):
        stage.apply(Context(), module)
    return Wrappers(module, kernels)


def descriptor(array):
    """The allocated pointer is not the aligned one, so that using the wrong one shows."""
    numbers = [0, *array.shape, *(stride // array.itemsize for stride in array.strides)]
    return [c_void_p(array.ctypes.data - 8), c_void_p(array.ctypes.data), *map(c_int64, numbers)]


def fill(shape, element, constant=None):
    type = f"memref<{shape}{element}, 1>"
    return f"""
    func.func @foo(%dst : {type}{"" if constant else f", %value : {element}"}) {{
      {f"%value = arith.constant {constant}" if constant else ""}
      %t0 = gpu.wait async
      %t1 = gpu.memset async [%t0] %dst, %value : {type}, {element}
      gpu.wait [%t1]
      return
    }}"""


def test_the_memset_example_makes_exactly_four_calls():
    wrappers, array = lowered(fill("7x", "f32")), np.zeros(7, np.float32)
    wrappers.run("foo", *descriptor(array), c_float(1.5))
    assert wrappers.calls == [
        ("mgpuStreamCreate",),
        ("mgpuMemset32", array.ctypes.data, 0x3FC00000, 7, 1),
        ("mgpuStreamSynchronize", 1),
        ("mgpuStreamDestroy", 1),
    ]
    assert array.tolist() == [1.5] * 7


# type: width, a constant, its bits, and how they are passed. An f16 is the low half of a float's register.
ELEMENTS = {
    "i1": (8, "true", 1, None),
    "i8": (8, "-3 : i8", 0xFD, None),
    "i16": (16, "-300 : i16", 0xFED4, None),
    "f16": (16, "-1.5 : f16", 0xBE00, c_float),
    "bf16": (16, "-1.5 : bf16", 0xBFC0, c_uint16),
    "i32": (32, "-70000 : i32", 0xFFFEEE90, None),
    "f32": (32, "-0.0 : f32", 0x80000000, c_float),
    "i64": (64, "-4294967298 : i64", 0xFFFFFFFEFFFFFFFE, None),
    "f64": (64, "0.1 : f64", 0x3FB999999999999A, c_double),
    "index": (64, "4294967299 : index", 0x100000003, None),
}
SHAPES = {"": (), "7x": (7,), "?x": (5,), "3x5x": (3, 5), "?x3x?x": (2, 3, 5), "?x?x": (4, 0)}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("element", ELEMENTS)
def test_a_fill_writes_its_bytes_and_no_others(element, is_constant):
    width, constant, bits, passed = ELEMENTS[element]
    value = [] if is_constant else [(passed or WORDS[width]).from_buffer_copy(bits.to_bytes(8, "little"))]
    for text, shape in SHAPES.items():
        count = int(np.prod(shape))
        memory = np.full(count * width // 8 + 2 * MARGIN, 0xA5, np.uint8)
        array = np.ndarray(shape, f"u{width // 8}", memory, MARGIN)
        wrappers = lowered(fill(text, element, is_constant and constant))
        wrappers.run("foo", *descriptor(array), *value)
        assert wrappers.calls[1] == (f"mgpuMemset{width}", array.ctypes.data, bits, count, 1)
        margin = b"\xa5" * MARGIN
        assert memory.tobytes() == margin + bits.to_bytes(width // 8, "little") * count + margin


def test_narrow_values_are_widened_for_c():
    assert "i8 zeroext" in lowered(fill("7x", "i8")).text


def test_blocking_ops_run_once_their_tokens_are_chained():
    text = """
    func.func @foo(%out : memref<?x3xi16>, %in : memref<4x3xi16>) -> index {
      %zero = arith.constant 0 : index
      %rows = memref.dim %out, %zero : memref<?x3xi16>
      %source = "memref.cast"(%in) : (memref<4x3xi16>) -> memref<?x?xi16>
      %device = gpu.alloc (%rows) : memref<?x3xi16, 1>
      gpu.memcpy %device, %source : memref<?x3xi16, 1>, memref<?x?xi16>
      gpu.memcpy %out, %device : memref<?x3xi16>, memref<?x3xi16, 1>
      gpu.dealloc %device : memref<?x3xi16, 1>
      %square = arith.muli %rows, %rows : index
      return %square : index
    }"""
    wrappers, source = lowered(text, ChainTokens()), np.arange(12, dtype=np.int16).reshape(4, 3)
    target = np.zeros_like(source)
    assert wrappers.run("foo", *descriptor(target), *descriptor(source), result=c_int64) == 16
    np.testing.assert_array_equal(target, source)
    assert [call[1] for call in wrappers.calls if call[0] == "mgpuMemAlloc"] == [24]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("seed", range(12))
def test_any_graph_of_tokens_keeps_its_order_and_its_books(seed):
    """Each launch reports its number. A blocking wait must have run exactly the launches behind it."""
    chance, lines, behind, waited = random_module.Random(seed), ["%t0 = gpu.wait async"], [set()], set()
    type = ["index", "i32", "i64"][seed % 3]
    for n in range(1, 25):
        tokens = chance.choices(range(n), k=chance.choice([1, 1, 1, 2, 3]))
        names, earlier = ", ".join(f"%t{t}" for t in tokens), set().union(*(behind[t] for t in tokens))
        if len(tokens) == 1:
            lines.append(f"""%n{n} = arith.constant {n} : i16
              %t{n} = gpu.launch_func async [{names}] @kernels::@report blocks in (%a, %b, %a)
                threads in (%b, %a, %b) : {type} args(%n{n} : i16)""")
        else:
            lines.append(f"%t{n} = gpu.wait async [{names}]")
        behind.append(earlier | {n} if len(tokens) == 1 else earlier)
        if chance.random() < 0.2:
            lines.append(f"gpu.wait [{names}, %t{n}]")
            waited |= behind[n]
    order = []

    def report(grid, shared, addresses):
        assert (grid, shared) == ([2, 3, 2, 3, 2, 3], 0)
        number = c_uint16.from_address(*addresses).value
        return lambda: order.append(number)

    sizes = f"%a = arith.constant 2 : {type}\n%b = arith.constant 3 : {type}"
    text = "\n".join(["func.func @foo() {", sizes, *lines, "return }"])
    lowered(text, kernels={"report": report}).run("foo")
    assert sorted(order) == sorted(waited)
    assert all(behind[n] <= set(order[: position + 1]) for position, n in enumerate(order))


@pytest.mark.parametrize("values", [(0, 0), (1, 5), (7, 0), (23, 4), (2**33 + 1, 3)])
def test_sizes_agree_with_symbolic_evaluation(values):
    a, b = symbol("a"), symbol("b")
    for size in (0, a * b - 3, (a - 9) // 4, (a - 9) % 4, a // b, (a - 9) % b, minimum(a, b) - maximum(a, 6)):
        code = FunctionBuilder({})
        code.symbols = {name: code.parameter(builtin.i64) for name in "ab"}
        wrappers = Wrappers(builtin.ModuleOp([code.finish("size", code.size(size), {})]))
        expected = evaluate(size, dict(zip("ab", values, strict=True)))
        assert wrappers.run("size", *map(c_int64, values), result=c_int64) == expected


def cpu_kernel(address, buffers):
    def launch(grid, shared, addresses):
        words = (c_int64 * len(addresses))(*(c_int64.from_address(a).value for a in addresses))

        def run():
            kernel = ctypes.CFUNCTYPE(None, *[c_void_p] * 5)(address)
            scratch, status, start = allocate(shared + 1), c_int64(0), ctypes.addressof(words)
            for workgroup in range(grid[0]):
                kernel(start, start + 8 * buffers, workgroup, scratch.ctypes.data, ctypes.addressof(status))
            assert not status.value

        return run

    return launch


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dynamic", [(), (5, 9)])
def test_a_compiled_model_runs(dynamic):
    def model(x, y):
        hidden = matmul(x, x.builder.constant(random(24, 40)))
        other = matmul(y, x.builder.constant(random(24, 40, seed=1)))
        weights = softmax(matmul(hidden, other.move_axis(0, 1)) * 0.01, [-1])
        return matmul(weights, other), (hidden * 2).pad((3, 0), (90, 200), 1.5), x

    inputs = [random(5, 24), random(9, 24)]
    expected = interpret(build(model, inputs, dynamic), inputs)
    program = compile_module(build(model, inputs, dynamic), Settings("cpu"))
    module, stages = build(model, inputs, dynamic), list(compiler.passes(Settings()))
    for stage in [*stages[: stages.index(ChainTokens()) + 1], GpuToLlvm()]:
        stage.apply(Context(), module)
    module = parse(Source("printed", str(module))).module
    counts = {c.kernel: len(c.bindings) for c in program.commands if isinstance(c, Dispatch)}
    library = Library(program.binary.images, counts)
    wrappers = Wrappers(module, {name: cpu_kernel(library.addresses[name], n) for name, n in counts.items()})
    outputs = [np.full_like(array, np.nan) for array in expected]
    pointers = [c_void_p(array.ctypes.data) for array in (program.weights, *inputs, *outputs)]
    wrappers.run(ENTRY, *pointers, *map(c_int64, dynamic))
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_matches(actual, wanted)
    assert {"mgpuMemAlloc", "mgpuMemcpy", "mgpuStreamWaitEvent"} <= {call[0] for call in wrappers.calls}
