"""The inputs of a run: those that the user gave, or else seeded ones."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import Expr, Variable, evaluate, variables
from tilewright.cli.array_files import read_npz, typed
from tilewright.cli.options import Running
from tilewright.cli.printing import listed, note, spell_type
from tilewright.cli.values import allocate, parse_input
from tilewright.runtime.arguments import order_inputs
from tilewright.runtime.boundary import defaults_of
from tilewright.runtime.program import Program
from tilewright.settings import Shapes


def gather_inputs(program: Program, how: Running, shapes: Shapes) -> tuple[dict[str, Array], bool]:
    """The inputs in the model's order, and whether they were seeded.

    `shapes` holds what the compiler was not told, because the model came compiled.
    """
    if how.values or how.archive:
        inputs = given_inputs(program, how.values or (), how.archive)
        _check_pins(program, inputs, shapes)
        return inputs, False
    inputs = seeded_inputs(program, shapes)
    if inputs:
        made = ", ".join(f"{name} {spell_type(array.dtype, array.shape)}" for name, array in inputs.items())
        dynamic = any(variables(*tensor.shape) for tensor in program.inputs.values())
        hint = "; --shape sets their sizes" if dynamic else ""
        note(f"no --input given, so using seeded inputs (random floats, integers of 1): {made}{hint}")
    return inputs, bool(inputs)


def given_inputs(program: Program, texts: Sequence[str], archive: Path | None) -> dict[str, Array]:
    positional, named = [], read_npz(archive, list(program.inputs)) if archive else {}
    for name, array in map(parse_input, texts):
        if name is None:
            positional.append(array)
        elif name in named:
            raise Error(f"input {name!r} is given twice")
        else:
            named[name] = array
    ordered = order_inputs(program.inputs, positional, named, defaults_of(program))
    return {
        name: typed(x, type.dtype) for (name, type), x in zip(program.inputs.items(), ordered, strict=True)
    }


def seeded_inputs(program: Program, shapes: Shapes) -> dict[str, Array]:
    """A dynamic size is 1, or the nearest that its bounds allow."""
    allowed = _allowed_sizes(program, shapes)
    sizes = {name: min(max(1, options[0]), options[-1]) for name, options in allowed.items()}
    random, inputs = np.random.default_rng(0), {}
    for name, tensor in program.inputs.items():
        array = inputs[name] = allocate([evaluate(dim, sizes) for dim in tensor.shape], tensor.dtype)
        array[...] = random.standard_normal(array.shape, np.float32) if tensor.dtype.is_float else 1
        if tensor.dtype is DType.f8e8m0fnu:  # It has no negative numbers.
            array[np.isnan(array)] = 1
    if {"positions", "keys.0"} <= inputs.keys():  # With ones, a language model would skip most of its cache.
        inputs["positions"][...] = np.indices(inputs["positions"].shape)[-1]
    return inputs | defaults_of(program)


def pinned_symbols(program: Program, shapes: Shapes) -> dict[str, int]:
    """The symbols to which `shapes` leaves one value."""
    return {
        name: sizes[0] for name, sizes in _allowed_sizes(program, shapes).items() if sizes[0] == sizes[-1]
    }


def _symbol_of(dim: object) -> Variable | None:
    return dim.atom if isinstance(dim, Expr) and isinstance(dim.atom, Variable) else None


def _allowed_sizes(program: Program, shapes: Shapes) -> dict[str, range]:
    """For each symbol, what both its bounds and `shapes` allow."""
    symbols = variables(*(dim for tensor in program.inputs.values() for dim in tensor.shape))
    allowed = {each.name: range(int(each.low), int(min(each.high, sys.maxsize)) + 1) for each in symbols}

    def narrow(name: str, size: int | range) -> None:
        wanted, old = size if isinstance(size, range) else range(size, size + 1), allowed[name]
        allowed[name] = range(max(old.start, wanted.start), min(old.stop, wanted.stop))
        if not allowed[name]:
            raise Error(f"--shape does not fit the model: {name} must be within {old[0]}..{old[-1]}")

    for name, pin in shapes.items():
        if name in allowed and isinstance(pin, int | range):
            narrow(name, pin)
        elif name in program.inputs and not isinstance(pin, range):
            declared, sizes = program.inputs[name].shape, (pin,) if isinstance(pin, int) else pin
            pairs = list(zip(declared, sizes, strict=False))
            if len(declared) != len(sizes) or any(isinstance(dim, int) and dim != n for dim, n in pairs):
                raise Error(f"--shape gives input {name!r} {sizes}, but it is {program.inputs[name]}")
            for dim, size in pairs:
                if symbol := _symbol_of(dim):
                    narrow(symbol.name, size)
        else:
            raise Error(
                f"--shape {name!r} must give a shape to an input ({listed(program.inputs)}) "
                f"or a size to a symbol ({listed(sorted(allowed))})"
            )
    return allowed


def _check_pins(program: Program, inputs: Mapping[str, Array], shapes: Shapes) -> None:
    own, allowed = _allowed_sizes(program, {}), _allowed_sizes(program, shapes)
    for name, array in inputs.items():
        for dim, size in zip(program.inputs[name].shape, array.shape, strict=False):
            if (symbol := _symbol_of(dim)) and size in own[symbol.name] and size not in allowed[symbol.name]:
                raise Error(f"input {name!r} has shape {array.shape}, which --shape does not allow")
