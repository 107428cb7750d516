"""Names and sizes as C. Whatever a name holds, it stays text."""

import re
from collections.abc import Iterable, Mapping

from tilewright.base.symbolic import Atom, Compound, Dim, Variable, terms

_FUNCTIONS = {"//": "quotient", "%": "modulus", "min": "smaller", "max": "larger"}


def string(text: str) -> str:
    """A literal in printable ASCII. It holds no trigraph and no comment mark, so a comment may hold it."""
    unsafe = rb'[^ -~]|["\\?]|(?<=/)\*|\*(?=/)'
    data = re.sub(unsafe, lambda found: b"\\%03o" % found[0][0], text.encode(errors="backslashreplace"))
    return f'"{data.decode()}"'


def indented(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def word(text: str) -> str:
    """For the middle or the end of an identifier."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def constants(prefix: str, names: Iterable[str]) -> list[str]:
    """A distinct identifier for each name. One that is taken gets its position, after two underscores."""
    taken: dict[str, None] = {}
    for position, name in enumerate(names):
        plain = f"{prefix}_{word(name).upper()}"
        taken[f"{plain}__{position}" if plain in taken else plain] = None
    return list(taken)


def expression(size: Dim, symbols: Mapping[str, int]) -> str:
    """In terms of the array `sizes`, and of the functions of c/instance.c that notice an overflow."""

    def factor(atom: Atom) -> str:
        if isinstance(atom, Variable):
            return f"sizes[{symbols[atom.name]}]"
        assert isinstance(atom, Compound)
        left, right = expression(atom.left, symbols), expression(atom.right, symbols)
        return f"{_FUNCTIONS[atom.operator]}({left}, {right})"

    def folded(function: str, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else f"{function}({parts[0]}, {folded(function, parts[1:])})"

    products = [
        folded("tilewrightMultiply", [*map(factor, atoms), *[str(scale)] * (scale != 1 or not atoms)])
        for atoms, scale in terms(size).items()
    ]
    return folded("tilewrightAdd", products or ["0"])
