import numpy as np
import pytest
from support.onnx_models import check_op, random, run_op

import tilewright as tw


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bkhd -> bhqk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("...ij,...jk", [(2, 1, 4, 5), (3, 5, 6)]),
        ("ij,kl,jk->li", [(2, 3), (4, 5), (3, 4)]),
        ("iji,j", [(3, 4, 3), (4,)]),
        ("b,A", [(3,), (4,)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("ij,jk", [(3, 0), (0, 4)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check_op("Einsum", *operands, equation=equation, expect=np.asarray(np.einsum(equation, *operands)))


@pytest.mark.parametrize("equation", ["i", "ij,jk", "ij->k", "ij->ii", "i.j", "ii", "ijk..."])
def test_bad_equations_are_refused(equation):
    with pytest.raises(tw.Error, match=r"equation|labels|equal sizes"):
        run_op("Einsum", random(2, 3), equation=equation)
