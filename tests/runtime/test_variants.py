"""One program with code for several processors."""

import copy
import pickle
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import tiny_chat
from support.onnx_models import make_model, node, random
from support.sampling import slow

import tilewright as tw
from tilewright.base.panels import Panels
from tilewright.runtime.drivers.cpu import processor
from tilewright.targets import find_target, names_target, variants_of

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the variants are for x86-64")

FLEET = "cpu:x86-64-v3+x86-64-v4+sapphirerapids"
X, W, BIAS = random(70, 131), random(131, 333), random(333)
SOURCE = make_model([node("MatMul", "x w", "p"), node("Add", "p b", "y")], {"x": X}, {"w": W, "b": BIAS})
EXPECTED = X.astype(np.float64) @ W + BIAS


@pytest.fixture(scope="module")
def fleet():
    return tw.compile(SOURCE, FLEET)


@pytest.fixture
def pretend(monkeypatch):
    return lambda name: monkeypatch.setattr(processor, "host_features", lambda: {*find_target(name).features})


def check(model):
    np.testing.assert_allclose(model(X)[0], EXPECTED, atol=5e-5)


def test_names_are_ordered_and_equal_processors_count_once():
    best_first = ["cpu:sapphirerapids", "cpu:x86-64-v4", "cpu:haswell"]
    assert variants_of("CPU:haswell+sapphirerapids+znver3 + x86-64-v4") == best_first


@pytest.mark.parametrize(
    ("target", "message"),
    [("cpu:haswell+", "unknown processor ''"), ("cpu:z80+haswell", "'z80'"), ("cuda:sm_80+sm_90", "joins")],
)
def test_bad_names(target, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(SOURCE, target)


def test_the_best_runs_at_once_and_weights_are_held_once(fleet):
    runnable = [n for n in variants_of(FLEET) if processor.host_features() >= {*find_target(n).features}]
    assert fleet.program.target == runnable[0]
    assert (
        len({part.panels.width for each in fleet.program.variants for part in each.parts if part.panels}) > 1
    )
    assert fleet.program.weights.nbytes < 1.3 * W.nbytes
    assert names_target(FLEET, fleet.program) and not names_target("cpu:znver4+haswell", fleet.program)
    assert names_target(FLEET.upper().replace("+", " + "), fleet.program)
    check(fleet)
    check(copy.deepcopy(fleet))


def test_each_machine_gets_what_it_would_compile_and_passes_on_all_variants(fleet, pretend, tmp_path):
    model = fleet
    for name in "cpu:sapphirerapids", "cpu:x86-64-v4", "cpu:x86-64-v3":
        model.save(tmp_path / "m.twm")
        pickled, own = pickle.dumps(model), tw.compile(SOURCE, name).program
        pretend(name)
        for model in pickle.loads(pickled), tw.load(tmp_path / "m.twm"):
            program = model.program
            assert (program.target, program.binary, program.commands) == (name, own.binary, own.commands)
            np.testing.assert_array_equal(program.weights, own.weights)
    check(model)


def test_weights_that_differ_are_kept_for_the_other_variants(pretend, tmp_path):
    """Without VNNI, int8 weights are rounded to pairs that cannot overflow."""
    tw.compile(SOURCE, "cpu:haswell+znver4", precision="int8").save(tmp_path / "m.twm")
    for name in "cpu:haswell", "cpu:znver4":
        own = tw.compile(SOURCE, name, precision="int8").program.weights
        pretend(name)
        (model := tw.load(tmp_path / "m.twm")).save(tmp_path / "m.twm")
        assert model.program.weights.nbytes > own.nbytes
        np.testing.assert_array_equal(model.program.weights[: own.nbytes], own)


def test_a_machine_that_can_run_none_is_told_what_it_lacks(fleet, monkeypatch, tmp_path):
    fleet.save(tmp_path / "m.twm")
    monkeypatch.setattr(processor, "host_features", lambda: {*find_target("cpu:haswell").features} - {"fma"})
    with pytest.raises(
        tw.Error, match=r"no variant of cpu:sapphirerapids\+x86-64-v4\+x86-64-v3 .* needs fma,"
    ):
        tw.load(tmp_path / "m.twm")


@pytest.mark.parametrize(("interleave", "multiple"), [(1, 1), (2, 32), (4, 4)])
def test_panels_unpack_to_what_was_packed(interleave, multiple):
    matrix, panels = random(2, 7, 11, dtype=np.float16), Panels((2, 7, 11), 2, 8, interleave, multiple)
    data = matrix.ravel().view(np.uint8)
    assert panels(matrix)[1, 1, 5 // interleave, 2 * interleave + 5 % interleave] == matrix[1, 5, 10]
    np.testing.assert_array_equal(panels.unpacked_bytes(panels.packed_bytes(data)), data)


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs QEMU")
def test_the_file_runs_on_an_emulated_haswell(fleet, tmp_path):
    fleet.save(tmp_path / "m.twm")
    np.save(tmp_path / "x.npy", X)
    script = "import numpy as np, tilewright as tw; m = tw.load('m.twm'); print(m.program.target)\n"
    script += "np.save('y.npy', m(np.load('x.npy'))[0])"
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == "cpu:x86-64-v3"
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), EXPECTED, atol=5e-5)


@slow
def test_a_generator_keeps_its_vocabulary_and_state_in_another_variant(pretend, tmp_path):
    tiny_chat.write_folder(tmp_path)
    generator = tw.Generator(tmp_path, target="cpu:x86-64-v2+x86-64-v3")
    expected = generator.generate("Hello", max_tokens=5)
    generator.save(tmp_path / "m.twm")
    pretend("cpu:x86-64-v2")
    loaded = tw.Generator(tmp_path / "m.twm", target="cpu:x86-64-v3+x86-64-v2")
    assert loaded.model.program.target == "cpu:x86-64-v2"
    assert expected and loaded.generate("Hello", max_tokens=5) == expected
