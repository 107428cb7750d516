"""Find everything in a program that we cannot import, before any of it is built."""

import re
from collections.abc import Iterator

from tilewright.base.errors import Error
from tilewright.frontend.stablehlo.program import Block, Op, Program, Unsupported, leaves
from tilewright.frontend.stablehlo.registry import DEFINITIONS, definition_of
from tilewright.ir.limits import MAX_NODES
from tilewright.ir.primitives import check

MAX_NESTING = 64
"""Of calls and regions inside each other. A function that calls itself passes it."""
ADVICE = (
    (r"callback", "A compiled model cannot call Python: take out jax.debug's calls and other callbacks."),
    (
        r"@(tpu_custom_call|mosaic|.*triton)",
        "Write Pallas kernels with jax.numpy, or export them with interpret=True.",
    ),
    (r"@lapack_[a-z]+$|@blas_", "Export again with a current JAX, whose calls to LAPACK end in _ffi."),
    (
        r"@lapack_|@.*(solver|hybrid)_",
        "Use eigh if the matrix is Hermitian, or else factor it outside the model.",
    ),
    (
        r"^(all_|collective_|reduce_scatter|send|recv|sdy\.)|@SPMD|@xla\.sdy",
        "A model runs on one device: export it without shard_map or pmap.",
    ),
    (
        r"",
        "Write what is missing with the ops in docs/ops.md, or compute it outside the model.",
    ),
)
"""What to do, for the first pattern that a fault matches."""
TYPE_ADVICE = "Use booleans, integers of 8 to 64 bits or floats of 16 to 64 bits."


def refuse_unsupported(program: Program) -> None:
    main = program.functions[program.entry]
    interface = [leaf for value in (*main.arguments, *main.results) for leaf in leaves(value.type)]
    types = {each.text for each in interface if isinstance(each, Unsupported)}
    ops: dict[str, str] = {}
    for op in _reachable(program):
        types |= {each.text for each in op.leaf_types if isinstance(each, Unsupported)}
        for fault in _faults(op, program):
            ops.setdefault(fault, op.label)
    lists = [
        ("ops", [f"{fault} (first at '{ops[fault]}')" for fault in sorted(ops)]),
        ("types", sorted(types)),
    ]
    if found := [f"unsupported {kind}: {', '.join(items)}" for kind, items in lists if items]:
        advice = dict.fromkeys(
            next(text for kind, text in ADVICE if re.search(kind, op)) for op in sorted(ops)
        )
        advice |= dict.fromkeys([TYPE_ADVICE] if types else [])
        raise Error(f"the model has {'; and '.join(found)}. {' '.join(advice)}")
    count = _written_out(main, program, 1, {})
    check(count <= MAX_NODES, f"with its functions written out, the model has over {MAX_NODES:,} nodes")


def _written_out(block: Block, program: Program, depth: int, known: dict[tuple[Block, int], int]) -> int:
    check(depth <= MAX_NESTING, f"calls are recursive, or nest more than {MAX_NESTING} deep")
    if (block, depth) not in known:
        inner = [
            each for op in block.ops for each in (*op.regions, *(program.functions[n] for n in op.callees))
        ]
        known[block, depth] = len(block.ops) + sum(
            _written_out(each, program, depth + 1, known) for each in inner
        )
    return known[block, depth]


def _faults(op: Op, program: Program) -> list[str]:
    name = f"custom_call {op.name}" if op.name.startswith("@") else op.name
    if (definition := definition_of(op)) is None:
        return [f"{name} of complex numbers" if op.name in DEFINITIONS else name]
    understood = definition.keywords.union(DEFINITIONS.get(op.name, definition).keywords) - {"node"}
    faults = [f"{name} with '{key}'" for key in op.attributes if key not in understood]
    return faults + [
        f"the bodiless function '{each}'" for each in op.callees if each not in program.functions
    ]


def _reachable(program: Program) -> Iterator[Op]:
    names, seen = [program.entry], {program.entry}
    for name in names:
        for op in program.functions[name].walk():
            yield op
            names += [each for each in op.callees if each in program.functions and each not in seen]
            seen.update(op.callees)
