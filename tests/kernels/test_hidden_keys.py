"""A GPU's attention skips the tiles of keys that its mask hides, and no result shows it."""

import math

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, HOPPER, assert_matches, build, device_for, random

from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module, passes
from tilewright.graph.rewriting import results_of
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, positions_along, softmax, where
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.ir.tensor import elementwise
from tilewright.kernels.find_bands import FindBands
from tilewright.runtime.model import Model
from tilewright.settings import Settings

LOWEST = float(np.finfo(np.float32).min)
WARPGROUPS = {"warpgroups": 1, "overlaps": 0}, {"warpgroups": 1, "overlaps": 1, "consumers": 2}
KERNELS = [*((gpu, {}) for gpu in GPU_TARGETS), *((HOPPER, knobs) for knobs in WARPGROUPS)]


def attention(masked):
    def function(q, k, v, kept):
        scores = matmul(q, k.move_axis(1, 2), DType.f32)
        ahead = positions_along(scores, 2) - positions_along(scores, 1) - (k.shape[1] - q.shape[1])
        return matmul(softmax(masked(scores, ahead, kept), [2]).cast(v.dtype), v)

    return function


def operands(queries, keys, dtype=DType.f16):
    q, k, v = (random(1, n, 16, dtype=dtype, seed=seed) for seed, n in enumerate((queries, keys, keys)))
    return q, k, v, np.ones((1, 1, keys), bool)


def expected(q, k, v, kept, fill, window):
    """The mask is added in f32, as the model does: the lowest float leaves nothing of a score."""
    ahead = np.arange(k.shape[1]) - np.arange(q.shape[1])[:, None] - (k.shape[1] - q.shape[1])
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(1, 2)
    scores = np.float32(scores + np.where((ahead <= 0) & (ahead > -window) & kept, 0, fill)).astype(
        np.float64
    )
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return (powers / powers.sum(-1, keepdims=True) @ v.astype(np.float64)).astype(q.dtype)


@pytest.mark.one_in(12)
@pytest.mark.parametrize(("gpu", "knobs"), KERNELS)
@pytest.mark.parametrize(("fill", "window"), [(-math.inf, 40), (LOWEST, 1 << 20), (-1e4, 40)])
def test_skipping_changes_no_result(gpu, knobs, fill, window):
    def masked(scores, ahead, kept):
        is_seen = (ahead <= 0) & (ahead > -window) & kept
        return scores + where(is_seen, scores.builder.scalar(0, DType.f32), fill)

    module = build(attention(masked), operands(5, 7), dynamic=(5, 7))
    model = Model(compile_module(module, Settings(gpu, tuning={"*": knobs})), device_for(gpu))
    assert (b"wgmma" in model.program.binary.images[0]) == (gpu == HOPPER)

    def check(*arrays):
        assert_matches(model(*arrays)[0], expected(*arrays, fill, window))

    for sizes in (3, 0), (2, 150), (140, 4):
        check(*operands(*sizes))
    q, k, v, kept = operands(200, 210)
    kept[..., :15] = False
    check(q, k, v, kept)
    kept[:] = True
    q[0, 3], k[0, 205] = 30, 30
    check(q, k, v, kept)

    q, k, v, kept = operands(200, 210)
    v[0, 209] = np.nan
    assert np.isfinite(model(q, k, v, kept)[0][0, :128]).all()


@pytest.mark.one_in(6)
@pytest.mark.parametrize("gpu", [*GPU_TARGETS, HOPPER])
@pytest.mark.parametrize("dtype", [DType.f32, DType.f16])
def test_one_query_shares_out_its_keys(gpu, dtype):
    def masked(scores, ahead, kept):
        return where((ahead <= 0) & (ahead > -300) & kept, scores, -math.inf)

    module = build(attention(masked), operands(1, 7, dtype), dynamic=[7])
    model = Model(compile_module(module, Settings(gpu)), device_for(gpu))
    assert [each.schedule.partition("(")[0] for each in model.program.kernels] == ["TeamSchedule"]
    for count in 0, 1, 333:
        *_, kept = arrays = operands(1, count, dtype)
        kept[..., 1::3] = False
        assert_matches(model(*arrays)[0], expected(*arrays, -math.inf, 300))


def triangle(scores, above, below):
    shape = scores.shape[1:]
    return scores.builder.constant(np.where(np.tri(*shape, 2, dtype=bool), below, above)[None])


@pytest.mark.parametrize(
    ("masked", "band"),
    [
        (lambda s, ahead, _: where(ahead < 3, s, -1e4), (-90, 12)),
        (lambda s, ahead, kept: where((ahead > 0) | ~kept, -math.inf, s), (-90, 10)),
        (lambda s, ahead, _: s + (1 - (ahead >= -5).cast(DType.f32)) * -1e9, (5, 100)),
        (lambda s, *_: s + triangle(s, np.float32(LOWEST), np.float32(0)), (-90, 2)),
        (lambda s, _, kept: where(triangle(s, False, True) & kept, s, LOWEST), (-90, 2)),
        (lambda s, ahead, kept: where((ahead <= 0) | kept, s, -math.inf), ()),
        (lambda s, ahead, _: where(ahead <= 0, s, -10), ()),
        (lambda s, ahead, _: -where(ahead <= 0, s, -1e9), ()),
        (lambda s, ahead, _: elementwise("tanh", where(ahead <= 0, s, -math.inf)), ()),
        (lambda s, ahead, _: where(ahead * 2 <= positions_along(s, 1), s, -math.inf), ()),
    ],
)
def test_a_band_is_found_only_where_the_mask_hides_the_rest(masked, band):
    module = build(attention(masked), operands(90, 100))
    stages = passes(Settings("cuda:sm_80"), "graph")
    apply_passes(module, stages[: stages.index(FindBands()) + 1])
    (result,) = results_of(module, p.Attend)
    assert result.primitive.band == band
