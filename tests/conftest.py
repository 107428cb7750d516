import gc
import os
import zlib

# Before any fixture or child process compiles: tests leave the user's kernel cache alone.
os.environ["TILEWRIGHT_CACHE"] = "off"
os.environ["TILEWRIGHT_VERIFY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to its maker once imported.

ALWAYS = ("test_primitives.py", "[vulkan-f32]", "[vulkan-exp-", "test_float_remainders")


def one_in(item):
    """How sparsely the default run samples the kind of case that this is."""
    target = str(item.callspec.params.get("target")) if hasattr(item, "callspec") else None
    if any(part in item.nodeid for part in ALWAYS):
        return 1
    if target == "vulkan":  # lavapipe takes a second to compile a kernel.
        return 12
    if item.nodeid.startswith("tests/kernels/") and target:
        from support.graphs import GPU_TARGETS

        return 3 if target == "cpu:x86-64-v3" else 2 if GPU_TARGETS.get(target) == "cuda-sim" else 1
    return 2 if "test_shared.py::test_case" in item.nodeid else 1


def pytest_collection_modifyitems(config, items):
    """StableHLO's test data, and cases that repeat others on a second target, are sampled.

    The sample is fixed, and keeps CI short. TILEWRIGHT_SLOW_TESTS=1 runs them all.
    """

    def is_left_out(item):
        return zlib.crc32(item.name.encode()) % one_in(item) != 0

    if not os.environ.get("TILEWRIGHT_SLOW_TESTS"):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = [item for item in items if not is_left_out(item)]


def pytest_collection_finish():
    """Otherwise the collector walks PyTorch, JAX and every test case again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
