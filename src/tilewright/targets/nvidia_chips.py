"""NVIDIA's architectures, and the names of targets: `sm_90a`, or for one card `sm_90a,sms=114`."""

import re
from typing import NamedTuple

from tilewright.base.errors import Error


class Chip(NamedTuple):
    architecture: str
    ptx_version: int
    """The first that has all that we use of it."""
    shared: int
    """A workgroup's shared memory, in KiB."""
    sms: int

    @property
    def generation(self) -> int:
        return int(self.architecture.removeprefix("sm_").rstrip("a"))

    @property
    def name(self) -> str:
        usual = CHIPS[self.architecture]._asdict()
        own = (f"{key}={value}" for key, value in self._asdict().items() if value != usual[key])
        return ",".join([self.architecture, *own])


LEAST_SHARED = 99
"""Of any card since Ampere. Code for `sm_80` keeps to it, so that it runs on all of them."""
FIRST_OPEN_GENERATION = 100
"""From here on, an architecture that the table lacks is taken to be a newer card."""
CHIPS = {
    chip.architecture: chip
    for chip in (
        Chip("sm_75", 65, 64, 40),
        Chip("sm_80", 70, LEAST_SHARED, 108),
        Chip("sm_86", 71, 99, 82),
        Chip("sm_87", 74, 163, 16),
        Chip("sm_89", 78, 99, 128),
        Chip("sm_90", 78, 227, 132),
        Chip("sm_90a", 80, 227, 132),
        Chip("sm_100", 86, 227, 148),
        Chip("sm_103", 88, 227, 148),
        Chip("sm_120", 87, 99, 170),
        Chip("sm_121", 88, 99, 48),
    )
}


def find_chip(name: str) -> Chip:
    architecture, *options = (each.strip() for each in name.split(","))
    if (chip := CHIPS.get(architecture) or _nearest(architecture)) is None:
        raise Error(f"unknown architecture '{architecture}'; use one of {', '.join(CHIPS)}")
    for option in options:
        if not (match := re.fullmatch(r"(sms|shared) *= *([1-9][0-9]{0,3})", option)):
            raise Error(f"unknown option '{option}' of a cuda target: use sms=COUNT or shared=KIB")
        chip = chip._replace(sms=int(match[2])) if match[1] == "sms" else chip._replace(shared=int(match[2]))
    return chip


def _nearest(architecture: str) -> Chip | None:
    """The driver compiles PTX for any later card."""
    match = re.fullmatch(r"sm_([0-9]{3})", architecture)
    if not match or int(match[1]) < FIRST_OPEN_GENERATION:
        return None
    earlier = max(
        (each for each in CHIPS.values() if each.generation <= int(match[1])), key=lambda c: c.generation
    )
    return earlier._replace(shared=LEAST_SHARED)
