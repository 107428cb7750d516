"""Check one case against PyTorch, and time the two side by side."""

import os
import time

import ml_dtypes
import torch
from cases import TYPES
from measure import median_latencies

import tilewright as tw

ROUNDS, TURN_SECONDS = 3, 0.15
COMPILE_MODES = {"compiled": "default", "compiled+graphs": "reduce-overhead"}


def compare(case, target, device):
    """Yield the fields of the case's record as they become known, so that a late failure loses little."""
    simulated = device == "cuda-sim"
    place = "cpu" if simulated else device
    if not simulated:
        torch.cuda.set_device(torch.device(device).index or 0)
        yield {"gpu": torch.cuda.get_device_name()}
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    dtype = TYPES[case.number_type]
    problem = case.build(dtype, simulated)
    inputs = {name: x.to(place) for name, x in problem.inputs.items()}
    module = problem.module.to(place).eval()

    _allow_tf32(False)
    expected = module(*_floats_as(torch.float32, inputs))
    os.environ["TILEWRIGHT_CACHE"] = "off"  # The compile time is a cold one.
    start = time.perf_counter()
    model = tw.compile(problem.source, target, precision=case.precision, device=device)
    yield {"compile_seconds": time.perf_counter() - start}
    yield {"schedules": [kernel.schedule for kernel in model.program.kernels]}

    result = torch.full_like(expected, torch.nan, dtype=torch.float32 if case.is_network else dtype)
    lend = _host_array if simulated else lambda x: x
    ours, out = {name: lend(x) for name, x in inputs.items()}, [lend(result)]

    def check():
        difference = float((result.float() - expected).abs().max() / expected.abs().max())
        if not difference <= case.tolerance:
            raise ArithmeticError(f"differs from PyTorch by {difference:.1e}; the limit is {case.tolerance}")
        return difference

    model.run(ours, out=out)
    yield {"difference": check()}

    _allow_tf32(case.number_type == "tf32")
    module, theirs = module.to(dtype), _floats_as(dtype, inputs)
    if simulated:
        module(*theirs)
        return

    calls = {"tilewright": lambda: model.run(ours, out=out)}
    for name, mode in {"eager": None, **(COMPILE_MODES if case.is_network else {})}.items():
        calls[name] = _waiting(torch.compile(module, mode=mode) if mode else module, theirs)
        for _ in range(3):
            calls[name]()
        result.fill_(torch.nan)
        times = median_latencies(calls, ROUNDS, TURN_SECONDS)
        check()
        speedups = {peer: times[peer] / times["tilewright"] for peer in times if peer != "tilewright"}
        tflops = problem.flops and problem.flops / times["tilewright"] / 1e9
        yield {"milliseconds": times, "speedup": speedups, "tflops": tflops}


def _waiting(function, arguments):
    """Our calls return when their outputs are complete, so PyTorch's must too."""

    def call():
        function(*arguments)
        torch.cuda.synchronize()

    return call


def _allow_tf32(allowed):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def _floats_as(dtype, inputs):
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs.values()]


def _host_array(x):
    return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()
