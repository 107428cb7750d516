"""How to compile a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

Shapes: TypeAlias = Mapping[str, int | range | Sequence[int]]


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    shapes: Shapes = field(default_factory=dict)
    precision: str | None = None
    device: str | None = None
    """Which GPU a bare target name stands for."""
    unroll: bool = True
    dump: Path | None = None
    """A folder for the IR after each stage, and for each kernel's listings."""
    seed: int | None = None
    """For random ops. It is stored with the program."""
    tuning: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """The knobs for each tuned kernel, by its key."""
    state: Mapping[str, str] = field(default_factory=dict)
    """Which outputs feed which inputs, by name."""

    def __post_init__(self) -> None:
        if self.precision is not None:
            object.__setattr__(self, "precision", str(self.precision).strip().lower())
