"""A program with code for several processors.

It holds each weight once, laid out for the variant that runs. Another variant's layout is made from that.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import TypeAlias

import xxhash

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.processes.cores import map_on_cores
from tilewright.runtime import memory
from tilewright.runtime.drivers.cpu.processor import check_runs_here
from tilewright.runtime.program import Part, Program, Variant

THREADS = 4
"""That lay out weights. Each holds two copies of one."""
_OWN_FIELDS = [field.name for field in fields(Variant) if field.name != "parts"]
_Held: TypeAlias = tuple[Part, Array]


def joined(programs: Iterable[tuple[Program, Sequence[Part]]]) -> Program:
    """They come best first, with parts that have no digests yet. Only the first one's block is kept whole."""
    first, variants, held = None, list[Variant](), dict[str, _Held]()
    for program, parts in programs:
        named = map_on_cores(_with_digest, _held(program, parts), THREADS)
        new = {part.digest: (part, data) for part, data in _held(program, named) if part.digest not in held}
        held |= {digest: (part, data.copy() if first else data) for digest, (part, data) in new.items()}
        first = first or program
        variants.append(Variant(**{name: getattr(program, name) for name in _OWN_FIELDS}, parts=tuple(named)))
        del program, new
    assert first
    return _laid_out(replace(first, variants=tuple(variants)), _best(variants), held, THREADS)


def for_this_machine(program: Program, threads: int | None = None) -> Program:
    if not program.variants or (best := _best(program.variants)).target == program.target:
        return program
    held = {part.digest: (part, data) for part, data in _held(program, program.parts)}
    return _laid_out(program, best, held, min(threads or THREADS, THREADS))


def with_code_of(variant: Variant, program: Program) -> Program:
    """The weights stay as they lie."""
    return replace(program, **{name: getattr(variant, name) for name in _OWN_FIELDS})


def full_target(program: Program) -> str:
    """The name that stands for all its variants."""
    return "+".join(each.target for each in program.variants).replace("+cpu:", "+") or program.target


def _best(variants: Sequence[Variant]) -> Variant:
    """If none can run, it is the one that asks least, so that the error says what even that needs."""
    for variant in variants[:-1]:
        try:
            check_runs_here(variant.binary)
        except Error:
            continue
        return variant
    return variants[-1]


def _held(program: Program, parts: Iterable[Part]) -> list[_Held]:
    return [(part, program.weights[part.offset :][: part.bytes]) for part in parts]


def _plain(part: Part, data: Array) -> Array:
    return part.panels.unpacked_bytes(data) if part.panels else data


def _with_digest(held: _Held) -> Part:
    return replace(held[0], digest=xxhash.xxh3_128(_plain(*held).data).hexdigest())


def _laid_out(program: Program, variant: Variant, held: Mapping[str, _Held], threads: int) -> Program:
    """The weights that only other variants read follow its own."""
    parts, own = list(variant.parts), {part.digest for part in variant.parts}
    end = max((part.end for part in parts), default=0)
    for other in (part for digest, (part, _) in held.items() if digest not in own):
        parts.append(replace(other, offset=end))
        end = parts[-1].end
    weights = memory.allocate(end)

    def place(part: Part) -> None:
        source, data = held[part.digest]
        if source.panels != part.panels:
            data = _plain(source, data)
            data = part.panels.packed_bytes(data) if part.panels else data
        weights[part.offset :][: part.bytes] = data

    map_on_cores(place, parts, threads)
    weights.flags.writeable = False
    return replace(with_code_of(variant, program), weights=weights, parts=tuple(parts))
