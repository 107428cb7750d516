"""Weights that are stored as codes by the model."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, assert_matches
from support.kernel_models import parse
from support.onnx_models import f32, random, run_onnxruntime

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.compiler import passes
from tilewright.frontend.sources import open_source
from tilewright.graph.fuse import fusions_of
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import PrimitiveOp, tensor_type
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.settings import Settings

on_both = pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])


def codes(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def quantised(op, x_shape, w_shape, axis, zeros=None, data=np.uint8):
    """`op` reads `a` and `b`. With no `axis` there is one scale, and with no `data` type `a` is f32."""
    per = () if axis is None else (w_shape[axis],)
    weights = {"w": codes(*w_shape, dtype=zeros or np.int8), "scales": f32(np.abs(random(*per)) + 0.1) / 99}
    weights["zeros"] = codes(*per, dtype=zeros) if zeros else np.zeros(per, np.int8)
    text = f"b = DequantizeLinear<axis={axis or 0}>(w, scales, zeros) "
    if data:
        weights |= {"step": f32(0.03), "zero": data(101 if data is np.uint8 else -7)}
        text += "q = QuantizeLinear(x, step, zero) a = DequantizeLinear(q, step, zero)"
    else:
        text += "a = Identity(x)"
    shape = ",".join(map(str, ("n", *x_shape[1:])))
    source = parse(f"(float[{shape}] x) => (y) {{ {text} y = {op} }}", **weights)
    return source, {"x": random(*x_shape)}, weights["w"].size


def computed(source, inputs, target):
    model = tw.compile(source, target, device=GPU_TARGETS.get(target))
    assert_matches(model.run(inputs)[0], run_onnxruntime(source, inputs)[0])
    return model


def product_types(source, target):
    module = open_source(source).graph({}, {})
    apply_passes(module, passes(Settings(target), "graph"))
    records = [op.record for op in module.walk() if isinstance(op, PrimitiveOp)]
    return [each.dtype for each in records if isinstance(each, p.Contract)]


IMAGE = 2, 12, 7, 9
QDQ = {
    "matmul": ("MatMul(a, b)", (2, 5, 70), (70, 45), None),
    "matmul by column": ("MatMul(a, b)", (9, 70), (70, 45), 1, np.uint8, np.int8),
    "gemm": ("Gemm<transB=1, alpha=0.5>(a, b)", (9, 70), (45, 70), 0, np.int8),
    "padded conv": ("Conv<pads=[1,2,0,1], strides=[2,1]>(a, b)", IMAGE, (20, 12, 3, 3), 0, np.uint8),
    "grouped conv": ("Conv<pads=[1,1,1,1], group=3>(a, b)", IMAGE, (18, 4, 3, 3), 0, np.int8, np.int8),
    "pointwise conv": ("Conv(a, b)", IMAGE, (20, 12, 1, 1), 0),
}


@pytest.mark.one_in(12)
@on_both
@pytest.mark.parametrize("name", QDQ)
def test_quantised_operands_are_multiplied_as_integers(name, target):
    source, inputs, _ = quantised(*QDQ[name])
    computed(source, inputs, target)
    assert product_types(source, target) == [DType.i32]


@pytest.mark.one_in(5)
@on_both
@pytest.mark.parametrize(
    "case",
    [
        ("MatMul(a, b)", (9, 70), (70, 45), 0, np.int8),
        ("Conv<pads=[1,1,1,1]>(a, b)", IMAGE, (20, 12, 3, 3), 1),
        ("Conv<pads=[1,1,1,1], group=12>(a, b)", IMAGE, (12, 1, 3, 3), 0, np.uint8),
        ("MatMul(a, b)", (9, 70), (70, 45), 1, np.uint8, None),
    ],
    ids=["scales along the depth", "scales by channel", "depthwise", "weights alone with zero points"],
)
def test_other_quantised_products_are_right(case, target):
    computed(*quantised(*case)[:2], target)


@pytest.mark.one_in(12)
@on_both
@pytest.mark.parametrize(
    "case",
    [
        ("MatMul(a, b)", (9, 130), (130, 128), 1),
        ("MatMul(a, b)", (1, 130), (130, 128), None),
        ("Gemm<transB=1>(a, b)", (9, 130), (128, 130), 0),
        ("MatMul(a, b)", (9, 256), (256, 128), 1, np.uint8),
        ("MatMul(a, b)", (1, 256), (256, 128), None, np.int8),
    ],
    ids=["by column", "one scale", "transposed", "zero points", "one zero point"],
)
def test_weights_that_alone_are_quantised_stay_in_8_bits(case, target):
    source, inputs, count = quantised(*case, data=None)
    assert computed(source, inputs, target).program.weights.nbytes < 1.1 * count


@pytest.mark.one_in(9)
@pytest.mark.parametrize("target", [*CPU_TARGETS, "cuda:sm_80"])
@pytest.mark.parametrize("data", [np.uint8, np.int8])
def test_a_quantised_network_stores_only_codes_between_its_layers(data, target):
    """Every scale is a power of two, so no rounding may differ from ONNX Runtime's."""

    def requantised(name, step):
        how = f"{step}, zero"
        return f"q{name} = QuantizeLinear({name}, {how}) d{name} = DequantizeLinear(q{name}, {how})"

    text = f"""(float[n,12,9,8] x) => (y) {{
        f = DequantizeLinear<axis=0>(w, scales) b = DequantizeLinear<axis=0>(bias, bias_scales)
        {requantised("x", "fine")}
        a = Conv<pads=[1,1,1,1]>(dx, f, b) r = Relu(a) {requantised("r", "coarse")}
        p = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(dr) {requantised("p", "coarse")}
        c = Conv<pads=[1,1,1,1]>(dp, f) {requantised("c", "coarser")}
        e = Conv<pads=[1,1,1,1]>(dc, f) {requantised("e", "coarser")}
        s = Add(de, dp) y = QuantizeLinear(s, coarser, zero) }}"""
    scales = f32(2.0 ** -(9 + np.arange(12) % 3))
    steps = {"fine": f32(2**-5), "coarse": f32(2**-4), "coarser": f32(2**-3), "zero": data(40)}
    bias = {"bias": np.arange(12, dtype=np.int32) * 999 - 5000, "bias_scales": scales * steps["fine"]}
    source, inputs = (
        parse(text, w=codes(12, 12, 3, 3) // 2, scales=scales, **steps, **bias),
        {"x": random(2, 12, 9, 8)},
    )
    assert len(np.unique(computed(source, inputs, target).run(inputs)[0])) > 15
    module = open_source(source).graph({}, {})
    apply_passes(module, passes(Settings(target), "graph"))
    stored = {tensor_type(result).dtype for fused in fusions_of(module) for result in fused.results}
    assert stored <= {DType.u8, DType.i8}


@pytest.mark.parametrize(("step", "zero"), [(0.25, 7), (0.5, 7), (0.25, -3)], ids=["same", "scale", "zero"])
def test_codes_pass_through_a_pool_unchanged_only_in_the_same_steps(step, zero):
    source = parse(
        """(int8[1,3,9] x) => (y) {
            a = DequantizeLinear(x, old_step, old_zero)
            b = MaxPool<kernel_shape=[2]>(a)
            y = QuantizeLinear(b, step, zero)
        }""",
        old_step=f32(0.25),
        old_zero=np.int8(7),
        step=f32(step),
        zero=np.int8(zero),
    )
    x = codes(1, 3, 9)
    largest = (np.maximum(x[..., 1:], x[..., :-1]) - 7.0) * 0.25
    np.testing.assert_array_equal(tw.compile(source)(x)[0], (np.rint(largest / step) + zero).clip(-128, 127))
