"""The processes that compile a large model's kernels."""

import os
import signal
import sys
import time
from functools import partial

import numpy as np
import pytest
from support.jobs import process_number, slow
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright.lowering import build_kernels, workers
from tilewright.targets import cpu

X = random(3, 5)


@pytest.fixture
def helped(monkeypatch):
    """One worker."""
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    with workers.Workers() as started:
        started.start()
        yield started


def test_a_worker_takes_jobs_beside_the_caller(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    with workers.Workers() as started:
        started.start()
        numbers = started.run([partial(process_number, os.getpid())] * 2)
    assert len(set(numbers)) == 2


def test_a_job_that_fails_in_a_worker_raises_its_own_error(helped):
    with pytest.raises(ValueError, match="non-hexadecimal"):
        helped.run([partial(slow, 1.5), partial(bytes.fromhex, "x")])


def test_code_from_a_worker_is_the_same(helped, monkeypatch):
    nodes = [node("MatMul", "x w", "y"), node("Softmax", "x", "z")]
    source = make_model(nodes, {"x": X}, {"w": random(5, 70)}, outputs=["y", "z"])
    alone, run = tw.compile(source), workers.Workers.run
    monkeypatch.setattr(
        workers.Workers, "run", lambda _, calls: run(helped, [partial(slow, 1.5), *calls])[1:]
    )
    assert tw.compile(source).program.binary.images == alone.program.binary.images


def test_a_worker_that_cannot_start_is_not_needed(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(build_kernels, "JOBS_FOR_A_WORKER", 1)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    np.testing.assert_equal(tw.compile(make_model([node("Neg", "x", "y")], {"x": X}))(X)[0], -X)


def test_an_interrupt_ends_the_workers(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 3)
    with pytest.raises(KeyboardInterrupt), workers.Workers() as started:
        started.start()
        processes = [worker.process for worker in started._pool._workers]
        interrupt = partial(signal.default_int_handler, signal.SIGINT, None)
        started.run([interrupt, *[partial(time.sleep, 60)] * 2])
    assert [process.returncode for process in processes] == [-signal.SIGKILL] * 2


def test_schedules_follow_the_usable_cores_and_tuning_keys_do_not(monkeypatch):
    targets = []
    for count in (1, 3):
        monkeypatch.setattr(cpu, "usable_cores", lambda count=count: count)
        targets.append(cpu.cpu_target(""))
    assert [target.machine.cores for target in targets] == [1, 3]
    assert targets[0].identity == targets[1].identity
