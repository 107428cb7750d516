"""Small ONNX models, each of one kind of kernel. The keys of a released tuning database depend on them."""

import numpy as np
from onnx import numpy_helper, parser
from support.onnx_models import f32, random


def parse(text, **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


def product(rows="n", depth=192, columns=256, weight=None):
    return parse(
        f"(float[{rows},{depth}] x) => (float[{rows},{columns}] y) {{ p = MatMul(x, w) y = Relu(p) }}",
        w=random(depth, columns) if weight is None else weight,
    )


def convolution():
    return parse(
        "(float[1,32,28,28] x) => (float[1,64,28,28] y) { y = Conv<pads=[1,1,1,1]>(x, w) }",
        w=random(64, 32, 3, 3),
    )


def attention():
    return parse(
        """(float[1,2,s,16] q, float[1,2,s,16] k, float[1,2,s,16] v, float[1,2,p,16] past_k,
            float[1,2,p,16] past_v) => (float[1,2,s,16] y, float[1,2,t,16] new_k, float[1,2,t,16] new_v) {
        new_k = Concat<axis=2>(past_k, k) new_v = Concat<axis=2>(past_v, v)
        keys = Transpose<perm=[0,1,3,2]>(new_k) scores = MatMul(q, keys) weights = Softmax(scores)
        y = MatMul(weights, new_v) }"""
    )


def layer_norm():
    return parse(
        "(float[n,384] x) => (float[n,384] y) { y = LayerNormalization(x, scale, bias) }",
        scale=random(384),
        bias=random(384, seed=1),
    )


def gather(dtype=np.float32):
    table = random(256, 64, dtype=dtype).astype(np.float32)
    return parse("(int64[512] i) => (float[512,64] y) { y = Gather(w, i) }", w=table)


def quantised_product():
    return parse(
        """(float[n,192] x) => (float[n,256] y) { q = QuantizeLinear(x, step, zero)
        a = DequantizeLinear(q, step, zero) b = DequantizeLinear<axis=1>(w, scales) y = MatMul(a, b) }""",
        step=f32(0.05),
        zero=np.uint8(120),
        w=random(192, 256, dtype=np.int8),
        scales=np.abs(random(256)) + f32(0.1),
    )


def quantised_weights():
    return parse(
        "(float[n,192] x) => (float[n,256] y) { b = DequantizeLinear<axis=1>(w, scales) y = MatMul(x, b) }",
        w=random(192, 256, dtype=np.int8),
        scales=np.abs(random(256)) + f32(0.1),
    )


DEPTH = 48
AROUND_THE_GUARD = (2, 512), (5, 205)
"""On a GPU, the most rows that the variant for few takes, and one more."""


def deep_product():
    """With few rows, a GPU splits its depth."""
    return parse(
        "(float[batch,length,1024] x) => (float[batch,length,12] y) { p = MatMul(x, w) y = Add(p, b) }",
        w=random(1024, 12),
        b=random(12),
    )


def batched_product():
    return parse(
        f"(float[batch,length,{DEPTH}] x) => (float[batch,length,96] y) {{ p = MatMul(x, w) y = Relu(p) }}",
        w=random(DEPTH, 96),
    )
