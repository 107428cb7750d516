"""Files as users have them, and a disk that is full, through every command that meets them."""

import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import i64, make_model, node, random

TABLE = random(500, 32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:1f\nsize 12345\n"
COMMANDS = ["compile -o m.twm", "run", "check", "bench --seconds 0.01", "explain", "export -o library"]


def lookup():
    return make_model([node("Gather", "table ids", "y")], {"ids": i64([1, 2, 3])}, {"table": TABLE})


@pytest.fixture
def cached(tmp_path):
    """A model and its weights as the Hugging Face cache keeps them. The weights are `blobs/2b`."""
    repository = tmp_path / "mes modèles (1)"
    blobs, snapshot = repository / "blobs", repository / "snapshots/main/onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    onnx.save(lookup(), blobs / "1a", save_as_external_data=True, location="model.onnx_data")
    (blobs / "model.onnx_data").rename(blobs / "2b")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    (snapshot / "Model.ONNX").symlink_to("../../../blobs/1a")
    return snapshot / "Model.ONNX"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_in_the_hugging_face_cache(cli, refused, cached, command):
    assert cli(*command.split(), cached).status == 0
    for data, cause in [(POINTER, "a Git LFS pointer"), (TABLE.tobytes()[:-1], "truncated")]:
        (cached.parents[3] / "blobs/2b").write_bytes(data)
        assert f"model.onnx_data' is {cause}" in refused(*command.split(), cached)


@pytest.mark.parametrize("command", ["run --expect y.npz", "check"])
def test_int32_ids_for_an_int64_input(cli, cached, command):
    ids = np.int32([4, -1, 7])
    np.save("ids.npy", ids.astype(">i4"))
    np.savez("y.npz", y=np.asfortranarray(TABLE[ids].astype(">f4")))
    assert cli(*command.split(), cached, "--input", "@ids.npy").status == 0


@pytest.mark.parametrize("name", ["m.onnx", "m.mlir", "m.MLIRBC", "m.pt2"])
def test_a_pointer_in_the_place_of_a_model(refused, name):
    Path(name).write_bytes(POINTER)
    for command in COMMANDS:
        assert f"'{name}' is a Git LFS pointer" in refused(*command.split(), name)


@pytest.mark.parametrize("options", ["--input @file", "--inputs file", "--expect file", "--tuning file"])
def test_a_pointer_in_the_place_of_another_file(refused, source, options):
    Path("file").write_bytes(POINTER)
    assert "'file' is a Git LFS pointer" in refused("run", source, *options.split())


@contextmanager
def room_for(nbytes):
    """For each file. Python ignores the signal, so a longer write fails as on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    ("command", "name", "room"),
    [
        ("compile m.onnx -o out/m.twm", "out/m.twm", 1000),
        ("run m.onnx --input 3xi64=0 -o out/y.npz", "out/y.npz", 300),
        ("export m.onnx -o out", "out/m.weights", TABLE.nbytes),
        ("pipeline --stage 0,1 --svg out/p.svg", "out/p.svg", 100),
    ],
)
def test_a_full_disk_leaves_the_old_files(cli, refused, command, name, room):
    onnx.save(lookup(), "m.onnx")
    Path("out").mkdir()
    assert cli(*command.split()).status == 0
    old = {path: path.read_bytes() + b"old" for path in Path("out").iterdir()}
    for path, data in old.items():
        path.write_bytes(data)
    with room_for(room):
        assert f"cannot write '{name}'" in refused(*command.split())
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == old


def test_a_full_disk_names_the_dump(refused, source):
    with room_for(10):
        assert "'stages'" in refused("compile", source, "-o", "m.twm", "--dump", "stages")
