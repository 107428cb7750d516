"""Kernels that another compiler wrote."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from support.ptx import Mapped, launch
from support.shared import shared_folder

from tilewright.simulator.memory import Fault

FOLDER = shared_folder("ptx")
OPERANDS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32}


def run(name, grid, arguments, edit):
    setting = json.loads((FOLDER / "launches.json").read_text())[name]
    scratch = [np.uint64(0)] * 2
    ptx = edit((FOLDER / f"{name}.ptx").read_text())
    return launch(ptx, [*arguments, *scratch], grid, setting["threads"], setting["dynamic_shared_bytes"])


def matmul(kind, depth=320, edit=str, variant="sm80"):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(OPERANDS[kind]) for shape in [(128, depth), (depth, 192)])
    c = np.full((128, 192), np.nan, np.float32)
    operands = [a, b]
    if "tma" in variant:  # Each map is followed by its tensor's sizes and strides.
        operands = [
            part
            for x in (a, b)
            for part in (Mapped(x, (64, 64)), *np.int32(x.shape), *np.int64([x.shape[1], 1]))
        ]
    counters = run(
        f"matmul_{kind}_{variant}", (2, 3, 1), [*operands, c, np.int32(192), np.int32(depth)], edit
    )
    if kind == "tf32":
        a, b = ((x.view(np.uint32) >> 13 << 13).view(np.float32) for x in (a, b))
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), atol=1e-4, rtol=0)
    return counters


def softmax(columns, edit=str):
    x = np.random.default_rng(0).standard_normal((70, columns)).astype(np.float32)
    y = np.full_like(x, np.nan)
    run("softmax_sm80", 70, [x, y, np.int32(columns)], edit)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(axis=1, keepdims=True), rtol=2e-6)


def without(pattern, occurrence):
    def edit(ptx):
        match = list(re.finditer(pattern + r"[^;]*;", ptx))[occurrence]
        return ptx[: match.start()] + ptx[match.end() :]

    return edit


@pytest.mark.parametrize("depth", [64, 320])
@pytest.mark.parametrize("kind", OPERANDS)
def test_matmul(kind, depth):
    matmul(kind, depth)


@pytest.mark.parametrize(
    ("variant", "depth"), [("sm90", 64), ("sm90", 448), ("tma_sm90", 64), ("tma_sm90", 456)]
)
def test_matmul_on_wgmma(variant, depth):
    matmul("f16", depth, variant=variant)


@pytest.mark.parametrize(
    ("variant", "removed", "occurrence", "message"),
    [
        ("sm90", r"fence\.proxy", 0, "wgmma reads .* no fence.proxy.async"),
        ("sm90", r"cp\.async\.wait_group", 0, "wgmma reads .* before the wait for the cp.async"),
        ("sm90", r"bar\.sync", 0, "race: wgmma reads"),
        ("sm90", r"bar\.sync", 1, "race: writes .* wgmma of warpgroup 0"),
        ("sm90", r"wgmma\.fence", 0, "wgmma.fence must come"),
        ("tma_sm90", r"wgmma\.wait_group", 0, "race: a tensor copy writes .* wgmma of warpgroup 0"),
        ("tma_sm90", r"wgmma\.wait_group", 1, "accumulator before the wait"),
        ("tma_sm90", r"@%p28 mbarrier", 0, "deadlock"),
    ],
)
def test_what_is_removed_from_a_wgmma_matmul_is_reported(variant, removed, occurrence, message):
    with pytest.raises(Fault, match=message):
        matmul("f16", edit=without(removed, occurrence), variant=variant)


@pytest.mark.parametrize("columns", [1, 77, 512])
def test_softmax(columns):
    softmax(columns)


@pytest.mark.parametrize("occurrence", range(3))
def test_a_barrier_removed_from_softmax_is_reported(occurrence):
    with pytest.raises(Fault, match=r"kernel 'softmax', PTX line \d+, block .*, thread .*: race"):
        softmax(300, without(r"bar\.sync", occurrence))


@pytest.mark.parametrize("occurrence", [0, 3, 5, 6, 7])
def test_a_barrier_removed_from_matmul_is_reported(occurrence):
    with pytest.raises(Fault, match="race"):
        matmul("f16", edit=without(r"bar\.sync", occurrence))


@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("occurrence", [0, -1])
def test_a_removed_wait_is_reported(kind, occurrence):
    with pytest.raises(Fault, match=r"before the wait for the cp\.async"):
        matmul(kind, edit=without(r"cp\.async\.wait_group", occurrence))


def test_the_swizzled_matmul_reads_each_sector_once_and_has_no_conflicts():
    counters = matmul("f16")
    assert counters.shared_accesses > 0
    assert counters.bank_conflicts == 0
    assert counters.global_sectors == 6 * (2 * 64 * 320 * 2 + 64 * 64 * 4) // 32
