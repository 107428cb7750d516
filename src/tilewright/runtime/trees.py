"""Arguments and results that are nested in containers, as JAX's pytrees are. Nothing here imports JAX."""

import sys
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from tilewright.base.errors import Error
from tilewright.base.signature import TreeNode, jax_key
from tilewright.runtime.program import Program

_NUMBER_KINDS = {bool: "biuf", int: "iuf", float: "f", complex: ""}
"""The kinds of real input that each of Python's numbers may stand for."""


def flat_call(
    program: Program, positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A call with a value for each input, from one with the source function's arguments or their leaves.

    Arrays that are just the model's inputs are taken as those. A call that fits both ways means the same.
    """
    nodes, names = program.boundary.arguments, list(program.inputs)
    if all(map(_is_leaf, (*positional, *named.values()))):
        leaves = [node for node in nodes if node.kind in ("array", "unused")]
        if not named and len(positional) == len(leaves):
            positional = [x for x, node in zip(positional, leaves, strict=True) if node.kind == "array"]
        is_flat = len(positional) + len(named) == len(names) and named.keys() <= program.inputs.keys()
        if is_flat or (len(positional) != len(nodes[1].keys) and _are_inputs_by_name(names, nodes, named)):
            values = [_as_array(program, number, x) for number, x in enumerate(positional)]
            return values, {
                name: _as_array(program, names.index(name), x) if name in names else x
                for name, x in named.items()
            }
    found: list[Any] = []
    rest = iter(nodes[1:])
    _flatten(rest, tuple(positional), ("args",), found)
    _flatten(rest, dict(named), ("kwargs",), found)
    return [_as_array(program, number, x) for number, x in enumerate(found)], {}


def _are_inputs_by_name(names: Sequence[str], nodes: Sequence[TreeNode], named: Mapping[str, Any]) -> bool:
    """Whether a call that fits neither way is better explained by the names of the inputs."""
    return bool(named) or len(nodes) == len(names) + 3


def _is_leaf(value: Any) -> bool:
    is_number = type(value) in _NUMBER_KINDS or isinstance(value, np.generic)
    return is_number or hasattr(value, "__dlpack__") or _is_random_key(value)


def _is_random_key(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return bool(
        jax and isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    )


def _as_array(program: Program, number: int, value: Any) -> Any:
    """As in JAX, a Python number takes the input's type, and a random key is its data."""
    if type(value) is np.ndarray:
        return value
    if type(value) in _NUMBER_KINDS and number < len(program.inputs):
        name, tensor = list(program.inputs.items())[number]
        if number in program.boundary.complex_inputs:
            return np.array(value, f"c{2 * tensor.dtype.size}")
        dtype = tensor.dtype.numpy
        if tensor.dtype.computed_as.numpy.kind not in _NUMBER_KINDS[type(value)]:
            raise Error(f"input {name!r} is a {type(value).__name__}, but the model takes {dtype.name}")
        try:
            return np.array(value, dtype)
        except OverflowError:
            raise Error(f"input {name!r} is {value}, which does not fit the model's {dtype.name}") from None
    return sys.modules["jax"].random.key_data(value) if _is_random_key(value) else value


def _flatten(nodes: Iterator[TreeNode], value: Any, path: tuple[str, ...], found: list[Any]) -> None:
    node = next(nodes)
    if node.kind == "array":
        if not _is_leaf(value):
            raise _mismatch(path, f"is {_a(value)}", "an array")
        found.append(value)
    elif node.kind == "none":
        if value is not None:
            raise _mismatch(path, f"is {_a(value)}", "None")
    elif node.kind != "unused":
        for key, child in zip(node.keys, _children(node, value, path), strict=True):
            _flatten(nodes, child, (*path, key), found)


def _children(node: TreeNode, value: Any, path: tuple[str, ...]) -> Sequence[Any]:
    """Any container with the right keys will do, so that a caller needs none of the source's classes."""
    is_sequence = node.kind in ("list", "tuple")
    wanted = f"a length of {len(node.keys)}" if is_sequence else f"the keys {list(node.keys)}"
    if type(value) in (list, tuple) and (is_sequence or node.kind == "fields"):
        if len(value) != len(node.keys):
            raise _mismatch(path, f"has a length of {len(value)}", wanted)
        return value  # type: ignore[no-any-return]
    if (members := _members(value)) is None:
        raise _mismatch(path, f"is {_a(value)}", f"a container with {wanted}")
    if members.keys() != set(node.keys):
        raise _mismatch(path, f"has the keys {list(members)}", wanted)
    return [members[key] for key in node.keys]


def _members(value: Any) -> dict[str, Any] | None:
    """An object of a class that is registered with JAX can exist only where JAX has been imported."""
    jax = sys.modules.get("jax")
    if jax and value is not None and type(value) is not dict and jax.tree_util.is_tree_node(type(value)):
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return dict(zip(value._fields, value, strict=True))
        children, _ = jax.tree_util.flatten_one_level_with_keys(value)
        return {str(jax_key(key)): child for key, child in children}
    if isinstance(value, Mapping):
        return {str(key): child for key, child in value.items()}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _a(value: Any) -> str:
    return "None" if value is None else "an array" if _is_leaf(value) else f"a {type(value).__name__}"


def _mismatch(path: tuple[str, ...], found: str, wanted: str) -> Error:
    place = path[0] + "".join(f"[{key if key.isdigit() else repr(key)}]" for key in path[1:])
    return Error(f"{place} {found}, but the function was exported with {wanted} there")


def nested(nodes: Iterator[TreeNode], arrays: Iterator[Any]) -> Any:
    """The arrays in Python's own containers."""
    node = next(nodes)
    if node.kind in ("array", "none"):
        return next(arrays) if node.kind == "array" else None
    children = [nested(nodes, arrays) for _ in node.keys]
    if node.kind == "fields":
        return _named_tuple(node.name, node.keys)(*children)
    if node.kind in ("list", "tuple"):
        return children if node.kind == "list" else tuple(children)
    return dict(zip(map(int, node.keys) if node.kind == "numbered" else node.keys, children, strict=True))


@cache
def _named_tuple(name: str, keys: tuple[str, ...]) -> Any:
    members = {"__slots__": (), "__reduce__": lambda self: (_unpickled, (name, keys, tuple(self)))}
    return type(name, (namedtuple(name, keys),), members)


def _unpickled(name: str, keys: tuple[str, ...], children: tuple[Any, ...]) -> Any:
    return _named_tuple(name, keys)(*children)
