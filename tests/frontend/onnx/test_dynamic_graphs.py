"""Sizes that turn out to be 1, ranks that are found in the run, and sequences in control flow."""

import itertools
import pickle

import numpy as np
import pytest
from onnx import numpy_helper, parser
from support.onnx_models import assert_close, f32, i64, random, run_onnxruntime

import tilewright as tw
from tilewright.runtime import program as rt


def parse(text, opset=18, **constants):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), n) for n, x in constants.items())
    return model


@pytest.fixture
def check(tmp_path):
    """One saved program agrees with ONNX Runtime on each set of inputs."""

    def check(source, *calls, **options):
        tw.compile(source, **options).save(tmp_path / "m.twm")
        model = tw.load(tmp_path / "m.twm")
        for call in calls:
            inputs = {info.name: x for info, x in zip(model.inputs, call, strict=True)}
            assert_close(list(model(*call)), run_onnxruntime(source, inputs))
        return model

    return check


def is_straight(model):
    return all(isinstance(each, rt.Command) for each in model.program.commands)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_either_size_may_be_the_one_that_stretches(check, target):
    source = parse("g (float[a,b] x, float[c,d] y) => (float[?,?] z) { z = Sub(x, y) }")
    rows, columns = [(3, 3), (1, 3), (3, 1), (0, 1)], [(37, 37), (1, 37), (37, 1), (1, 1), (1, 0)]
    calls = [(random(a, b), random(c, d, seed=1)) for (a, c), (b, d) in itertools.product(rows, columns)]
    options = {"target": "cuda", "device": target} if target != "cpu" else {}
    model = check(source, *calls) if target == "cpu" else tw.compile(source, **options)
    for x, y in calls:
        assert_close(list(model(x, y)), [x - y])
    with pytest.raises(tw.Error, match="a must equal c, but a is 2 and c is 3"):
        model(random(2, 4), random(3, 4))


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("m = Greater(x, y) z = Where(m, x, w)", [(1, 4, 4), (3, 4, 4)]),
        ("z = MatMul(x, y)", [(1, 4, 4), (3, 4, 4)]),
        ("p = MatMul(x, w) z = Add(p, y)", [(1, 4, 4), (3, 4, 4)]),
        ("s = Shape(y) z = Expand(x, s)", [(1, 4, 4), (3, 4, 4)]),
        ("a = Max(x, y) b = Mul(a, x) z = Softmax<axis=0>(b)", [(1, 4, 4), (3, 4, 4)]),
    ],
)
def test_ops_that_broadcast(check, body, shapes):
    source = parse(f"g (float[a,4,4] x, float[b,4,4] y) => (float[?,4,4] z) {{ {body} }}", w=random(4, 4))
    thin, thick = map(lambda shape: random(*shape), shapes)
    check(source, (thin, thick), (thick, thin), (thick, -thick))


def test_a_dynamic_size_stretches_to_a_fixed_one_and_under_padding(check):
    text = """g (float[2,n] x) => (float[?,?] z) { s = Add(x, w) e = Expand(x, shape) p = Pad(e, pads)
        z = Concat<axis=1>(s, p) }"""
    source = parse(text, w=random(40), shape=i64([2, 40]), pads=i64([0, 3, 0, 5]))
    check(source, [random(2, 1)], [random(2, 40)])


def test_the_last_element_divides_the_rest(check):
    text = "g (float[n] x) => (float[n] y) { last = Slice(x, s, e) y = Div(x, last) }"
    check(parse(text, s=i64([-1]), e=i64([2**63 - 1])), *([random(n)] for n in (0, 1, 50)))


def test_a_mask_with_sizes_of_its_own_leaves_attention_whole(check):
    text = """g (float[a,s,16] q, float[a,t,16] k, float[b,1,u] mask) => (float[?,?] y) {
        kt = Transpose<perm=[0,2,1]>(k) p = MatMul(q, kt) m = Add(p, mask) w = Softmax(m) o = MatMul(w, k)
        rows = Shape<end=2>(q) count = ReduceProd(rows) shape = Concat<axis=0>(count, width)
        y = Reshape(o, shape) }"""
    q, k = random(2, 5, 16), random(2, 19, 16)
    masks = [random(2, 1, 19), random(1, 1, 19), random(2, 1, 1)]
    model = check(parse(text, width=i64([16])), *((q, k, mask) for mask in masks))
    assert sum("attend" in " ".join(each.operations) for each in model.program.kernels) == 1


SQUEEZE = """shape = Shape(x) size = Gather(shape, one) is_one = Equal(size, one)
    z = If(is_one) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                    else_branch = b () => (float[] q) { q = Identity(x) }>"""


@pytest.mark.parametrize("tail", ["y = Identity(z)", "r = Relu(z) y = ReduceSum(r, one)", "y = Flatten(z)"])
def test_branches_of_different_rank(check, tail):
    source = parse(f"g (float[b,c,t] x) => (float[] y) {{ {SQUEEZE} {tail} }}", one=i64([1]))
    model = check(source, [random(2, 1, 3)], [random(2, 2, 3)], [random(1, 1, 1)])
    assert [(info.name, info.shape is None) for info in model.outputs] == [("y", "Flatten" not in tail)]
    for x in (random(2, 1, 3), random(2, 2, 3)):
        out = np.empty_like(expected := model(x)[0])
        assert model.run({"x": x}, out=[out])[0] is out
        assert_close([out], [expected])
    with pytest.raises(tw.Error, match="must be"):
        model.run({"x": x}, out=[np.empty(7, np.float32)])


def test_the_rank_that_later_ops_need_becomes_a_requirement(check):
    source = parse(
        f"g (float[b,c,3] x) => (float[] y) {{ {SQUEEZE} y = Transpose<perm=[1,0]>(z) }}", one=i64([1])
    )
    model = check(source, [random(2, 1, 3)])
    assert is_straight(model)
    with pytest.raises(tw.Error, match=r"branch that cannot run.*Transpose.*c is 2"):
        model(random(2, 2, 3))


def test_a_rank_leaves_the_branch_that_it_was_found_in(check):
    text = f"""g (float[b,c,t] x, bool go) => (float[] y) {{
        r = If(go) <then_branch = c () => (float[] z) {{ {SQUEEZE} }}, else_branch = d () => (float[] v)
        {{ v = Neg(x) }}>
        y = Softmax<axis=1>(r) }}"""
    calls = itertools.product([random(2, 1, 3), random(2, 2, 3)], [np.array(True), np.array(False)])
    check(parse(text, one=i64([1])), *calls)


def test_squeeze_of_a_found_size(check):
    source = parse(
        "g (float[n] x) => (int64[] z, float[] y) { found = NonZero(x) z = Squeeze(found) y = Gather(x, z) }"
    )
    check(source, [f32([1, 0, 2])], [f32([0, 0, 2])], [f32([0, 0])])


def test_too_many_forks_fall_back_on_compiling_for_the_sizes():
    sizes = ",".join(f"n{axis}" for axis in range(6))
    model = tw.compile(parse(f"g (float[{sizes}] x) => (float[] y) {{ y = Squeeze(x) }}"))
    assert model(random(1, 2, 1, 3, 1, 1))[0].shape == (2, 3)


@pytest.mark.parametrize("samples", [8, 4])
def test_an_untaken_branch_need_not_fit(check, samples):
    text = """g (float[1,n] x, bool high) => (float[1,2] z) {
        z = If(high) <then_branch = a () => (float[] p) { p = MatMul(x, wide) },
                      else_branch = b () => (float[] q) { q = MatMul(x, narrow) }> }"""
    source, x = parse(text, wide=random(8, 2), narrow=random(4, 2)), random(1, samples)
    model = check(source, (x, np.array(samples == 8)), shapes={"n": samples})
    with pytest.raises(tw.Error, match=r"branch that cannot run.*MatMul"):
        model(x, np.array(samples != 8))
    with pytest.raises(tw.Error, match="inner sizes"):
        tw.compile(source, shapes={"n": 5})


def collecting(item, tail, insert="old, item"):
    text = f"""g (float[n,2,m] x) => (float[] z) {{
        shape = Shape(x) count = Gather(shape, zero) empty = SequenceEmpty<dtype=1>()
        items = Loop(count, yes, empty)
            <body = b (int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new) {{
            on = Identity(go) row = Gather(x, i) {item} new = SequenceInsert({insert}) }}>
        {tail} }}"""
    scalars = {"zero": i64(0), "last": i64(-1), "second": i64(1), "yes": np.array(True)}
    return parse(text, first=i64([0]), one=i64([1]), **scalars)


GROWING = "at = Unsqueeze(i, first) item = Slice(row, first, at, one)"


@pytest.mark.one_in(8)
@pytest.mark.parametrize(
    ("item", "tail"),
    [
        ("item = Relu(row)", "z = ConcatFromSequence<axis=1, new_axis=1>(items)"),
        ("item = Relu(row)", "z = ConcatFromSequence<axis=-1>(items)"),
        (GROWING, "z = ConcatFromSequence<axis=1>(items)"),
        (GROWING, "z = SequenceAt(items, last)"),
        (GROWING, "fewer = SequenceErase(items, second) z = ConcatFromSequence<axis=1>(fewer)"),
        (GROWING, "n = SequenceLength(items) z = Cast<to=1>(n)"),
        (
            GROWING,
            """sums = SequenceMap(items, x) <body = m (float[] a, float[] b) => (float[] c)
        { c = ReduceSum(a, one) }>
            z = ConcatFromSequence<axis=0>(sums)""",
        ),
    ],
)
def test_a_loop_appends_to_a_sequence(check, item, tail):
    check(collecting(item, tail), [random(4, 2, 5)], [random(2, 2, 3)])


def test_a_loop_inserts_at_the_front(check):
    check(collecting(GROWING, "z = ConcatFromSequence<axis=1>(items)", "old, item, zero"), [random(4, 2, 5)])


def test_items_that_do_not_join_fail_the_run():
    model = tw.compile(collecting(GROWING, "z = ConcatFromSequence<axis=0>(items)"))
    with pytest.raises(tw.Error, match="equal sizes"):
        model(random(3, 2, 5))
    with pytest.raises(tw.Error):
        model(random(0, 2, 5))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("split", ["<axis=1, keepdims=0>(x)", "<axis=1>(x, two)", "<axis=1>(x, sizes)"])
def test_a_split_into_a_number_of_parts_that_is_found(check, split):
    text = f"""g (float[2,n,3] x, int64[k] sizes, int64 i) => (float[] z, float[] y) {{
        parts = SplitToSequence{split} z = SequenceAt(parts, i) y = ConcatFromSequence<axis=1>(parts) }}"""
    calls = [(random(2, 5, 3), i64([2, 0, 3]), i64(i)) for i in (0, 1, -1)]
    model = check(parse(text, two=i64(2)), *calls)
    with pytest.raises(tw.Error, match="out of range"):
        model(*calls[0][:2], i64(9))


def test_branches_give_sequences_of_different_lengths(check):
    text = """g (float[n,2] x, bool go) => (float[] z) { one = SequenceConstruct(x)
        items = If(go) <then_branch = a () => (seq(float[]) p) { y = Neg(x) p = SequenceInsert(one, y) },
                        else_branch = b () => (seq(float[]) q) { q = Identity(one) }>
        z = ConcatFromSequence<axis=0>(items) }"""
    check(parse(text), (random(3, 2), np.array(True)), (random(3, 2), np.array(False)))


def test_positions_and_sizes_from_inputs_need_one_program(check):
    text = """g (int64[1] offset, int64[2] shape, int64[1] k)
        => (float[] a, float[] b, float[] c, int64[] d) {
        end = Add(offset, two) a = Slice(table, offset, end) again = Add(offset, two)
        rows = Slice(table, offset, again)
        b = Reshape(table, shape) c, d = TopK<axis=0>(rows, k) }"""
    calls = [
        (i64([n]), i64(shape), i64([k]))
        for n, shape, k in [(7, [-1, 8], 1), (-5, [0, 4], 2), (49, [100, 2], 1)]
    ]
    model = check(parse(text, table=random(50, 4), two=i64([2])), *calls)
    assert sum(isinstance(each, rt.Measure) for each in model.program.commands) == 5


def test_bounds_that_are_cut_from_data(check):
    text = """g (int64[n] offsets, int64[1] i) => (float[] y) { j = Add(i, one) k = Add(j, one)
        start = Slice(offsets, i, j) end = Slice(offsets, j, k) y = Slice(table, start, end) }"""
    check(parse(text, one=i64([1]), table=random(9, 2)), *((i64([0, 2, 7]), i64([i])) for i in (0, 1)))


def test_layers_that_each_compute_their_padding(check):
    layer = """s@ = Shape<start=1>(x@) f@ = Cast<to=1>(s@) r@ = Sqrt(f@) e@ = Cast<to=7>(r@)
        q@ = Concat<axis=0>(none, none, none, e@) m@ = Reshape(q@, square) t@ = Transpose(m@)
        pads@ = Reshape(t@, flat) p@ = Pad(x@, pads@) l@ = Shape<start=1>(p@) end@ = Sub(l@, one)
        x# = Slice(p@, one, end@, one)"""
    body = " ".join(layer.replace("@", str(n)).replace("#", str(n + 1)) for n in range(8))
    constants = {"none": i64([0]), "one": i64([1]), "square": i64([2, 2]), "flat": i64([4])}
    source = parse(f"g (float[3,n] x0) => (float[] x8) {{ {body} }}", **constants)
    assert check(source, [random(3, 20)], [random(3, 7)]).outputs[0].shape[0] == 3


def test_a_split_into_ones_gives_items_of_a_static_length(check):
    text = """g (int64[n] counts, int64 i) => (float[] y) { n = Shape(counts)
        ones = ConstantOfShape<value=int64[1] {1}>(n) parts = SplitToSequence(counts, ones)
        shape = SequenceAt(parts, i) y = Expand(half, shape) }"""
    check(parse(text, half=f32(0.5)), (i64([2, 5, 1]), i64(1)))


def test_a_size_that_an_op_needs_fixed_is_compiled_for():
    text = "g (float[1,4,6] x, int64[3] shape) => (float[] y) { w = Reshape(table, shape) y = Conv(x, w) }"
    source, inputs = parse(text, table=random(24)), {"x": random(1, 4, 6), "shape": i64([2, 4, 3])}
    assert_close(list(tw.compile(source).run(inputs)), run_onnxruntime(source, inputs))


def test_an_input_with_an_initializer_is_optional(check):
    text = "g (float[1] gain, float[n] x) => (float[n] y) { y = Mul(x, gain) }"
    model = check(parse(text, gain=f32([2])), [random(3)])
    assert [info.name for info in model.optional_inputs] == ["gain"]
    assert_close(list(model(f32([1, 2]), gain=f32([5]))), [f32([5, 10])])


@pytest.mark.parametrize("width", [4, 100])
def test_weights_and_shapes_that_are_listed_as_inputs_are_compiled_in_until_given(width):
    text = f"""g (float[n,{width}] x, float[{width},50] w, int64[2] s) => (float[] y)
        {{ p = MatMul(x, w) y = Reshape(p, s) }}"""
    source, x = parse(text, w=random(width, 50), s=i64([-1, 25])), random(2, width)
    model = tw.compile(source)
    assert is_straight(model) and ("w" in model.program.inputs) == (width == 4)
    assert [[info.name for info in each] for each in (model.inputs, model.optional_inputs)] == [
        ["x"],
        ["w", "s"],
    ]
    for given in ({}, {"w": random(width, 50, seed=1)}, {"s": i64([10, 10])}):
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert_close(list(each(x, **given)), run_onnxruntime(source, {"x": x, **given}))


@pytest.mark.parametrize("name", ["None", "none", '"?"', "unknown"])
def test_sizes_without_a_real_name_are_each_their_own(check, name):
    check(parse(f"g (float[{name},{name}] x) => (float[] y) {{ y = Neg(x) }}"), [random(2, 3)])


def test_an_op_that_is_newer_than_the_opset():
    text = "g (float[1,2] x) => (float[1,2] y) { n = LayerNormalization(x, s) y = Mish(n) }"
    inputs = {"x": f32([[1, 5]])}
    expected = run_onnxruntime(parse(text, s=f32([1, 2])), inputs)
    assert_close(list(tw.compile(parse(text, 14, s=f32([1, 2]))).run(inputs)), expected)
