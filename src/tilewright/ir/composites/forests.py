"""Decision trees as the tables of `Forest`, in which every test is one comparison of integers."""

from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, take, where
from tilewright.ir.composites.mathematics import is_nan
from tilewright.ir.tensor import Tensor

MAX_DEPTH = 10_000
MAX_LEAF_VALUES = 1 << 28


@dataclass(frozen=True)
class Branches:
    """An element for each. A branch leads to `low` where its feature's key is below `cut`, or else to `high`.

    Those are the numbers of branches, or the complements of the numbers of leaves. They may be shared.
    """

    feature: Array
    cut: Array
    nan_is_low: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Votes:
    """An element for each weight that a leaf gives to a target."""

    leaf: Array
    target: Array
    weight: Array


def keys_of(numbers: Array) -> Array:
    """Unsigned, in the order of the floats. Neighbours differ by 1, and the least and largest are for NaN."""
    bits = np.abs(numbers).view(f"u{numbers.itemsize}")
    middle = bits.dtype.type(1 << 8 * numbers.itemsize - 1)
    return np.asarray(np.where(numbers < 0, middle - bits, middle + bits))


def _keys(x: Tensor, nan_is_low: bool) -> Tensor:
    bits = x.apply(p.Bitcast(DType[f"u{x.dtype.bits}"]))
    middle = 1 << x.dtype.bits - 1
    ordered = where(bits < middle, bits + middle, 0 - bits)
    return where(is_nan(x), 0 if nan_is_low else bits.dtype.highest, ordered)


class Ensemble:
    """Trees that read `[rows, features]` of f32 or f64."""

    def __init__(self, x: Tensor, branches: Branches, roots: Array, leaves: int) -> None:
        p.check(len(roots), "it has no trees")
        children = np.stack([branches.low, branches.high], 1)
        named = np.concatenate([roots, children.ravel()])
        p.check(-leaves <= named.min() <= named.max() < len(children), "a tree names a node that it lacks")
        self.leaves, self.roots = leaves, roots
        self.depths, trees, nodes = _explored(roots, children, leaves)
        self.leaf_trees, self.tree_leaves = trees[nodes < 0], ~nodes[nodes < 0]
        self.order = _distinct(nodes[nodes >= 0])[0]
        """The branches by tree and then by level, so that those which most rows pass lie together."""
        self.children, self.cuts = children[self.order], branches.cut[self.order]
        self.keys, self.columns = _columns(x, branches.feature[self.order], branches.nan_is_low[self.order])

    def combined(self, kind: str, votes: Votes, targets: int) -> Tensor:
        """`[rows, targets]`. Where each tree votes for one target, as in boosting, each target is a group."""
        least, most = self._target_ranges(votes, targets)
        groups, width = (targets, 1) if (least >= most).all() else (1, targets)
        p.check(
            max(self.leaves * width, groups * len(self.roots)) <= MAX_LEAF_VALUES,
            f"its leaves and targets are over the limit of {MAX_LEAF_VALUES:,} pairs",
        )
        identity = p.Reduce(kind, ()).identity(DType.of(votes.weight.dtype))
        values = np.full((self.leaves + 1, width), identity, votes.weight.dtype)
        combine = {"add": np.add, "min": np.minimum, "max": np.maximum}[kind]
        combine.at(values.reshape(-1), votes.leaf * width + votes.target % width, votes.weight)
        rows, leaf_numbers = _distinct(values.view(f"V{values.strides[0]}").ravel())

        offsets = np.zeros(self.order.max(initial=0) + 1 + len(values), np.int64)
        offsets[self.order] = (len(rows) + np.arange(len(self.order))) * p.Forest.NODE
        offsets[~np.arange(len(values))] = leaf_numbers * p.Forest.NODE
        nodes = np.zeros((len(rows) + len(self.order), p.Forest.NODE), self.cuts.dtype)
        resting, branching = nodes[: len(rows)], nodes[len(rows) :]
        resting[:, 2:] = np.arange(len(rows))[:, None] * p.Forest.NODE
        branching[:, 0], branching[:, 1], branching[:, 2:] = self.columns, self.cuts, offsets[self.children]

        # Groups are made equally long with trees that are only the last leaf, which has no votes.
        listed = np.stack([offsets[np.append(self.roots, ~self.leaves)], np.append(self.depths, 0)], 1)
        trees = listed[_members(least % groups, groups)].astype(nodes.dtype)
        tables = nodes.ravel(), trees, rows.view(values.dtype).reshape(-1, width)
        constants = map(self.keys.builder.constant, tables, ("nodes", "trees", "leaves"))
        totals = self.keys.apply(p.Forest(kind, int(self.depths.max())), *constants)
        return totals.reshape((totals.shape[0], targets))

    def voted(self, votes: Votes, targets: int) -> Tensor:
        """Whether any leaf that a row reaches has a weight for each target. It is mostly a constant."""
        least, most = self._target_ranges(votes, targets)
        pairs = np.sort(votes.leaf * targets + votes.target)
        counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // targets, minlength=self.leaves)
        anywhere = np.bincount(votes.target, minlength=targets) > 0
        if (counts[self.tree_leaves] == (1 if (least == most).all() else anywhere.sum())).all():
            return self.keys.builder.constant(anywhere[None])
        ones = Votes(votes.leaf, votes.target, np.ones(len(votes.leaf), np.float32))
        return self.combined("max", ones, targets) > 0

    def _target_ranges(self, votes: Votes, targets: int) -> list[Array]:
        """The least and the largest target of each tree."""
        p.check(((votes.target >= 0) & (votes.target < targets)).all(), f"it has only {targets} targets")
        ends = []
        for pick, start in ((np.minimum, targets), (np.maximum, -1)):
            of_leaves, of_trees = np.full(self.leaves, start), np.full(len(self.roots), start)
            pick.at(of_leaves, votes.leaf, votes.target)
            pick.at(of_trees, self.leaf_trees, of_leaves[self.tree_leaves])
            ends.append(of_trees)
        return ends


def _explored(roots: Array, children: Array, leaves: int) -> tuple[Array, Array, Array]:
    """Each tree's depth, and the pairs of a tree and a node in it, level by level."""
    depths, span = np.zeros(len(roots), np.int64), len(children) + leaves
    trees, nodes = np.arange(len(roots)), roots
    levels: list[tuple[Array, Array]] = []
    while len(nodes):
        p.check(len(levels) <= min(MAX_DEPTH, len(children)), f"a tree loops, or is over {MAX_DEPTH:,} deep")
        depths[trees] = len(levels)
        levels.append((trees, nodes))
        pairs = np.sort(trees[nodes >= 0, None] * span + children[nodes[nodes >= 0]] + leaves, None)
        trees, nodes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], span)
        nodes -= leaves
    trees, nodes = map(np.concatenate, zip(*levels, strict=True))
    by_tree = np.argsort(trees, kind="stable")
    return depths, trees[by_tree], nodes[by_tree]


def _distinct(items: Array) -> tuple[Array, Array]:
    """In the order of their first appearance, and the place among them of each item."""
    _, firsts, places = np.unique(items, return_index=True, return_inverse=True)
    return items[np.sort(firsts)], np.argsort(np.argsort(firsts))[places]


def _members(groups: Array, count: int) -> Array:
    """A row for each group, of the positions that name it, filled up with -1."""
    sizes = np.bincount(groups, minlength=count)
    table = np.full((count, sizes.max()), -1)
    table[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(groups, kind="stable")
    return table


def _columns(x: Tensor, features: Array, nan_is_low: Array) -> tuple[Tensor, Array]:
    """The keys, and each branch's column of them. A feature whose NaN goes both ways has two."""
    p.check(features.min(initial=0) >= 0, "a feature's number cannot be negative")
    count = int(features.max(initial=0)) + 1
    x.builder.require_at_most(count, x.shape[1], "the input must have all features that the trees read")
    parts: list[Tensor] = []
    columns = np.zeros_like(features)
    for side in np.unique(nan_is_low).tolist() or [False]:
        used, places = np.unique(features[nan_is_low == side], return_inverse=True)
        if 0 < len(used) < count // 8:
            part = take(x, x.builder.constant(used), 1)
        else:
            part, places = x.slice(1, 0, count), used[places]
        columns[nan_is_low == side] = places + sum(p.static([each.shape[1] for each in parts]))
        parts.append(_keys(part, side))
    return concat(parts, 1), columns
