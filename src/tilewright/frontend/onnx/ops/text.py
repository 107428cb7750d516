"""Counts of n-grams of integer tokens."""

import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import at_most, maximum
from tilewright.frontend.onnx.registry import Ints, onnx_op
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat
from tilewright.ir.tensor import Tensor, elementwise

MAX_SKIPS = 256
"""Each distance between tokens is a comparison of its own."""


@onnx_op("TfIdfVectorizer", since=9)
def tf_idf(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    weights: tuple[float, ...] = (),
) -> Tensor:
    p.check(mode in ("TF", "IDF", "TFIDF"), f"unknown mode '{mode}'")
    p.check(x.rank in (1, 2), f"expected one or more rows of tokens, not the shape {x.shape}")
    p.check(0 <= max_skip_count <= MAX_SKIPS, f"max_skip_count must be from 0 to {MAX_SKIPS}")
    p.check(min(ngram_indexes, default=-1) >= 0, "ngram_indexes must name places in the output")
    tokens, builder = x.cast(DType.i64).with_rank(2), x.builder
    pools = np.split(np.array(pool_int64s, np.int64), ngram_counts)[1:]
    columns = []
    for length, pool in enumerate(pools, 1):
        grams = builder.constant(pool.reshape(-1, length))
        found = builder.scalar(0, DType.f32).broadcast_to((tokens.shape[0], grams.shape[0]))
        if min_gram_length <= length <= max_gram_length:
            for gap in range(1, 2 + (max_skip_count if length > 1 else 0)):
                found += _occurrences(tokens, grams, gap)
        columns.append(found)
    counts = concat(columns, 1)
    builder.unify(counts.shape[1], len(ngram_indexes), "each n-gram needs one entry in ngram_indexes")
    if mode == "IDF":
        counts = elementwise("min", counts, 1)
    if mode != "TF" and weights:
        counts *= builder.constant(np.array(weights, np.float32))
    zeros = builder.scalar(0, DType.f32).broadcast_to((tokens.shape[0], max(ngram_indexes) + 1))
    places = builder.constant(np.array([ngram_indexes], np.int64))
    return zeros.apply(p.Scatter("add", (0, -1)), counts, places).reshape((*x.shape[:-1], zeros.shape[1]))


def _occurrences(tokens: Tensor, grams: Tensor, gap: int) -> Tensor:
    """`[rows, tokens]` and `[grams, length]` give `[rows, grams]`."""
    (rows, size), (count, length) = tokens.shape, p.static(grams.shape)
    starts = maximum(size - (length - 1) * gap, 0)
    if at_most(starts, 0):
        return tokens.builder.scalar(0, DType.f32)
    windows = tokens.apply(p.Window(1, (length,), (1,), (gap,))).reshape((rows, 1, starts, length))
    matches = elementwise("equal", windows, grams.reshape((count, 1, length))).reduce("min", [3])
    return matches.cast(DType.f32).reduce("add", [2]).reshape((rows, count))
