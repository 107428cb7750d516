"""Find everything in a program that we cannot import, before any of it is built."""

from collections.abc import Iterator

from tilewright.base.errors import Error
from tilewright.frontend.stablehlo.program import Block, Declared, Op, Program, Unsupported, leaves
from tilewright.frontend.stablehlo.registry import DEFINITIONS, definition_of
from tilewright.ir.limits import MAX_NODES
from tilewright.ir.primitives import check

MAX_NESTING = 64
"""Of calls and regions inside each other. A function that calls itself passes it."""


def refuse_unsupported(program: Program) -> None:
    main = program.functions[program.entry]
    interface = [leaf for value in (*main.arguments, *main.results) for leaf in leaves(value.type)]
    types = {
        "complex inputs and outputs" for each in interface if isinstance(each, Declared) and each.is_complex
    }
    types |= {each.text for each in interface if isinstance(each, Unsupported)}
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
        raise Error(f"the model has {'; and '.join(found)}")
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
