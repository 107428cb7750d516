"""Names and literals to slots of the register file.

Every operand is a slot: a literal or a variable's address is a slot that starts out with its value.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.memory import POISON
from tilewright.simulator.syntax import Entry, InvalidPtx, Variable

DTYPES: dict[str, np.dtype[Any]] = {
    **{
        f"{kind}{8 * size}": np.dtype(f"{code}{size}")
        for kind, code in ("bu", "uu", "si")
        for size in (1, 2, 4, 8)
    },
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **dict.fromkeys(("f16x2", "bf16x2", "s16x2", "u16x2", "tf32"), np.dtype("u4")),
    "bf16": np.dtype("u2"),
    "pred": np.dtype(bool),
}
UNSIGNED = {size: DTYPES[f"u{8 * size}"] for size in (1, 2, 4, 8)}
UNDEFINED = {size: np.full((1, size), POISON, np.uint8).view(dtype) for size, dtype in UNSIGNED.items()}
SPECIAL = re.compile(r"%(?:n?tid|n?ctaid)\.[xyz]|%laneid|%warpid")
ROLES = re.compile(
    r"(?:@\S+\s+)?(?:(?:mbarrier|wgmma|setmaxnreg|fence|mapa|cp\.async\.bulk)\."
    r"|bar(?:rier)?\.(?:warp|cluster|[^,]*,))"
)
REGISTERS = re.compile(r"\.reg\s+\.(\w+)\s+(.*)", re.DOTALL)


class Unsupported(Exception):
    """Why a statement cannot be decoded. It reaches the user as `InvalidPtx`, with the line."""


@lru_cache(maxsize=4096)
@np.errstate(over="ignore", invalid="ignore")
def literal(text: str, type: str) -> Array:
    dtype = DTYPES[type]
    try:
        if text[:2].lower() in ("0f", "0d"):
            size = {10: 4, 18: 8}[len(text)]
            bits = np.full((1, 1), int(text[2:], 16), UNSIGNED[size])
            return bits.view(dtype) if size == dtype.itemsize else bits.view(f"f{size}").astype(dtype)
        if dtype.kind == "f" and "x" not in text:
            return np.full((1, 1), float(text), dtype)
        value = int(text.removesuffix("U"), 0)
    except (KeyError, OverflowError, ValueError):
        raise Unsupported(f"unknown operand '{text}'") from None
    if type == "pred":
        return np.full((1, 1), value != 0)
    return np.full((1, 1), value % (1 << 8 * dtype.itemsize), UNSIGNED[dtype.itemsize]).view(dtype)


def initial_bytes(variable: Variable) -> Array:
    """What an initialiser leaves out is zero."""
    contents = np.zeros(variable.nbytes, np.uint8)
    try:
        values = [literal(text, variable.type) for text in re.findall(r"[^\s,{}]+", variable.initialiser)]
    except Unsupported as reason:
        raise InvalidPtx(*variable.statement, str(reason)) from None
    given = b"".join(value.tobytes() for value in values)
    if len(given) > variable.nbytes:
        raise InvalidPtx(*variable.statement, "too many initial values")
    contents[: len(given)] = np.frombuffer(given, np.uint8)
    return contents


class Scope:
    """One kernel's registers, and the layout of its parameters and its shared and local variables."""

    def __init__(
        self, entry: Entry, target: str, shared: Sequence[Variable], addresses: dict[str, int]
    ) -> None:
        self.target = target
        self.has_roles = any(ROLES.match(statement.text) for statement in entry.body)
        """Whether its warpgroups may wait for each other at different places, or work asynchronously."""
        self.initial: list[Array] = []
        self.special: dict[str, int] = {}
        self.addresses = dict(addresses)
        self.sizes = {"param": 0, "shared": 0, "local": 0}
        self.shared_granule = 16
        """The narrowest access that may be to shared memory, which is as finely as races need tracking."""
        self._slots: dict[str, int] = {}
        self._families: dict[str, tuple[int, int]] = {}
        self._constants: dict[tuple[str, str], int] = {}
        self._shadowed: list[dict[str, int | None]] = [{}]
        variables = [*entry.parameters, *shared, *entry.variables]
        for variable in variables:
            if variable.space not in self.sizes:
                raise InvalidPtx(*variable.statement, "declare it outside the kernel")
            if not variable.extern:
                start = self.addresses[variable.name] = self._aligned_end(variable.space, variable.alignment)
                self.sizes[variable.space] = start + variable.nbytes
        dynamic = [variable for variable in variables if variable.extern]
        self.dynamic_shared_start = self._aligned_end("shared", max([1, *(v.alignment for v in dynamic)]))
        self.addresses.update({variable.name: self.dynamic_shared_start for variable in dynamic})
        self.parameter_offsets = [self.addresses[parameter.name] for parameter in entry.parameters]

    def _aligned_end(self, space: str, alignment: int) -> int:
        return -(-self.sizes[space] // alignment) * alignment

    def new_slot(self, value: Array) -> int:
        self.initial.append(value)
        return len(self.initial) - 1

    def open(self) -> None:
        self._shadowed.append({})

    def close(self) -> None:
        for name, slot in self._shadowed.pop().items():
            if slot is None:
                del self._slots[name]
            else:
                self._slots[name] = slot

    def declare(self, text: str) -> None:
        match = REGISTERS.fullmatch(text)
        if not match or match[1] not in DTYPES:
            raise Unsupported("unknown declaration")
        size = DTYPES[match[1]].itemsize
        for name in match[2].replace(",", " ").split():
            if family := re.fullmatch(r"(.*)<(\d+)>", name):
                self._families[family[1]] = int(family[2]), size
            else:
                self._shadowed[-1].setdefault(name, self._slots.get(name))
                self._slots[name] = self.new_slot(UNDEFINED[size])

    def register(self, name: str) -> int | None:
        slot = self._slots.get(name)
        if slot is None:
            stem = name.rstrip("0123456789")
            count, size = self._families.get(stem, (0, 0))
            if count and stem != name and int(name[len(stem) :]) < count:
                slot = self._slots[name] = self.new_slot(UNDEFINED[size])
        return slot

    def constant(self, text: str, type: str) -> int:
        slot = self._constants.get((text, type))
        if slot is None:
            if SPECIAL.fullmatch(text):
                slot = self.special.setdefault(text, len(self.initial))
                self.new_slot(UNDEFINED[4])
            else:
                slot = self.new_slot(literal(str(self.addresses.get(text, text)), type))
            self._constants[text, type] = slot
        return slot
