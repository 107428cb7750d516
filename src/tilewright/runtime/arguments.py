"""Check what a caller passes against a program's signature, and bind its symbols."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr, Variable, substitute, symbol, variables
from tilewright.runtime.dlpack import from_dlpack, is_on_host
from tilewright.runtime.hal import AnyArray, Device, DeviceArray, Sizes
from tilewright.runtime.program import Program

LATE_SHAPE = (0,)
"""Stands for the shape of an output until the run has bound it."""


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A dynamic dimension is a symbol's name, or an expression in such names."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """None if even the rank is found in the run."""


def describe(name: str, tensor: TensorType) -> TensorInfo:
    return TensorInfo(name, tensor.dtype.numpy, tuple(map(_spell, tensor.shape)))


def _as_variable(dim: Dim) -> Variable | None:
    return dim.atom if isinstance(dim, Expr) and isinstance(dim.atom, Variable) else None


def _spell(dim: Dim) -> int | str:
    """A dimension as users write it: without its symbols' bounds."""
    if variable := _as_variable(dim):
        return variable.name
    bare = substitute(dim, {variable.name: symbol(variable.name) for variable in variables(dim)})
    return bare if isinstance(bare, int) else str(bare)


def _spell_shape(shape: Sequence[Dim]) -> str:
    return f"({', '.join(str(_spell(dim)) for dim in shape)}{',' * (len(shape) == 1)})"


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def order_inputs(
    names: Mapping[str, object],
    positional: Sequence[Any],
    named: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> list[Any]:
    """The caller's values in the model's order."""
    if len(positional) > len(names):
        raise Error(f"too many inputs: got {len(positional)}, but the model takes {listed(names)}")
    given = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name not in names:
            raise Error(f"the model has no input {name!r}: it takes {listed(names)}")
        if name in given:
            raise Error(f"input {name!r} is given twice, by position and by name")
        given[name] = value
    given = {**defaults, **given} if defaults else given
    if len(given) < len(names):
        missing = [name for name in names if name not in given]
        subject = f"input {missing[0]!r} is" if len(missing) == 1 else f"inputs {listed(missing)} are"
        raise Error(f"{subject} missing: the model takes {listed(names)}")
    return [given[name] for name in names]


def view_of(device: Device, value: Any, what: str, writes: bool = False) -> AnyArray:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise Error(f"{what} must be a NumPy array or have __dlpack__, but it is a {type(value).__name__}")
    if hasattr(value, "resolve_neg"):  # PyTorch negates and conjugates lazily, which DLPack cannot say.
        if writes and (value.is_neg() or value.is_conj()):
            raise Error(f"{what} is negated or conjugated lazily, so it cannot be written")
        value = value.detach().resolve_conj().resolve_neg()
    try:
        return from_dlpack(value) if is_on_host(value) else device.borrow(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise Error(f"cannot read {what} through DLPack: {failure}") from None


def convert_input(device: Device, name: str, value: Any, dtype: np.dtype[Any]) -> AnyArray:
    """The value as kernels read it: contiguous, aligned and of the model's type. Copied only if need be."""
    if type(value) is np.ndarray and value.dtype == dtype:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    array = view_of(device, value, f"input {name!r}")
    widens = array.dtype.kind in "iu" and dtype.kind in "iu" and np.can_cast(array.dtype, dtype)
    if not widens and not np.can_cast(array.dtype, dtype, "equiv"):
        raise Error(f"input {name!r} has type {array.dtype.name}, but the model takes {dtype.name}: cast it")
    if isinstance(array, DeviceArray):
        if array.is_plain and array.dtype == dtype:
            return array
        copy = array.empty_like(dtype)
        copy.assign(array)
        return copy
    try:
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    except MemoryError:
        raise Error(f"not enough memory for a contiguous copy of input {name!r}, {array.shape}") from None


def bind_symbols(program: Program, shapes: Sequence[tuple[int, ...]]) -> Sizes:
    """The sizes of a run on inputs of these shapes, if the model accepts them."""
    symbols: dict[str, int] = {}
    setters: dict[str, str] = {}
    dynamic: list[tuple[str, tuple[int, ...], int, Dim, Variable | None]] = []
    for (name, tensor), shape in zip(program.inputs.items(), shapes, strict=True):
        if len(shape) != len(tensor.shape):
            raise _wrong_shape(name, shape, f"the model takes {_spell_shape(tensor.shape)}")
        for axis, dim in enumerate(tensor.shape):
            if not isinstance(dim, int):
                dynamic.append((name, shape, axis, dim, _as_variable(dim)))
            elif dim != shape[axis]:
                raise _wrong_shape(name, shape, f"the model takes {_spell_shape(tensor.shape)}")
    for name, shape, axis, _, variable in dynamic:
        if variable:
            setter = setters.setdefault(variable.name, name)
            if (bound := symbols.setdefault(variable.name, shape[axis])) != shape[axis]:
                raise _wrong_shape(name, shape, f"{setter!r} set {variable.name} to {bound}")
    sizes = Sizes(symbols)
    for name, shape, axis, dim, variable in dynamic:
        size = shape[axis]
        if variable:
            highest = min([variable.high, *map(sizes.__getitem__, variable.ceilings)])
            if not variable.low <= size <= highest:
                limit = f"at least {variable.low}" if size < variable.low else f"at most {highest}"
                raise _wrong_shape(name, shape, f"{variable.name} must be {limit}")
        elif sizes[dim] != size:
            raise _wrong_shape(name, shape, f"axis {axis} must be {_spell(dim)}, which is {sizes[dim]}")
    for requirement in program.requirements:
        left, right = requirement.left, requirement.right
        if not requirement.holds(sizes.__getitem__):
            rule = "" if requirement.is_condition else f"{_spell(left)} must equal {_spell(right)}, but "
            found = _values(sizes, left, right)
            raise Error(f"the inputs' shapes do not fit the model ({requirement.reason}): {rule}{found}")
    for name, tensor in program.outputs:
        for dim in () if is_late(tensor, symbols) else tensor.shape:
            if sizes[dim] < 0:
                raise Error(
                    f"the inputs are too small: output {name!r} would have a size of {sizes[dim]}, "
                    f"because {_values(sizes, dim)}"
                )
    return sizes


def first_sizes(program: Program, shapes: Mapping[str, tuple[int, ...]]) -> Sizes:
    """What only some inputs and the requirements say of the symbols. The others are at their least."""
    known: dict[str, int] = {}
    for name, shape in shapes.items():
        pairs = zip(map(_as_variable, program.inputs[name].shape), shape, strict=False)
        known = {variable.name: size for variable, size in pairs if variable} | known
    for each in program.requirements:
        for side, other in (each.left, each.right), (each.right, each.left):
            if (variable := _as_variable(side)) and isinstance(size := substitute(other, known), int):
                known.setdefault(variable.name, size)
    return Sizes({variable.name: int(variable.low) for variable in program.input_symbols} | known)


def is_late(tensor: TensorType, symbols: Container[str]) -> bool:
    """Whether its shape needs more than the symbols that the inputs bind."""
    return not all(map(symbols.__contains__, tensor.symbols))


def _wrong_shape(name: str, shape: tuple[int, ...], reason: str) -> Error:
    return Error(f"input {name!r} has shape {shape}, but {reason}")


def _values(sizes: Sizes, *dims: Dim) -> str:
    names = sorted({variable.name for variable in variables(*dims)})
    return " and ".join(f"{name} is {sizes.symbols[name]}" for name in names) or "they differ"
