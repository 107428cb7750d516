"""Each script forks while another thread is held at a place where it has a lock."""

import subprocess
import sys

import onnx
import pytest
from support.onnx_models import make_model, node, random

SCRIPT = """
import os, signal, sys, threading, time
import numpy as np, tilewright as tw
from tilewright.tune import database
database.Database("tuning.db").close()
there = threading.Event()

def pause():
    there.set()
    time.sleep(0.3)

def work():
    assert tw.compile("m.onnx", tuning="tuning.db")(np.float32([1, 2]))[0].tolist() == [-1, -2]

def importing():
    def trace(frame, *_):
        if frame.f_globals.get("__name__") == "tilewright.compiler" and not there.is_set():
            pause()
    sys.settrace(trace)
    work()

def in_llvm():
    import llvmlite.binding as llvm
    with llvm.ffi.lib._lock:
        pause()

def in_the_database():
    with database.Database("tuning.db") as opened, opened._transaction():
        pause()

signal.alarm(100)
thread = threading.Thread(target=globals()[sys.argv[1]])
thread.start()
there.wait()
if not (child := os.fork()):
    signal.alarm(60)
    other = threading.Thread(target=lambda: (work(), os._exit(0)))
    other.start()
    other.join()
    os._exit(1)
thread.join()
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.one_in(3)
@pytest.mark.parametrize("place", ["importing", "in_llvm", "in_the_database"])
def test_the_child_compiles_and_runs(tmp_path, place):
    onnx.save(make_model([node("Neg", "x", "y")], {"x": random(2)}), tmp_path / "m.onnx")
    command = [sys.executable, "-Wignore", "-c", SCRIPT, place]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
