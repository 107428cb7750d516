"""A decoder's attention, against the definition in float64."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, assert_matches, compiled, kernel_count, random

from tilewright.ir import primitives as p


def definition(q, k, v, firsts, window):
    k, v = (np.repeat(np.nan_to_num(x), q.shape[2] // k.shape[1], 1).astype(np.float64) for x in (k, v))
    key, last = np.arange(k.shape[2]), np.arange(-q.shape[1], 0)[:, None] + k.shape[2]
    is_seen = (key <= last) & (key > last - (window or 1 << 30)) & (key >= firsts[:, None, None, None])
    weights = np.where(is_seen, np.exp(np.einsum("bnhd,bhkd->bhnk", q, k)), 0)
    return np.float32(np.einsum("bhnk,bhkd->bnhd", weights / weights.sum(-1, keepdims=True), v))


@pytest.mark.one_in(9)
@pytest.mark.parametrize("target", [*CPU_TARGETS, *GPU_TARGETS])
@pytest.mark.parametrize(
    ("heads", "shared", "size", "window"), [(6, 2, 64, 0), (7, 1, 48, 150), (2, 2, 16, 5), (4, 2, 24, 0)]
)
def test_each_query_sees_its_own_keys(target, heads, shared, size, window):
    def operands(count, total):
        firsts, q = (
            np.array([0, (total - count) * 9 // 10]),
            random(2, count, heads, size) / np.float32(size**0.5),
        )
        k, v = (random(2, shared, total, size, seed=seed) for seed in (1, 2))
        k[1, :, : firsts[1]] = v[1, :, : firsts[1]] = np.nan
        return q, k, v, firsts

    def layer(q, *others):
        return q.apply(p.AttendToCache(window), *others)

    model = compiled(layer, *operands(9, 11), dynamic=[9, 11], target=target)
    on_cpu = target in CPU_TARGETS
    assert not on_cpu or size % 16 or kernel_count(model) == 2
    assert bool(size % 16) != any(each.name.startswith("attend_to_cache") for each in model.program.kernels)
    for sizes in [(1, 1), (2, 45), (23, 23), (1, 300), *[(1, 2500), (5, 400), (70, 333)] * on_cpu]:
        assert_matches(model(*operands(*sizes))[0], definition(*operands(*sizes), window))
