"""A pipelined loop for a terminal: pseudocode before and after, and a timeline."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from tilewright.base.pipelines import DYNAMIC, PipelinedLoop, PipelineEvent, PipelineUse
from tilewright.report.pipeline_steps import (
    events_at,
    sample_count,
    section_of,
    spell_synchronization,
    spell_versions,
)
from tilewright.report.text import table

Row = tuple[str, str]
"""A line of pseudocode, and beside it what is written and read."""


def pipeline_lines(loop: PipelinedLoop) -> Iterator[str]:
    yield f"Loop '{loop.name}' as written"
    yield from table(list(_indented(_as_written(loop, "k"))), "<<")
    yield ""
    yield "Pipelined"
    yield from (f"  {line}" for line in spell_versions(loop))
    yield from table(list(_indented(_pipelined(loop))), "<<")
    yield ""
    yield f"Timeline of {sample_count(loop)} iterations: each step runs top to bottom"
    yield from (f"  {line}" for line in _timeline(loop))


def _indented(rows: Iterable[Row]) -> Iterator[Row]:
    return ((f"  {code}", flow) for code, flow in rows)


def _flow(writes: Sequence[str], reads: Sequence[str]) -> str:
    return f"{', '.join(writes) or 'memory'} <- {', '.join(reads) or 'memory'}" if writes or reads else ""


def _as_written(loop: PipelinedLoop, counters: str) -> Iterator[Row]:
    count = "n" if loop.count == DYNAMIC else loop.count
    yield f"for {counters.rpartition(' ')[2]} in range({count}):", ""
    for inner, statements in groupby(loop.statements, key=lambda statement: statement.inner):
        if inner < 0:
            yield from _indented((f"{s.name}({counters})", _flow(s.writes, s.reads)) for s in statements)
        else:
            yield from _indented(_as_written(loop.inner[inner], f"{counters}, {'i' * len(counters.split())}"))


def _pipelined(loop: PipelinedLoop) -> Iterator[Row]:
    depth, is_dynamic = loop.depth, loop.count == DYNAMIC
    count = depth + 1 if is_dynamic else loop.count

    def edge(name: str, steps: range, symbol: str, origin: int) -> Iterator[Row]:
        if steps:
            yield f"{name}:", "skips iterations that do not exist" if is_dynamic else ""
        for step in steps:
            yield from _indented(_step(loop, events_at(loop, step, count), symbol, step - origin))

    yield from edge("prologue", range(depth), "", 0)
    if count > depth:
        yield f"for k in range({_iteration('n', -depth) if is_dynamic else count - depth}):", ""
        yield from _indented(_step(loop, loop.step, "k", depth))
    last_steps = range(max(count, depth), count + depth)
    yield from edge("epilogue", last_steps, "n" * is_dynamic, count * is_dynamic)
    yield from ((f"-- {spell_synchronization(event)} --", "") for event in loop.end)


def _iteration(symbol: str, offset: int) -> str:
    return f"{symbol}{offset:+}" if symbol and offset else symbol or str(offset)


def _step(loop: PipelinedLoop, events: Sequence[PipelineEvent], symbol: str, step: int) -> Iterator[Row]:
    """The step is `symbol + step`."""
    part = None
    for event in events:
        if event.kind != "run":
            yield f"-- {spell_synchronization(event)} --", ""
            continue
        offset = step - event.first
        iteration = _iteration(symbol, offset)
        if event.inner and part != event.number:
            yield f"{loop.statements[event.number].name}({iteration}):", ""
        part = event.number
        code = f"{'  ' * bool(event.inner)}{event.name}({', '.join([iteration, *map(str, event.inner)])})"
        writes, reads = (
            [_version(use, symbol, offset) for use in uses] for uses in (event.writes, event.reads)
        )
        yield code, _flow(writes, reads)


def _version(use: PipelineUse, symbol: str, offset: int) -> str:
    if use.versions == 1:
        return use.name
    if use.period == 1 or not symbol:
        return f"{use.name}[{use.base + offset % use.period}]"
    turn = f"({_iteration(symbol, offset)})" if offset else symbol
    return f"{use.name}[{f'{use.base}+' if use.base else ''}{turn}%{use.period}]"


def _timeline(loop: PipelinedLoop) -> list[str]:
    count = sample_count(loop)
    steps = range(count + loop.depth)
    rows = [["step", *map(str, steps)], ["", *(section_of(loop, step, count) for step in steps)]]
    for _, (event, *_) in groupby(loop.step, key=lambda event: (event.kind, event.number)):
        is_run = event.kind == "run"
        cells = [
            "."
            if event not in events_at(loop, step, count)
            else f"[{step - event.first}]"
            if is_run
            else "---"
            for step in steps
        ]
        rows.append([loop.statements[event.number].name if is_run else spell_synchronization(event), *cells])
    return table(rows, "<" + "^" * len(steps))
