"""The examples of docs/extending.md, added to the compiler as that page says, give right results."""

import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from support import microsoft
from support.graphs import build, compiled, random, run_poisoned
from support.stored_blocks import read_back

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.frontend.onnx import registry
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul
from tilewright.ir.composites.gguf import LAYOUTS
from tilewright.ir.dialects.graph import PrimitiveOp
from tilewright.ir.dialects.parsing import Source, parse
from tilewright.ir.tensor import elementwise
from tilewright.kernels.cpu.generate import GENERATORS
from tilewright.runtime.program import Dispatch
from tilewright.targets.cpu import CpuTarget

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"^## (.*)\n(?:(?!## ).*\n)*?```python\n((?s:.*?))^```", PAGE, re.MULTILINE))


@pytest.fixture
def example():
    """Runs the code under a heading. What it registers is gone after the test."""

    def run(heading):
        exec(compile(EXAMPLES[heading], "extending.md", "exec"), names := {"__name__": __name__})
        return names

    with patch.dict(registry.DEFINITIONS), patch.dict(LAYOUTS), patch.dict(p.Primitive.by_name):
        yield run


def test_no_example_is_left_out():
    assert list(EXAMPLES) == ["An op", "A weight format", "A pass", "A fusion"]
    assert PAGE.count("```") == 2 * len(EXAMPLES)


def test_an_op(example):
    x = random(3, 37)
    with pytest.raises(tw.Error, match="ScaledSiLU"):
        microsoft.ours("ScaledSiLU", x)
    example("An op")
    expected = [x * 0.3 / (1 + np.exp(x * -0.3))]
    microsoft.check("ScaledSiLU", x, alpha=0.3, expect=expected)
    microsoft.check("ScaledSiLU", x, np.array(0.3, np.float32), alpha=5.0, expect=expected)


def test_a_weight_format(example, tmp_path):
    example("A weight format")
    codes, scales = random(96, 8, 8, 4, dtype=DType.u8) % 4, random(96, 8, 1, dtype=DType.f16)
    blocks = np.concatenate([scales.view(np.uint8), (codes << [0, 2, 4, 6]).sum(-1).astype(np.uint8)], -1)
    weights = np.array([-10.0, -3, 3, 10])[codes].reshape(96, 8, 32) * scales
    stored, x = read_back(tmp_path, 200, (96, 256), blocks.reshape(96, -1)), random(3, 256)
    model = compiled(lambda x: matmul(x, stored.tensor(x.builder).move_axis(0, 1)), x)
    np.testing.assert_allclose(model(x)[0], x @ weights.reshape(96, 256).T, 1e-5, 1e-3)
    assert model.program.weights.nbytes < 2 * blocks.size


def test_a_pass(example):
    module = build(lambda x: elementwise("neg", -x) * 2, [random(3)])
    example("A pass")["CancelNegations"]().apply(None, module)
    records = [op.record for op in module.walk() if isinstance(op, PrimitiveOp)]
    assert [each.kind for each in records if isinstance(each, p.Elementwise)] == ["mul"]


def distances(a, b):
    return elementwise("abs", a - b).reduce("add", [2])


@pytest.mark.parametrize(
    ("rows", "columns", "size", "kinds"),
    [
        (5, 37, 3, ["pointwise", "distances"]),
        (1, 1, 2, ["pointwise", "distances"]),
        (4, 7, 9, ["pointwise", "reduce"]),
    ],
)
def test_a_fusion(example, monkeypatch, rows, columns, size, kinds):
    names = example("A fusion")
    monkeypatch.setitem(GENERATORS, "distances", [names["ACROSS_POINTS"]])
    monkeypatch.setattr(CpuTarget, "layout_passes", [names["FindDistances"]()])
    a, b = random(rows, 1, size), random(1, columns, size, seed=1)
    expected = np.abs(np.exp(a) - b).sum(2) + 1

    def function(a, b):
        return distances(elementwise("exp", a), b).reshape((rows, b.shape[1])) + 1

    model = compiled(function, a, b, dynamic=[37])
    np.testing.assert_allclose(run_poisoned(model, [a, b], [expected])[0], expected, 1e-5)
    dispatches = [each for each in model.program.commands if isinstance(each, Dispatch)]
    assert [each.kernel.rpartition("_")[0] for each in dispatches] == kinds


def test_a_new_primitive_folds_prints_and_parses(example):
    primitive, a, b = example("A fusion")["Distances"](), random(2, 1, 3), random(1, 4, 3)
    text = str(build(lambda a, b: a.apply(primitive, b), [a, b]))
    assert "graph.distances" in text
    assert str(parse(Source("text", text)).module) == text

    def folded(x):
        result = x.builder.constant(a).apply(primitive, x.builder.constant(b))
        np.testing.assert_allclose(result.known, np.abs(a - b).sum(2, keepdims=True))
        return result

    build(folded, [a])
