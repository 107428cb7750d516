"""A program as JSON. Any dataclass that `program.py` defines or imports is stored field by field."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from operator import call
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.dtypes import Array, DType
from tilewright.base.symbolic import Expr
from tilewright.runtime import program as schema
from tilewright.runtime.program import Program

TAG = "$"
_CLASSES = {
    name: value for name, value in vars(schema).items() if isinstance(value, type) and is_dataclass(value)
}
_FIELDS = {name: [field.name for field in fields(value)] for name, value in _CLASSES.items()}


class UnknownContent(Exception):
    """The manifest uses a record, a field or a type that this version does not have."""


def encode(program: Program) -> tuple[bytes, bytes]:
    """The manifest, and the code section that it points into."""
    code, starts = bytearray(), dict[bytes, int]()

    def convert(value: Any) -> Any:
        match value:
            case None | int() | float() | str():
                return value
            case np.integer():
                return int(value)
            case tuple():
                return [convert(item) for item in value]
            case dict():
                return {TAG: "dict", "items": convert(tuple(value.items()))}
            case Expr():
                return {TAG: "dim", "text": str(value)}
            case DType():
                return {TAG: "dtype", "name": value.name}
            case bytes():
                if value not in starts:
                    starts[value] = len(code)
                    code.extend(value)
                return {TAG: "code", "start": starts[value], "end": starts[value] + len(value)}
            case _ if value is program.weights:
                return {TAG: "weights"}
        kind = type(value).__name__
        return {TAG: kind} | {name: convert(getattr(value, name)) for name in _FIELDS[kind]}

    return json.dumps(convert(program), separators=(",", ":")).encode(), bytes(code)


def decode(manifest: bytes, code: bytes, weights: Array) -> Program:
    dim = cache(parse_dim)

    def convert(record: dict[str, Any]) -> Any:
        match kind := record.pop(TAG):
            case "dim":
                return dim(record["text"])
            case "dict":
                return dict(_frozen(record["items"]))
            case "dtype":
                if record["name"] not in DType.__members__:
                    raise UnknownContent(f"the element type {record['name']!r}")
                return DType[record["name"]]
            case "code":
                return code[record["start"] : record["end"]]
            case "weights":
                return weights
        if kind not in _CLASSES:
            raise UnknownContent(f"the record {kind!r}")
        if unknown := record.keys() - _FIELDS[kind]:
            raise UnknownContent(f"the field {min(unknown)!r} of {kind}")
        values, suits = {name: _frozen(value) for name, value in record.items()}, _field_tests(kind)
        for name, value in values.items():
            if not suits[name](value):
                raise ValueError(f"the field {name!r} of {kind} has the wrong type")
        return _CLASSES[kind](**values)

    program = json.loads(manifest, object_hook=convert)
    if not isinstance(program, Program):
        raise ValueError("it holds no program")
    return program


@cache
def _field_tests(kind: str) -> dict[str, Callable[[Any], bool]]:
    return {name: _test_for(annotation) for name, annotation in get_type_hints(_CLASSES[kind]).items()}


def _test_for(annotation: Any) -> Callable[[Any], bool]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is dict:
        suits = _test_for(tuple[arguments])  # type: ignore[valid-type]
        return lambda value: isinstance(value, dict) and all(map(suits, value.items()))
    if origin is not tuple:
        wanted = np.ndarray if annotation == Array else annotation
        return lambda value: isinstance(value, wanted)
    if arguments[-1] is ...:
        suits = _test_for(arguments[0])
        return lambda value: isinstance(value, tuple) and all(map(suits, value))
    tests = list(map(_test_for, arguments))
    return lambda value: (
        isinstance(value, tuple) and len(value) == len(tests) and all(map(call, tests, value))
    )


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
