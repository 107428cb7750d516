"""Calls into Windows, whose arguments are all words."""

import ctypes
import sys
from functools import cache
from typing import Any

Word = ctypes.c_size_t


@cache
def library(name: str) -> Any:
    if sys.platform != "win32":
        raise OSError("this is not Windows")
    return ctypes.WinDLL(name, use_last_error=True)


def call(function: str, *arguments: Any, result: Any = ctypes.c_int, zero_fails: bool = True) -> int:
    """`function` is a library and a name, with a dot between."""
    home, name = function.split(".")
    native = library(home)[name]
    native.restype = result
    answer: int = native(*(Word(each) if isinstance(each, int) else each for each in arguments))
    if sys.platform == "win32" and zero_fails and not answer:
        raise ctypes.WinError(ctypes.get_last_error())
    return answer
