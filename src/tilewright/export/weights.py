"""The tables by which C makes each variant's block of weights from the one that is stored."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.base.panels import Panels
from tilewright.export.c_text import indented, string
from tilewright.export.model import ExportedModel
from tilewright.runtime.program import Part


class _Placement(NamedTuple):
    source: Part
    target: Part

    def row(self) -> str:
        numbers = [str(n) for part in self for n in (part.offset, part.end - part.offset)]
        return f"{{{', '.join([*numbers, *(_panels(part.panels) for part in self)])}}},"


def weight_layouts(model: ExportedModel) -> dict[str, str]:
    """Values for the templates."""
    tables, layouts, converted = [], [], [0]
    for number, (target, placements) in enumerate(_placements(model)):
        placements = sorted((p for p in placements if p.source.bytes), key=lambda p: p.source.offset)
        rows = indented([*(each.row() for each in placements), "{0}"])
        tables.append(f"static const struct placement placements_{number}[] = {{\n{rows}}};\n")
        end = max((part.end for _, part in placements), default=0)
        layouts.append(f"{{{string(target)}, {end}, placements_{number}}},")
        converted += [old.end - old.offset for old, new in placements if old.panels != new.panels]
    return {
        "placements": "\n".join(tables),
        "layouts": indented(layouts),
        "largest_conversion": str(max(converted)),
    }


def _placements(model: ExportedModel) -> Iterator[tuple[str, list[_Placement]]]:
    if not model.host or not model.host.variants:
        whole = Part(0, model.weights.nbytes, None)
        yield model.target, [_Placement(whole, whole)]
        return
    stored = {part.digest: part for part in model.host.parts}
    for variant in model.host.variants:
        yield variant.target, [_Placement(stored[part.digest], part) for part in variant.parts]


def _panels(panels: Panels | None) -> str:
    if not panels:
        return "{0}"
    *batch, depth, columns = panels.matrix
    sizes = panels.element_bytes, panels.width, panels.interleave, panels.shape[-2]
    return f"{{{', '.join(map(str, (math.prod(batch), depth, columns, *sizes)))}}}"
