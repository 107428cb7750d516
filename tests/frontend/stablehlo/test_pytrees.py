"""An exported function is called as JAX calls it."""

import dataclasses
import pickle
import subprocess
import sys
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import pytest

import tilewright as tw

jax = pytest.importorskip("jax")

A, B, C, D = np.random.default_rng(0).standard_normal((4, 3)).astype("f4")


class Pair(NamedTuple):
    weight: Any
    bias: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    scale: Any
    parts: Any


@jax.tree_util.register_pytree_node_class
class Opaque:
    def __init__(self, *held):
        self.held = held

    def tree_flatten(self):
        return self.held[::-1], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children[::-1])


def compiled(function, *args, **kwargs):
    return tw.compile(jax.export.export(jax.jit(function))(*args, **kwargs))


def step(params, ignored, pair, *, shift):
    return {"y": params["b"][1] - 2 * params["a"], "state": [Pair(pair.bias - shift, None), {7: shift}]}


PARAMS = {"b": [D, B], "a": A, "nothing": None}
ARGUMENTS = PARAMS, D, Pair(D, C)


@pytest.fixture(scope="module")
def model():
    return compiled(step, *ARGUMENTS, shift=D)


def assert_same(actual, expected):
    assert [path for path, _ in jax.tree.leaves_with_path(actual)] == [
        path for path, _ in jax.tree.leaves_with_path(expected)
    ]
    for mine, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(mine, theirs, 1e-6)


def test_every_way_to_call_means_the_same(model):
    by_name = {"params['a']": A, "params['b'][1]": B, "pair.bias": C, "shift": D}
    for outputs in (
        model(*ARGUMENTS, shift=D),
        model(PARAMS, None, {"bias": C, "weight": None}, shift=jax.numpy.asarray(D)),
        model(*jax.tree.leaves(ARGUMENTS), D),
        model(A, B, C, D),
        model(A, B, C, shift=D),
        model(**by_name),
        model.run(by_name),
        pickle.loads(pickle.dumps(model))(*ARGUMENTS, shift=D),
    ):
        assert_same(outputs.tree, step(*ARGUMENTS, shift=D))


def test_results_are_flat_too(model):
    outputs = pickle.loads(pickle.dumps(model(*ARGUMENTS, shift=D)))
    assert len(outputs) == 3
    assert outputs[2] is outputs["result['y']"] is outputs["y"]
    assert outputs["state"][0].bias is None
    assert_same(pickle.loads(pickle.dumps(outputs.tree)), outputs.tree)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({**PARAMS, "c": A}, D, Pair(D, C)), r"args\[0\] has the keys .*'c'"),
        (({**PARAMS, "b": [B]}, D, Pair(D, C)), r"args\[0\]\['b'\] has a length of 1"),
        (({**PARAMS, "a": [A]}, D, Pair(D, C)), r"args\[0\]\['a'\] is a list.* an array"),
        (({**PARAMS, "nothing": A}, D, Pair(D, C)), r"is an array.* None"),
        ((PARAMS, D, C), r"args\[2\] is an array.*'weight', 'bias'"),
        ((PARAMS, Pair(D, C)), "args has a length of 2.* of 3"),
        ((A, B), "'pair.bias' is missing"),
    ],
)
def test_a_wrong_structure_is_named(model, arguments, message):
    with pytest.raises(tw.Error, match=message):
        model(*arguments, shift=D)


def test_a_saved_model_needs_no_jax(model, tmp_path):
    model.save(tmp_path / "step.twm")
    script = """if True:
        import sys, numpy as np, tilewright as tw
        a, b, c, d = (np.full(3, n, "f4") for n in (1, 10, 100, 1000))
        tree = tw.load(sys.argv[1])({"a": a, "b": (d, b), "nothing": None}, d, (d, c), shift=d).tree
        print(tree["y"][0], tree["state"][0].weight[0], tree["state"][1][7][0], "jax" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "step.twm"], text=True)
    assert printed.split() == ["8.0", "-900.0", "1000.0", "False"]


def test_registered_classes_go_in_and_results_go_back_in():
    def turn(layer):
        (x, y), named = layer.parts[0].held, layer.parts[1]
        return Layer(x - y, [Opaque(named["z"], layer.scale), OrderedDict(z=named["a"], a=2 * y)])

    layer = Layer(A, [Opaque(B, C), OrderedDict(z=D, a=A * B)])
    model = compiled(turn, layer)
    np.testing.assert_allclose(model(model(layer).tree), jax.tree.leaves(turn(turn(layer))), 1e-6)


def test_numbers_and_random_keys():
    def draw(key, rate, count):
        return jax.random.uniform(key, (3,)) * rate + count

    model = compiled(draw, jax.random.key(0), 1.0, 1)
    assert_same(model(jax.random.key(5), 3, 4).tree, draw(jax.random.key(5), 3, 4))
    for count in (0.5, 2**40):
        with pytest.raises(tw.Error, match=r"'count'.*int32"):
            model(jax.random.key(5), 3, count)


def test_symbolic_sizes_and_no_inputs():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4")
    model = compiled(lambda p, _: p["x"] - p["y"], {"x": rows, "y": rows}, rows)
    assert_same(model({"y": A, "x": B}, C).tree, B - A)
    assert_same(compiled(lambda _: jax.numpy.arange(3), A)(A).tree, np.arange(3))
