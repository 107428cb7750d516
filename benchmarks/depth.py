"""How compile time grows with a graph's depth: `python benchmarks/depth.py [--nodes N] [NAME...]`.

Each kind of graph is compiled at N nodes and at ten times as many. Times are CPU time, with that of any child
processes, and without the kernel cache.
"""

import argparse
import os
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tilewright as tw

WIDTH = 16
"""Every graph takes `x`, a matrix of f32 with a dynamic number of rows and this many columns."""


class Graph:
    def __init__(self, wanted: int) -> None:
        self.wanted = wanted
        self.nodes: list[onnx.NodeProto] = []
        self.stored: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    @property
    def is_short(self) -> bool:
        return len(self.nodes) < self.wanted

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def store(self, array: np.ndarray) -> str:
        self.stored.append(numpy_helper.from_array(array, name := f"c{len(self.stored)}"))
        return name

    def integers(self, *values: int) -> str:
        return self.store(np.array(values, np.int64))

    def weight(self, *shape: int) -> str:
        return self.store(self.random.normal(0, 0.02, shape).astype(np.float32))


def pointwise(graph: Graph) -> str:
    x = "x"
    while graph.is_short:
        x = graph.op("Neg", graph.op("Add", graph.op("Abs", x), graph.weight(WIDTH)))
    return x


def views(graph: Graph) -> str:
    x = "x"
    while graph.is_short:
        x = graph.op("Transpose", graph.op("Reshape", x, graph.integers(0, 2, WIDTH // 2)), perm=[0, 2, 1])
        x = graph.op("Pad", graph.op("Reshape", x, graph.integers(0, WIDTH)), graph.integers(0, 0, 0, 1))
        x = graph.op("Slice", x, graph.integers(2), graph.integers(WIDTH + 1), graph.integers(1))
        first = graph.op("Slice", "x", graph.integers(0), graph.integers(1), graph.integers(1))
        x = graph.op("Concat", x, first, axis=1)
    return x


def folding(graph: Graph) -> str:
    table = graph.weight(WIDTH, WIDTH)
    while graph.is_short:
        table = graph.op("Add", graph.op("Transpose", table), graph.weight(WIDTH, WIDTH))
    return graph.op("MatMul", "x", table)


def shapes(graph: Graph) -> str:
    x = "x"
    while graph.is_short:
        rows = graph.op("Gather", graph.op("Shape", x), graph.integers(0))
        doubled = graph.op("Concat", graph.op("Mul", rows, graph.integers(2)), graph.integers(-1), axis=0)
        x = graph.op("Neg", graph.op("Reshape", x, doubled))
        x = graph.op("Reshape", x, graph.op("Concat", rows, graph.integers(WIDTH), axis=0))
    return x


def _residual(graph: Graph, growth: int) -> str:
    x, hidden = "x", WIDTH
    while graph.is_short:
        hidden += growth
        inner = graph.op("Relu", graph.op("MatMul", x, graph.weight(WIDTH, hidden)))
        x = graph.op("Add", x, graph.op("MatMul", inner, graph.weight(hidden, WIDTH)))
    return x


def equal_blocks(graph: Graph) -> str:
    return _residual(graph, 0)


def distinct_blocks(graph: Graph) -> str:
    return _residual(graph, 1)


def _branches(graph: Graph) -> list[str]:
    return [graph.op("MatMul", "x", graph.weight(WIDTH, WIDTH)) for _ in range(graph.wanted)]


def wide_sum(graph: Graph) -> str:
    return graph.op("Sum", *_branches(graph))


def wide_concat(graph: Graph) -> str:
    return graph.op("Concat", *_branches(graph), axis=1)


GRAPHS: dict[str, Callable[[Graph], str]] = {
    each.__name__: each
    for each in (pointwise, views, folding, shapes, equal_blocks, distinct_blocks, wide_sum, wide_concat)
}


def model(name: str, nodes: int) -> onnx.ModelProto:
    graph = Graph(nodes)
    result = onnx.ValueInfoProto(name=GRAPHS[name](graph))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", WIDTH])
    body = helper.make_graph(graph.nodes, name, [x], [result], graph.stored)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def compile_seconds(name: str, nodes: int) -> float:
    source, start = model(name, nodes), sum(os.times()[:4])
    tw.compile(source)
    return sum(os.times()[:4]) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GRAPHS), metavar="NAME", help=", ".join(GRAPHS))
    parser.add_argument("--nodes", type=int, default=300)
    options = parser.parse_args()
    os.environ["TILEWRIGHT_CACHE"] = "off"
    compile_seconds("equal_blocks", 4)
    print(f"| Graph | {options.nodes:,} nodes | {10 * options.nodes:,} nodes | Ratio |\n|---|---|---|---|")
    for name in options.names:
        short, long = compile_seconds(name, options.nodes), compile_seconds(name, 10 * options.nodes)
        print(f"| `{name}` | {short:.2f} s | {long:.2f} s | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    main()
