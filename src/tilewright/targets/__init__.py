"""Back ends: kernel IR to machine code."""

from functools import cache

from tilewright.base.errors import Error
from tilewright.targets.cpu import cpu_target
from tilewright.targets.target import Target


@cache
def find_target(name: str) -> Target:
    family, _, model = name.strip().lower().partition(":")
    if family == "cpu":
        return cpu_target(model)
    raise Error(f"unknown target '{name}'; use cpu, or cpu:NAME for another processor")
