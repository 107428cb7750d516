"""Work out the shapes of a model's inputs from what the model declares and what the user pins."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim, Expr, Shape, Variable, substitute, symbol, variables
from tilewright.ir.tensor import GraphBuilder

Shapes: TypeAlias = Mapping[str, int | range | Sequence[int]]
"""A size or a range for a symbol, or a shape for an input."""

DeclaredShape: TypeAlias = Sequence[int | str | None] | None
"""None stands for a dynamic dimension without a name or, in place of the whole, for an unknown rank."""

MAX_FORMULA_LENGTH = 200
MAX_SIZE = 2**63 - 1


def resolve_shapes(
    builder: GraphBuilder, declared: Mapping[str, DeclaredShape], shapes: Shapes | None
) -> dict[str, Shape]:
    """The shape of each input. Every symbol in the result is a whole dimension of some input."""
    if not isinstance(shapes, Mapping | None):
        raise Error(f"shapes must map names of symbols or inputs to sizes, not be {shapes!r}")
    named = _name_dimensions(declared)
    names = list(dict.fromkeys(n for shape in named.values() for n in shape or () if isinstance(n, str)))
    allowed = _Constraints()
    for name, value in (shapes or {}).items():
        if name in names and (isinstance(value, Integral | range) or name not in named):
            allowed.narrow(name, _sizes_of_symbol(name, value), f"'{name}'")
        elif name in named:
            named[name] = _pin_input(name, named[name], value, allowed)
        else:
            raise Error(
                f"shapes names '{name}', but the model's inputs are {_listed(list(named))} "
                f"and its symbols are {_listed(names)}"
            )

    formulas = {name: formula for name in names if (formula := _formula(name, names)) is not None}
    sizes = {name: allowed.symbol(name) for name in names if name not in formulas}
    for name, formula in formulas.items():
        sizes[name] = allowed.apply(builder, name, substitute(formula, sizes))

    resolved = {}
    for name, shape in named.items():
        if shape is None:
            raise Error(f"the model does not give the rank of input '{name}': give its shape in shapes")
        resolved[name] = tuple(sizes[size] if isinstance(size, str) else size for size in shape)
    return resolved


class _Constraints:
    """The sizes that each named dimension may still take, and which entry of `shapes` said so."""

    def __init__(self) -> None:
        self.sizes: dict[str, tuple[range, str]] = {}

    def narrow(self, name: str, sizes: range, origin: str) -> None:
        earlier, earlier_origin = self.sizes.get(name, (sizes, origin))
        both = range(max(sizes.start, earlier.start), min(sizes.stop, earlier.stop))
        if not both:
            raise Error(
                f"in shapes, {origin} sets {name} to {_written(sizes)}, "
                f"but {earlier_origin} sets it to {_written(earlier)}"
            )
        self.sizes[name] = both, earlier_origin if both == earlier else origin

    def symbol(self, name: str) -> Dim:
        if name not in self.sizes:
            return symbol(name)
        sizes, _ = self.sizes[name]
        return symbol(name, sizes[0], sizes[-1])

    def apply(self, builder: GraphBuilder, name: str, value: Dim) -> Dim:
        """Holds the value of a formula to what `shapes` says of it."""
        if isinstance(value, int) and value < 0:
            raise Error(f"shapes makes the dimension '{name}' negative")
        if name not in self.sizes:
            return value
        sizes, origin = self.sizes[name]
        reason = f"'{name}' must agree with the {_written(sizes)} that {origin} sets in shapes"
        if sizes[0] == sizes[-1]:
            return builder.unify(value, sizes[0], reason)
        builder.require_at_most(sizes[0], value, reason)
        builder.require_at_most(value, sizes[-1], reason)
        return value


def _name_dimensions(declared: Mapping[str, DeclaredShape]) -> dict[str, list[int | str] | None]:
    taken = {*declared, *(size for shape in declared.values() for size in shape or ())}

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    named: dict[str, list[int | str] | None] = dict.fromkeys(declared)
    for name, shape in declared.items():
        if shape is not None:
            named[name] = [fresh(f"{name}_dim{axis}") if n is None else n for axis, n in enumerate(shape)]
    return named


def _formula(text: str, names: Sequence[str]) -> Expr | None:
    """What a dimension such as `past + seq` stands for, if its parts are dimensions themselves."""
    if text.isidentifier() or len(text) > MAX_FORMULA_LENGTH:
        return None
    try:
        value = parse_dim(text)
    except Error:
        return None
    parts = {Variable(name) for name in names if name.isidentifier()}
    return value if isinstance(value, Expr) and variables(value) <= parts else None


def _pin_input(
    name: str, declared: Sequence[int | str] | None, value: object, allowed: _Constraints
) -> list[int | str]:
    given = [value] if isinstance(value, Integral) else value
    if not isinstance(given, Sequence) or isinstance(given, range | str) or not all(map(_is_size, given)):
        raise Error(f"in shapes, input '{name}' needs a shape such as (1, 128), not {value!r}")
    shape = [int(size) for size in given]
    if declared is None:
        return list(shape)
    pairs = list(zip(declared, shape, strict=False))
    if len(declared) != len(shape) or any(isinstance(old, int) and old != new for old, new in pairs):
        raise Error(
            f"shapes gives input '{name}' the shape {tuple(shape)}, "
            f"but the model declares ({', '.join(map(str, declared))})"
        )
    for old, new in pairs:
        if isinstance(old, str):
            allowed.narrow(old, range(new, new + 1), f"input '{name}'")
    return list(declared)


def _sizes_of_symbol(name: str, value: object) -> range:
    if isinstance(value, Integral) and _is_size(value):
        return range(int(value), int(value) + 1)
    if isinstance(value, range) and value and value.step == 1 and _is_size(value[0]) and _is_size(value[-1]):
        return value
    raise Error(f"in shapes, '{name}' needs a size or a range of sizes such as range(1, 513), not {value!r}")


def _is_size(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) <= MAX_SIZE


def _written(sizes: range) -> str:
    return str(sizes[0]) if sizes[0] == sizes[-1] else f"{sizes[0]}..{sizes[-1]}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"
