"""Models of one op of ONNX Runtime's own domains, and their comparison with that runtime."""

import numpy as np
from onnx import helper
from support.onnx_models import Const, assert_close, op_model, run, run_onnxruntime

from tilewright.compiler import passes
from tilewright.frontend.onnx.importer import import_onnx
from tilewright.ir.dialects.graph import PrimitiveOp
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.settings import Settings


def i32(values):
    return np.array(values, np.int32)


def codes(dtype, *shape):
    """Random, over the whole range of the type."""
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def step(scale, zero, dtype):
    """A stored scale and zero point. `zero` counts from the middle of an 8-bit type."""
    return Const(np.float32(scale)), Const(np.array(zero + 128 * (dtype is np.uint8), dtype))


def vendor_model(op, *operands, domain="com.microsoft", **options):
    model, inputs = op_model(op, *operands, **options)
    model.graph.node[0].domain = domain
    if domain:
        model.opset_import.append(helper.make_opsetid(domain, 1))
    return model, inputs


def ours(op, *operands, **options):
    return run(*vendor_model(op, *operands, **options))


def theirs(op, *operands, **options):
    return run_onnxruntime(*vendor_model(op, *operands, **options))


def check(op, *operands, expect=None, forms=("static",), tolerance=1e-5, **options):
    """Compares with the list `expect`, or else with ONNX Runtime."""
    expected = theirs(op, *operands, **options) if expect is None else expect
    for form in forms:
        assert_close(ours(op, *operands, form=form, **options), expected, tolerance, tolerance)


def primitives(model):
    """The names of the primitives that are left after the passes over the graph."""
    module = import_onnx(model)
    apply_passes(module, passes(Settings(), "graph"))
    return [type(op.record).__name__ for op in module.walk() if isinstance(op, PrimitiveOp)]
