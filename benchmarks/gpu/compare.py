"""Check one case against PyTorch in f32, and time it beside its peers."""

from functools import partial

import torch
from isolate import ALONE, TOGETHER, first_line
from places import place_for
from report import OURS
from timing import ROUNDS, Contender, Stopwatch, race


def compare(case, target, device):
    """Yield the fields of the case's record as they become known, so that a late failure loses little."""
    place = place_for(device)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    _allow_tf32(False)
    trial = case.prepare(place, target)
    yield {"flops": trial.flops, "schedules": [kernel.schedule for kernel in trial.model.program.kernels]}

    def difference(result):
        error = result.to(trial.expected).reshape(trial.expected.shape) - trial.expected
        return float(error.abs().max() / trial.expected.abs().max())

    def checked(run):
        found = difference(trial.result_of(run))
        failure = {"failure": f"it differs from PyTorch by {found:.1e}, and the limit is {case.tolerance}"}
        return {"difference": found} | ({} if found <= case.tolerance else failure)

    yield checked(trial.call)
    _allow_tf32(case.number_type == "tf32")
    stopwatch = Stopwatch(trial.model, place.flush_bytes)
    contenders, peers = {OURS: Contender(stopwatch.launch_of(trial.call), trial.call)}, {}

    def enter(name, function, is_replayed):
        try:
            launch, result = place.captured(function, stopwatch.stream)
        except RuntimeError as error:  # Not every backend of attention takes every type and GPU.
            peers[name] = {"unavailable": first_line(error)}
            return
        stopwatch.on_device(launch, 1)
        peers[name] = {"difference": difference(result)}
        run = (lambda: (launch(), result)[1]) if is_replayed else function
        contenders[name] = Contender(launch, partial(trial.as_user, run))

    def raced():
        times = race(stopwatch, contenders, 2 if place.is_tiny else ROUNDS)
        yield {"peers": peers, "timed": list(times)} | ({} if place.is_tiny else {"times": times})
        yield checked(partial(stopwatch.on_device, contenders[OURS].launch, 1))

    yield ALONE
    for name, function in trial.peers.items():
        enter(name, function, is_replayed=False)
    yield from raced()
    if case.is_network:  # Compiling may outlast the time that is left, so there are results before it.
        yield TOGETHER
        compiled = torch.compile(trial.peers["eager"], backend=place.compile_backend, fullgraph=True)
        compiled()
        place.synchronize()
        yield ALONE
        enter("torch.compile", compiled, is_replayed=True)
        yield from raced()


def _allow_tf32(allowed):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed
