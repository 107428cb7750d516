"""Kernels with pipelines, built from a short description, whose result depends on every value passed."""

from dataclasses import dataclass

from support.threads import run_workgroup
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from tilewright.base.dtypes import DType
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.pipelining import PipelineLoops

THREADS = 3
INT = DType.i32


@dataclass
class Do:
    """An array whose name ends in `shared` is shared. Without `reads`, the input is read."""

    name: str
    stage: int
    order: int
    reads: tuple = ()
    writes: tuple = ()
    is_async: bool = False
    nested: "Repeat | None" = None


@dataclass
class Repeat:
    name: str
    count: int | None
    arrays: tuple
    items: list
    parts: tuple = ()


def build(loop, carried=("sum",), repeats=1):
    kernel = KernelBuilder(INT)
    source, output, count = kernel.buffer_argument(INT), kernel.buffer_argument(INT), kernel.size_argument()
    thread = kernel.thread(THREADS)
    arrays, numbers = {}, {}

    def declare(name):
        is_shared = name.endswith("shared")
        arrays[name] = kernel.shared(INT, THREADS, name) if is_shared else kernel.local(INT, 1, name)

    def place(name, shift=0):
        return (thread + shift) % THREADS if name.endswith("shared") else 0

    def statement(do, position):
        number = numbers.setdefault(do.name, len(numbers))
        offset = ((position * 16 + number) * THREADS + thread) % 997
        if do.nested:
            pipeline(do.nested, position)
        elif do.is_async:
            arrays[do.writes[0]].copy_async(place(do.writes[0], number), source, offset)
        else:
            value = source.load(offset)
            for name in do.reads:
                value = (value * 31 + arrays[name].load(place(name, number + 1))).apply("rem", 1000003)
            if any(name.endswith("shared") and name in do.reads for name in do.writes):
                kernel.barrier()
            for name in do.writes:
                arrays[name].store(place(name, number), value)

    def pipeline(repeat, outer):
        parts = [tile.Placement(*part) for part in repeat.parts]
        for k in kernel.pipeline(repeat.name, count if repeat.count is None else repeat.count, parts):
            kernel.index(position := outer * 9 + k)
            for name in repeat.arrays:
                declare(name)
            for item in repeat.items:
                if isinstance(item, Repeat):
                    pipeline(item, position)
                else:
                    with kernel.statement(item.name, item.stage, item.order):
                        statement(item, position)

    for name in carried:
        declare(name)
        arrays[name].store(place(name), kernel.index(thread))
    kernel.barrier()
    for turn in kernel.loop(repeats):
        pipeline(loop, turn)
    for number, name in enumerate(carried):
        output.store(number * THREADS + thread, arrays[name].load(place(name, 1)))
    return ModuleOp([tile.KernelOp.of(tile.Launch("kernel", (), 1), regions=[Region(kernel.entry)])])


def lower(module):
    PipelineLoops().apply(Context(), module)
    module.verify()
    assert not any(isinstance(op, tile.PipelineOp | tile.StatementOp) for op in module.walk())
    return module.body.block.first_op


def results(module, counts):
    outputs = [[0] * 4 * THREADS for _ in counts]
    for count, output in zip(counts, outputs, strict=True):
        source = [n * n % 1009 for n in range(997)]
        run_workgroup(module.body.block.first_op.body, THREADS, source, output, count)
    return outputs


def inner_loop(count, *places):
    names = ("inner prologue", "inner body", "inner epilogue")
    items = [
        Do("load A fragment", 0, 0, ("A shared",), ("A fragment",)),
        Do("load B fragment", 0, 1, ("B shared",), ("B fragment",)),
        Do("mma", 1, 2, ("A fragment", "B fragment", "sum"), ("sum",)),
    ]
    parts = [(name, *place) for name, place in zip(names, places, strict=True)]
    return Repeat("fragments", count, ("A fragment", "B fragment"), items, parts)


def through_registers(inner, count=None):
    items = [
        Do("A to registers", 0, 0, (), ("A registers",)),
        Do("A to shared", 0, 3, ("A registers",), ("A shared",)),
        Do("B to registers", 0, 1, (), ("B registers",)),
        Do("B to shared", 0, 4, ("B registers",), ("B shared",)),
        inner_loop(inner, (0, 5), (1, 2), (1, 6)),
    ]
    return Repeat("tiles", count, ("A registers", "A shared", "B registers", "B shared"), items)


def with_async_copies(stages, inner=None, count=None):
    items = [Do(f"copy {x}", 0, n, (), (f"{x} shared",), True) for n, x in enumerate("AB")]
    if inner:
        items.append(inner_loop(inner, (stages - 2, 3), (stages - 1, 2), (stages - 1, 4)))
    else:
        items.append(Do("compute", stages - 1, 2, ("A shared", "B shared", "sum"), ("sum",)))
    return Repeat("tiles", count, ("A shared", "B shared"), items)
