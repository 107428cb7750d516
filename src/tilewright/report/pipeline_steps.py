"""Unfold a pipeline's description into what happens at each step."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tilewright.base.pipelines import DYNAMIC, PipelinedLoop, PipelineEvent


def events_at(loop: PipelinedLoop, step: int, count: int) -> list[PipelineEvent]:
    """The body has no guards, so it does everything."""
    is_body = section_of(loop, step, count) == "body"
    return [event for event in loop.step if is_body or event.first <= step < count + event.last]


def section_of(loop: PipelinedLoop, step: int, count: int) -> str:
    return "prologue" if step < loop.depth else "body" if step < count else "epilogue"


def sample_count(loop: PipelinedLoop) -> int:
    """Enough iterations for a timeline to show the body twice."""
    return loop.depth + 2 if loop.count == DYNAMIC else min(loop.count, loop.depth + 2)


def spell_synchronization(event: PipelineEvent) -> str:
    match event.kind:
        case "wait":
            return f"wait, leaving {event.number} in flight" if event.number else "wait for all copies"
        case "commit":
            return "commit copies"
        case "rotate" | "release":
            return f"{event.kind} {event.name}"
        case "acquire":
            return f"wait until {event.name}"
    return event.kind


def spell_versions(loop: PipelinedLoop) -> Iterator[str]:
    for shared, place in ((True, "shared memory"), (False, "registers")):
        arrays = [f"{a.name} x{a.versions}" for a in loop.arrays if a.shared == shared and a.name]
        if arrays:
            yield f"versions in {place}: {', '.join(arrays)}"


def pipeline_document(loop: PipelinedLoop) -> dict[str, Any]:
    """Each section lists `[statement, iteration]`. Iteration 0 is the oldest in flight when it begins."""
    depth = loop.depth
    sections: dict[str, list[tuple[int, int]]] = {"prologue": [], "body": [], "epilogue": []}
    for step in range(2 * depth + 1):
        oldest = int(step > depth)
        runs = [event for event in events_at(loop, step, depth + 1) if event.kind == "run"]
        sections[section_of(loop, step, depth + 1)] += dict.fromkeys(
            (run.number, step - run.first - oldest) for run in runs
        )
    return asdict(loop) | sections
