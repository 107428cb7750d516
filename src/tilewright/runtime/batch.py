"""Sequences of different lengths that take each step together, and come and go one at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.base.dtypes import Array
from tilewright.runtime.model import Model
from tilewright.runtime.session import Session
from tilewright.runtime.state import Held, room_for


class _Row(NamedTuple):
    """The last `length` positions of a row of some state."""

    state: Sequence[Held]
    number: int
    length: int


class Batch:
    """For a decoder, whose every state is appended to and has the batch as its first axis.

    The rows all end at the same place, and the decoder reads nothing before a row's own start.
    """

    def __init__(self, model: Model, most_rows: int, context: int) -> None:
        self._session, self._most_rows, self._context = model.session(), most_rows, context
        self._instance, self._families = model._loaded(), self._session._families
        self._lengths: list[int] = []
        self._rows_with_room = 0

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, session: Session) -> None:
        """A copy of the one sequence that it holds becomes the last row."""
        row = _Row(session._held, 0, session.length)
        if len(self) >= self._rows_with_room or row.length > self._session.length:
            self._rebuild([*self._rows(), row])
            return
        self._copy(row, self._session._held, len(self))
        self._keep([*self._lengths, row.length])

    def remove(self, number: int) -> None:
        """The last row takes its place."""
        lengths, last = self._lengths.copy(), self._rows()[-1]
        if number != last.number:
            self._copy(last, self._session._held, number)
        lengths[number] = last.length
        self._keep(lengths[:-1])

    def __call__(self, ids: Array) -> Array:
        """The logits after one more token in each row."""
        if self._session.length >= min(self._session._held[0].room, self._context):
            self._rebuild(self._rows())
        logits: Array = self._session(ids.reshape(-1, 1))[0]
        self._lengths = [length + 1 for length in self._lengths]
        return logits

    def _rows(self) -> list[_Row]:
        return [_Row(self._session._held, number, length) for number, length in enumerate(self._lengths)]

    def _keep(self, lengths: list[int]) -> None:
        self._lengths = lengths
        self._session._held = [
            held._replace(shape=(len(lengths), *held.shape[1:])) for held in self._session._held
        ]

    def _rebuild(self, rows: Sequence[_Row]) -> None:
        """In new buffers, as long as the longest row."""
        length, count = max(row.length for row in rows), max(self._most_rows, len(rows))
        device, room, state = self._instance.device, room_for(length + length // 2 + 1), []
        for family, held in zip(self._families, rows[0].state, strict=True):
            sizes = family.resized(held.shape, length)[1:]
            state.append(family.allocate(device, (count, *sizes), room)._replace(shape=(len(rows), *sizes)))
        for number, row in enumerate(rows):
            self._copy(row, state, number)
        self._session._held, self._lengths, self._rows_with_room = state, [row.length for row in rows], count

    def _copy(self, row: _Row, target: Sequence[Held], number: int) -> None:
        self._instance.move_state(
            family.move(old, new, (1, *family.resized(old.shape, row.length)[1:]), (row.number, number))
            for family, old, new in zip(self._families, row.state, target, strict=True)
        )
