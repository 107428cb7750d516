"""A property that is computed once, without a lock."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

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
