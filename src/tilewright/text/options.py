"""What a call may say about the text that it wants."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, TypedDict

from tilewright.base.errors import Error


class Keywords(TypedDict, total=False):
    """The fields of `Options`, as a caller gives them. `None` stands for the default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    template_variables: Mapping[str, Any] | None


@dataclass(frozen=True)
class Options:
    max_tokens: int | None = None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    template_variables: Mapping[str, Any] | None = None


_COUNT = Integral, lambda value: value >= 0, "a whole number of 0 or more"
_SHARE = Real, lambda value: 0 <= value <= 1, "a number from 0 to 1"
_NUMBERS: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "max_tokens": _COUNT,
    "temperature": (Real, lambda value: 0 <= value < math.inf, "a number of 0 or more"),
    "top_k": _COUNT,
    "top_p": _SHARE,
    "min_p": _SHARE,
    "repetition_penalty": (Real, lambda value: 0 < value < math.inf, "a number above 0"),
    "seed": _COUNT,
}


def checked(keywords: Keywords) -> Options:
    """A filter means nothing to a greedy choice, so one that comes without a temperature asks for 1."""
    names = [field.name for field in fields(Options)]
    if unknown := keywords.keys() - names:
        raise Error(f"there is no option {min(unknown)!r}: use {', '.join(names)}")
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    for name, (kind, suits, wanted) in _NUMBERS.items():
        if (value := given.get(name)) is not None:
            if isinstance(value, bool) or not isinstance(value, kind) or not suits(value):
                raise Error(f"{name} must be {wanted}, not {value!r}")
            given[name] = (int if kind is Integral else float)(given[name])
    if given.get("top_k") or given.get("min_p") or given.get("top_p", 1) < 1:
        given.setdefault("temperature", 1.0)
    stop = given.get("stop", ())
    stops = tuple(stop) if isinstance(stop, list | tuple | set | frozenset) else (stop,)
    if not all(isinstance(each, str) and each for each in stops):
        raise Error(f"stop must be a string that is not empty, or a list of them, not {stop!r}")
    if not isinstance(given.get("template_variables", {}), Mapping):
        raise Error("template_variables must map names to values, such as {'enable_thinking': False}")
    given["stop"] = stops
    return Options(**given)
