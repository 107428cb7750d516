"""What the compiler made of a model, as a JSON document and as text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from typing import Any

from tilewright.base.pipelines import PipelinedLoop
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, Expr, Variable, estimate, substitute, variables
from tilewright.report.control_text import control_lines
from tilewright.report.pipeline_steps import pipeline_document
from tilewright.report.pipeline_text import pipeline_lines
from tilewright.report.steps import steps_of
from tilewright.report.text import spell_bytes
from tilewright.runtime.hal import Sizes
from tilewright.runtime.program import Barrier, Dispatch, Kernel, Program, walk

HEAVIEST = 3


def explanation(program: Program, pins: Mapping[str, int]) -> dict[str, Any]:
    """A size is a number, or text where it depends on symbols that `pins` leaves open."""

    @cache
    def size(dim: Dim) -> int | str:
        return str(value) if isinstance(value := substitute(dim, pins), Expr) else value

    def tensor(name: str, type: TensorType) -> dict[str, Any]:
        return {"name": name, "dtype": type.dtype.name, "shape": list(map(size, type.shape))}

    steps = [
        {
            "kind": step.kind,
            "name": step.name,
            "nodes": step.nodes,
            "flops": size(step.flops),
            "bytes_moved": size(step.bytes_moved),
        }
        for step in steps_of(program.commands)
    ]
    described = {each.name: each for each in program.kernels}
    dispatches = {
        command.kernel: command for command in walk(program.commands) if isinstance(command, Dispatch)
    }
    kernels = [
        asdict(kernel := described.get(name, Kernel(name)))
        | {"pipelines": list(map(pipeline_document, kernel.pipelines))}
        | {"workgroups": size(dispatch.workgroups), "scratch_bytes": size(dispatch.scratch_bytes)}
        for name, dispatch in dispatches.items()
    ]
    temporaries = [
        {"offset": size(each.offset), "bytes": size(each.bytes), "first": each.first, "last": each.last}
        for each in program.temporaries
    ]
    symbols = variables(*(dim for type in program.inputs.values() for dim in type.shape))
    return {
        "summary": _summary(program, pins),
        "target": program.target,
        "inputs": [tensor(*each) for each in program.inputs.items()],
        "outputs": [tensor(*each) for each in program.outputs],
        "symbols": [_symbol(each) for each in sorted(symbols, key=lambda s: s.name) if each.name not in pins],
        "kernels": kernels,
        "steps": steps,
        "barriers": sum(isinstance(command, Barrier) for command in walk(program.commands)),
        "control": control_lines(program.commands),
        "memory": {
            "weight_bytes": program.weights.nbytes,
            "arena_bytes": size(program.arena_bytes),
            "bytes_without_reuse": size(sum(each.bytes for each in program.temporaries)),
            "temporaries": temporaries,
        },
    }


def _summary(program: Program, pins: Mapping[str, int]) -> dict[str, Any]:
    steps = list(steps_of(program.commands))
    unpinned = variables(*(dim for step in steps for dim in (step.flops, step.bytes_moved)))
    batches = variables(*(dim for type in program.inputs.values() for dim in type.shape[:-1][:1]))
    at = {
        each.name: max(int(each.low), 1) if each in batches else estimate(each.expr)
        for each in sorted(unpinned)
        if each.name not in pins
    }
    sizes, flops = Sizes({**at, **pins}), Counter[str]()
    for step in steps:
        flops[step.name] += sizes[step.flops]
    return {
        "nodes": len({node for step in steps for node in step.nodes}),
        "steps": len(steps),
        "kinds": dict(Counter(step.name.rstrip("_0123456789") for step in steps).most_common()),
        "at": at,
        "flops": flops.total(),
        "bytes_moved": sum(sizes[step.bytes_moved] for step in steps),
        "heaviest": {name: count / flops.total() for name, count in flops.most_common(HEAVIEST) if count > 0},
    }


def _symbol(symbol: Variable) -> dict[str, Any]:
    high = None if symbol.high == float("inf") else int(symbol.high)
    return {"name": symbol.name, "low": int(symbol.low), "high": high}


def pipelined_loops(program: Program) -> dict[str, PipelinedLoop]:
    """Each distinct loop once, under a title that names the kernels that have it."""
    kernels = defaultdict(list)
    for kernel in program.kernels:
        for loop in dict.fromkeys(kernel.pipelines):
            kernels[loop].append(kernel.name)
    return {
        f"Pipeline {n}, in {', '.join(names)}": loop for n, (loop, names) in enumerate(kernels.items(), 1)
    }


def explanation_lines(document: Mapping[str, Any], loops: Mapping[str, PipelinedLoop]) -> Iterator[str]:
    for section in (_overview, _signature, _kernels, _steps, _memory):
        yield from section(document)
        if section is not _memory:
            yield ""
    for title, loop in loops.items():
        yield from ("", title, *(f"  {line}".rstrip() for line in pipeline_lines(loop)))


def _overview(document: Mapping[str, Any]) -> Iterator[str]:
    summary, kernels = document["summary"], len(document["kernels"])
    kinds = ", ".join(f"{count} {kind}" for kind, count in summary["kinds"].items())
    at = ", ".join(f"{name}={size}" for name, size in summary["at"].items())
    work = f"{summary['flops'] / 1e9:.3g} GFLOP, {spell_bytes(summary['bytes_moved'])} moved"
    yield "Summary"
    yield f"  fusion    {summary['nodes']} nodes in {summary['steps']} steps, with {kernels} distinct kernels"
    yield f"  steps     {kinds or 'none'}"
    yield f"  weights   {spell_bytes(document['memory']['weight_bytes'])}"
    yield f"  work      {work}{f', at {at}' * bool(at)}"
    if summary["heaviest"]:
        yield f"  heaviest  {', '.join(f'{name} {share:.0%}' for name, share in summary['heaviest'].items())}"


def _signature(document: Mapping[str, Any]) -> Iterator[str]:
    yield f"Signature, for {document['target']}"
    for role in ("input", "output"):
        for tensor in document[f"{role}s"]:
            sizes = [str(size) if isinstance(size, int) else f"({size})" for size in tensor["shape"]]
            yield f"  {role:<6} {tensor['name']}: {'x'.join([*sizes, tensor['dtype']])}"
    for symbol in document["symbols"]:
        limit = "or more" if symbol["high"] is None else f"to {symbol['high']}"
        yield f"  symbol {symbol['name']}: {symbol['low']} {limit}"


def _kernels(document: Mapping[str, Any]) -> Iterator[str]:
    """Every field of a kernel's record is shown under its own name, so a new one needs no code here."""
    yield f"Kernels, with their schedules and layouts: {len(document['kernels'])}"
    for kernel in document["kernels"]:
        yield f"  {kernel['name']}"
        for field, value in kernel.items():
            if value and field not in ("name", "pipelines"):
                text = "\n".join(value) if isinstance(value, tuple) else str(value)
                for number, line in enumerate(text.split("\n")):
                    yield f"    {'' if number else field.replace('_', ' '):<14} {line}"


def _steps(document: Mapping[str, Any]) -> Iterator[str]:
    steps = document["steps"]
    yield f"Steps, with the model nodes fused in each: {len(steps)} (barriers: {document['barriers']})"
    width = max((len(step["name"]) for step in steps), default=0)
    for number, step in enumerate(steps):
        yield f"  {number:>4}  {step['name']:<{width}}  {', '.join(step['nodes'])}".rstrip()
    if document["control"]:
        yield from ("", "Control flow", *(f"  {line}" for line in document["control"]))


def _memory(document: Mapping[str, Any]) -> Iterator[str]:
    memory = document["memory"]
    yield "Memory plan"
    yield f"  weights        {spell_bytes(memory['weight_bytes'])}"
    yield f"  arena          {spell_bytes(memory['arena_bytes'])}"
    yield f"  without reuse  {spell_bytes(memory['bytes_without_reuse'])}"
    slots = defaultdict(list)
    for temporary in memory["temporaries"]:
        slots[temporary["offset"]].append(temporary)
    for offset, tenants in slots.items():
        yield f"  slot at byte {offset}"
        lives = defaultdict(list)
        for tenant in tenants:
            lives[tenant["bytes"]].append(f"{tenant['first']}-{tenant['last']}")
        for size, steps in lives.items():
            yield f"    {spell_bytes(size)} during steps {', '.join(steps)}"
