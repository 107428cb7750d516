"""A model's settings. Each is checked as it is read, and what nobody reads is refused."""

import math
import re
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from tilewright.base.errors import Error

MAX_COUNT = 2**31 - 1


class Keys:
    """A null counts as absent. A key without a default is required."""

    def __init__(self, values: Mapping[str, Any], where: str, prefix: str = "") -> None:
        self.values, self.where, self.prefix = values, where, prefix
        self._read: set[str] = set()

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return default if self.values.get(name) is None else self.values[name]

    def count(self, name: str, default: int | None = None, least: int = 1, most: int = MAX_COUNT) -> int:
        value = self._required(name, default)
        if not _is_number(value) or value % 1 or not least <= value <= most:
            raise self.refusal(name, f"it must be a whole number from {least} to {most}")
        return int(value)

    def number(self, name: str, default: float | None = None) -> float:
        value = self._required(name, default)
        if not _is_number(value) or value < 0 or value == 0 != default:
            raise self.refusal(name, "it must be a number above 0")
        return float(value)

    def numbers(self, name: str, count: int) -> tuple[float, ...]:
        values = self._required(name, None)
        valid = isinstance(values, list) and all(_is_number(each) and each > 0 for each in values)
        if not valid or len(values) != count:
            raise self.refusal(name, f"it must be a list of {count} numbers above 0")
        return tuple(values)

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.get(name, default)) not in (True, False):
            raise self.refusal(name, "it must be true or false")
        return bool(value)

    def choice(self, name: str, options: Collection[str], default: str | None = None) -> str:
        value = self._required(name, default)
        if not isinstance(value, str) or value not in options:
            raise self.refusal(name, f"the supported ones are {', '.join(options)}")
        return value

    def expect(self, name: str, value: Any) -> None:
        """For a setting of which only one value is built."""
        if self.get(name, value) != value:
            raise self.refusal(name, f"only {value!r} is supported")

    def section(self, name: str) -> "Keys":
        if not isinstance(values := self.get(name, {}), dict):
            raise self.refusal(name, "it must be an object")
        return Keys(values, self.where, f"{self.prefix}{name}.")

    def refuse_unread(self, harmless: str = "") -> None:
        """`harmless` is a verbose pattern of the names that cannot change a result."""
        for name, value in self.values.items():
            is_set = value is not None and value is not False
            if is_set and name not in self._read and not re.fullmatch(harmless, name, re.VERBOSE):
                raise self.refusal(name, "this setting is not supported, and it may change the result")

    def refusal(self, name: str, reason: str) -> Error:
        return Error(
            f"in {self.where}, {self.prefix}{name} is {reprlib.repr(self.values.get(name))}: {reason}"
        )

    def _required(self, name: str, default: Any) -> Any:
        if (value := self.get(name, default)) is None:
            raise Error(f"{self.where} lacks the setting {self.prefix}{name}")
        return value


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.ldexp(1, 127)
