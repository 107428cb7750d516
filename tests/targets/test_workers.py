"""The processes that compile a large model's kernels."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright.targets import cpu

X = random(3, 5)


@pytest.fixture
def source(monkeypatch):
    """A small model that is compiled as a large one is, in two parts."""
    monkeypatch.setattr(cpu, "OPS_PER_OBJECT", 1)
    monkeypatch.setattr(cpu, "usable_cores", lambda: 2)
    nodes = [node("Neg", "x", "y"), node("ReduceMax", "x", "z", keepdims=0)]
    return make_model(nodes, {"x": X}, outputs=["y", "z"])


def test_objects_from_workers_make_one_model(source):
    model = tw.compile(source)
    assert len(model.program.binary.images) > 1
    np.testing.assert_equal(list(model(X)), [-X, X.max()])


def test_a_worker_that_cannot_start_is_an_error(source, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    with pytest.raises(tw.Error, match=r"cannot start a process.*gone"):
        tw.compile(source)


def test_an_interrupt_ends_the_workers(source, monkeypatch):
    started, start = [], subprocess.Popen

    def start_a_slow_one(_, **options):
        started.append(start([sys.executable, "-c", "import time; time.sleep(60)"], **options))
        if len(started) == 2:
            threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGUSR1]).start()
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start_a_slow_one)
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tw.compile(source)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert [process.returncode for process in started] == [-signal.SIGKILL] * 2


def test_schedules_follow_the_usable_cores_and_tuning_keys_do_not(monkeypatch):
    targets = []
    for count in (1, 3):
        monkeypatch.setattr(cpu, "usable_cores", lambda count=count: count)
        targets.append(cpu.cpu_target(""))
    assert [target.machine.cores for target in targets] == [1, 3]
    assert targets[0].identity == targets[1].identity
