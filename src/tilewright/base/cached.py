"""Caches that neither hold a lock nor outlive their use."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

__all__ = ["cached_property", "clear_compile_caches", "compile_cache"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_clearers: list[Callable[[], None]] = []


def compile_cache(function: _Function) -> _Function:
    """For results that are about one model's sizes: they are dropped when a compile ends."""
    cached = lru_cache(maxsize=1 << 14)(function)
    _clearers.append(cached.cache_clear)
    return cast(_Function, cached)


def clear_compile_caches() -> None:
    for clear in _clearers:
        clear()


if TYPE_CHECKING:
    # Type checkers know this one by name, which lets it stand for a property or an attribute.
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        """Keeps its first value in the instance's `__dict__`. Racing threads all get the same one.

        Python 3.11's holds one lock for all instances of a class. A child that is forked while another
        thread holds it would wait for ever.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            known = instance.__dict__
            if self._name in known:  # Reached through super().
                return known[self._name]
            return known.setdefault(self._name, self._compute(instance))
