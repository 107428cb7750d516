"""Measure what the runtime itself costs: a call from Python, and a dispatch with its barrier."""

import argparse

import llvmlite.binding as llvm
import numpy as np
from measure import median_latencies
from onnx import TensorProto, helper

import tilewright as tw
from tilewright.runtime.drivers import open_device
from tilewright.runtime.drivers.cpu.processor import host_machine
from tilewright.runtime.hal import Sizes
from tilewright.runtime.program import Barrier, Binary, Dispatch, Reference

DISPATCHES = 1000
"""In one submission, so that Python's part of the time is small. It is not subtracted."""

KERNEL = """
define void @touch(ptr %bindings, ptr %dims, i64 %workgroup, ptr %scratch, ptr %status) {
  %buffer = load ptr, ptr %bindings
  %own = getelementptr [128 x i8], ptr %buffer, i64 %workgroup
  store i64 %workgroup, ptr %own
  ret void
}
"""


def one_op_calls(threads: int) -> dict:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [16]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = tw.compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), threads=threads)
    data = np.linspace(-1, 1, 16, dtype=np.float32)
    np.testing.assert_array_equal(model(data)[0], np.maximum(data, 0))
    return {"by position": lambda: model(data), "by name": lambda: model(x=data)}


def dispatch_chain(threads: int):
    """Each dispatch has a workgroup for every thread, which stores one word."""
    device = open_device("cpu", threads)
    image = host_machine().emit_object(llvm.parse_assembly(KERNEL))
    executable = device.load(Binary("cpu", llvm.get_process_triple(), (), (image,)), ["touch"])
    pair = [Dispatch("touch", (Reference(0),), (), threads), Barrier()]
    commands = device.record(executable, pair * DISPATCHES, Sizes({}))
    table = [device.allocate(128 * threads)]
    return lambda: device.submit(commands, table).wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement in each round")
    options = parser.parse_args()
    calls = one_op_calls(options.threads)
    chain = {"chain": dispatch_chain(options.threads)}
    medians = median_latencies(calls | chain, options.rounds, options.seconds)
    for name in calls:
        print(f"Relu of 16 floats, called {name}: {1e3 * medians[name]:.2f} us")
    each = 1e3 * medians["chain"] / DISPATCHES
    print(f"a dispatch with its barrier on {options.threads} threads: {each:.2f} us")


if __name__ == "__main__":
    main()
