"""Figures and tables for a terminal."""

from collections.abc import Sequence


def spell_bytes(count: int | str) -> str:
    if isinstance(count, int):
        for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
            if count >= size:
                return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def spell_time(milliseconds: float) -> str:
    return f"{milliseconds:.3f} ms" if milliseconds >= 1 else f"{milliseconds * 1e3:.1f} us"


def table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """`alignments` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]
