"""A kernel as basic blocks of decoded steps, and the loop that runs them.

Threads that part at a branch run one side after the other, and meet at the branch's immediate
post-dominator. The sides still to run are a stack of `Path`s. In a kernel with roles each warpgroup has
a stack of its own, and runs until it must wait for another.
"""

from collections import ChainMap, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

import tilewright.simulator.instructions  # noqa: F401
from tilewright.base.cached import cached_property
from tilewright.base.dtypes import Array
from tilewright.simulator.batch import Batch
from tilewright.simulator.decoding import Instruction, Step, elements
from tilewright.simulator.lanes import LaneFault, Mask, both, narrowed
from tilewright.simulator.memory import Fault
from tilewright.simulator.operands import Scope, Unsupported
from tilewright.simulator.roles.barriers import Blocked
from tilewright.simulator.roles.warpgroup import Cluster
from tilewright.simulator.syntax import Entry, InvalidPtx, Statement

EXIT = -1


@dataclass(slots=True)
class BasicBlock:
    steps: list[tuple[Step, int, list[int]]] = field(default_factory=list)
    """Each with its line, and the registers that nothing reads after it."""
    lines: list[int] = field(default_factory=list)
    condition: Callable[[Batch], Array] | None = None
    taken: int = EXIT
    """Where threads go when there is no condition, or it holds."""
    otherwise: int = EXIT
    traps: bool = False


class Path(NamedTuple):
    start: int
    end: int
    mask: Mask


def guarded(step: Step, guard: Callable[[Batch], Array]) -> Step:
    def run(batch: Batch) -> None:
        outer = batch.mask, batch.waiting
        mask = both(batch.mask, guard(batch))
        active = np.count_nonzero(mask)
        if active:
            if active < mask.size:
                batch.mask, batch.waiting = mask, True
            step(batch)
            batch.mask, batch.waiting = outer

    return run


class Program:
    def __init__(self, entry: Entry, scope: Scope) -> None:
        self.scope = scope
        self.blocks = [BasicBlock()]
        self._labels: ChainMap[str, int] = ChainMap()
        """A label belongs to the braces around it."""
        self._branches: list[tuple[BasicBlock, str, ChainMap[str, int], Statement]] = []
        self._last_label = ""
        self._tables: dict[str, list[str]] = {}
        self._temporaries: dict[int, tuple[BasicBlock, list[int]] | None] = {}
        for statement in entry.body:
            try:
                self._add(statement)
            except Unsupported as reason:
                raise InvalidPtx(*statement, str(reason)) from None
        self._link()
        for slot, last_use in self._temporaries.items():
            if last_use:
                last_use[1].append(slot)

    def _add(self, statement: Statement) -> None:
        line, text = statement
        if text == "{":
            self.scope.open()
            self._labels = self._labels.new_child()
        elif text == "}":
            self.scope.close()
            self._labels = self._labels.parents
        elif text.startswith(".branchtargets"):
            self._tables[self._last_label] = elements(text)[1:]
        elif text[0] == ".":
            self.scope.declare(text)
        elif text[-1] == ":":
            if text[:-1] in self._labels.maps[0]:
                raise Unsupported("the label is defined twice")
            if self.blocks[-1].lines:
                self._fall_through()
            self._last_label = text[:-1]
            self._labels[self._last_label] = len(self.blocks) - 1
        else:
            instruction, block = Instruction(text, self.scope), self.blocks[-1]
            guard = instruction.predicate(instruction.guard) if instruction.guard else None
            if instruction.name == "brx" and not guard:
                self._add_switch(instruction, statement)
                return
            if instruction.name in ("bra", "ret", "exit"):
                block.lines.append(line)
                self._temporaries.update(dict.fromkeys(instruction.reads))
                self._fall_through()
                block.condition, block.taken = guard, EXIT
                if instruction.name == "bra":
                    self._branches.append((block, instruction.expect(1)[0], self._labels, statement))
                return
            step = instruction.decode()
            if instruction.blocks and block.lines:  # A path can be taken up again only where a block starts.
                self._fall_through()
                block = self.blocks[-1]
            block.lines.append(line)
            block.traps |= instruction.name == "trap" and not guard
            block.steps.append((guarded(step, guard) if guard else step, line, []))
            self._note_uses(instruction, block)

    def _add_switch(self, instruction: Instruction, statement: Statement) -> None:
        """`brx.idx`, as a branch for each label of its table, and then a trap."""
        instruction.require("idx")
        operand, table = instruction.expect(2)
        if table not in self._tables:
            raise Unsupported("unknown table of labels")
        slot = instruction.source(operand, "u32")
        self._temporaries[slot] = None
        self.blocks[-1].lines.append(statement.line)

        def chosen(position: int, batch: Batch) -> Array:
            holds: Array = batch.registers[slot].view(np.uint32) == position
            return holds

        for position, label in enumerate(self._tables[table]):
            block = self.blocks[-1]
            self._fall_through()
            block.condition = partial(chosen, position)
            self._branches.append((block, label, self._labels, statement))
        self._add(Statement(statement.line, "trap"))

    def _fall_through(self) -> None:
        self.blocks[-1].taken = self.blocks[-1].otherwise = len(self.blocks)
        self.blocks.append(BasicBlock())

    def _note_uses(self, instruction: Instruction, block: BasicBlock) -> None:
        """A temporary is written before it is read, and is used in one block only.

        Dropping it after its last use keeps the registers in cache, and spares merging it under a mask.
        """
        temporaries, here = self._temporaries, (block, block.steps[-1][2])
        for slot in instruction.reads:
            last_use = temporaries.get(slot)
            temporaries[slot] = here if last_use and last_use[0] is block else None
        for slot in instruction.writes:
            last_use = temporaries.get(slot, None if instruction.guard else here)
            temporaries[slot] = here if last_use and last_use[0] is block else None

    def _link(self) -> None:
        for block, label, labels, statement in self._branches:
            if label not in labels:
                raise InvalidPtx(*statement, "unknown label")
            block.taken = labels[label]

    def loops(self) -> list[range]:
        starts = [(self.blocks[block.taken].lines, statement.line) for block, *_, statement in self._branches]
        return [range(lines[0], end + 1) for lines, end in starts if lines and lines[0] <= end]

    @cached_property
    def meeting_points(self) -> list[int]:
        """The immediate post-dominator of each block. Sets are bit masks, and a trap constrains nothing."""
        everything = (1 << len(self.blocks)) - 1
        after = [everything] * len(self.blocks) + [0]
        changed = True
        while changed:
            changed = False
            for index, block in reversed(list(enumerate(self.blocks))):
                common = after[block.taken] & (after[block.otherwise] if block.condition else everything)
                if not block.traps and after[index] != common | 1 << index:
                    after[index], changed = common | 1 << index, True
        owners = {
            members: index
            for index, (members, block) in enumerate(zip(after, self.blocks, strict=False))
            if block.steps or block.condition or block.taken != EXIT
        }
        return [owners.get(after[index] & ~(1 << index), EXIT) for index in range(len(self.blocks))]

    def run(self, batch: Batch) -> None:
        batch.start(self.scope)
        self._resume(batch, [Path(0, EXIT, None)])

    def run_roles(self, cluster: Cluster) -> None:
        """The warpgroups take turns. A round in which none signals to another is a deadlock."""
        stacks = {group: [Path(0, EXIT, None)] for block in cluster.blocks for group in block.warpgroups}
        for group in stacks:
            group.start(self.scope)
        while any(stacks.values()):
            signals = cluster.signals
            waits = [(group, wait) for group, paths in stacks.items() if (wait := self._resume(group, paths))]
            if waits and cluster.signals == signals:
                raise Fault("deadlock: " + "; ".join(str(group.located(wait)) for group, wait in waits))
        cluster.close()

    def _resume(self, batch: Batch, paths: list[Path]) -> Blocked | None:
        """Runs until no path is left, or gives what the top one waits for."""
        visits: dict[int, int] = defaultdict(int)
        waiting = None
        try:
            with np.errstate(all="ignore"):
                while paths:
                    self._follow(batch, paths, visits)
        except Blocked as wait:
            waiting = wait.with_traceback(None)
        except LaneFault as fault:
            raise batch.located(fault) from None
        if batch.launch.counts is not None:
            for index, warps in visits.items():
                for line in self.blocks[index].lines:
                    batch.launch.counts[line].instructions += warps
        return waiting

    def _follow(self, batch: Batch, paths: list[Path], visits: dict[int, int]) -> None:
        """Runs the top path to its end, or to a branch that splits it."""
        index, end, mask = paths.pop()
        if index == end:
            return
        batch.mask, batch.waiting = mask, bool(paths)
        warps = 0 if batch.launch.counts is None else batch.warps(mask)
        registers, initial = batch.registers, self.scope.initial
        while index != end and index != EXIT:
            block = self.blocks[index]
            try:
                for step, batch.line, dead in block.steps:
                    step(batch)
                    for slot in dead:
                        registers[slot] = initial[slot]
            except Blocked:
                paths.append(Path(index, end, mask))
                raise
            visits[index] += warps
            if block.condition is None:
                index = block.taken
                continue
            condition = block.condition(batch)
            taking = both(mask, condition)
            if not np.count_nonzero(taking):
                index = block.otherwise
            elif not np.count_nonzero(staying := both(mask, ~condition)):
                index = block.taken
            else:
                meeting = self.meeting_points[index]
                if meeting != end:
                    paths.append(Path(meeting, end, mask))
                sides = [(block.taken, taking), (block.otherwise, staying)]
                # A side with nothing to do goes on top, so that the other runs with nobody waiting.
                sides.sort(key=lambda side: side[0] == EXIT or not self.blocks[side[0]].steps)
                paths.extend(
                    Path(start, meeting, narrowed(lanes)) for start, lanes in sides if start != meeting
                )
                return
