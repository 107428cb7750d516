"""Small models that reach each part of an export's runtime."""

import numpy as np
from support.onnx_models import f32, i64, make_model, node, random, run_onnxruntime

STATE = {"present.*": "past.*"}


def encoder_inputs(batch, length):
    return {"ids": np.abs(random(batch, length, dtype=np.int64)), "scale": random(length)}


def encoder():
    """A lookup, a product and a softmax, then fills of each width and a copy."""
    nodes = [
        node("Gather", "table ids", "x"),
        node("MatMul", "x w", "h"),
        node("Softmax", "h", "y"),
        node("Identity", "scale", "same"),
        node("Shape", "ids", "shape"),
    ]
    fills = {"bytes": np.int8(-3), "halves": np.float16(1.5), "floats": f32(2.5), "longs": i64(-(2**40) + 5)}
    nodes += [node("Expand", f"{name}0 shape", name) for name in fills]
    constants = {"table": random(10, 24), "w": random(24, 40) / 4} | {f"{n}0": v for n, v in fills.items()}
    shapes = {"ids": ["batch", "length"], "scale": ["length"]}
    return make_model(nodes, encoder_inputs(1, 1), constants, outputs=["y", "same", *fills], shapes=shapes)


def flow_inputs(steps, flag, size):
    return {"steps": i64(steps), "flag": np.array(flag), "size": f32(size), "x": random(3)}


def flow():
    """A loop that collects rows, a branch between two sizes, and a size from data."""

    def graph(nodes, inputs, outputs):
        return make_model(nodes, inputs, outputs=outputs.split()).graph

    step = [node("Add", "v w", "u"), node("Identity", "c", "go"), node("Mul", "u w", "row")]
    body = graph(step, {"i": i64(0), "c": np.array(True), "v": random(3)}, "go u row")
    then, otherwise = (
        graph([node("Concat", "y w", "a", axis=0)], {}, "a"),
        graph([node("Neg", "y", "b")], {}, "b"),
    )
    nodes = [
        node("Loop", "steps yes x", "y rows", body=body),
        node("If", "flag", "chosen", then_branch=then, else_branch=otherwise),
        node("Cast", "size", "shape", to=7),
        node("Expand", "x shape", "wide", name="widen"),
    ]
    constants = {"w": random(3, seed=1), "yes": np.array(True)}
    return make_model(nodes, flow_inputs(1, True, [1, 3]), constants, outputs=["rows", "chosen", "wide"])


def _first_state(batch):
    return {
        "past.rows": f32(np.zeros((batch, 0, 5))),
        "past.sum": f32(np.zeros((batch, 5))),
        "past.kept": i64([]),
    }


def stateful():
    """One state is appended to and two are replaced. The size of the last comes from data."""
    nodes = [
        node("Gather", "table ids", "x"),
        node("Concat", "past.rows x", "present.rows", axis=1),
        node("Neg", "present.rows", "y"),
        node("ReduceSum", "x axis", "added", keepdims=0),
        node("MatMul", "past.sum w", "mixed"),
        node("Add", "mixed added", "present.sum"),
        node("Reshape", "ids flat", "all"),
        node("Concat", "past.kept all", "candidates", axis=0),
        node("Greater", "candidates six", "is_large"),
        node("Compress", "candidates is_large", "present.kept", axis=0),
        node("Cast", "past.kept", "floats", to=1),
        node("Reshape", "past.sum flat", "sums"),
        node("Concat", "sums floats", "before", axis=0),
    ]
    constants = {
        "table": random(10, 5),
        "w": random(5, 5) / 3,
        "axis": i64([1]),
        "flat": i64([-1]),
        "six": i64(6),
    }
    shapes = {
        "ids": ["batch", "n"],
        "past.rows": ["batch", "length", 5],
        "past.sum": ["batch", 5],
        "past.kept": ["found"],
    }
    outputs = ["y", "before", "present.rows", "present.sum", "present.kept"]
    return make_model(nodes, {"ids": i64([[0]])} | _first_state(1), constants, outputs=outputs, shapes=shapes)


def stateful_calls(lengths, batch=2):
    """For each: a session's inputs and sizes, the state before it, and all that ONNX Runtime gives."""
    state, chance = _first_state(batch), np.random.default_rng(batch)
    for length in lengths:
        ids = chance.integers(10, size=(batch, length))
        expected = run_onnxruntime(stateful(), {"ids": ids} | state)
        yield [ids], {"batch": batch, "n": length}, list(state.values()), expected
        state = dict(zip(state, expected[2:], strict=True))
