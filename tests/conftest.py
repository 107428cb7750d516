import gc
import os

from support import sampling

# Before any fixture or child process compiles: tests leave the user's kernel cache alone.
os.environ["TILEWRIGHT_CACHE"] = "off"
os.environ["TILEWRIGHT_VERIFY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to its maker once imported.

ALWAYS = ("test_primitives.py", "[vulkan-f32]", "[vulkan-exp-", "test_float_remainders")
ONE_IN = {
    "test_shared.py::test_case[": 2,
    "test_op_db.py::test_entry[": 25,
    "test_each_spelling_reaches_warpgroups[": 8,
    "test_jax_attention_is_fused[": 2,
    "test_skipping_changes_no_result[": 4,
    "test_one_query_shares_out_its_keys[": 3,
}


def one_in(item):
    """How sparsely the default run samples the kind of case that this is."""
    target = str(item.callspec.params.get("target", "")) if hasattr(item, "callspec") else None
    if any(part in item.nodeid for part in ALWAYS):
        return 1
    if target == "vulkan":  # lavapipe takes a second to compile a kernel.
        return 12
    if item.nodeid.startswith("tests/kernels/") and target:
        from support.graphs import GPU_TARGETS

        return 3 if target == "cpu:x86-64-v3" else 2 if GPU_TARGETS.get(target) == "cuda-sim" else 1
    return next((count for part, count in ONE_IN.items() if part in item.nodeid), 1)


def pytest_report_header():
    return "sample: everything" if sampling.EVERYTHING else f"sample: TILEWRIGHT_SAMPLE={sampling.SEED}"


def pytest_collection_modifyitems(config, items):
    """Other projects' test data, and cases that repeat others on a second target, are sampled.

    A case that the command line names in full always runs.
    """
    named = {argument.rpartition("::")[2] for argument in config.args}

    def is_left_out(item):
        return item.name not in named and not sampling.is_picked(item.name, one_in(item))

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]


def pytest_collection_finish():
    """Otherwise the collector walks PyTorch, JAX and every test case again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
