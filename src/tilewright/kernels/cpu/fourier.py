"""Fourier transforms. Each lane holds a signal of its own, which takes Stockham's passes in scratch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, ceil_div, evaluate, minimum, ravel, unravel
from tilewright.kernels.builder import Buffer, KernelBuilder, Register
from tilewright.kernels.cpu.loops import share
from tilewright.kernels.cpu.machine import CpuMachine
from tilewright.kernels.cpu.microkernels import Matrix, transpose_square
from tilewright.kernels.cpu.squares import rows_of_square
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import below
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.values import Operand, Value

RADICES = (8, 4, 2, 3, 5, 7)
"""These have butterflies of their own. Any other factor costs its size for each element."""
MOST_PASSES = 32


@dataclass(frozen=True)
class FourierSchedule:
    lanes: int
    largest_radix: int


class _Number(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: "_Number") -> "_Number":
        return _Number(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "_Number") -> "_Number":
        return _Number(self.real - other.real, self.imag - other.imag)

    def times(self, real: Operand, imag: Operand) -> "_Number":
        return _Number(
            self.real.multiply_add(real, -(self.imag * imag)), self.real.multiply_add(imag, self.imag * real)
        )

    def turned(self) -> "_Number":
        """Times -i."""
        return _Number(self.imag, -self.real)


def schedule_fourier(group: Group, machine: CpuMachine, knobs: Knobs) -> FourierSchedule:
    (result,) = group.outputs
    return FourierSchedule(machine.lanes(result.dtype), knobs.choose("radix", machine.registers // 4, (4, 8)))


def generate_fourier(group: Group, schedule: FourierSchedule) -> None:
    kernel, (result,), lanes = group.kernel, group.outputs, schedule.lanes
    fourier, (*parts, turn), lane = result.op.record, result.operands, kernel.lane(lanes)
    outer, signals, length = parts[0].shape
    batch, strip = kernel.grid(outer, ceil_div(signals, lanes))
    signal = strip * lanes + lane
    guard, size = below(signal, signals) if signals % lanes != 0 else (), 2 * length * lanes
    data = kernel.scratch(result.dtype, 2 * size)
    sides = (0, 1) if fourier.sign < 0 else (1, 0)  # With its parts swapped, a transform is the inverse.
    for block in kernel.loop(ceil_div(length, lanes)):
        first, count = share(length, lanes, block)
        for step in rows_of_square(group, count, lanes):
            for number, side in enumerate(sides):
                value = (
                    group.read(parts[number], (batch, signal, first + step), guard)
                    if parts[number:]
                    else None
                )
                data.store(
                    ((first + step) * 2 + side) * lanes + lane, value or kernel.constant(0, result.dtype)
                )
    spectra = _passes(data, group.inputs[turn], length, schedule)

    def element(bin: Dim, part: Dim) -> Value:
        return spectra.load((2 * bin + (part if fourier.sign < 0 else 1 - part)) * lanes + lane)

    target, rows = group.outputs[result], minimum(lanes, signals - strip * lanes)
    if fourier.order[1] != 1:
        for bin in kernel.loop(fourier.bins):
            start = ravel((batch, bin, strip * lanes, 0), result.shape)
            values = [element(bin, n) for n in range(fourier.parts)]
            for half in range(fourier.parts):
                picks = range(half * lanes, (half + 1) * lanes)
                value = values[0].shuffle(
                    [n % fourier.parts * lanes + n // fourier.parts for n in picks], *values[1:]
                )
                target.store(
                    start + half * lanes + lane, value, below(half * lanes + lane, rows * fourier.parts)
                )
        return
    width = fourier.bins * fourier.parts
    square, turned = (kernel.local(result.dtype, lanes**2) for _ in range(2))
    for block in kernel.loop(ceil_div(width, lanes)):
        first, count = share(width, lanes, block)
        for step in kernel.loop(count):
            index = unravel(first + step, result.shape[2:])
            square.store(step * lanes + lane, element(*(index if fourier.order[2] == 2 else index[::-1])))
        transpose_square(square, Matrix(turned, lanes), lanes)
        for row in kernel.loop(rows):
            start = (batch * signals + strip * lanes + row) * width + first
            target.store(start + lane, turned.load(row * lanes + lane), below(lane, count))


def _passes(data: Buffer, turn: Buffer, length: Dim, schedule: FourierSchedule) -> Buffer:
    """They go from one half of `data` to the other. Gives the half in which they end."""
    kernel, size = data.kernel, 2 * length * schedule.lanes

    def run(radix: Dim, start: Dim, rest: Dim, done: Dim) -> None:
        own = evaluate(radix, {}) if radix in RADICES else 0
        name = f"stockham_{own}x{schedule.lanes}_{data.dtype}"
        define = partial(_define_pass, own, data.dtype, schedule.lanes)
        kernel.call(name, define, data.view(start), data.view(size - start), turn, radix, rest // radix, done)

    if isinstance(length, int):
        start, rest = 0 * size, length
        while rest > 1:
            # Odd factors go first, so that the middle bin of a real signal comes out real.
            odd, own = rest // (rest & -rest), RADICES[int(schedule.largest_radix < 8 or rest % 32 == 16) :]
            radix = next(n for n in (*range(3, odd + 1, 2), *own) if rest % n == 0)
            run(radix, start, rest, length // rest)
            start, rest = size - start, rest // radix
        return data.view(start)
    place, left = Register(kernel, kernel.index(0)), Register(kernel, kernel.index(length))
    for _ in kernel.loop(MOST_PASSES):
        with kernel.when(left.value > 1):
            at, now = kernel.bind(place.value), kernel.bind(left.value, 2)
            is_quarter = (left.value & 3).equals(0)
            other = kernel.bind((left.value & 1).equals(0).select(2, left.value), 2)
            with kernel.when(is_quarter):
                run(4, at, now, length // now)
            with kernel.when(~is_quarter):
                run(other, at, now, length // now)
            place.value, left.value = (
                kernel.index(size - at),
                is_quarter.select(kernel.index(now // 4), kernel.index(now // other)),
            )
    return data.view(kernel.bind(place.value))


def _define_pass(own_radix: int, dtype: DType, lanes: int, kernel: KernelBuilder) -> None:
    """Cuts each of `done` interleaved transforms into `radix`, of the length `rest`."""
    source, target, turn = (kernel.buffer_argument(dtype) for _ in range(3))
    radix, rest, done = (kernel.size_argument(1) for _ in range(3))
    lane, radix = kernel.lane(lanes), own_radix or radix

    def load(place: Dim) -> _Number:
        return _Number(*(source.load((2 * place + part) * lanes + lane) for part in range(2)))

    def rotated(number: _Number, place: Dim) -> _Number:
        return number.times(turn.load(2 * place), turn.load(2 * place + 1))

    def store(place: Dim, number: _Number) -> None:
        for part, value in enumerate(number):
            target.store((2 * place + part) * lanes + lane, value)

    for j, k in kernel.loops((rest, done)):
        if own_radix:
            for q, number in enumerate(
                _butterfly([load(k + done * (j + n * rest)) for n in range(own_radix)])
            ):
                store(k + done * (radix * j + q), rotated(number, j * q * done) if q else number)
            continue
        for turns in kernel.loop(radix):
            totals = [Register(kernel, part) for part in load(k + done * j)]
            phase = Register(kernel, kernel.index(0))
            for n in kernel.loop(radix, 1):
                further = phase.value + kernel.index(turns)
                phase.value = (further < kernel.index(radix)).select(further, further - kernel.index(radix))
                term = rotated(load(k + done * (j + n * rest)), kernel.bind(phase.value) * rest * done)
                for total, part in zip(totals, term, strict=True):
                    total.value += part
            store(
                k + done * (radix * j + turns),
                rotated(_Number(*(each.value for each in totals)), j * turns * done),
            )


def _butterfly(x: Sequence[_Number]) -> list[_Number]:
    count, half = len(x), len(x) // 2
    if count == 1:
        return list(x)
    if count % 2 == 0:
        evens, odds = _butterfly(x[::2]), _butterfly(x[1::2])
        for k in range(1, half):
            angle = -math.tau * k / count
            odds[k] = odds[k].turned() if 4 * k == count else odds[k].times(math.cos(angle), math.sin(angle))
        return [*map(_Number.plus, evens, odds), *map(_Number.minus, evens, odds)]
    sums, gaps = (
        [combine(x[n], x[-n]) for n in range(1, half + 1)] for combine in (_Number.plus, _Number.minus)
    )
    results = [x[0]] * count
    for k in range(1, half + 1):
        results[0], even, odd = results[0].plus(sums[k - 1]), x[0], None
        for n, (total, gap) in enumerate(zip(sums, gaps, strict=True), 1):
            cosine, sine = math.cos(math.tau * n * k / count), math.sin(math.tau * n * k / count)
            even = _Number(*(a.multiply_add(cosine, b) for a, b in zip(total, even, strict=True)))
            odd = _Number(
                *(a.multiply_add(sine, odd[part]) if odd else a * sine for part, a in enumerate(gap))
            )
        assert odd is not None
        results[k], results[-k] = even.plus(odd.turned()), even.minus(odd.turned())
    return results
