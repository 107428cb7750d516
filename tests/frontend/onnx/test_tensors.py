import numpy as np
import onnx
import pytest
from support.onnx_models import make_model, node, random

from tilewright.base.errors import Error
from tilewright.frontend.onnx import import_onnx
from tilewright.graph.interpreter import interpret

WEIGHT = random(9, 11)
DATA = b"odd" + WEIGHT.tobytes()


def external_model(**fields):
    model = make_model([node("Identity", "w", "y")], {}, {"w": WEIGHT})
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "w.data", "offset": 3} | fields).items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    return path


def weight_in(path):
    return interpret(import_onnx(path), [])[0]


@pytest.mark.parametrize("location", ["w.data", "./sub folder/é.data"])
def test_external_weights(tmp_path, location):
    write(tmp_path / location, DATA)
    path = write(tmp_path / "model.onnx", external_model(location=location, length=WEIGHT.nbytes))
    np.testing.assert_array_equal(weight_in(path), WEIGHT)


def test_weights_are_read_when_needed(tmp_path):
    write(tmp_path / "w.data", bytes(len(DATA)))
    module = import_onnx(write(tmp_path / "model.onnx", external_model()))
    write(tmp_path / "w.data", DATA)
    np.testing.assert_array_equal(interpret(module, [])[0], WEIGHT)


def test_links_as_the_hugging_face_cache_keeps_them(tmp_path):
    write(tmp_path / "blobs/1a", external_model())
    write(tmp_path / "blobs/2b", DATA)
    folder = tmp_path / "snapshots/main/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1a")
    (folder / "w.data").symlink_to("../../../blobs/2b")
    np.testing.assert_array_equal(weight_in(folder / "model.onnx"), WEIGHT)


@pytest.mark.parametrize("location", ["../w.data", "sub/../../w.data", "{root}/w.data", "link"])
def test_a_path_out_of_the_folder_is_refused(tmp_path, location):
    outside = write(tmp_path / "w.data", DATA)
    path = write(tmp_path / "model/model.onnx", external_model(location=location.format(root=tmp_path)))
    (path.parent / "link").symlink_to(outside)
    with pytest.raises(Error, match="outside the model's folder"):
        import_onnx(path)


@pytest.mark.parametrize(
    ("data", "fields", "message"),
    [
        (None, {}, r"w\.data' is missing"),
        (DATA[:-1], {}, r"w\.data' is truncated"),
        (b"version https://git-lfs.github.com/spec/v1", {}, r"w\.data' is a Git LFS pointer"),
        (DATA, {"length": 8}, "'w' has 8 bytes"),
        (DATA, {"offset": "x"}, "'w' has a malformed"),
        (DATA, {"offset": -1}, "'w' has the offset -1"),
    ],
    ids=["missing", "short", "pointer", "length", "offset", "negative offset"],
)
def test_bad_external_weights_fail_the_import(tmp_path, data, fields, message):
    if data is not None:
        write(tmp_path / "w.data", data)
    with pytest.raises(Error, match=message):
        import_onnx(write(tmp_path / "model.onnx", external_model(**fields)))


def test_a_message_has_no_folder_for_external_weights():
    with pytest.raises(Error, match="pass the model's path"):
        import_onnx(external_model())


def test_short_embedded_data_fails_the_import():
    model = make_model([node("Identity", "w", "y")], {}, {"w": WEIGHT})
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(Error, match="'w' does not make a 9x11xf32"):
        import_onnx(model)
