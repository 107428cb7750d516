import os
import subprocess
import sys
import time
from functools import partial

import pytest

from tilewright.processes.pool import Pool, WorkerError

ORPHANING = """
import functools, os, time
from tilewright.processes.pool import Pool
pool = Pool([], compiles=False)
pool.start(1)
print(pool.submit(os.getpid).result(), flush=True)
pool.submit(functools.partial(time.sleep, 100))
time.sleep(0.1)
os._exit(0)
"""


@pytest.fixture
def pool():
    (started := Pool([], compiles=False)).start(1)
    yield started
    started.stop()


@pytest.mark.parametrize(
    ("call", "message", "survives"),
    [
        (partial(int, "x"), "ValueError: invalid literal", True),
        (partial(os._exit, 3), "crashed", False),
        (partial(time.sleep, 100), "timed out", False),
    ],
)
def test_a_failure_costs_one_call(pool, call, message, survives):
    before = pool.submit(os.getpid).result()
    failing, after = pool.submit(call, 0.2 if message == "timed out" else 100), pool.submit(os.getpid)
    with pytest.raises(WorkerError, match=message):
        failing.result()
    assert (after.result() == before) == survives


def test_printing_does_not_disturb_the_answers(pool):
    assert pool.submit(partial(os.write, 1, b"noise")).result() == 5


def test_a_stopped_pool_starts_again(pool):
    pool.submit(partial(time.sleep, 100))
    pool.stop()
    pool.start(1)
    assert pool.submit(partial(divmod, 7, 2)).result(50) == (3, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_busy_worker_ends_with_a_script_that_has_no_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(ORPHANING)
    worker = int(subprocess.run([sys.executable, script], capture_output=True, check=True).stdout)
    deadline = time.monotonic() + 20
    while os.path.exists(f"/proc/{worker}/exe"):
        assert time.monotonic() < deadline
        time.sleep(0.01)
