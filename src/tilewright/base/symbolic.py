"""Integer expressions with value ranges: dynamic dimensions, and the indices of loops.

An expression is a polynomial over atoms, kept in one normal form, so equal forms compare equal. What
simplifies to a number is a plain `int`. Division rounds down, and divisors are taken to be positive.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import TypeAlias

from tilewright.base.cached import cached_property, compile_cache
from tilewright.base.errors import Error

MAX_PRODUCT_TERMS = 10_000
"""A product of sums is kept multiplied out, so each further factor may double it."""
MAX_CHOICES = 8
"""A proof tries both sides of each `min` and `max` in a sum, so it gives up on more."""
TYPICAL_SIZE = 128


class Atom:
    """A factor that is not itself a sum or a product.

    Its value lies in `low..high`, at or above each of `floors`, and at or below each of `ceilings`.
    """

    text: str
    low: float
    high: float
    floors: tuple[Dim, ...] = ()
    ceilings: tuple[Dim, ...] = ()
    depth: int = 0
    variables: frozenset[Variable]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return self.__class__, self.arguments

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text

    def __repr__(self) -> str:
        return self.text

    @property
    def expr(self) -> Expr:
        return Expr({(self,): 1})


class Variable(Atom):
    """A named integer from `low` to `high` inclusive. A `high` of None is no bound.

    Schedules are planned for its `typical` value or else `TYPICAL_SIZE`, as far as its bounds allow.
    """

    def __init__(self, name: str, low: int = 0, high: Dim | None = None, typical: int = 0) -> None:
        self.name, self.typical, self.arguments = name, typical, (name, low, high, typical)
        self.label = name if name.isascii() and name.isidentifier() else json.dumps(name)
        self.text = self.label
        if (low, high) != (0, None):
            self.text += f"[{low}..{'' if high is None else high}]"
        self.text += f"~{typical}" * bool(typical)
        self.low, self.high = low, math.inf if high is None else max(low, bounds(high)[1])
        if isinstance(high, Expr):
            self.ceilings, self.depth = (high,), 1 + depth(high)
        self.variables, self._high = frozenset([self]), high

    def typically(self, size: int) -> Expr:
        return Variable(self.name, int(self.low), self._high, size).expr


class Compound(Atom):
    """`left // right`, `left % right`, `min(left, right)` or `max(left, right)`."""

    def __init__(self, operator: str, left: Dim, right: Dim) -> None:
        self.operator, self.left, self.right = self.arguments = operator, left, right
        self.variables, self.depth = variables(left) | variables(right), 1 + depth(left, right)
        (left_low, left_high), (right_low, right_high) = bounds(left), bounds(right)
        if operator in ("min", "max"):
            pick = min if operator == "min" else max
            self.text = f"{operator}({left}, {right})"
            self.low, self.high = pick(left_low, right_low), pick(left_high, right_high)
            self.floors, self.ceilings = ((), (left, right)) if pick is min else ((left, right), ())
            return
        self.text = f"({_grouped(left)} {operator} {_grouped(right)})"
        if operator == "%":
            self.low, self.high = 0, right_high - 1
            self.ceilings = (right - 1,) if isinstance(right, Expr) else ()
        elif isinstance(right, int):
            self.low, self.high = (end if math.isinf(end) else end // right for end in (left_low, left_high))
        else:
            self.low, self.high = min(left_low, 0), max(left_high, 0)


class Expr:
    """A sum of monomials with integer coefficients. The empty monomial holds the constant."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without the cached hash, which differs in another process."""
        return Expr, (self.terms,)

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        total_low: float = 0
        total_high: float = 0
        for monomial, coefficient in self.terms.items():
            low: float = coefficient
            high = low
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
                low, high = min(corners), max(corners)
            total_low, total_high = total_low + low, total_high + high
        return total_low, total_high

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(atom.variables for atom in self.atoms()))

    @cached_property
    def atom(self) -> Atom | None:
        """The atom, if the expression is no more than one."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial in self.terms for atom in monomial)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: (not term[0], term[0])):
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors + [a.text for a in monomial])
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, (int, Expr, Integral)):
            return NotImplemented
        if other == 0:
            return self
        total = dict(self.terms)
        for monomial, coefficient in terms(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, (int, Expr, Integral)):
            return NotImplemented
        if not isinstance(other, Expr):
            return self if other == 1 else from_terms({m: c * int(other) for m, c in self.terms.items()})
        if len(self.terms) * len(other.terms) > MAX_PRODUCT_TERMS:
            raise Error(f"a product of dynamic sizes is over the limit of {MAX_PRODUCT_TERMS:,} terms")
        total: dict[Monomial, int] = {}
        for right, scale in other.terms.items():
            for left, coefficient in self.terms.items():
                monomial = tuple(sorted(left + right)) if right else left
                total[monomial] = total.get(monomial, 0) + coefficient * scale
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divmod(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divmod(other, self)[1]


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple[Atom, ...]


def symbol(name: str, low: int = 0, high: Dim | None = None, typical: int = 0) -> Dim:
    return low if low == high else Variable(name, low, high, typical).expr


def terms(value: Dim) -> dict[Monomial, int]:
    return value.terms if isinstance(value, Expr) else {(): int(value)} if value else {}


def from_terms(given: dict[Monomial, int]) -> Dim:
    kept = {monomial: coefficient for monomial, coefficient in given.items() if coefficient}
    return Expr(kept) if any(kept) else kept.get((), 0)


def bounds(value: Dim) -> tuple[float, float]:
    return value.bounds if isinstance(value, Expr) else (value, value)


def variables(*values: Dim) -> frozenset[Variable]:
    return frozenset().union(*(value.variables for value in values if isinstance(value, Expr)))


def complexity(value: Dim) -> int:
    """How many atoms it takes to write the expression."""
    atoms = value.atoms() if isinstance(value, Expr) else ()
    return sum(1 + complexity(a.left) + complexity(a.right) if isinstance(a, Compound) else 1 for a in atoms)


def depth(*values: Dim) -> int:
    """How deep atoms lie within atoms."""
    return max((a.depth for value in values if isinstance(value, Expr) for a in value.atoms()), default=0)


def _grouped(value: Dim) -> str:
    bare = value >= 0 if isinstance(value, int) else value.atom
    return str(value) if bare else f"({value})"


def split_linear(value: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """`(factor, rest)` with `value == factor * atom + rest`. Either may hold the atom deeper down."""
    return _divide_terms(value, (atom,), 1)


@compile_cache
def at_most(left: Dim, right: Dim) -> bool:
    """Whether `left <= right` is certain. False means only that it was not proved."""
    gap = right - left
    low, high = bounds(gap)
    if isinstance(gap, int) or low >= 0 or high < 0:
        return low >= 0
    relative = [atom for atom in gap.atoms() if atom.floors or atom.ceilings]
    if not relative or len({atom for atom in relative if len(atom.floors + atom.ceilings) > 1}) > MAX_CHOICES:
        return False
    # An atom's text contains that of its bounds, so the longest is a bound of none of the others.
    atom = max(relative, key=lambda atom: len(atom.text))
    factor, rest = split_linear(gap, atom)
    if bounds(factor)[0] >= 0:
        ends, number = atom.floors, atom.low
    elif bounds(factor)[1] <= 0:
        ends, number = atom.ceilings, atom.high
    else:
        return False
    if not ends and math.isfinite(number):
        ends = (int(number),)
    return any(at_most(0, rest + factor * end) for end in ends)


def minimum(left: Dim, right: Dim) -> Dim:
    if at_most(left, right):
        return left
    return right if at_most(right, left) else _undecided("min", left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    if at_most(left, right):
        return right
    return left if at_most(right, left) else _undecided("max", left, right)


def _undecided(operator: str, left: Dim, right: Dim) -> Dim:
    """`max(max(n - 2, 0) - 2, 0)` is `max(n - 4, 0)`, so that a size does not grow with each layer."""
    pick = OPERATORS[operator]
    value, limit = (right, left) if isinstance(left, int) else (left, right)
    shift = terms(value).get((), 0)
    inner = bare.atom if isinstance(limit, int) and isinstance(bare := value - shift, Expr) else None
    if isinstance(inner, Compound) and inner.operator == operator:
        for number, other in ((inner.left, inner.right), (inner.right, inner.left)):
            if isinstance(number, int):
                return pick(other + shift, pick(number + shift, limit))
    return Compound(operator, *sorted((left, right), key=str)).expr


def ceil_div(value: Dim, divisor: Dim) -> Dim:
    return (value + divisor - 1) // divisor


def round_up(value: Dim, multiple: int) -> Dim:
    return ceil_div(value, multiple) * multiple


def product(values: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for value in values:
        total *= value
    return total


def _divide_terms(value: Dim, monomial: Monomial, coefficient: int) -> tuple[Dim, Dim]:
    """Divide the terms that one term divides exactly; the others are the rest."""
    quotient: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for atoms, scale in terms(value).items():
        left = list(atoms)
        for atom in monomial:
            if atom in left:
                left.remove(atom)
        if not atoms and not monomial:
            quotient[()], rest[()] = divmod(scale, coefficient)
        elif len(left) + len(monomial) == len(atoms) and scale % coefficient == 0:
            quotient[tuple(left)] = scale // coefficient
        else:
            rest[atoms] = scale
    return from_terms(quotient), from_terms(rest)


def _common_factors(value: Dim, divisor: Dim) -> list[tuple[Monomial, int]]:
    """The proper factors that a one-term divisor shares with some term of the value, largest first."""
    (monomial, coefficient), *others = terms(divisor).items()
    shared = {
        (tuple(atom for atom in monomial if atom in atoms), math.gcd(scale, coefficient))
        for atoms, scale in terms(value).items()
        if atoms and not others
    }
    return sorted(shared - {((), 1), (monomial, coefficient)}, key=lambda f: (-len(f[0]), -f[1], f[0]))


@compile_cache
def _divmod(value: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    if divisor == 0:
        return 0, 0  # Only an empty tensor has such a stride, and none of its elements is ever addressed.
    if isinstance(value, int) and isinstance(divisor, int):
        return divmod(value, divisor)
    whole, _ = _divide_terms(value, *max(terms(divisor).items(), key=lambda term: (len(term[0]), term[0])))
    rest = value - whole * divisor
    if complexity(rest) > complexity(value):
        whole, rest = 0, value
    elif whole != 0 and len(terms(divisor)) > 1:  # Long division by a sum can take several steps.
        quotient, remainder = _divmod(rest, divisor)
        return whole + quotient, remainder
    if rest == 0 or (at_most(0, rest) and at_most(rest + 1, divisor)):
        return whole, rest
    low, high = bounds(rest)
    if isinstance(divisor, int) and math.isfinite(high - low) and low // divisor == high // divisor:
        return whole + int(low // divisor), rest - int(low // divisor) * divisor
    for monomial, coefficient in _common_factors(rest, divisor):
        factor = from_terms({monomial: coefficient})
        coarse, fine = _divide_terms(rest, monomial, coefficient)
        if at_most(0, fine) and at_most(fine + 1, factor):
            quotient, remainder = _divmod(coarse, _divide_terms(divisor, monomial, coefficient)[0])
            return whole + quotient, remainder * factor + fine
    quotient, remainder = Compound("//", rest, divisor).expr, Compound("%", rest, divisor).expr
    inner = rest.atom if isinstance(rest, Expr) else None
    if isinstance(inner, Compound) and inner.operator == "//":
        quotient = inner.left // (inner.right * divisor)
    elif isinstance(inner, Compound) and inner.operator == "%" and inner.right % divisor == 0:
        quotient, remainder = inner.left // divisor % (inner.right // divisor), inner.left % divisor
    return whole + quotient, remainder


OPERATORS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": lambda left, right: _divmod(left, right)[0],
    "%": lambda left, right: _divmod(left, right)[1],
    "min": minimum,
    "max": maximum,
}
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "//": lambda left, right: right and left // right,
    "%": lambda left, right: right and left % right,
    "min": min,
    "max": max,
}


def substitute(value: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace the variables that are named in `values`, and the other atoms that are written there."""
    if isinstance(value, int):
        return value
    total: Dim = 0
    for monomial, coefficient in value.terms.items():
        term: Dim = coefficient
        for atom in monomial:
            if isinstance(atom, Variable):
                term *= values.get(atom.name, atom.expr)
            elif atom.text in values:
                term *= values[atom.text]
            elif isinstance(atom, Compound):
                term *= OPERATORS[atom.operator](
                    substitute(atom.left, values), substitute(atom.right, values)
                )
        total += term
    return total


def evaluate(value: Dim, values: Mapping[str, int]) -> int:
    if isinstance(value, int):
        return value
    total = 0
    for monomial, term in value.terms.items():
        for atom in monomial:
            if isinstance(atom, Compound):
                term *= _ON_NUMBERS[atom.operator](evaluate(atom.left, values), evaluate(atom.right, values))
            else:
                term *= values[atom.name]  # type: ignore[attr-defined]
        total += term
    return total


@lru_cache(maxsize=1 << 12)
def estimate(value: Dim) -> int:
    """A size to plan for: every symbol is given a typical value within its bounds.

    It is neither a lower nor an upper bound, so it may only choose among ways that are right at every size.
    `at_most` says what is certain, and `evaluate(value, {})` gives a size that is known to be static.
    """
    return evaluate(
        value, {v.name: int(max(v.low, min(v.typical or TYPICAL_SIZE, v.high))) for v in variables(value)}
    )


def ravel(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major offset of an index. Quotients and remainders of one value are put back together."""
    offset: Dim = 0
    for position, size in zip(index, shape, strict=True):
        offset = _recombine(offset * size + position)
    return offset


def _recombine(value: Dim) -> Dim:
    for atom in value.atoms() if isinstance(value, Expr) else ():
        if isinstance(atom, Compound) and atom.operator == "%":
            factor, rest = split_linear(value, atom)
            expanded = rest + factor * (atom.left - atom.left // atom.right * atom.right)
            if complexity(expanded) < complexity(value):
                return _recombine(expanded)
    return value


def unravel(offset: Dim, shape: Sequence[Dim]) -> Shape:
    """The index at a row-major offset. An axis of size 1 always gets the number 0."""
    index: list[Dim] = [0] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(axes[1:]):
        offset, index[axis] = _divmod(offset, shape[axis])
    if axes:
        index[axes[0]] = offset
    return tuple(index)
