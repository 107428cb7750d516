"""Executes scalar kernel IR on a workgroup of threads, and fails on a race or a copy that is not awaited.

A `tile.pipeline` runs as it is defined: as written, with every copy finished and a barrier after each
statement. Each thread runs alone up to the next barrier, and races are found from a log of accesses.
"""

import operator

from xdsl.dialects import scf

from tilewright.ir.dialects import tile

UNSET = None
COMPUTE = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "rem": operator.mod,
    "and": operator.and_,
    "max": max,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitcast": lambda value: value,
}


class Memory:
    def __init__(self, cells, shared=False):
        self.cells, self.shared = cells, shared
        self.readers, self.writers, self.in_flight = {}, {}, set()

    def touch(self, thread, index, writes):
        assert 0 <= index < len(self.cells), "out of bounds"
        assert index not in self.in_flight, "a copy was not awaited"
        if self.shared:
            others = self.writers.get(index, set()) | (self.readers.get(index, set()) if writes else set())
            assert others <= {thread}, "a race"
            (self.writers if writes else self.readers).setdefault(index, set()).add(thread)


class Thread:
    def __init__(self, number, values, shared):
        self.number, self.values, self.shared = number, values, shared
        self.started, self.groups = [], []

    def wait(self, count):
        while len(self.groups) > count:
            for memory, index, value in self.groups.pop(0):
                memory.in_flight.remove(index)
                memory.touch(self.number, index, True)
                memory.cells[index] = value

    def commit(self):
        self.groups.append(self.started)
        self.started = []

    def access(self, buffer, offset, writes):
        buffer[0].touch(self.number, buffer[1] + offset, writes)
        return buffer[0], buffer[1] + offset

    def run(self, block, *arguments):
        self.values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            if isinstance(op, scf.ForOp | tile.PipelineOp):
                for counter in range(*operands):
                    yield from self.run(op.regions[0].block, counter)
            elif isinstance(op, scf.IfOp):
                if operands[0]:
                    yield from self.run(op.regions[0].block)
            elif isinstance(op, tile.StatementOp):
                yield from self.run(op.body)
                self.commit()
                self.wait(0)
                yield op
            elif isinstance(op, tile.BarrierOp):
                yield op
            else:
                result = self.execute(op, *operands)
                self.values.update(dict.fromkeys(op.results, result))

    def execute(self, op, *operands):
        match op:
            case tile.ComputeOp():
                assert UNSET not in operands, "computes with unset memory"
                return COMPUTE[op.record.name](*operands)
            case tile.ConstantOp():
                return int(op.record.name)
            case tile.SpecialOp():
                return self.number
            case tile.LocalOp():
                return Memory([UNSET] * op.results[0].type.element_count()), 0
            case tile.SharedOp():
                return self.shared.setdefault(
                    op, Memory([UNSET] * op.results[0].type.element_count(), True)
                ), 0
            case tile.ViewOp():
                return operands[0][0], operands[0][1] + operands[1]
            case tile.LoadOp():
                memory, index = self.access(*operands, False)
                return memory.cells[index]
            case tile.StoreOp():
                memory, index = self.access(*operands[1:], True)
                memory.cells[index] = operands[0]
            case tile.AsyncCopyOp():
                memory, index = self.access(*operands[:2], True)
                source, place = self.access(*operands[2:], False)
                memory.in_flight.add(index)
                self.started.append((memory, index, source.cells[place]))
            case tile.AsyncCommitOp():
                self.commit()
            case tile.AsyncWaitOp():
                self.wait(op.record.count)
            case _:
                assert isinstance(op, scf.YieldOp), op


def run_workgroup(block, count, *arguments):
    """Lists are buffers, and are changed in place. An async copy moves one element."""
    arguments = [(Memory(each), 0) if isinstance(each, list) else each for each in arguments]
    shared = {}
    threads = [Thread(number, {}, shared) for number in range(count)]
    runs = [thread.run(block, *arguments) for thread in threads]
    while (barriers := {next(run, None) for run in runs}) != {None}:
        assert len(barriers) == 1, "threads wait at different barriers"
        for memory in shared.values():
            memory.readers.clear()
            memory.writers.clear()
    assert not any(memory.in_flight for memory in shared.values()), "a copy is left in flight"
