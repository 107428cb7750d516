import numpy as np
import pytest
from support.graphs import check, random
from support.onnx_models import make_model, node

import tilewright as tw
from tilewright.ir.composites import concat


def test_equal_branches_share_kernels():
    parts = [random(3, 5, seed=seed) for seed in range(256)]
    model = check(lambda *xs: concat(xs, 1), *parts)
    assert len(model.program.kernels) == 32 + 2


@pytest.mark.one_in(2)
@pytest.mark.parametrize("axis", [0, 1])
def test_unequal_parts_between_other_ops(axis):
    parts = [np.moveaxis(random(n % 7, 19, seed=n), 0, axis).copy() for n in range(41)]
    check(lambda *xs: concat([x * 2 for x in xs], axis) + 1, *parts)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("symbols", [2, 33])
def test_dynamic_parts(symbols):
    names = [f"x{n}" for n in range(33)]
    shapes = {name: ("rows", f"n{n % symbols}") for n, name in enumerate(names)}
    nodes = [node("Concat", " ".join(names), "y", axis=1)]
    model = tw.compile(make_model(nodes, dict.fromkeys(names, random(1, 1)), shapes=shapes))
    for rows, scale in [(3, 5), (1, 1), (2, 0)]:
        parts = [random(rows, n % symbols % 6 * scale, seed=n) for n in range(33)]
        np.testing.assert_array_equal(model(*parts)[0], np.concatenate(parts, 1))
