import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.onnx_models import make_model, node, random

import tilewright as tw
from tilewright.tune.database import Database

READS = "is a file that this command reads"
WRITERS = ["compile -o", "run -o", "profile --trace", "explain --svg", "tune --tuning"]


def save(location):
    model = make_model([node("MatMul", "x w", "y")], {"x": random(2, 4)}, {"w": random(4, 4)})
    onnx.save(model, "m.onnx", save_as_external_data=True, location=location, size_threshold=0)
    return Path(location).read_bytes()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["m.onnx", "w.bin", "soft", "hard", "absent/../w.bin"])
def test_the_model_and_its_weights_under_any_name(refused, writer, name):
    weights = save("w.bin")
    os.symlink("w.bin", "soft")
    os.link("w.bin", "hard")
    assert READS in refused(*writer.split(), name, "m.onnx")
    assert Path("w.bin").read_bytes() == weights


@pytest.mark.parametrize("place", ["subgraph", "function", "sparse"])
def test_weights_anywhere_in_the_model(refused, place):
    tensor = numpy_helper.from_array(random(2), "w")
    onnx.external_data_helper.set_external_data(tensor, "./w.bin")
    Path("w.bin").write_bytes(tensor.raw_data)
    model = make_model([node("Neg", "x", "y")], {"x": random(2)})
    if place == "subgraph":
        model.graph.node.append(node("If", "c", "z", then_branch=helper.make_graph([], "", [], [], [tensor])))
    elif place == "function":
        model.functions.add().node.append(node("Constant", "", "w", value=tensor))
    else:
        model.graph.sparse_initializer.add().values.CopyFrom(tensor)
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert READS in refused("compile", "m.onnx", "-o", "w.bin")


@pytest.mark.parametrize("writer", ["run -o", "profile --trace"])
def test_inputs_and_the_database(refused, source, writer):
    np.save("x.npy", random(1, 2))
    Database("tuning.db").close()
    assert READS in refused(*writer.split(), "x.npy", source, "--input", "x=@x.npy")
    assert READS in refused(*writer.split(), "tuning.db", source, "--tuning", "tuning.db")


def test_the_files_of_a_folder(cli, refused):
    save("m.weights")
    assert READS in refused("export", "m.onnx", "-o", ".")
    assert cli("export", "m.onnx", "-o", ".", "--name", "other").status == 0
    os.mkdir("dump")
    os.link("m.weights", "dump/00-import.mlir")
    assert READS in refused("compile", "m.onnx", "-o", "m.twm", "--dump", "dump")
    assert [cli("compile", "m.onnx", "-o", "m.twm", "--dump", ".").status for _ in range(2)] == [0, 0]


def test_saving_from_python_spares_what_the_model_was_made_from(cli):
    save("w.bin")
    Database("tuning.db").close()
    os.symlink("w.bin", "soft")
    before = {name: Path(name).read_bytes() for name in ("m.onnx", "w.bin", "soft", "tuning.db")}
    model = tw.compile("m.onnx", tuning="tuning.db")
    os.mkdir("inner")
    os.chdir("inner")
    for each in (model, pickle.loads(pickle.dumps(model))):
        for name, data in before.items():
            with pytest.raises(tw.Error, match="compiling this model reads"):
                each.save(f"../{name}")
            assert Path("..", name).read_bytes() == data
    os.remove("../m.onnx")
    for _ in range(2):
        model.save("../m.onnx")
    assert tw.load("../m.onnx").outputs == model.outputs
