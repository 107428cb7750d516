"""Symbolic integers as one Python function, for those that are worked out at every call."""

from collections.abc import Callable, Iterable, Mapping

from tilewright.base.symbolic import Atom, Compound, Dim, Variable, terms

Formulas = Callable[[Mapping[str, int]], list[int]]
_OPERATORS = {
    "//": "{0} // {1} if {1} else 0",
    "%": "{0} % {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}
LONGEST_CHAIN = 32
"""Python's compiler recurses along a chain of additions."""


def formulas(values: Iterable[Dim]) -> Formulas:
    """It gives what `evaluate` gives for each. No symbol's name enters the source."""
    names: list[str] = []
    lines: list[str] = []
    known: dict[Atom | Dim, str] = {}

    def assigned(key: Atom | Dim, text: str) -> str:
        known[key] = f"v{len(lines)}"
        lines.append(f"    {known[key]} = {text}\n")
        return known[key]

    def of_atom(atom: Atom) -> str:
        if atom in known:
            return known[atom]
        if isinstance(atom, Compound):
            return assigned(atom, _OPERATORS[atom.operator].format(of(atom.left), of(atom.right)))
        assert isinstance(atom, Variable)
        names.append(atom.name)
        return assigned(atom, f"symbols[names[{len(names) - 1}]]")

    def of(value: Dim) -> str:
        if isinstance(value, int):
            return f"{value:d}"
        if value in known:
            return known[value]
        parts = [
            " * ".join([*map(of_atom, monomial), *[f"{factor:d}"] * (factor != 1 or not monomial)])
            for monomial, factor in terms(value).items()
        ]
        return assigned(
            value, " + ".join(parts) if len(parts) <= LONGEST_CHAIN else f"sum([{', '.join(parts)}])"
        )

    results = ", ".join(map(of, values))
    scope: dict[str, object] = {"names": names}
    exec(f"def formulas(symbols):\n{''.join(lines)}    return [{results}]", scope)
    return scope.pop("formulas")  # type: ignore[return-value]
