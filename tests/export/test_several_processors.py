"""One library with code for several processors, here and under QEMU."""

import ctypes
import platform

import numpy as np
import pytest
from support import exports
from support.exports import VALGRIND, Export, Failure, command, needs
from support.onnx_models import assert_close, make_model, node, random, run_onnxruntime

import tilewright as tw
from tilewright.runtime.drivers.cpu.processor import host_features

pytestmark = [needs("cc", "make"), pytest.mark.skipif(platform.machine() != "x86_64", reason="is for x86-64")]
INPUTS = {"x": random(2, 9, 70), "q": random(9, 70, dtype=np.uint8) * 25, "past": random(2, 3, 150)}


def products():
    """No panel divides these weights. One is batched, one is interleaved, and one is not in panels."""
    nodes = [
        node("MatMul", "x w", "h"),
        node("Add", "h bias", "y"),
        node("Concat", "past y", "present", axis=1),
        node("MatMulInteger", "q table", "dots"),
    ]
    constants = {"w": random(2, 70, 150) / 8, "bias": random(150), "table": random(70, 83, dtype=np.int8)}
    return make_model(
        nodes, INPUTS, constants, outputs=["present", "dots"], shapes={"past": [2, "length", 150]}
    )


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Its weights are stored as on a machine with AMX, so that any other has to lay them out again."""
    folder, target = tmp_path_factory.mktemp("fleet"), "cpu:x86-64-v3+x86-64-v4+sapphirerapids"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tilewright.runtime.variants.check_runs_here", lambda _: None)
        export = Export(products(), folder, target, state={"present": "past"})
    best, *_, least = ({part.panels for part in each.parts} for each in export.model.host.variants)
    assert export.model.host.target == "cpu:sapphirerapids" and len(least - best) == 2
    return export.make().link()


def test_the_best_processor_is_chosen_for_an_instance_and_its_sessions(fleet):
    best = next(each for each in fleet.model.programs if host_features().issuperset(each.binary.features))
    assert [each.target for each in fleet.model.programs] == [
        "cpu:sapphirerapids",
        "cpu:x86-64-v4",
        "cpu:x86-64-v3",
    ]
    fleet.function("target").restype = ctypes.c_char_p
    present, dots = run_onnxruntime(products(), INPUTS)
    with fleet.create() as run, run.session() as session:
        assert fleet.function("target")(run.handle).decode() == best.target
        assert_close(run(*INPUTS.values(), length=3), [present, dots])
        assert_close(session(INPUTS["x"], INPUTS["q"]), [dots])


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "under",
    [
        pytest.param(["qemu-x86_64", "-cpu", "Haswell"], marks=needs("qemu-x86_64")),
        pytest.param(VALGRIND.split(), marks=needs("valgrind")),
    ],
)
def test_a_processor_without_avx512_lays_out_the_weights_for_itself(fleet, under):
    expected = [array.ravel() for array in run_onnxruntime(products(), INPUTS)]
    assert_close(fleet.example(INPUTS.values(), "--threads", 2, under=under), expected)


@needs("qemu-x86_64")
def test_a_processor_that_can_run_none_is_told(fleet):
    message = fleet.example(INPUTS.values(), under=["qemu-x86_64", "-cpu", "Nehalem"], status=2)
    assert "needs avx2, which this CPU lacks" in message


def test_weights_are_stored_once_and_checked(fleet, tmp_path):
    data = (fleet.folder / "model.weights").read_bytes()
    assert len(data) < 1.5 * (4 * 2 * 70 * 150 + 70 * 83)
    for wrong, status in [
        (data[:-99], exports.TRUNCATED),
        (data[:-1] + bytes([data[-1] ^ 1]), exports.FOREIGN),
    ]:
        (tmp_path / "w").write_bytes(wrong)
        with pytest.raises(Failure) as raised:
            fleet.create(weights=tmp_path / "w")
        assert raised.value.args[0] == status


def test_two_architectures_are_refused(tmp_path):
    with pytest.raises(tw.Error, match="for x86-64 or for Arm"):
        Export(products(), tmp_path, "cpu:x86-64-v3+neoverse-n1")


@needs("qemu-x86_64")
def test_processors_without_avx2_each_get_their_own(tmp_path):
    inputs = {"x": random(5, 33)}
    source = make_model(
        [node("MatMul", "x w", "h"), node("Tanh", "h", "y")], inputs, {"w": random(33, 41) / 6}
    )
    export = Export(source, tmp_path, "cpu:x86-64+x86-64-v2+sandybridge").make()
    (tmp_path / "name.c").write_text("""
        #include <stdio.h>
        #include "model.h"
        int main(void) {
            tw_model_instance *model;
            return tw_model_create(&model, "model.weights", 1) || puts(tw_model_target(model)) < 0;
        }""")
    command("cc", "name.c", "model_runtime.c", "model.o", "-pthread", "-lm", cwd=tmp_path)
    for processor, target in {
        "qemu64": "x86-64",
        "Nehalem": "x86-64-v2",
        "SandyBridge": "sandybridge",
    }.items():
        under = ["qemu-x86_64", "-cpu", processor]
        assert command(*under, "a.out", cwd=tmp_path).stdout == f"cpu:{target}\n"
        assert_close(
            export.example(inputs.values(), under=under), [run_onnxruntime(source, inputs)[0].ravel()]
        )
