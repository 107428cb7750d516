"""Make small ONNX models, run them, and compare with ONNX Runtime."""

import os
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from support.sampling import picked

import tilewright as tw


def run(model, inputs):
    """The outputs of a `ModelProto`, as a list, for a dict of inputs."""
    compiled = tw.compile(model)
    return list(compiled.run({info.name: inputs[info.name] for info in compiled.inputs}))


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def random(*shape, dtype=np.float32, seed=0):
    """Normal floats, integers from -9 (or 0) to 9, or booleans."""
    generator, kind = np.random.default_rng([seed, *shape]), np.dtype(dtype).kind
    if kind in "iub":
        return generator.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


@dataclass
class Const:
    """An operand that is stored in the model. A list or an int is one too, of i64."""

    array: np.ndarray


def node(op, inputs, outputs, **attributes):
    """Names are separated by spaces."""
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def make_model(nodes, inputs, constants=None, *, outputs=None, shapes=None, opset=20):
    """`inputs` gives example arrays, and `shapes` other shapes to declare for some of them."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), (shapes or {}).get(name, array.shape)
        )
        for name, array in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in outputs or nodes[-1].output]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declared, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def op_model(op, *operands, form="static", opset=20, outputs=1, **attributes):
    """A model of one node, with its inputs. `form` is "static", "dynamic" or "constant"."""
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    inputs, constants = {}, {}
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, np.ndarray):
            (constants if form == "constant" else inputs)[name] = operand
        elif operand is not None:
            constants[name] = operand.array if isinstance(operand, Const) else i64(operand)
    symbolic = {name: [1 if n == 1 else f"n{n}" for n in array.shape] for name, array in inputs.items()}
    only = helper.make_node(op, names, [f"y{index}" for index in range(outputs)], "it", **attributes)
    shapes = symbolic if form == "dynamic" else None
    return make_model([only], inputs, constants, shapes=shapes, opset=opset), inputs


def run_op(op, *operands, **options):
    return run(*op_model(op, *operands, **options))


def assert_close(actual, expected, rtol=1e-5, atol=1e-5):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol, atol)


def check_op(op, *operands, expect=None, forms=("static", "dynamic", "constant"), atol=1e-5, **options):
    """Compares with `expect`, or else ONNX Runtime: with fixed sizes, with symbolic ones, and folded.

    The quick suite takes the first two by turns.
    """
    if {"static", "dynamic"} <= set(forms):
        test = os.environ.get("PYTEST_CURRENT_TEST", "")
        forms = [*picked(["static", "dynamic"], 2, lambda form: form + test), *set(forms) & {"constant"}]
    expected = run_onnxruntime(*op_model(op, *operands, **options)) if expect is None else [expect]
    for form in forms:
        assert_close(run_op(op, *operands, form=form, **options), expected, atol=atol)


def check_model(model, inputs):
    assert_close(run(model, inputs), run_onnxruntime(model, inputs))
