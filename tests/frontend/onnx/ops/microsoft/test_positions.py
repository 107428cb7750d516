import numpy as np
import pytest
from support.microsoft import check, ours
from support.onnx_models import Const, i64, random

import tilewright as tw

POSITIONS = i64(random(2, 5, dtype=np.uint8))


def caches(pairs):
    return random(12, pairs), random(12, pairs, seed=1)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 24), (2, 3, 5, 8)])
@pytest.mark.parametrize("positions", [POSITIONS, i64([3])], ids=["each", "first"])
def test_rotary_embedding(positions, shape, interleaved):
    check("RotaryEmbedding", random(*shape), positions, *caches(4), interleaved=interleaved)


@pytest.mark.parametrize("pairs", [2, 4])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_part_of_a_head(interleaved, pairs):
    options = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 4}
    check("RotaryEmbedding", random(2, 5, 24), POSITIONS, *caches(pairs), **options)


@pytest.mark.parametrize("attributes", [{"scale": 2.0}, {"is_packed_batching": 1}, {"num_heads": 3}], ids=str)
def test_other_attributes(attributes):
    check("RotaryEmbedding", random(2, 5, 24), POSITIONS, *caches(4), **attributes)


@pytest.mark.parametrize("first", [-1, 8])
def test_a_position_outside_the_cache_fails_the_run(first):
    with pytest.raises(tw.Error, match="out of range"):
        ours("RotaryEmbedding", random(2, 5, 24), i64([first]), *caches(4))


@pytest.mark.parametrize("layout", [0, 1])
def test_three_positions_for_each_token(layout):
    positions = i64(random(3, 2, 5, dtype=np.uint8))
    options = {"mrope_section": [4, 3, 1], "mrope_layout": layout, "interleaved": layout, "scale": 1.5}
    check(
        "MRotaryEmbedding",
        random(2, 5, 40),
        positions,
        *caches(8),
        num_heads=2,
        rotary_embedding_dim=16,
        **options,
    )


@pytest.mark.parametrize("both_ways", [0, 1])
@pytest.mark.parametrize(("buckets", "farthest"), [(32, 128), (16, 50)])
def test_relative_position_bias(buckets, farthest, both_ways):
    ahead, each_way = np.arange(140) - np.arange(140)[:, None], buckets // (1 + both_ways)
    distance, exact = np.abs(ahead) if both_ways else np.maximum(-ahead, 0), each_way // 2
    share = np.log2(np.maximum(distance, 1) / exact) / np.log2(farthest / exact)
    far = np.minimum(exact + (share * (each_way - exact)).astype(int), each_way - 1)
    bucket = np.where(distance < exact, distance, far) + both_ways * each_way * (ahead > 0)
    table, options = random(3, buckets), {"max_distance": farthest, "is_bidirectional": both_ways}
    check(
        "RelativePositionBias",
        table.reshape(buckets, 3),
        140,
        140,
        expect=[table[None, :, bucket]],
        **options,
    )


def test_gated_relative_position_bias():
    query, offset, base = random(2, 5, 12), random(12), random(1, 3, 5, 5)
    weight, bias, eco = random(4, 6), random(6), random(1, 3, 1, 1)
    logits = (query + offset).reshape(2, 5, 3, 4).swapaxes(1, 2) @ weight + bias
    update, reset = np.split(1 / (1 + np.exp(-logits.reshape(2, 3, 5, 2, 3).sum(-1))), 2, -1)
    expected = (update * (reset * eco - 1) + 2) * base
    check("GatedRelativePositionBias", query, offset, base, weight, bias, eco, num_heads=3, expect=[expected])


def test_interleaved_pairs_that_end_within_a_vector():
    """With AVX-512, these made LLVM abort."""
    options = {"interleaved": 1, "num_heads": 3, "rotary_embedding_dim": 24}
    check("RotaryEmbedding", random(1, 6, 72), [6], *(Const(each) for each in caches(12)), **options)
