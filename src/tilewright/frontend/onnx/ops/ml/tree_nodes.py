"""The nodes of ONNX's trees, each kind of test as comparisons of keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.ir.composites.forests import Branches, keys_of
from tilewright.ir.primitives import check

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")]
"""In the order in which opset 5 numbers them."""
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))


@dataclass(frozen=True)
class Tests:
    """An element for each. Children are named as in `Branches`."""

    mode: Array
    feature: Array
    value: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array

    def branches(self, members: Array) -> Branches:
        """`members` holds the set of each test for membership, with a NaN after each.

        A test of order is one branch. Any other searches among the keys where its answer changes.
        """
        mode = self.mode
        check(len({len(each) for each in vars(self).values()}) == 1, "its lists of nodes differ in length")
        check(np.isin(mode, range(len(MODES))).all(), "a node has an unknown mode")
        low_is_true = mode <= LT
        cuts = keys_of(self.value) + np.isin(mode, (LEQ, GT))
        nan_is_low = self.nan_is_true == low_is_true
        low = np.where(low_is_true, self.if_true, self.if_false)
        high = np.where(low_is_true, self.if_false, self.if_true)
        added: list[tuple[int, int, int, int]] = []

        def search(feature: int, ends: Sequence[int], places: Sequence[int]) -> int:
            if not ends:
                return places[0]
            half = len(ends) // 2
            below, above = (
                search(feature, ends[:half], places),
                search(feature, ends[half + 1 :], places[half + 1 :]),
            )
            added.append((feature, ends[half], below, above))
            return len(mode) + len(added) - 1

        nan_key = int(np.iinfo(cuts.dtype).max)
        for node, keys in self._sets(members):
            ends = sorted(keys ^ {key + 1 for key in keys})
            places = [int(self.if_false[node]), int(self.if_true[node])][:: -1 if mode[node] == NEQ else 1]
            if self.nan_is_true[node] and mode[node] != NEQ:
                ends.append(nan_key)
            search(int(self.feature[node]), ends or [0], places * len(ends) or places[:1] * 2)
            _, cuts[node], low[node], high[node] = added.pop()
            nan_is_low[node] = False

        def extended(array: Array, field: int) -> Array:
            return np.append(array, np.array([each[field] for each in added], array.dtype))

        nan_is_low = np.pad(nan_is_low, (0, len(added)))
        return Branches(
            extended(self.feature, 0), extended(cuts, 1), nan_is_low, extended(low, 2), extended(high, 3)
        )

    def _sets(self, members: Array) -> Iterator[tuple[int, set[int]]]:
        """The keys that each test of equality looks for. A comparison with NaN finds none."""
        ends = np.flatnonzero(np.isnan(members))
        sets = np.flatnonzero(self.mode == MEMBER)
        check(len(ends) >= len(sets), "membership_values must end each node's set with a NaN")
        for node, keys in zip(sets, np.split(keys_of(members), ends + 1), strict=False):
            yield int(node), set(keys[:-1].tolist())
        keys, is_nan = keys_of(self.value), np.isnan(self.value)
        for node in np.flatnonzero((self.mode != MEMBER) & ((self.mode >= EQ) | is_nan)):
            yield int(node), set() if is_nan[node] else {int(keys[node])}
