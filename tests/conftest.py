import gc
import os
import zlib

# Before any fixture or child process compiles: tests leave the user's kernel cache alone.
os.environ["TILEWRIGHT_CACHE"] = "off"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to its maker once imported.

ALWAYS_ON_VULKAN = ("test_primitives.py", "[vulkan-f32]", "[vulkan-exp-", "test_float_remainders")


def pytest_collection_modifyitems(config, items):
    """lavapipe takes a second to compile a kernel, so Vulkan gets a fixed twelfth of the other cases.

    TILEWRIGHT_SLOW_TESTS=1 runs them all.
    """

    def is_left_out(item):
        target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        is_wanted = any(part in item.nodeid for part in ALWAYS_ON_VULKAN)
        return str(target) == "vulkan" and not is_wanted and zlib.crc32(item.name.encode()) % 12 != 0

    if not os.environ.get("TILEWRIGHT_SLOW_TESTS"):
        config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
        items[:] = [item for item in items if not is_left_out(item)]


def pytest_collection_finish():
    """Otherwise the collector walks PyTorch, JAX and every test case again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
