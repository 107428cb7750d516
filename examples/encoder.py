"""A BERT-shaped encoder with seeded weights, built with `onnx.helper`."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def bert_encoder(layers=6, hidden=384, heads=12, length=128, vocabulary=1000, batch=1) -> onnx.ModelProto:
    """From `input_ids` and `attention_mask` to `last_hidden_state`. The default layers are MiniLM's."""
    random = np.random.default_rng(0)
    nodes, stored = [], []

    def op(kind, *inputs, **attributes):
        name = f"{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(value, dtype=np.float32):
        stored.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant_{len(stored)}"))
        return stored[-1].name

    def weight(*shape, mean=0.0):
        return constant(mean + 0.05 * random.standard_normal(shape, np.float32))

    def linear(x, features_in, features_out):
        return op("Add", op("MatMul", x, weight(features_in, features_out)), weight(features_out))

    def add_and_normalize(x, y):
        return op("LayerNormalization", op("Add", x, y), weight(hidden, mean=1), weight(hidden))

    def project_to_heads(x, order):
        split = constant([-1, length, heads, hidden // heads], np.int64)
        return op("Transpose", op("Reshape", linear(x, hidden, hidden), split), perm=order)

    def attention(x, bias):
        query, value = project_to_heads(x, [0, 2, 1, 3]), project_to_heads(x, [0, 2, 1, 3])
        key = project_to_heads(x, [0, 2, 3, 1])
        scores = op("Mul", op("MatMul", query, key), constant((hidden // heads) ** -0.5))
        mixed = op("MatMul", op("Softmax", op("Add", scores, bias)), value)
        merged = constant([-1, length, hidden], np.int64)
        return linear(op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), merged), hidden, hidden)

    padding = op("Sub", constant(1), op("Cast", "attention_mask", to=TensorProto.FLOAT))
    bias = op("Unsqueeze", op("Mul", padding, constant(-1e4)), constant([1, 2], np.int64))
    x = add_and_normalize(op("Gather", weight(vocabulary, hidden), "input_ids"), weight(length, hidden))
    for _ in range(layers):
        x = add_and_normalize(x, attention(x, bias))
        x = add_and_normalize(x, linear(op("Gelu", linear(x, hidden, 4 * hidden)), 4 * hidden, hidden))
    nodes[-1].output[0] = "last_hidden_state"

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [batch, length])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [batch, length, hidden])
    graph = helper.make_graph(nodes, "encoder", inputs, [output], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
