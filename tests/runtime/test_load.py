"""Threads, forks, signals and long use, for plain calls, control flow and sessions.

Memory is judged by resident size and idleness by CPU time, each in a process that does nothing else.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_models import make_model, node
from support.runtime_kernels import N, add_program, program, slots

import tilewright as tw
from tilewright.runtime import session as sessions
from tilewright.runtime.model import time_commands
from tilewright.runtime.program import Dispatch

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

WIDTH = 4096
ROW = np.ones((1, WIDTH), np.float32)


def looping():
    """y = x * 2**count"""
    value = helper.make_tensor_value_info
    scalars = [value("step", TensorProto.INT64, []), value("go", TensorProto.BOOL, [])]
    body = helper.make_graph(
        [node("Add", "old old", "new"), node("Identity", "go", "again")],
        "body",
        [*scalars, value("old", TensorProto.FLOAT, ["n", WIDTH])],
        [value("again", TensorProto.BOOL, []), value("new", TensorProto.FLOAT, ["n", WIDTH])],
    )
    loop = helper.make_node("Loop", ["count", "", "x"], ["y"], body=body)
    return make_model([loop], {"x": ROW, "count": np.array(1)}, shapes={"x": ["n", WIDTH]})


def remembering():
    """Two kinds of state: every x so far, and the number of calls. It gives the sum of one, and the other."""
    nodes = [
        node("Concat", "past.rows x", "present.rows", axis=0),
        node("ReduceSum", "present.rows", "sum", keepdims=0),
        node("Add", "past.calls one", "present.calls"),
        node("Neg", "present.calls", "calls"),
    ]
    return make_model(
        nodes,
        {"x": ROW, "past.rows": ROW, "past.calls": np.ones(1, np.int64)},
        {"one": np.ones(1, np.int64)},
        outputs=["sum", "calls", "present.rows", "present.calls"],
        shapes={"x": ["n", WIDTH], "past.rows": ["length", WIDTH]},
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    tw.Model(add_program()).save(folder / "add.twm")
    tw.compile(looping()).save(folder / "loop.twm")
    tw.compile(remembering(), state={"present.*": "past.*"}).save(folder / "state.twm")
    return folder


def calls_so_far(session):
    """Makes one more, and checks that both kinds of state have seen the same."""
    total, negated = session(ROW)
    assert total == -negated[0] * WIDTH
    return -negated[0]


def test_eight_threads_use_several_models_and_sessions_at_once(folder):
    add, loop, state = (tw.load(folder / f"{name}.twm", threads=2) for name in ("add", "loop", "state"))
    shared, start = state.session(), threading.Barrier(8)

    def work(number):
        own, turns = state.session(), []
        start.wait()
        for step in range(12):
            x = np.full((1 + (number + step) % 9, WIDTH), number, np.float32)
            assert (loop(x, np.array(step % 4))[0] == x * 2 ** (step % 4)).all()
            assert (add(*[np.arange(number * 99 + step)] * 2)[0] == 2 * np.arange(number * 99 + step)).all()
            assert calls_so_far(own) == step + 1
            turns.append(calls_so_far(shared))
        return turns

    with ThreadPoolExecutor(8) as threads:
        assert sorted(np.concatenate(list(threads.map(work, range(8))))) == list(range(1, 97))


def test_a_fork_during_a_call_gives_the_child_the_state_before_it(folder, monkeypatch):
    session, loop = tw.load(folder / "state.twm", threads=2).session(), tw.load(folder / "loop.twm")
    calls_so_far(session), loop(ROW, np.array(1))
    is_inside, may_leave, outputs = threading.Event(), threading.Event(), sessions.Outputs

    def stall(*arguments):
        if not is_inside.is_set():
            is_inside.set()
            may_leave.wait()
        return outputs(*arguments)

    monkeypatch.setattr(sessions, "Outputs", stall)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(calls_so_far, session)
        assert is_inside.wait(60)
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                os._exit(int(calls_so_far(session) * loop(ROW, np.array(3))[0].min()))
            finally:
                os._exit(1)
        may_leave.set()
        assert (call.result(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == (2, 2 * 8)


def test_an_interrupt_at_any_line_leaves_a_session_whole(folder):
    model, usual = tw.load(folder / "state.twm"), sys.gettrace()

    def interrupt(frame, event, _):
        nonlocal lines_left
        if frame.f_code.co_filename != sessions.__file__ or frame.f_code.co_name == "__call__":
            return None
        lines_left -= event == "line"
        if lines_left < 0:
            raise KeyboardInterrupt
        return interrupt

    for lines in range(1000):
        session, lines_left = model.session(), lines
        calls_so_far(session)
        sys.settrace(interrupt)
        try:
            session(ROW)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(usual)
        assert calls_so_far(session) in (2, 3)
    assert 20 < lines < 999


def napping(count, microseconds):
    """A straight program. It gives how many of its naps were begun, in `sum[0]`."""
    nap = Dispatch("witness", slots(1, 1), (microseconds, 0), 1, scratch_bytes=8)
    commands = [Dispatch("count", slots(4), (), N), nap] * count
    return tw.Model(program(add_program().inputs, dict(add_program().outputs), commands, arena_bytes=8))


def test_a_signal_is_answered_between_dispatches():
    model, x, begun = napping(3000, 10_000), np.zeros(1, np.int64), np.zeros(1, np.int64)

    def press():
        while not begun[0]:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press, daemon=True).start()
            model.run({"a": x, "b": x}, out=[begun])
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert 0 < begun[0] < 3000


def test_a_call_that_pauses_runs_each_dispatch_once():
    """Each takes over a second, so each pauses."""
    model, x, begun = napping(11, 100_000), np.zeros(1, np.int64), np.zeros(1, np.int64)
    model.run({"a": x, "b": x}, out=[begun])
    assert begun[0] == 11
    (submitted,) = time_commands(model, {"a": x, "b": x}).submissions
    assert all(end - start >= 10**8 for start, end in submitted.spans[1::2])


PRELUDE = f"""
import gc, os, signal, time
import numpy as np
import tilewright as tw

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

def assert_flat(times, action):
    for _ in range(times // 10):
        action()
    gc.collect()
    before = resident()
    for _ in range(times):
        action()
    gc.collect()
    assert (growth := resident() - before) < 1 << 20, (action, growth)

add, loop, state = (tw.load(f"{{name}}.twm", threads=2) for name in ("add", "loop", "state"))
ids, rows = np.arange(1), np.ones((16, {WIDTH}), np.float32)
"""


def in_new_process(folder, script):
    command = [sys.executable, "-c", PRELUDE + dedent(script)]
    environment = os.environ | {"PYTHONPATH": str(Path(tw.__file__).parents[1])}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def test_long_use_leaves_memory_flat_and_the_processor_idle(folder):
    script = """
        session = state.session()

        def converse():
            for _ in range(5):
                session(rows)
            session.reset()

        def load_and_free():
            tw.load("loop.twm", threads=1)(rows, np.array(1))

        assert_flat(100_000, lambda: add(ids, ids))
        assert_flat(1000, lambda: loop(rows[:1], np.array(3)))
        assert_flat(50, converse)
        assert_flat(200, load_and_free)
        converse()
        time.sleep(0.1)
        spent = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - spent < 0.02
    """
    result = in_new_process(folder, script)
    assert result.returncode == 0, result.stderr


def test_a_kill_while_saving_leaves_the_old_file(folder):
    """The signal for a file that outgrows its limit kills in the middle of the write."""
    script = """
        import resource
        add.save("old.twm")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        loop.save("old.twm")
    """
    assert in_new_process(folder, script).returncode == -signal.SIGXFSZ
    assert (folder / "old.twm").read_bytes() == (folder / "add.twm").read_bytes()
