"""Time ensembles of decision trees beside ONNX Runtime, on one row and on many.

The trees are grown as extremely randomised trees are: a node cuts its box at a random place on a random
feature, until the depth is reached or the box would hold only one of the training samples.
"""

import argparse
import random
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from measure import median_latencies
from onnx import TensorProto, helper
from peers import onnxruntime_runner

import tilewright as tw

FEATURES = 30


@dataclass(frozen=True)
class Case:
    trees: int
    depth: int
    classes: int
    """With 1, it is a regressor."""
    is_boosted: bool = False
    """Each tree then scores one class."""
    samples: int = 10_000


CASES = {
    "forest": Case(60, 10, 3),
    "many classes": Case(60, 10, 50),
    "boosted": Case(500, 4, 1, is_boosted=True),
    "boosted classes": Case(500, 6, 10, is_boosted=True),
    "unbounded": Case(100, 1000, 1, samples=2500),
}


def ensemble(case: Case) -> tuple[onnx.ModelProto, int]:
    """With its number of nodes."""
    draw, nodes, votes = random.Random(0), [], []

    def grow(tree: int, root: int, box: dict, samples: float, depth: int) -> int:
        place = len(nodes)
        nodes.append((tree, place - root, "LEAF", 0, 0.0, 0, 0))
        if depth == case.depth or samples <= 1:
            classes = [tree % case.classes] if case.is_boosted else range(case.classes)
            votes.extend((tree, place - root, each, draw.random() / case.trees) for each in classes)
            return place - root
        feature, share = draw.randrange(FEATURES), draw.random()
        low, high = box.get(feature, (0.0, 1.0))
        cut = low + share * (high - low)
        below = grow(tree, root, box | {feature: (low, cut)}, samples * share, depth + 1)
        above = grow(tree, root, box | {feature: (cut, high)}, samples * (1 - share), depth + 1)
        nodes[place] = (tree, place - root, "BRANCH_LEQ", feature, cut, below, above)
        return place - root

    for tree in range(case.trees):
        grow(tree, len(nodes), {}, case.samples, 0)
    if case.classes == 1:
        op, prefix, outputs, attributes = "TreeEnsembleRegressor", "target", ["y"], {"n_targets": 1}
    else:
        op, prefix, outputs = "TreeEnsembleClassifier", "class", ["label", "scores"]
        attributes = {"classlabels_int64s": range(case.classes)}
    fields = "treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"
    names = [f"nodes_{each}" for each in fields]
    names += [f"{prefix}_{each}" for each in ("treeids", "nodeids", "ids", "weights")]
    attributes |= zip(names, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True)
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], outputs, domain="ai.onnx.ml", **attributes)],
        "trees",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", FEATURES])],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), len(nodes)


def in_turn(run, batches: list[np.ndarray]) -> None:
    for x in batches:
        run({"x": x})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each measurement in each round")
    options = parser.parse_args()
    x = np.random.default_rng(0).random((options.rows, FEATURES), np.float32)
    print(f"| Trees | Nodes | Compile, s | {len(x):,} rows, ms | ONNX Runtime | One row, us | ONNX Runtime |")
    print("|---" * 7 + "|")
    for name in options.cases:
        source, nodes = ensemble(CASES[name])
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(source, path := Path(folder, "trees.onnx"))
            start = time.perf_counter()
            model = tw.compile(path, threads=options.threads)
            seconds = time.perf_counter() - start
            runners = {"ours": lambda inputs, model=model: model(inputs["x"])}
            runners["theirs"] = onnxruntime_runner(path, options.threads)
        for ours, theirs in zip(*(run({"x": x}) for run in runners.values()), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
        cells = []
        # Single rows differ from call to call, or a processor would learn the path of the one.
        for batches, scale in (([x], 1), (list(x[:, None]), 1e3 / len(x))):
            calls = {who: partial(in_turn, run, batches) for who, run in runners.items()}
            cells += [scale * ms for ms in median_latencies(calls, options.rounds, options.seconds).values()]
        print(f"| {name} | {nodes:,} | {seconds:.1f} | {' | '.join(f'{each:.3g}' for each in cells)} |")


if __name__ == "__main__":
    main()
