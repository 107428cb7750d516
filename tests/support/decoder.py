"""A one-layer language model with grouped heads, rotary positions and a tied embedding."""

import ml_dtypes
import numpy as np
from support.onnx_models import f32, i64, make_model, node, random

HIDDEN, HEADS, GROUPS, HEAD, VOCABULARY = 64, 4, 2, 16, 300


def step_inputs(ids, mask):
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)[:, mask.shape[1] - ids.shape[1] :]
    return {"ids": ids, "mask": mask, "positions": positions}


def empty_cache(batch):
    return {f"past.{part}": np.zeros((batch, GROUPS, 0, HEAD), np.float32) for part in ("key", "value")}


def decoder():
    def weight(*shape, seed):
        return (random(*shape, seed=seed) / 8).astype(ml_dtypes.bfloat16).astype(np.float32)

    constants = {
        "table": weight(VOCABULARY, HIDDEN, seed=0),
        **{
            f"w{part}": weight(HIDDEN, n * HEAD, seed=ord(part))
            for part, n in [("q", HEADS), ("k", 2), ("v", 2)]
        },
        "rates": f32(np.tile(0.3 ** np.arange(HEAD // 2), 2)),
        "by_head": i64([0, 0, -1, HEAD]),
        "flat": i64([0, 0, -1]),
        "copies": i64([1, 1, HEADS // GROUPS, 1, 1]),
        "all_heads": i64([0, HEADS, -1, HEAD]),
        "middle": i64([1, 2]),
        "outer": i64([1, 3]),
        "axis1": i64([1]),
        "axis2": i64([2]),
        "last": i64([-1]),
        "zero": i64(0),
        "one": i64(1),
        "scale": f32(0.5),
        "open": f32(0),
        "closed": f32(np.finfo(np.float32).min),
    }
    nodes = [
        node("Gather", "table ids", "x"),
        node("Mul", "x x", "squares"),
        node("ReduceMean", "squares last", "mean"),
        node("Sqrt", "mean", "root"),
        node("Div", "x root", "normed"),
        node("Cast", "positions", "places", to=1),
        node("Unsqueeze", "places outer", "column"),
        node("Mul", "column rates", "angles"),
        node("Cos", "angles", "cos"),
        node("Sin", "angles", "sin"),
    ]
    for part in "qkv":
        nodes += [
            node("MatMul", f"normed w{part}", f"{part}0"),
            node("Reshape", f"{part}0 by_head", f"{part}1"),
            node("Transpose", f"{part}1", f"{part}2", perm=[0, 2, 1, 3]),
        ]
    for part in "qk":
        nodes += [
            node("Split", f"{part}2", f"{part}a {part}b", axis=-1, num_outputs=2),
            node("Neg", f"{part}b", f"{part}c"),
            node("Concat", f"{part}c {part}a", f"{part}d", axis=-1),
            node("Mul", f"{part}2 cos", f"{part}e"),
            node("Mul", f"{part}d sin", f"{part}f"),
            node("Add", f"{part}e {part}f", f"{part}3"),
        ]
    for part, new in [("key", "k3"), ("value", "v2")]:
        nodes += [
            node("Concat", f"past.{part} {new}", f"present.{part}", axis=2),
            node("Unsqueeze", f"present.{part} axis2", f"{part}0"),
            node("Expand", f"{part}0 copies", f"{part}1"),
            node("Reshape", f"{part}1 all_heads", part),
        ]
    nodes += [
        node("Shape", "key", "lengths", start=2, end=3),
        node("Shape", "past.key", "befores", start=2, end=3),
        node("Squeeze", "lengths", "length"),
        node("Squeeze", "befores", "before"),
        node("Range", "zero length one", "key_places"),
        node("Range", "before length one", "query_places"),
        node("Unsqueeze", "query_places axis1", "query_column"),
        node("LessOrEqual", "key_places query_column", "causal"),
        node("Gather", "mask key_places", "kept", axis=1),
        node("Cast", "kept", "is_kept", to=9),
        node("Unsqueeze", "is_kept middle", "visible"),
        node("And", "causal visible", "allowed"),
        node("Where", "allowed open closed", "bias"),
        node("Mul", "key scale", "scaled"),
        node("Transpose", "scaled", "turned", perm=[0, 1, 3, 2]),
        node("MatMul", "q3 turned", "products"),
        node("Add", "products bias", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights value", "mixed"),
        node("Transpose", "mixed", "by_token", perm=[0, 2, 1, 3]),
        node("Reshape", "by_token flat", "joined"),
        node("Transpose", "table", "head"),
        node("MatMul", "joined head", "logits"),
    ]
    examples = step_inputs(i64([[0]]), i64([[1]])) | empty_cache(1)
    shapes = {"ids": ["batch", "seq"], "mask": ["batch", "total"], "positions": ["batch", "seq"]}
    shapes |= dict.fromkeys(empty_cache(1), ("batch", GROUPS, "past", HEAD))
    return make_model(
        nodes, examples, constants, outputs=["logits", "present.key", "present.value"], shapes=shapes
    )
