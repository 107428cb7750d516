"""Small files that describe something huge, and graphs that are deep. See docs/models.md."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.onnx_models import assert_close, check_model, f32, i64, make_model, node, random, run_onnxruntime

import tilewright as tw
from tilewright.base.dim_syntax import parse_dim
from tilewright.base.symbolic import evaluate, maximum, minimum, symbol
from tilewright.host.plan_arena import _Slot
from tilewright.ir import tensor
from tilewright.ir.weights import Weight

depth = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "depth.py"))
END = 2**63 - 1


def built(function, shape):
    """`function` takes the graph and the name of its input."""
    graph = depth["Graph"](0)
    function(graph, "x")
    stored = {each.name: numpy_helper.to_array(each) for each in graph.stored}
    return make_model(graph.nodes, {"x": f32(0)}, stored, shapes={"x": shape})


def chain(count, step, start=lambda g, x: x):
    def function(graph, x):
        x = start(graph, x)
        for _ in range(count):
            x = step(graph, x)
        return x

    return function


def sliced(g, x, *bounds):
    return g.op("Slice", x, *map(g.integers, bounds))


def shuffled(g, x):
    return g.op("Transpose", g.op("Reshape", x, g.integers(2, 3, 5, 7)), perm=[2, 1, 0, 3])


def doubled(g, x):
    return g.op("Concat", x, g.op("Neg", x), axis=0)


def outer_sum(g, x):
    return g.op("Reshape", g.op("Add", g.op("Unsqueeze", x, g.integers(1)), x), g.integers(-1))


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda g, x: g.op("Neg", x), [1] * 33, "rank 33 is over the limit of 32"),
        (lambda g, x: g.op("Reshape", x, g.integers(*[1] * 99)), [1], "rank 99"),
        (lambda g, x: g.op("Neg", x), [2**40, 2**40], "2\\^59 elements"),
        (lambda g, x: g.op("Neg", x), [0, "n", 2**40, 2**40], "2\\^59 elements"),
        (lambda g, x: g.op("ConstantOfShape", g.integers(2**40, 2**40)), [1], "2\\^59 elements"),
        (chain(80, doubled), [1], "2\\^59 elements"),
        (lambda g, x: g.op("DFT", x), [1, 2**58 - 27, 1], "2\\^59 elements"),
        (chain(40, outer_sum), ["n"], "formula of a dynamic size"),
        (chain(60, lambda g, x: g.op("MaxPool", x, kernel_shape=[3], strides=[2])), [1, 1, "n"], "40 levels"),
        (lambda g, x: g.op("Pad", x, g.integers(*[1] * 56)), [f"n{i}" for i in range(28)], "10,000 terms"),
        (lambda g, x: g.op("GridSample", x, g.weight(*[1] * 25, 24)), [1] * 26, "1,024"),
        (
            lambda g, x: g.op("ConvTranspose", x, g.weight(1, 1, 3), dilations=[2**30], strides=[2]),
            [1, 1, 4],
            "1,024",
        ),
    ],
)
def test_past_a_limit(function, shape, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(built(function, shape))


def test_too_many_primitives(monkeypatch):
    monkeypatch.setattr(tensor, "MAX_PRIMITIVES", 100)
    with pytest.raises(tw.Error, match="100 primitive ops"):
        tw.compile(built(lambda g, x: g.op("Sum", *[x] * 200), [1]))


def test_a_sparse_tensor_that_is_huge_once_dense():
    parts = numpy_helper.from_array(f32([1]), "w"), numpy_helper.from_array(i64([0]))
    model = make_model([node("Neg", "w", "y")], {})
    model.graph.sparse_initializer.append(
        onnx.SparseTensorProto(values=parts[0], indices=parts[1], dims=[2**32])
    )
    with pytest.raises(tw.Error, match="once dense"):
        tw.compile(model)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    "function",
    [
        lambda g, x: g.op("ConstantOfShape", g.integers(2**45)),
        lambda g, x: g.op("Range", *(g.store(i64(value)) for value in (0, 2**45, 1))),
        lambda g, x: g.op("Tile", g.weight(100), g.integers(2**40)),
        lambda g, x: g.op("Expand", g.weight(100), g.integers(2**40, 100)),
        chain(36, doubled, lambda g, x: g.weight(100)),
    ],
)
def test_a_huge_constant_is_left_to_the_run_which_cannot_allocate_it(function):
    model = tw.compile(built(function, [1]))
    assert model.program.weights.nbytes < 1 << 20
    with pytest.raises(tw.Error, match="cannot allocate"):
        model(f32([1]))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda g, x: g.op("Pad", g.weight(10), g.integers(2**40, -(2**40))), np.zeros(10, np.float32)),
        (
            lambda g, x: g.op(
                "Gather", g.op("Expand", g.weight(1), g.integers(0, 2**40, 1)), g.integers(0), axis=2
            ),
            np.zeros((0, 2**40, 1), np.float32),
        ),
    ],
)
def test_a_small_constant_with_a_huge_way_to_it(function, expected):
    (actual,) = tw.compile(built(function, [1]))(f32([1]))
    assert actual.shape == expected.shape and not actual.any()


def test_large_weights_that_are_joined_still_fold():
    def joined(g, x):
        return g.op("Concat", *(g.op("Transpose", g.weight(300, 300)) for _ in range(3)), axis=1)

    assert not tw.compile(built(joined, [1])).program.kernels


def test_a_chain_of_folds_holds_few_steps_at_once():
    weight = Weight("", lambda: np.zeros(1 << 13))
    for _ in range(2000):
        weight = Weight("", lambda x: x + 1, [weight])
    tracemalloc.start()
    try:
        assert weight.read()[0] == 2000
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


@pytest.mark.one_in(6)
@pytest.mark.parametrize(
    ("function", "declared", "shapes"),
    [
        (chain(14, shuffled), [210], [(210,)]),
        (chain(14, shuffled, lambda g, x: g.op("MatMul", x, g.weight(7, 7))), [30, 7], [(30, 7)]),
        (chain(40, lambda g, x: sliced(g, x, 1, -1)), ["n"], [(0,), (79,), (99,)]),
        (chain(40, lambda g, x: sliced(g, x, -50, END)), ["n"], [(9,), (99,)]),
        (chain(40, lambda g, x: g.op("Mul", x, x), lambda g, x: g.op("Shape", x)), ["n"], [(1,), (3,)]),
        (lambda g, x: g.op("Concat", *(sliced(g, x, n % 3, 3) for n in range(129)), axis=0), [3], [(3,)]),
    ],
)
def test_formulas_that_would_double_with_each_op(function, declared, shapes, tmp_path):
    source = built(function, declared)
    tw.compile(source).save(tmp_path / "deep.twm")
    model = tw.load(tmp_path / "deep.twm")
    for x in (random(*shape) for shape in shapes):
        assert_close(list(model(x)), run_onnxruntime(source, {"x": x}))


def test_slices_of_a_dynamic_axis_with_bounds_of_either_sign():
    bounds = [(start, end) for start in (-3, 0, 2) for end in (-2, 4, END)]
    model = built(lambda g, x: g.op("Concat", *(sliced(g, x, *pair) for pair in bounds), axis=0), ["n"])
    compiled = tw.compile(model)
    for x in map(random, range(8)):
        np.testing.assert_array_equal(compiled(x)[0], np.concatenate([x[a:b] for a, b in bounds]))


def test_nested_clamps_of_a_size_merge():
    n = symbol("n")
    assert maximum(maximum(n - 2, 0) - 2, 0) == maximum(n - 4, 0)
    assert minimum(minimum(n, 9) + 2, 5) == minimum(n + 2, 5)


def test_a_slot_with_many_sizes_has_a_formula_that_can_be_loaded():
    sizes = {symbol("a") * (300 - n) + symbol("b") * n for n in range(300)}
    total = parse_dim(str(_Slot(sizes=sizes).bytes()))
    for values in ({"a": 9, "b": 2}, {"a": 0, "b": 33}):
        assert 0 <= evaluate(total, values) - max(evaluate(size, values) for size in sizes) < 64


@pytest.mark.one_in(9)
@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        *[("pointwise", 1100), ("views", 1100), ("folding", 2200), ("shapes", 1100)],
        *[("equal_blocks", 400), ("distinct_blocks", 12), ("wide_sum", 130), ("wide_concat", 130)],
    ],
)
def test_a_deep_graph(name, nodes):
    check_model(depth["model"](name, nodes), {"x": random(3, depth["WIDTH"])})


def doubling(first, rest):
    return "\n".join([first, *(rest.format(n=n, m=n - 1) for n in range(1, 41))])


def main(body="", attributes=""):
    return (
        f"func.func @main(%x: tensor<f32>) -> tensor<f32> {attributes} {{ {body} return %x : tensor<f32> }}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            doubling(
                "func.func @f0() { return }",
                "func.func @f{n}() {{ call @f{m}() : () -> () call @f{m}() : () -> () return }}",
            )
            + main("call @f40() : () -> ()"),
            "over 250,000 nodes",
        ),
        (main(attributes=f"attributes {{a.b = {'[' * 10**5}{']' * 10**5}}}"), "brackets more than 256"),
        (
            "#a0 = 1\n"
            + "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(2000))
            + main("", "attributes {a.b = #a2000}"),
            "too deep",
        ),
    ],
    ids=["calls", "brackets", "aliases"],
)
def test_stablehlo_past_a_limit(text, message, tmp_path):
    pytest.importorskip("jax", reason="needs the stablehlo extra")
    (tmp_path / "model.mlir").write_text(text)
    with pytest.raises(tw.Error, match=message):
        tw.compile(tmp_path / "model.mlir")
