"""How kernels find a matrix of a few bits for each element. Every file's format is turned into this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.symbolic import Dim

RUN = 32
"""So many steps down a column fill `bits` words."""


Step = TypeVar("Step", int, Dim)


class Field(NamedTuple, Generic[Step]):
    """Some bits of a code: `width` of them from `shift` on in a run's word, which count from `place`."""

    word: Step
    shift: Step
    width: int
    place: int


@dataclass(frozen=True)
class Format:
    """A number is `(level - zero) * scale + offset`. Its level is its unsigned code, or `book[code]`.

    `zeros`, `scales` and `offsets` each list tables, by how many steps down a column share an entry. A scale
    or an offset is the product of its tables, so a group's may be a small integer times that of a larger one.
    Zeros of the type u8 are codes.
    """

    bits: int
    zero: int = 0
    """Where there is no table of zeros."""
    zeros: tuple[int, ...] = ()
    scales: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ()
    book: bytes = b""
    """f32 values."""

    @property
    def groups(self) -> tuple[int, ...]:
        return *self.zeros, *self.scales, *self.offsets

    @property
    def fits_bytes(self) -> bool:
        """Whether a level less its zero is an i8, given that a table of zeros holds codes."""
        is_centred = self.zero == 128 if self.bits == 8 else 0 <= self.zero <= (1 << self.bits) - 1
        return is_centred and not self.book and not self.offsets

    def fields(self, step: Step) -> Iterator[Field[Step]]:
        """For one step of a run. Four neighbours take the four bytes of a word, as a dot product wants."""
        place = 0
        for width in (each for each in (8, 4, 2, 1) if self.bits & each):
            within = step % (RUN // width)
            yield Field(place + step // (RUN // width), within % 4 * 8 + within // 4 * width, width, place)
            place += width

    def packed(self, codes: Array) -> Array:
        """`[depth, columns]` as words. The last run is filled out."""
        depth, columns = codes.shape
        words = np.zeros((-(-depth // RUN), self.bits, columns), np.uint32)
        for step in range(min(RUN, depth)):
            some = codes[step::RUN].astype(np.uint32)
            for word, shift, width, place in self.fields(step):
                words[: len(some), word] |= (some >> place & (1 << width) - 1) << shift
        return words.reshape(-1, columns)

    def numbers(self, depth: int, words: Array, *tables: Array) -> Array:
        runs = words.reshape(-1, self.bits, words.shape[-1])
        codes = np.zeros((len(runs), RUN, words.shape[-1]), np.uint32)
        for step in range(RUN):
            for word, shift, width, place in self.fields(step):
                codes[:, step] |= (runs[:, word] >> shift & (1 << width) - 1) << place
        own = codes.reshape(-1, words.shape[-1])[:depth]
        levels = np.frombuffer(self.book, np.float32)[own] if self.book else own.astype(np.float32)
        given = iter(tables)

        def product(groups: tuple[int, ...]) -> Array:
            factors = [next(given).astype(np.float32)[np.arange(depth) // group] for group in groups]
            return np.asarray(np.prod(factors, 0), np.float32)

        values = (levels - (product(self.zeros) if self.zeros else self.zero)) * product(self.scales)
        return np.asarray(values + product(self.offsets) if self.offsets else values)
