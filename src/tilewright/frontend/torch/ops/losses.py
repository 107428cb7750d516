"""The losses, and gradients of losses, that PyTorch has no right decomposition for."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, maximum
from tilewright.frontend.torch.ops.likelihood import MEAN, NONE
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import positions_along, take, take_along, where
from tilewright.ir.composites.recurrence import over_time
from tilewright.ir.composites.resampling import along
from tilewright.ir.control import require
from tilewright.ir.primitives import Gather, Scan, Scatter
from tilewright.ir.tensor import Tensor, elementwise


def _count(scores: Tensor, reduction: int) -> Dim:
    """A margin loss is a mean over the classes, and perhaps over the batch."""
    batch, classes = scores.shape
    return classes * batch if reduction == MEAN else classes


def _per_element(gradient: Tensor, scores: Tensor, reduction: int) -> Tensor:
    return along(gradient, 2 - gradient.rank) / _count(scores, reduction)


@aten_op("multi_margin_loss_backward")
def multi_margin_backward(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    power: Number,
    margin: Number,
    weights: Tensor | None,
    reduction: int,
    *,
    node: Node,
) -> Tensor:
    x = x.with_rank(2)
    target = target.reshape((x.shape[0], 1))
    excess = node.tensor(margin) - take_along(x, target, 1) + x
    is_target = elementwise("equal", positions_along(x, 1), target)
    slopes = where((excess > 0) & ~is_target, where(node.tensor(power) < 2, 1, 2 * excess), 0)
    slopes = slopes if weights is None else slopes * take(weights, target, 0)
    return where(is_target, -slopes.reduce("add", [1]), slopes) * _per_element(gradient, x, reduction)


def _label_margins(x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The losses `[batch, targets, classes]`, and which classes are targets. A row's end at the first -1."""
    batch, classes = x.shape
    is_class = (targets >= -1) & (targets < classes)
    require(is_class.reduce("min", [0, 1]), "a target must be the number of a class, or -1")
    labels = along(where(targets.apply(Scan("min", 1)) >= 0, targets, -1), 1)
    is_target = elementwise("equal", labels, x.builder.iota(classes)).reduce("max", [1])
    excess = 1 - along(take_along(x, targets, 1), 1) + x.reshape((batch, 1, classes))
    return where((labels >= 0) & (excess > 0) & ~is_target, excess, 0), is_target


@aten_op("multilabel_margin_loss_forward")
def multilabel_margin(x: Tensor, targets: Tensor, reduction: int) -> list[Tensor]:
    """PyTorch's decomposition also counts what follows the end of a row."""
    x = x.with_rank(2)
    margins, is_target = _label_margins(x, targets.with_rank(2))
    losses = margins.reduce("add", [1, 2] if reduction == NONE else [0, 1, 2]) / _count(x, reduction)
    return [losses, is_target]


@aten_op("multilabel_margin_loss_backward")
def multilabel_margin_backward(
    gradient: Tensor, x: Tensor, targets: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    x, targets = x.with_rank(2), targets.with_rank(2)
    hits = (_label_margins(x, targets)[0] > 0).cast(x.dtype)
    raised, lowered = (hits.reduce("add", [axis]).reshape(x.shape) for axis in (1, 2))
    return raised.apply(Scatter("add", (0, -1)), -lowered, targets) * _per_element(gradient, x, reduction)


def _log_sum(terms: Sequence[Tensor]) -> Tensor:
    peak = reduce(lambda left, right: elementwise("max", left, right), terms)
    peak = where(peak > -math.inf, peak, 0)
    return elementwise("log", reduce(Tensor.__add__, (elementwise("exp", x - peak) for x in terms))) + peak


class _Alignments:
    """The states of connectionist temporal classification: a target's labels, with a blank around each."""

    def __init__(self, scores: Tensor, targets: Tensor, steps: Shape, lengths: Shape, blank: int) -> None:
        builder, (time, batch, classes) = scores.builder, scores.shape
        longest = reduce(maximum, lengths)
        builder.require_sizes([*steps, *lengths])
        builder.require_at_most(reduce(maximum, steps), time, "an input length must fit the input")
        needed = sum(lengths) if targets.rank == 1 else longest
        builder.require_at_most(needed, targets.shape[-1], "a target length must fit the targets")
        self.steps, self.last = along(builder.sizes(steps), 1), 2 * along(builder.sizes(lengths), 1)
        self.states = builder.iota(2 * longest + 1).with_rank(2)
        starts = (
            [*accumulate([0, *lengths])][:-1]
            if targets.rank == 1
            else [n * targets.shape[1] for n in range(len(lengths))]
        )
        flat = targets.cast(DType.i64).reshape((targets.type.count,)).pad([0], [1])
        labels = take(flat, along(builder.sizes(starts), 1) + self.states / 2, 0)
        self.labels = where(((self.states & 1) > 0) & (self.states < self.last), labels, blank)
        is_class = (self.labels >= 0) & (self.labels < classes)
        require(is_class.reduce("min", [0, 1]), "a target must be the number of a class")
        shape = (time, batch, 2 * longest + 1)
        emitted = scores.apply(Gather((0, 1, -1), shape), self.labels.stretchable_to(shape))
        self.emitted = where(self.states <= self.last, emitted, -math.inf)

    def paths(self, backward: bool) -> list[Tensor]:
        """For each time, and for the last, the log-probability of being in each state."""

        def shifted(x: Tensor, distance: int, fill: float) -> Tensor:
            return x.pad(
                [0, -distance if backward else distance], [0, distance if backward else -distance], fill
            )

        may_skip = elementwise("not_equal", self.labels, shifted(self.labels, 2, -1))

        def cell(emitted: Tensor, before: Tensor) -> list[Tensor]:
            skipping = where(may_skip, shifted(before, 2, -math.inf), -math.inf)
            return [_log_sum([before, shifted(before, 1, -math.inf), skipping]) + emitted]

        zero = self.states.builder.scalar(0, self.emitted.dtype)
        start = where(elementwise("equal", self.states, self.last if backward else 0), zero, -math.inf)
        return over_time(
            cell, self.emitted, [start.broadcast_to(self.emitted.shape[1:])], backward, self.steps
        )


@aten_op("_ctc_loss")
def ctc_loss(
    scores: Tensor, targets: Tensor, steps: Shape, lengths: Shape, blank: int, zero_infinity: bool
) -> list[Tensor]:
    alignments = _Alignments(scores, targets, steps, lengths, blank)
    forward, final = alignments.paths(backward=False)
    on_blank, on_label = (take_along(final, alignments.last - back, 1) for back in (0, 1))
    return [-_log_sum([on_blank, where(alignments.last > 0, on_label, -math.inf)]), forward.move_axis(0, 1)]


@aten_op("_ctc_loss_backward")
def ctc_loss_backward(
    gradient: Tensor,
    scores: Tensor,
    targets: Tensor,
    steps: Shape,
    lengths: Shape,
    loss: Tensor,
    forward: Tensor,
    blank: int,
    zero_infinity: bool,
) -> Tensor:
    """As PyTorch has it, which is the gradient before a `log_softmax`."""
    alignments, loss = _Alignments(scores, targets, steps, lengths, blank), along(loss, 1)
    both = forward.move_axis(0, 1) + alignments.paths(backward=True)[0]
    shares = where(
        alignments.states <= alignments.last, elementwise("exp", both + loss - alignments.emitted), 0
    )
    labels = alignments.labels.stretchable_to(shares.shape)
    result = elementwise("exp", scores).apply(Scatter("add", (0, 1, -1)), -shares, labels)
    result = where(loss < math.inf, result, math.nan) * along(gradient, 1)
    counts = positions_along(scores, 0) < alignments.steps
    return where(counts & ~elementwise("equal", loss, math.inf) if zero_infinity else counts, result, 0)
