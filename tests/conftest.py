import gc
import os
import shutil
import tempfile
from collections import defaultdict

import pytest
from support import sampling

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to its maker once imported.


def pytest_configure(config):
    """A run has a kernel cache of its own, which starts empty. xdist's workers inherit it."""
    if not hasattr(config, "workerinput"):
        folder = os.environ["TILEWRIGHT_CACHE"] = tempfile.mkdtemp(prefix="tilewright-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(autouse=True)
def _compiler_settings(request):
    """A test that may patch the compiler stays away from the cache, whose keys cannot tell."""
    with pytest.MonkeyPatch.context() as patches:
        if "monkeypatch" in request.fixturenames:
            patches.setenv("TILEWRIGHT_CACHE", "off")
        if sampling.is_picked(f"verify {request.node.name}", 4):
            patches.setenv("TILEWRIGHT_VERIFY", "1")
        yield


def pytest_report_header():
    return "sample: everything" if sampling.EVERYTHING else f"sample: TILEWRIGHT_SAMPLE={sampling.SEED}"


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every case that is collected")


def sample_of(cases, target, marked):
    """Of one test's cases. The host's CPU and CUDA always keep one case of a parametrised test."""
    one_in, is_kernel = marked or 1, cases[0].nodeid.startswith("tests/kernels/")
    if marked == 1:
        return cases
    if target == "vulkan":  # lavapipe takes a second to compile a kernel.
        one_in *= 12
    elif target == "cpu:x86-64-v3" and is_kernel:
        one_in *= 3
    elif hasattr(cases[0], "callspec"):
        one_in = min(one_in * (2 if target == "cuda:sm_80" and is_kernel else 1), len(cases))
    return sampling.picked(cases, one_in, lambda item: item.name)


@pytest.hookimpl(tryfirst=True)  # Before -k, which would otherwise change the sample.
def pytest_collection_modifyitems(config, items):
    """docs/testing.md says what is sampled. A case that the command line names in full always runs."""
    if config.getoption("all_cases"):
        return
    groups = defaultdict(list)
    for item in items:
        target = str(item.callspec.params.get("target")) if hasattr(item, "callspec") else None
        target = target if target in ("vulkan", "cpu:x86-64-v3", "cuda:sm_80") else None
        marked = min((marker.args[0] for marker in item.iter_markers("one_in")), default=None)
        groups[item.nodeid.partition("[")[0], target, marked].append(item)
    named = {argument.rpartition("::")[2] for argument in config.args}
    kept = {item for (_, *how), cases in groups.items() for item in sample_of(cases, *how)}
    kept |= {item for item in items if item.name in named}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    """Otherwise the collector walks PyTorch, JAX and every test case again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
