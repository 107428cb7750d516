"""What `torch.compile` may be told."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tilewright.base.cached import cached_property
from tilewright.base.errors import Error
from tilewright.runtime.random_keys import check_seed
from tilewright.settings import Settings
from tilewright.tune.database import read_winners

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
"""Inductor's. We make the same code for each."""


@dataclass(frozen=True)
class Options:
    target: str | None = None
    precision: str | None = None
    tuning: Any = None
    device: str | None = None
    threads: int | None = None
    seed: int | None = None
    freeze: bool = False

    @staticmethod
    def of(mode: str | None, options: Mapping[str, Any] | None) -> "Options":
        if mode is not None and mode not in MODES:
            raise Error(f"there is no mode {mode!r}: use one of {', '.join(MODES)}")
        names = [field.name for field in fields(Options)]
        if unknown := [name for name in options or {} if name not in names]:
            raise Error(f"the backend has no option {unknown[0]!r}: it takes {', '.join(names)}")
        return Options(**options or {})

    @cached_property
    def _winners(self) -> Mapping[str, Mapping[str, int]]:
        return read_winners(self.tuning)

    def settings(self, place: Any) -> Settings:
        """For tensors on that device of PyTorch's."""
        if place.type not in ("cpu", "cuda"):
            raise Error(f"the backend takes tensors on the CPU or on CUDA, but one is on {place}")
        device = self.device or (str(place) if place.type == "cuda" else None)
        target, seed = self.target or place.type, check_seed(self.seed)
        return Settings(target, {}, self.precision, device, seed=seed, tuning=self._winners)
