"""Branches and loops over any values, as exporters write them.

A branch whose ops do not fit the sizes becomes a requirement that it is not taken. Where the two sides give
different ranks, the graph forks: the rest of it is built once for each, until the ranks agree or it ends.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Block

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim, Expr, maximum, minimum, variables
from tilewright.frontend.onnx.containers import AnyRank, Form, Result, common_form, form_of
from tilewright.frontend.specialization import NeedsValuesError
from tilewright.ir import primitives as p
from tilewright.ir.composites.stacking import stacking_loop
from tilewright.ir.control import join_branches, recipe, require
from tilewright.ir.tensor import GraphBuilder, Tensor

MAX_FORKS = 16
"""In one model. Each builds the rest of its graph again."""


class DoesNotFitError(Error):
    """An op cannot take the values that it was given."""


class ForkError(Error):
    """What an op gives has no one rank until the condition is known."""

    def __init__(self, condition: Tensor) -> None:
        super().__init__("the rank of its result depends on values that are computed inside it")
        self.condition = condition


class Choices:
    """What is assumed of conditions, where the builder points."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder, self._forks = builder, 0
        self._assumed: dict[Hashable, bool] = {}

    def decide(self, condition: Tensor) -> bool:
        if (decided := self._decided(condition)) is None:
            raise ForkError(condition)
        return decided

    def either(
        self, condition: Tensor, build: Callable[[bool], Sequence[Result]], any_rank: bool = False
    ) -> Sequence[Any]:
        builder = self.builder
        builder.unify(condition.type.count, 1, "a condition must have one element")
        if (decided := self._decided(condition)) is not None:
            return build(decided)
        blocks, results, outer = [Block(), Block()], list[Sequence[Result]](), set(builder.late_names)
        try:
            with builder.attempt():
                for block, holds in zip(blocks, (True, False), strict=True):
                    with builder.inside(block), self._assuming(condition, holds):
                        results.append(build(holds))
                p.check(len(results[0]) == len(results[1]), "the branches give different numbers of results")
                found = [common_form(pair, builder.late_names - outer) for pair in zip(*results, strict=True)]
                forms = [form for form in found if form and (any_rank or form.kind is not AnyRank)]
                if len(forms) < len(found):
                    raise ForkError(condition)
                tensors = []
                for block, values in zip(blocks, results, strict=True):
                    with builder.inside(block):
                        tensors.append(_flattened(builder, forms, values))
                joined = iter(join_branches(condition, blocks, tensors))
                return [form.value(joined) for form in forms]
        except DoesNotFitError as misfit:
            holds, reason = bool(results), f"they lead to a branch that cannot run: {misfit}"
        if (truth := _as_size(condition)) is None:
            require(condition if holds else ~condition, reason)
        else:
            builder.unify(truth if holds else 1 - truth, 1, reason)
        with self._assuming(condition, holds):
            return build(holds)

    def condition_of(self, fork: ForkError, outer: set[str]) -> Tensor:
        """Where the builder points, which is outside the node that forked. `outer` are the symbols there."""
        builder, truth = self.builder, _as_size(fork.condition)
        symbols = {each.name for each in variables(truth or 0)}
        self._forks += 1
        if self._forks > MAX_FORKS:
            subject = f"with over {MAX_FORKS} ops whose ranks depend on sizes or data, those ranks"
            raise NeedsValuesError(subject, symbols=sorted(symbols - builder.late_names))
        if truth is not None and symbols & builder.late_names <= outer:
            return builder.scalar(truth, DType.i64).cast(DType.bool)
        p.check(truth is None and builder.sees(fork.condition), str(fork))
        return fork.condition

    def _decided(self, condition: Tensor) -> bool | None:
        return bool(key) if isinstance(key := _key(condition), int) else self._assumed.get(key)

    @contextmanager
    def _assuming(self, condition: Tensor, holds: bool) -> Iterator[None]:
        before, self._assumed = self._assumed, {**self._assumed, _key(condition): holds}
        try:
            yield
        finally:
            self._assumed = before


def _key(condition: Tensor) -> Hashable:
    return recipe(condition) if (truth := _as_size(condition)) is None else truth


def _clamped(value: Dim) -> Dim:
    return minimum(maximum(value, 0), 1)


_ON_SIZES: dict[p.Primitive, Callable[..., Dim]] = {
    p.Cast(DType.bool): lambda a: _clamped(maximum(a, -a)),
    p.Cast(DType.i64): lambda a: a,
    p.Elementwise("equal"): lambda a, b: 1 - _clamped(maximum(a - b, b - a)),
    p.Elementwise("less"): lambda a, b: _clamped(b - a),
    p.Elementwise("less_equal"): lambda a, b: _clamped(b - a + 1),
}
_ON_TRUTHS: dict[p.Primitive, Callable[..., Dim]] = {
    p.Elementwise("not"): lambda a: 1 - a,
    p.Elementwise("and"): minimum,
    p.Elementwise("or"): maximum,
}


def _as_size(value: Tensor, depth: int = 12) -> Dim | None:
    """One integer or truth that follows from sizes alone."""
    primitive = value.primitive
    if primitive is None or value.type.count != 1 or value.dtype.is_float or not depth:
        return None
    if (known := value.known) is not None:
        return number if isinstance(number := known.item(), Expr) else int(number)
    rules = _ON_SIZES | _ON_TRUTHS if value.dtype is DType.bool else _ON_SIZES
    if not (rule := (lambda a: a) if isinstance(primitive, p.Reshape) else rules.get(primitive)):
        return None
    operands = [_as_size(operand, depth - 1) for operand in value.operands]
    return None if None in operands else rule(*operands)


def _flattened(builder: GraphBuilder, forms: Sequence[Form], values: Sequence[Result]) -> list[Tensor]:
    return [x for form, value in zip(forms, values, strict=True) for x in form.tensors(builder, value)]


class _TooNarrowError(Error):
    """The forms of what a loop carries have been widened."""


def carrying_loop(
    builder: GraphBuilder,
    limit: Dim | Callable[..., Tensor],
    body: Callable[..., tuple[Sequence[Result], Sequence[Result]]],
    initial: Sequence[Result],
) -> list[Any]:
    """`stacking_loop` that also carries sequences. Gives the carried values and then the stacks."""
    forms, outer = list(map(form_of, initial)), set(builder.late_names)

    def values(tensors: Sequence[Tensor]) -> list[Result]:
        remaining = iter(tensors)
        return [form.value(remaining) for form in forms]

    def step(number: Tensor, *tensors: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        carried, collected = body(number, *(given := values(tensors)))
        p.check(len(carried) == len(forms), f"a loop carries {len(forms)} values, but gives {len(carried)}")
        rows = [row for row in collected if isinstance(row, Tensor)]
        p.check(len(rows) == len(collected), "a loop can collect only tensors")
        for place, (first, old, new) in enumerate(zip(initial, given, carried, strict=True)):
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                continue
            form = common_form([first, old, new], builder.late_names - outer)
            if form is None:
                raise Error("what a loop carries must keep its kind, its type and its rank")
            if form != forms[place]:
                forms[place] = form
                raise _TooNarrowError
        return _flattened(builder, forms, carried), rows

    going = (lambda number, *tensors: limit(number, *values(tensors))) if callable(limit) else limit
    while True:
        try:
            with builder.attempt():
                carried, stacks = stacking_loop(builder, going, step, _flattened(builder, forms, initial))
                return [*values(carried), *stacks]
        except _TooNarrowError:
            pass
