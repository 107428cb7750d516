import itertools

import numpy as np
import pytest
from support.onnx_models import check_model, check_op, f32, i64, make_model, node, random, run

END = 2**63 - 1


def test_concat():
    check_op("Concat", random(3, 2), random(3, 0), random(3, 5), axis=-1)


def test_split():
    x = random(6, 7)
    check_op("Split", x, [2, 0, 5], axis=1, outputs=3)
    check_op("Split", x, split=[1, 5], outputs=2, opset=11)
    check_op("Split", x, outputs=3, opset=13)
    check_op("Split", x, axis=-1, num_outputs=4, outputs=4)


@pytest.mark.one_in(12)
@pytest.mark.parametrize("step", [1, 3, -1, -3])
@pytest.mark.parametrize("size", [0, 1, 10])
def test_slice_clamps_as_the_standard_says(step, size):
    spans = list(itertools.product([0, 9, -2, -20, END], [0, 4, -1, -END - 1, END]))
    nodes = [node("Slice", f"x start{i} end{i} axis step", f"y{i}") for i in range(len(spans))]
    constants = {"axis": [0], "step": [step]}
    for i, (start, end) in enumerate(spans):
        constants |= {f"start{i}": [start], f"end{i}": [end]}
    x = np.arange(size, dtype=np.float32)
    # Unlike Python, ONNX clamps a start before the beginning to 0 when stepping backwards too.
    expected = [x[max(start, -size) : end : step].tolist() for start, end in spans]
    for declared in (size, "n"):
        outputs = [each.output[0] for each in nodes]
        model = make_model(nodes, {"x": x}, constants, outputs=outputs, shapes={"x": [declared]})
        assert [y.tolist() for y in run(model, {"x": x})] == expected


def test_slice_of_several_axes():
    check_op("Slice", random(5, 6, 7), [5, 1], [0, -1], [-1, 0], [-2, 1])
    check_op("Slice", random(5, 6, 7), starts=[1, -4], ends=[100, -1], opset=9)


@pytest.mark.parametrize("count", [0, 2, 9])
def test_slice_from_a_symbolic_start_that_may_be_negative(count):
    inputs = {"x": random(5), "like": random(count)}
    nodes = [node("Shape", "like", "n"), node("Neg", "n", "start"), node("Slice", "x start end", "y")]
    check_model(make_model(nodes, inputs, {"end": [END]}, shapes={"x": ["m"], "like": ["n"]}), inputs)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    x = random(4, 5)
    check_op("Pad", x, [1, 2, 3, 0], mode=mode)
    check_op("Pad", x, [2, 1], None, [-1], mode=mode)
    check_op("Pad", x, [7, -1, 9, 2], mode=mode, expect=np.pad(x[:, 1:], [(7, 9), (0, 2)], mode))


def test_pad_with_a_value():
    check_op("Pad", random(4, 5), pads=[0, 1, 2, -1], value=1.5, opset=7)
    check_op("Pad", random(0, 2), [1, 0, 2, 1], f32(7), expect=np.full((3, 3), 7, np.float32))


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [None, i64(-1), i64(2)])
def test_trilu(upper, k):
    check_op("Trilu", random(2, 4, 5), k, upper=upper)
