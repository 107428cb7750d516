import json
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from tilewright.base.errors import Error
from tilewright.files import checkpoints
from tilewright.files.checkpoints import is_language_model, locate

COMMIT = "0" * 40


@pytest.fixture(autouse=True)
def cached(tmp_path, monkeypatch):
    """The folder of `owner/model` in a cache of the hub, which is offline."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repository = tmp_path / "cache" / "models--owner--model"
    write(repository / "refs", {"main": COMMIT})
    return write(repository / "snapshots" / COMMIT, {"config.json": "{}"})


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("name", ["a.GGUF", "Qwen/Qwen2.5-0.5B", "a/Mistral-v0.1", "owner/repo/q4/a.gguf"])
def test_names_of_language_models(name):
    assert is_language_model(name)


@pytest.mark.parametrize(
    "name", ["models/x.onnx", "models/x.onx", "cache/typo", "./a/b", "/a/b", "a/b/c", "x", "", b"a/b"]
)
def test_mistyped_paths_are_not_hub_names(name):
    assert not is_language_model(name)


def test_a_cached_model_needs_no_network(cached):
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})
    write(cached, {"model.safetensors.index.json": index, "1.safetensors": "", "a.gguf": ""})
    assert locate("owner/model/a.gguf") == cached / "a.gguf"
    with pytest.raises(Error, match="cannot be reached"):
        locate("owner/model")
    write(cached, {"2.safetensors": ""})
    assert locate("owner/model") == cached


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("owner/model", r"found no model\.safetensors"),
        ("owner/other", "neither a folder here nor in the Hugging Face cache"),
        ("models/x.gguf", "no such file"),
        ("cache", r"no config\.json"),
    ],
)
def test_what_is_not_there(name, reason):
    with pytest.raises(Error, match=reason):
        locate(name)


@pytest.mark.parametrize(
    ("kind", "reason"), [("GatedRepoError", "is gated"), ("RepositoryNotFoundError", "check the name")]
)
def test_what_the_hub_refuses(kind, reason, monkeypatch):
    def refuse(*_):
        raise getattr(errors, kind)("refused", response=Mock(headers={}))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(Error, match=reason):
        locate("owner/other")


def test_a_missing_extra(monkeypatch):
    monkeypatch.setattr(checkpoints, "find_spec", lambda name: None)
    with pytest.raises(Error, match=r"tilewright\[text\]"):
        locate("owner/model")


def test_a_folder_of_gguf_files(tmp_path):
    folder = write(tmp_path / "a [1]", {"a.gguf": "", "._a.gguf": ""})
    assert is_language_model(folder) and locate(folder) == folder / "a.gguf"
    with pytest.raises(Error, match=r"name one of a\.gguf, b\.gguf"):
        locate(write(folder, {"b.gguf": ""}))


def test_an_index_stays_in_its_folder(cached):
    write(cached, {"model.safetensors.index.json": json.dumps({"weight_map": {"a": "../a.safetensors"}})})
    with pytest.raises(Error, match="outside its folder"):
        locate("owner/model")
