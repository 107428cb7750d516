"""Models of one `ai.onnx.ml` node, and random trees for them."""

import numpy as np
from onnx import helper, numpy_helper
from support.graphs import device_for
from support.onnx_models import assert_close, make_model, run_onnxruntime

import tilewright as tw
from tilewright.frontend.onnx.importer import import_onnx
from tilewright.graph.interpreter import interpret

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
SPLITS = [-np.inf, -2, -1, -0.5, -0.0, 0, 1e-45, 0.1, 0.5, 1, 2, np.inf]
"""Rows are made of these too, so that many lie exactly on a split."""


def ml_node(op, inputs, outputs, **attributes):
    given = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
        if not isinstance(value, list) or value
    }
    return helper.make_node(op, inputs.split(), outputs.split(), domain="ai.onnx.ml", **given)


def ml_graph(nodes, inputs, constants=None, version=3, **options):
    """The number of rows is dynamic."""
    shapes = {name: ["rows", *x.shape[1:]] for name, x in inputs.items() if x.ndim > 1}
    model = make_model(nodes, inputs, constants, shapes=shapes, **options)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return model


def ml_model(op, *operands, version=3, **attributes):
    inputs = {f"x{number}": x for number, x in enumerate(operands)}
    only = ml_node(op, " ".join(inputs), "label scores" if "Classifier" in op else "y", **attributes)
    return ml_graph([only], inputs, version=version), inputs


def assert_same(actual, expected, atol=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype == object:
            assert (ours.dtype, ours.tolist()) == (object, theirs.tolist())
        else:
            assert_close([ours], [theirs], atol=atol)


def check_ml(op, *operands, target="cpu", atol=1e-5, **attributes):
    model, inputs = ml_model(op, *operands, **attributes)
    compiled = tw.compile(model, target=target, device=device_for(target))
    assert_same(compiled.run(inputs), run_onnxruntime(model, inputs), atol)
    return compiled


def check_meaning(op, *operands, atol=1e-5, **attributes):
    """In the interpreter, which is quicker where cases differ only in how they are imported."""
    model, inputs = ml_model(op, *operands, **attributes)
    assert_same(interpret(import_onnx(model), operands), run_onnxruntime(model, inputs), atol)


def table(rows, features=5, dtype=np.float32):
    return np.random.default_rng(rows).choice([*SPLITS, np.nan, 0.3, -0.7], (rows, features)).astype(dtype)


def trees(prefix, count, depth, targets_of, *, modes=MODES[:1], low=-1, stop=0.2, features=5, splits=SPLITS):
    """The attributes of opsets 1 and 3. `targets_of(tree, leaf)` lists what a leaf has weights for."""
    generator, nodes, votes = np.random.default_rng([count, depth]), [], []

    def grow(tree, first, level):
        place = len(nodes)
        nodes.append((tree, place - first, "LEAF", 0, 0.0, 0, 0, 0))
        if level == depth or (level and generator.random() < stop):
            votes.extend(
                (tree, place - first, t, generator.uniform(low, 1) / count) for t in targets_of(tree, place)
            )
        else:
            test = (
                str(generator.choice(modes)),
                int(generator.integers(features)),
                float(generator.choice(splits)),
            )
            children = grow(tree, first, level + 1), grow(tree, first, level + 1)
            nodes[place] = (tree, place - first, *test, *children, int(generator.integers(2)))
        return place - first

    for tree in range(count):
        grow(tree, len(nodes), 0)
    fields = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{each}" for each in fields.split()]
    names += [f"{prefix}_{each}" for each in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))
