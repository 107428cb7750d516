"""AMD's machine code, run through our driver on tinygrad's emulator."""

import pytest
from support import graphs
from support.graphs import check, random
from support.rocm import needs_linker
from support.rocm_emulator import EmulatedDriver

from tilewright.base.dtypes import DType
from tilewright.ir.composites import matmul, softmax
from tilewright.runtime import drivers

pytestmark = needs_linker


@pytest.fixture(params=["gfx942", "gfx950", "gfx1101", "gfx1201"])
def target(request, monkeypatch):
    monkeypatch.setitem(drivers.DRIVERS, "rocm", EmulatedDriver(request.param))
    monkeypatch.setitem(graphs.GPU_TARGETS, name := f"rocm:{request.param}", "rocm")
    return name


def test_elements_and_rows(target):
    check(lambda x, y: (x * y + 1, softmax(x, [1])), random(3, 700), random(700), dynamic=[3], target=target)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f16, DType.bf16])
def test_a_ragged_product(target, dtype):
    check(matmul, random(37, 72, dtype=dtype), random(72, 50, dtype=dtype), dynamic=[37], target=target)


def test_attention(target):
    def attention(q, k, v):
        return matmul(softmax(matmul(q, k.move_axis(1, 2)) * 0.25, [-1]), v)

    arrays = (random(2, length, 32, dtype=DType.f16, seed=n) for n, length in enumerate([19, 45, 45]))
    check(attention, *arrays, target=target, kernels=1)
