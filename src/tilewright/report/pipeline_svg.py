"""Timelines of pipelined loops as SVG: time runs to the right, and each iteration has a colour."""

from collections.abc import Mapping
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tilewright.base.errors import printable
from tilewright.base.pipelines import PipelinedLoop, PipelineEvent
from tilewright.report.pipeline_steps import (
    events_at,
    sample_count,
    section_of,
    spell_synchronization,
    spell_versions,
)

COLOURS = ("#9ecbf0", "#ffcf86", "#a8ddb5", "#e5b8e0", "#f5a9a0", "#d9d98c", "#c4c0f0")
LINES = {
    "barrier": "#c0202a",
    "wait": "#1f5fbf",
    "commit": "#8a8a8a",
    "rotate": "#2a8a4a",
    "acquire": "#1f5fbf",
    "release": "#2a8a4a",
}
MARGIN, ROW, BOX, GAP, LETTER = 16, 24, 26, 8, 7


def pipelines_svg(loops: Mapping[str, PipelinedLoop]) -> str:
    """The timelines, one below the other, each under its title."""
    svg = Element(
        "svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "12"}
    )
    _add(svg, "rect", width="100%", height="100%", fill="white")
    width, height = 0, MARGIN
    for title, loop in loops.items():
        right, bottom = _draw(_add(svg, "g", transform=f"translate({MARGIN} {height})"), title, loop)
        width, height = max(width, right + 2 * MARGIN), height + bottom + MARGIN
    svg.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    indent(svg)
    return tostring(svg, "unicode") + "\n"


def _add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    element = SubElement(
        parent, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    )
    element.text = printable(text)
    return element


def _row_of(loop: PipelinedLoop, run: PipelineEvent) -> tuple[int, str]:
    """The parts of an inner pipeline share a row for each of its statements."""
    inner = loop.statements[run.number].inner
    first = next(n for n, each in enumerate(loop.statements) if each.inner == inner)
    return run.number if inner < 0 else first, run.name


def _draw(group: Element, title: str, loop: PipelinedLoop) -> tuple[int, int]:
    """Returns the width and the height."""
    count = sample_count(loop)
    rows = sorted(
        dict.fromkeys(
            _row_of(loop, event)
            for event in sorted(loop.step, key=lambda event: (event.number, event.inner))
            if event.kind == "run"
        ),
        key=lambda row: row[0],
    )
    top, bottom = 3 * ROW, (3 + len(rows)) * ROW
    _add(group, "text", title, y=12, font_size=14, font_weight="bold")
    for number, (_, name) in enumerate(rows):
        _add(group, "text", name, y=top + number * ROW + 16)
    x = LETTER * max((len(name) for _, name in rows), default=0) + MARGIN
    for section, steps in groupby(range(count + loop.depth), key=lambda step: section_of(loop, step, count)):
        _add(group, "text", section, x=x + 4, y=ROW + 14, font_weight="bold")
        for step in steps:
            start, fill = x, "#e9ecf1" if section == "body" else "#f6f6f6"
            band = _add(group, "rect", x=x, y=2 * ROW, height=bottom - 2 * ROW + 4, rx=4, fill=fill)
            _add(group, "text", f"step {step}", x=x + 4, y=2 * ROW + 16, fill="#555")
            x += 4
            for event in events_at(loop, step, count):
                if event.kind == "run":
                    x += _box(
                        group, event, step - event.first, x, top + rows.index(_row_of(loop, event)) * ROW
                    )
                else:
                    x += _line(group, event, x, top, bottom)
            x = max(x + 4, start + 9 * LETTER)
            band.set("width", str(x - start))
            x += 4
    for event in loop.end:
        x += _line(group, event, x, top, bottom)
    right, bottom = _legend(group, loop, bottom + ROW)
    return max(x, right, (LETTER + 2) * len(title)), bottom


def _box(group: Element, run: PipelineEvent, iteration: int, x: int, y: int) -> int:
    label = ".".join(map(str, (iteration, *run.inner)))
    width = max(BOX, LETTER * len(label) + 4)
    _add(
        group,
        "rect",
        x=x,
        y=y + 2,
        width=width - 1,
        height=ROW - 4,
        rx=3,
        fill=COLOURS[iteration % len(COLOURS)],
    )
    _add(group, "text", label, x=x + width // 2, y=y + 16, text_anchor="middle", font_size=11)
    return width


def _line(group: Element, event: PipelineEvent, x: int, top: int, bottom: int) -> int:
    _add(group, "rect", x=x + 2, y=top, width=3, height=bottom - top, fill=LINES[event.kind])
    return GAP


def _legend(group: Element, loop: PipelinedLoop, y: int) -> tuple[int, int]:
    kinds = {spell_synchronization(event): event for event in (*loop.step, *loop.end) if event.kind != "run"}
    x = 0
    for label, event in kinds.items():
        x += _line(group, event, x, y - 12, y + 3)
        _add(group, "text", label, x=x + 2, y=y)
        x += LETTER * len(label) + MARGIN
    inner = ", then the inner loop's" if loop.inner else ""
    notes = [
        f"a box shows its iteration{inner}; {sample_count(loop)} iterations are drawn",
        *spell_versions(loop),
    ]
    y += 18 * bool(kinds)
    for number, note in enumerate(notes):
        _add(group, "text", note, y=y + 18 * number, fill="#555")
    return max(x, LETTER * max(map(len, notes))), y + 18 * (len(notes) - 1)
