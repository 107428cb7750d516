"""Relate symbolic sizes while a graph is built. What cannot be shown then is required of each run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from tilewright.base.errors import Error
from tilewright.base.signature import Requirement
from tilewright.base.symbolic import Dim, Shape, Variable, at_most, maximum, minimum, variables
from tilewright.ir import primitives as p
from tilewright.ir.dialects.graph import ControlOp, RequireOp, tensor_type
from tilewright.ir.stretching import Stretching, can_stretch, simpler

_BROADCAST = "sizes that broadcast together must be equal"


class SizeBuilder:
    """The part of `GraphBuilder` that deals with sizes."""

    def __init__(self, block: Block) -> None:
        self.entry = self.block = block
        self.nodes: tuple[str, ...] = ()
        """The model nodes that new ops are credited to."""
        self.requirements: list[Requirement] = []
        """Those that are checked before the run."""
        self.late_names: set[str] = set()
        self.stretching: Stretching | None = None
        """Without it, a dynamic size must equal the size that it meets in a broadcast."""
        self._required: set[tuple[frozenset[Dim], Shape]] = set()
        self._checks: list[Operation] = []
        self._enclosing: list[tuple[Block, Operation | None]] = []
        self._regions: list[Block] = []

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises `Error`, nothing that it built is required of a run, and its regions go."""
        regions, nodes = len(self._regions), self.nodes
        count, required, first = len(self.requirements), set(self._required), len(self._checks)
        try:
            yield
        except Error:
            for op in self._checks[first:]:
                Rewriter.erase_op(op)
            for block in self._regions[regions:]:
                if block.parent is None:
                    block.drop_all_references()
            del self.requirements[count:], self._checks[first:], self._regions[regions:]
            self._required, self.nodes = required, nodes
            raise

    def is_late(self, *sizes: Dim) -> bool:
        return any(each.name in self.late_names for each in variables(*sizes))

    def late_symbol(self, low: int = 0, high: Dim | None = None) -> Dim:
        """A new symbol, for a control op to bind."""
        taken = {v.name for value in self.entry.args for v in variables(*tensor_type(value).shape)}
        name = f"found_{len(self.late_names)}"
        while name in taken:
            name += "_"
        self.late_names.add(name)
        return Variable(name, low, high).expr

    def unify(self, left: Dim, right: Dim, reason: str, ones: Shape = ()) -> Dim:
        """The simpler of two sizes that have to be equal, unless one of `ones` is 1.

        What cannot be told now is checked at each run.
        """
        if left == right:
            return left
        if not ones and (at_most(left + 1, right) or at_most(right + 1, left)):
            raise Error(f"{reason}, but they are {left} and {right}")
        if (
            self.stretching
            and not self._enclosing
            and (not ones or not variables(left) or not variables(right))
        ):
            self.stretching.learn(left, right)
        pair = frozenset([left, right])
        if self._required.isdisjoint([(pair, ()), (pair, ones)]):
            self._required.add((pair, ones))
            where = "".join(f" in node '{node}'" for node in self.nodes[:1])
            self._require(Requirement(left, right, reason + where, ones))
        return simpler(left, right)

    def broadcast_size(self, first: Dim, second: Dim) -> Dim:
        if first == second or 1 in (first, second):
            return second if first == 1 else first
        if not self.stretching or not variables(first, second):
            return self.unify(first, second, _BROADCAST)
        size = self.stretching.result(first, second)
        if size in (first, second):
            self.stretch_step(second if size == first else first, size)
        else:
            self.unify(first, second, _BROADCAST, (first, second))
        return size

    def stretch_step(self, size: Dim, wanted: Dim) -> Dim:
        """How far an axis moves for each step of the one that it is broadcast to."""
        if size in (1, wanted):
            return 1
        if not (self.stretching and self.stretching.covers(wanted, size)):
            if not (self.stretching and can_stretch(size, wanted)):
                self.unify(size, wanted, _BROADCAST)
                return 1
            self.unify(size, wanted, _BROADCAST, (size,))
        return minimum(maximum(size - 1, 0), 1)

    def _require(self, requirement: Requirement) -> None:
        """A check during the run goes where the host stops anyway, so that it splits no fusion."""
        if not self.is_late(requirement.left, requirement.right) and not self._enclosing:
            self.requirements.append(requirement)
            return
        self._checks.append(check := RequireOp.of(requirement))
        if stop := next((op for op in reversed(self.block.ops) if isinstance(op, ControlOp)), None):
            self.block.insert_op_after(check, stop)
        elif self.block.first_op:
            self.block.insert_op_before(check, self.block.first_op)
        else:
            self.block.add_op(check)

    def require_at_most(self, size: Dim, limit: Dim, reason: str) -> None:
        """Like `unify`, for a size that must not pass a limit."""
        self.unify(maximum(size, limit), limit, reason)

    def require_sizes(self, sizes: Sequence[Dim]) -> None:
        """For numbers from the model that become sizes, so that none may be negative."""
        for size in sizes:
            p.check(not at_most(size, -1), f"a size cannot be {size}")
            self.require_at_most(0, size, "a size cannot be below zero")
