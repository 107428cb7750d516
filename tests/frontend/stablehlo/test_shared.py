"""StableHLO's public test data, and two whole models, from `../shared`.

TILEWRIGHT_SLOW_TESTS=1 runs every case, and both models for CUDA and Vulkan.
"""

import re
import runpy
import zipfile
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from support.graphs import GPU_TARGETS
from support.sampling import slow
from support.shared import shared_folder
from targets.test_cuda import assemble

import tilewright as tw
from tilewright.compiler import compile_module
from tilewright.frontend.stablehlo import import_stablehlo
from tilewright.settings import Settings

CASES, FOLDER = shared_folder("stablehlo"), shared_folder("models")
jax = pytest.importorskip("jax")

ARCHIVE = CASES / "cases.zip"
with zipfile.ZipFile(ARCHIVE) as listing:
    NAMES = sorted(name[:-5] for name in listing.namelist() if name.endswith(".mlir"))
MODELS = ["bert_encoder", "mobilenetv3"]
WEIGHT = re.compile(r"(%weight\d+) = stablehlo.constant dense<[^>]*> : tensor<([\dx]*)xf32>")


@pytest.fixture(scope="module")
def run_case():
    with zipfile.ZipFile(ARCHIVE) as cases:
        run = runpy.run_path(str(CASES / "run.py"))["run_case"]
        yield lambda name, folder: run(cases, name, folder, SimpleNamespace(target="cpu", device=None))


@pytest.mark.one_in(8)
@pytest.mark.parametrize("name", NAMES)
def test_case(run_case, name, tmp_path):
    run_case(name, tmp_path)


def random_weights(text, chance):
    """By the number of their line. They are scaled so that values neither die out nor blow up."""
    added = set(re.findall(r"stablehlo.add %\w+, (%\w+)", text))
    spread = re.findall(r"(%\w+) = \S*broadcast_in_dim\W+(%weight\d+)", text)
    biases, weights = {weight for result, weight in spread if result in added}, {}
    for number, found in enumerate(map(WEIGHT.search, text.splitlines())):
        if not found:
            continue
        shape = [int(size) for size in found[2].split("x")]
        if len(shape) > 1:
            values = chance.standard_normal(shape, "f4") / np.sqrt(np.prod(shape[:-1]))
        else:
            values = chance.normal(0, 1e-3, shape) if found[1] in biases else chance.uniform(0.5, 0.9, shape)
        weights[number] = values.astype("f4")
    assert len(weights) == text.count("\n    %weight")
    return weights


class RandomModel:
    """The files hold one repeated value in each weight, which would hide almost any fault of indexing."""

    def __init__(self, name):
        from jax.extend.backend import get_backend, get_compile_options

        chance, backend = np.random.default_rng(0), get_backend("cpu")
        self.name, self.weights = name, random_weights((FOLDER / f"{name}.mlir").read_text(), chance)
        self.inputs = (
            [chance.uniform(0, 255, (1, 224, 224, 3)).astype("f4")]
            if name == "mobilenetv3"
            else list(chance.integers(0, 2, (3, 1, 384), "i4"))
        )
        xla = backend.compile_and_load(self.text(".mlir"), backend.devices()[:1], get_compile_options(1, 1))
        results = xla.execute([jax.device_put(x, backend.devices()[0]) for x in self.inputs])
        self.expected = list(map(np.array, results))

    def text(self, suffix):
        """Both dialects have each weight on the same line."""
        lines = (FOLDER / (self.name + suffix)).read_text().splitlines()
        for number, values in self.weights.items():
            before, after = re.split(r"dense<[^>]*>", lines[number])
            lines[number] = f'{before}dense<"0x{values.tobytes().hex()}">{after}'
        return "\n".join(lines)

    def check(self, folder, suffix=".mlir", **options):
        (path := folder / "model.mlir").write_text(self.text(suffix))
        results = tw.compile(path, **options)(*self.inputs)
        path.unlink()
        for actual, wanted in zip(results, self.expected, strict=True):
            assert np.linalg.norm(actual - wanted) < 1e-4 * np.linalg.norm(wanted)
            assert np.std(actual - wanted) < 1e-3 * np.std(wanted), "a common offset must not hide errors"


@pytest.fixture(scope="module")
def model():
    return cache(RandomModel)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("suffix", [".mlir", ".mhlo.mlir"])
@pytest.mark.parametrize("name", MODELS)
def test_model_matches_xla(model, name, suffix, tmp_path):
    model(name).check(tmp_path, suffix)


@slow
@pytest.mark.parametrize("name", MODELS)
def test_model_assembles_for_cuda(name, tmp_path):
    program = compile_module(import_stablehlo(FOLDER / f"{name}.mlir"), Settings("cuda:sm_80"))
    for ptx in program.binary.images:
        assert assemble(ptx, tmp_path).stat().st_size


@pytest.mark.parametrize("suffix", [".mhlo.mlir", ".mlir"])
@slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.timeout(3600)
def test_model_on_the_simulator(model, name, suffix, tmp_path):
    model(name).check(tmp_path, suffix, target="cuda:sm_80", device="cuda-sim")


@slow
@pytest.mark.skipif("vulkan" not in GPU_TARGETS, reason="it needs a Vulkan adapter")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.timeout(3600)
def test_model_on_vulkan(model, name, tmp_path):
    model(name).check(tmp_path, target="vulkan")
