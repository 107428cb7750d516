"""Set TILEWRIGHT_RANDOM_GRAPHS to a larger number for a long run."""

import os

import pytest
from support.random_graphs import random_case


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILEWRIGHT_RANDOM_GRAPHS", 100))))
def test_kernels_agree_with_the_interpreter(check, seed):
    function, arrays, dynamic = random_case(seed)
    check(function, *arrays, dynamic=dynamic)
