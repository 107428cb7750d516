import pytest
from support.onnx_models import Const, op_model, random

from tilewright.base.errors import Error
from tilewright.frontend.onnx import import_onnx

MODEL = op_model("Add", random(99), Const(random(99)))[0].SerializeToString()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (MODEL[:200], "truncated"),
        (MODEL[:-6], "truncated"),
        (b"<!doctype html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\r\nsize 9\r\n", "Git LFS pointer"),
    ],
    ids=["missing", "empty", "cut", "cut after the graph", "other", "pointer"],
)
def test_a_bad_file_is_named(tmp_path, data, message):
    path = tmp_path / "broken.onnx"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(Error, match=rf"broken\.onnx.*{message}"):
        import_onnx(path)


def test_a_folder_is_not_a_model(tmp_path):
    with pytest.raises(Error, match="cannot read"):
        import_onnx(tmp_path)


def test_the_extension_does_not_matter(tmp_path):
    path = tmp_path / "mön modèle.JSON"
    path.write_bytes(MODEL)
    assert '"add"' in str(import_onnx(path))
