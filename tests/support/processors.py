"""Processors whose instructions run on any CPU, in plain arithmetic, with their own tiles and layouts."""

from dataclasses import replace

from tilewright.targets import cpu

EMULATED = [
    "haswell",
    "skylake-avx512",
    "alderlake",
    "znver4",
    "sapphirerapids",
    "neoverse-n1",
    "neoverse-v1",
]
"""Between them they use every row of the table of instructions but SSE2's, which runs as it is."""


def target_for(name, monkeypatch):
    """A target's name, or a processor of `EMULATED`."""
    if name not in EMULATED:
        return name
    machine, host = cpu.cpu_target(name).machine, cpu.cpu_target("")
    plain = tuple(replace(each, intrinsic="") for each in machine.instructions)
    machine = replace(machine, instructions=plain, permutes=False)
    monkeypatch.setitem(cpu._PROCESSORS, f"plain-{name}", replace(host, machine=machine))
    return f"cpu:plain-{name}"


def instructions_of(model):
    names, kernels = (*cpu.INSTRUCTIONS, "fma"), model.program.kernels
    return {name for name in names if any(f"instruction={name}" in k.schedule for k in kernels)}
