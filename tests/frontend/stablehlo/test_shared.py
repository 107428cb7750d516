"""StableHLO's public test data, and two whole models, from `../shared`.

TILEWRIGHT_SLOW_TESTS=1 runs every case, BERT for CUDA, and both models on Vulkan.
"""

import os
import re
import runpy
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.graphs import GPU_TARGETS
from targets.test_cuda import assemble

import tilewright as tw
from tilewright.base.settings import Settings
from tilewright.compiler import compile_module
from tilewright.frontend.stablehlo import import_stablehlo

jax = pytest.importorskip("jax")
SHARED = Path(__file__).parents[4] / "shared"
if not (SHARED / "stablehlo").is_dir():
    pytest.skip("../shared is absent", allow_module_level=True)

EVERYTHING = bool(os.environ.get("TILEWRIGHT_SLOW_TESTS"))
ARCHIVE = SHARED / "stablehlo/cases.zip"
with zipfile.ZipFile(ARCHIVE) as listing:
    NAMES = sorted(name[:-5] for name in listing.namelist() if name.endswith(".mlir"))
MODELS = {
    "bert_encoder": ([np.zeros((1, 384), "i4")] * 3, 895.1307),
    "mobilenetv3": ([np.full((1, 224, 224, 3), 1.5, "f4")], 0.001),
}


@pytest.fixture(scope="module")
def run_case():
    with zipfile.ZipFile(ARCHIVE) as cases:
        run = runpy.run_path(str(SHARED / "stablehlo/run.py"))["run_case"]
        yield lambda name, folder: run(cases, name, folder, SimpleNamespace(target="cpu", device=None))


@pytest.mark.parametrize("name", NAMES)
def test_case(run_case, name, tmp_path):
    run_case(name, tmp_path)


def assert_expected(model, name):
    inputs, expected = MODELS[name]
    for output in model(*inputs):
        np.testing.assert_allclose(output, expected, 1e-4)


@pytest.mark.parametrize("suffix", [".mlir", ".mhlo.mlir"])
@pytest.mark.parametrize("name", MODELS)
def test_model(name, suffix):
    assert_expected(tw.compile(SHARED / "models" / (name + suffix)), name)


def with_random_weights(text, chance):
    """Scaled so that values neither die out nor blow up from layer to layer."""

    added = set(re.findall(r"stablehlo.add %\w+, (%\w+)", text))
    spread = re.findall(r"(%\w+) = \S*broadcast_in_dim\W+(%weight\d+)", text)
    biases = {weight for result, weight in spread if result in added}

    def replaced(found):
        shape = [int(size) for size in found[2].split("x")[:-1]]
        if len(shape) > 1:
            values = chance.standard_normal(shape, "f4") / np.sqrt(np.prod(shape[:-1]))
        elif found[1].split()[0] in biases:
            values = chance.normal(0, 0.01, shape)
        else:
            values = chance.uniform(0.6, 1.0, shape)
        return f'{found[1]}dense<"0x{values.astype("f4").tobytes().hex()}"> : tensor<{found[2]}f32>'

    return re.sub(r"(%weight\d+ = stablehlo.constant )dense<[^>]*> : tensor<([\dx]*)f32>", replaced, text)


@pytest.mark.parametrize("name", MODELS)
def test_model_with_random_weights_matches_xla(name, tmp_path):
    from jax.extend.backend import get_backend, get_compile_options

    chance = np.random.default_rng(0)
    text = with_random_weights((SHARED / f"models/{name}.mlir").read_text(), chance)
    (path := tmp_path / "model.mlir").write_text(text)
    inputs = [chance.uniform(0, 2, x.shape).astype(x.dtype) for x in MODELS[name][0]]
    backend = get_backend("cpu")
    xla = backend.compile_and_load(text, backend.devices()[:1], get_compile_options(1, 1))
    expected = map(np.asarray, xla.execute([jax.device_put(x, backend.devices()[0]) for x in inputs]))
    for actual, wanted in zip(tw.compile(path)(*inputs), expected, strict=True):
        assert np.linalg.norm(actual - wanted) < 1e-4 * np.linalg.norm(wanted)
        assert np.std(actual - wanted) < 1e-3 * np.std(wanted), "a common offset must not hide errors"
    path.unlink()


@pytest.mark.parametrize("name", MODELS if EVERYTHING else ["mobilenetv3"])
def test_model_assembles_for_cuda(name, tmp_path):
    program = compile_module(import_stablehlo(SHARED / f"models/{name}.mlir"), Settings("cuda:sm_80"))
    for ptx in program.binary.images:
        assert assemble(ptx, tmp_path).stat().st_size


@pytest.mark.parametrize("name", MODELS if EVERYTHING else ["mobilenetv3"])
@pytest.mark.timeout(3600 if EVERYTHING else 300)
def test_model_on_the_simulator(name):
    assert_expected(tw.compile(SHARED / f"models/{name}.mlir", "cuda:sm_80", device="cuda-sim"), name)


@pytest.mark.skipif(not EVERYTHING or "vulkan" not in GPU_TARGETS, reason="slow, and needs a Vulkan adapter")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.timeout(3600)
def test_model_on_vulkan(name):
    assert_expected(tw.compile(SHARED / f"models/{name}.mlir", "vulkan"), name)
