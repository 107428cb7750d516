"""A tile's scores. One that crosses neither the mask's diagonals nor the last key needs no test of those."""

import math
from collections.abc import Mapping, Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, at_most, maximum, minimum
from tilewright.ir.tensor import Tensor
from tilewright.kernels.attention import Attention
from tilewright.kernels.builder import Register
from tilewright.kernels.find_bands import diagonal_tests
from tilewright.kernels.gpu.fragments import BlockTiling
from tilewright.kernels.indexing import Guard, below, never_holds
from tilewright.kernels.ranges import Element, elements_under
from tilewright.kernels.values import Value

MOST_COLUMNS = 256
Placed = tuple[Dim, Dim, Value]
"""A row of the tile, some of its columns, and their values."""


class TileScores:
    def __init__(self, attention: Attention, batch: Dim, first_row: Dim) -> None:
        self.attention, self.batch, self.first_row = attention, batch, first_row
        self.kernel = attention.group.kernel
        self.tests = diagonal_tests(attention.mix.left, attention.scores.result)

    def of(self, products: Sequence[Placed], first_key: Dim, tiling: BlockTiling) -> list[Placed]:
        kernel, last_key, band = self.kernel, first_key + tiling.columns - 1, self.attention.how.band
        inside, settled = below(last_key, self.attention.mix.depth), {}
        for test, (diagonal, is_over) in self.tests.items() if band else ():
            if at_most(band[1], diagonal):
                inside += below(last_key - self.first_row, diagonal + 1)
                settled[test] = not is_over
            elif at_most(diagonal + 1, band[0]):
                inside += below(diagonal, first_key - (self.first_row + tiling.rows - 1))
                settled[test] = is_over
        # Beside plain FMAs the tests take no time, and there are no registers for a second branch.
        is_inside = None if never_holds(inside) or tiling.instruction.name == "fma" else kernel.mask(inside)
        if is_inside is None:
            return self._scores(products, first_key, None if inside else settled)
        scores = [Register(kernel, value) for _, _, value in products]

        def held() -> list[Placed]:
            """Each branch works in place, or ptxas would keep the products beside the scores."""
            return [(*each[:2], score.value) for each, score in zip(products, scores, strict=True)]

        for condition, known in (is_inside, settled), (~is_inside, None):
            with kernel.when(condition):
                for score, each in zip(scores, self._scores(held(), first_key, known), strict=True):
                    score.value = each[2]
        return held()

    def _query(self, row: Dim) -> Dim:
        """Rows past the end repeat the last, so that all rows share their loads of a mask of keys."""
        kernel, count = self.kernel, self.attention.mix.rows
        query = minimum(self.first_row + row, count - 1)
        return kernel.once(("query", query), lambda: kernel.bind(kernel.index(query), 0, count - 1))

    def _scores(
        self, products: Sequence[Placed], first_key: Dim, settled: Mapping[Tensor, bool] | None
    ) -> list[Placed]:
        """With `settled`, all the keys exist."""
        kernel, attention, mix, scores = self.kernel, self.attention, self.attention.mix, []
        origin, _ = kernel.split_uniform(products[0][1])

        def before(column: Dim, key: Dim) -> Guard:
            """Tests a constant against one small number, so that no register holds a column's position."""
            if not below(first_key + column, key):
                return ()
            room = minimum(maximum(key - first_key - origin, 0), MOST_COLUMNS)
            bound = kernel.once(("room", room), lambda: kernel.bind(kernel.index(room), 0, MOST_COLUMNS))
            return below(column - origin, bound)

        for row, column, product in products:
            query, key = self._query(row), first_key + column
            score = Element(mix.left, mix.left_index(self.batch, query, key))
            for test, index in elements_under(score) if self.tests else ():
                if settled and test in settled:
                    attention.group.provide(test, index, kernel.constant(settled[test], DType.bool))
                elif test in self.tests:
                    diagonal, is_over = self.tests[test]
                    if is_under := kernel.mask(before(column, query + diagonal + 1)):
                        attention.group.provide(test, index, ~is_under if is_over else is_under)
            exists = before(column, mix.depth) if settled is None else ()
            value = attention.score(self.batch, query, key, product, exists)
            scores.append((row, column, kernel.masked(exists, value, -math.inf)))
        return scores
