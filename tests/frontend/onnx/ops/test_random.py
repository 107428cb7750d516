"""Seeds are fixed, and each bound is one that a sound generator passes about 9,999 times in 10,000."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support.graphs import GPU_TARGETS
from support.onnx_models import f32, make_model, node, op_model

import tilewright as tw

COUNT = 100_003


def compiled(op, *operands, form="static", **attributes):
    model = tw.compile(op_model(op, *operands, form=form, opset=22, **attributes)[0], seed=1)
    return lambda: model(*(operands if form != "constant" else ()))[0]


def assert_follows(samples, cumulative):
    """The Kolmogorov-Smirnov test."""
    levels = cumulative(np.sort(samples.astype(np.float64).ravel()))
    assert np.abs(levels - np.linspace(0, 1, samples.size)).max() < 2.3 / math.sqrt(samples.size)


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / math.sqrt(a.size)


def assert_frequency(hits, chance):
    assert abs(hits.mean() - chance) <= 4 * math.sqrt(chance * (1 - chance) / hits.size)


@pytest.mark.parametrize(("code", "dtype"), [(TensorProto.FLOAT, "f4"), (TensorProto.DOUBLE, "f8")])
def test_uniform(code, dtype):
    x = compiled("RandomUniform", shape=[COUNT], low=-2.0, high=6.0, dtype=code)()
    assert x.dtype == dtype and x.min() >= -2 and x.max() <= 6
    assert_follows(x, lambda value: (value + 2) / 8)
    assert_unrelated(x[1:], x[:-1])


@pytest.mark.parametrize(("dtype", "values"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_narrow_floats_never_round_to_one(dtype, values):
    x = compiled("RandomUniformLike", np.zeros(COUNT, dtype))()
    assert x.dtype == dtype
    np.testing.assert_array_equal(np.unique(x.astype(np.float64)), np.arange(values) / values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal(dtype):
    x = compiled("RandomNormalLike", np.zeros((7, 9001), dtype), form="dynamic", mean=3.0, scale=0.5)()
    assert (x.dtype, x.shape) == (dtype, (7, 9001))
    assert_follows(x, np.vectorize(lambda value: (1 + math.erf((value - 3) / 0.5 / math.sqrt(2))) / 2))
    assert_unrelated(x[0], x[1])


def test_bernoulli():
    chances = f32([0, 0.1, 0.75, 1])
    x = compiled("Bernoulli", np.tile(chances, (20_000, 1)), dtype=TensorProto.BOOL)()
    assert x.dtype == bool
    for column, chance in zip(x.T, chances, strict=True):
        assert_frequency(column, chance)


def test_multinomial():
    chances = np.array([[0, 0.2, 0.5, 0.3, 0], [0.9, 0, 0, 0, 0.1]])
    with np.errstate(divide="ignore"):
        x = compiled("Multinomial", f32(np.log(chances) + 200), sample_size=20_000)()
    assert (x.dtype, x.shape) == (np.int32, (2, 20_000))
    for (row, choice), chance in np.ndenumerate(chances):
        assert_frequency(x[row] == choice, chance)


def test_calls_differ_even_with_constant_operands():
    draw = compiled("RandomUniformLike", np.zeros(50, np.float32), form="constant")
    assert len({draw().tobytes() for _ in range(5)}) == 5


def twins(count=COUNT, **attributes):
    nodes = [node("RandomUniform", "", name, shape=[count], **attributes) for name in "ab"]
    return make_model(nodes, {}, outputs=["a", "b"])


def test_ops_calls_and_seeds_are_unrelated():
    first, second = tw.compile(twins(), seed=0), tw.compile(twins(), seed=1)
    draws = [*first(), *first(), *second(), *second()]
    for index, draw in enumerate(draws):
        for other in draws[:index]:
            assert_unrelated(draw, other)


def sequence(model):
    return np.array([model() for _ in range(3)])


def test_a_seed_gives_one_sequence_on_every_target_and_after_loading(tmp_path):
    model = tw.compile(twins(300), seed=2**64 - 1)
    expected = sequence(model)
    for target, device in GPU_TARGETS.items():
        other = tw.compile(twins(300), target, device=device, seed=2**64 - 1)
        np.testing.assert_array_equal(sequence(other), expected)
    model.save(tmp_path / "random.twm")
    loaded = tw.load(tmp_path / "random.twm", threads=1)
    assert loaded.inputs == ()
    np.testing.assert_array_equal(sequence(loaded), expected)
    reseeded = tw.load(tmp_path / "random.twm", seed=5)
    np.testing.assert_array_equal(sequence(reseeded), sequence(tw.compile(twins(300), seed=5)))


def test_without_a_seed_models_differ_unless_the_op_has_one():
    assert (sequence(tw.compile(twins(9))) != sequence(tw.compile(twins(9)))).any()
    first, second = (sequence(tw.compile(twins(9, seed=1.5))) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (first[0] != first[1]).any()


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "7"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(tw.Error, match="seed must be a whole number"):
        tw.compile(twins(), seed=seed)
