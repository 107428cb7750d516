"""How many kernels the passes leave of patterns that real models have."""

from support.graphs import assert_matches, build, check, random

from tilewright.graph.interpreter import interpret
from tilewright.graph.sink_transposes import SinkTransposes
from tilewright.ir.composites import clamp, matmul, softmax
from tilewright.ir.composites.convolution import convolve


def channels_first_convolution(x, weights, groups=1):
    inner = convolve(x.move_axis(1, -1), x.builder.constant(weights), [1, 1], [1, 1], [(1, 1)] * 2, groups)
    return inner.move_axis(-1, 1)


def test_a_convolutional_block_keeps_channels_last_and_fuses_its_residual():
    def block(x):
        scale = x.builder.constant(random(1, 16, 1, 1))
        y = clamp(channels_first_convolution(x, random(3, 3, 16, 16)) * scale, 0, 6)
        z = channels_first_convolution(y, random(3, 3, 1, 16), groups=16)
        return (z + y).move_axis(1, -1)

    check(block, random(1, 16, 7, 9), kernels=3)


def test_splitting_and_merging_heads_costs_no_kernel():
    def attention(q, k, v):
        q, k, v = (x.reshape((10, 2, 16)).move_axis(0, 1) for x in (q, k, v))
        mixed = matmul(softmax(matmul(q, k.move_axis(-1, -2)) * 0.25, [-1]), v)
        return mixed.move_axis(0, 1).reshape((10, 32))

    check(attention, *(random(10, 32, seed=seed) for seed in range(3)), kernels=1)


def test_constant_and_repeated_results_need_no_kernel():
    check(lambda x: (x, x, x.builder.scalar(2, x.dtype).broadcast_to((3, 5))), random(4), kernels=0)


def test_a_result_that_is_mostly_padding_is_filled_first():
    model = check(lambda x: (x * 2).pad((3, 0), (9, 20), 1.5), random(5, 7), kernels=1)
    assert [type(command).__name__ for command in model.program.commands] == ["Fill", "Barrier", "Dispatch"]


def test_sinking_ends_where_a_transpose_moves_no_data():
    def function(x, y):
        return x.transpose([0, 2, 1]).reduce("add", [2]) + y

    module = build(function, arrays := [random(1, 4, 5), random(1, 5, 1)])
    SinkTransposes().apply(None, module)
    assert_matches(interpret(module, arrays)[0], arrays[0].sum(1)[..., None] + arrays[1])
