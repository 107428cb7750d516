"""Find a language model's files: a GGUF file, a Hugging Face folder, or either of them on the hub."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from tilewright.base.errors import Error
from tilewright.files.git_lfs import refuse_lfs_pointer

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
TEXT_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
)
_HUB_NAME = re.compile(r"(\w[\w-]*/\w[\w.-]*)(?:/(.+\.gguf))?", re.ASCII | re.IGNORECASE)
_FILE_SUFFIX = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)
"""That of `x.onnx`, but not the end of `Qwen2.5-0.5B`."""
_PART = re.compile(r"(.*)-\d{5}(-of-(\d{5})\.gguf)", re.IGNORECASE)


def is_language_model(source: object) -> bool:
    """By its name, and by what is on the disk. It never asks the hub."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        return False
    path = Path(source)
    if os.path.isdir(path):
        return os.path.exists(path / CONFIG) or any(map(_is_weights, _files_in(path)))
    return _is_gguf(path) or _on_hub(source) is not None


def locate(source: str | os.PathLike[str]) -> Path:
    """The `.gguf` file, which is the first of a split one, or the folder. A hub name is downloaded."""
    if name := _on_hub(source):
        return _download(*name)
    path = Path(source)
    if not os.path.exists(path):
        raise Error(f"cannot read '{path}': there is no such file or folder")
    if not path.is_dir():
        if not _is_gguf(path):
            raise Error(f"'{path}' is not a language model: give a .gguf file, a folder or a hub name")
        return gguf_parts(path)[0]
    has_config = (path / CONFIG).is_file()
    if has_config and ((path / WEIGHTS).exists() or (path / INDEX).exists()):
        return path
    models = sorted({gguf_parts(each)[0] for each in _files_in(path) if _is_gguf(each)})
    if len(models) > 1:
        raise Error(f"'{path}' holds several models: name one of {', '.join(each.name for each in models)}")
    if models:
        return models[0]
    if has_config:
        raise Error(f"'{path}' has no {WEIGHTS}: only safetensors and GGUF weights are read")
    raise Error(f"'{path}' is not a language model: it has no {CONFIG} and no .gguf file")


def files_of(path: Path) -> set[Path]:
    """Those that a model on the disk may be read from."""
    if not path.is_dir():
        return set(gguf_parts(path))
    return {*filter(_is_weights, _files_in(path)), *(path / name for name in (CONFIG, INDEX, *TEXT_FILES))}


def gguf_parts(path: Path) -> list[Path]:
    """All the files of a split model, from any one of them."""
    if not (match := _PART.fullmatch(path.name)) or not int(match[3]):
        return [path]
    return [path.with_name(f"{match[1]}-{n + 1:05}{match[2]}") for n in range(int(match[3]))]


def safetensors_files(folder: Path) -> list[Path]:
    """As in transformers, a single file comes before an index."""
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    return [folder / name for name in _shards(folder / INDEX)]


def read_json(path: Path) -> dict[str, Any]:
    refuse_lfs_pointer(path)
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"'{path}' is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Error(f"'{path}' must hold a JSON object")
    return document


def require_text_extra(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise Error(f"language models need {' and '.join(missing)}: pip install 'tilewright[text]'")


def _is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf"


def _is_weights(path: Path) -> bool:
    return path.suffix.lower() in (".gguf", ".safetensors")


def _files_in(folder: Path) -> list[Path]:
    """Without hidden ones, such as the `._` copies that macOS leaves."""
    return [each for each in folder.glob("[!.]*") if not each.is_dir()]


def _shards(index: Path) -> list[str]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise Error(f"'{index}' needs a weight_map from the names of tensors to those of files")
    names = sorted(set(places.values()))
    for name in names:
        if Path(name).anchor or ".." in Path(name).parts:
            raise Error(f"'{index}' names the file '{name}', which is outside its folder")
    return names


def _on_hub(source: str | os.PathLike[str]) -> tuple[str, str | None] | None:
    """A repository, and maybe a file in it. What starts with a folder that exists is a path."""
    match = _HUB_NAME.fullmatch(os.fspath(source).replace(os.sep, "/").rstrip("/"))
    if not match or os.path.lexists(match[1].partition("/")[0]):
        return None
    return (match[1], match[2]) if match[2] or not _FILE_SUFFIX.search(match[1]) else None


def _download(repository: str, file: str | None) -> Path:
    require_text_extra("huggingface_hub")
    from huggingface_hub import hf_hub_download, snapshot_download

    with _explained(repository, file or CONFIG):
        if file:
            parts = [str(PurePosixPath(file).with_name(each.name)) for each in gguf_parts(Path(file))]
            paths = [Path(hf_hub_download(repository, part)) for part in parts]
            return paths[0]
        folder = Path(hf_hub_download(repository, CONFIG)).parent
        snapshot_download(repository, allow_patterns=[*TEXT_FILES, WEIGHTS, INDEX])
        if not (folder / WEIGHTS).exists() and not (folder / INDEX).exists():
            raise Error(
                f"found no {WEIGHTS} for '{repository}': only safetensors and GGUF weights are read, "
                f"the latter as '{repository}/FILE.gguf'"
            )
        for path in safetensors_files(folder):
            if not path.exists():
                hf_hub_download(repository, path.relative_to(folder).as_posix(), revision=folder.name)
        return folder


@contextmanager
def _explained(repository: str, file: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Error:
        raise
    except errors.GatedRepoError:
        raise Error(
            f"'{repository}' is gated: accept its terms on the Hugging Face hub, then run `hf auth login`"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise Error(
            f"'{repository}' is neither a folder here nor a repository on the Hugging Face hub: "
            "check the name or, if it is private, run `hf auth login`"
        ) from None
    except errors.LocalEntryNotFoundError:
        raise Error(
            f"'{repository}' is neither a folder here nor in the Hugging Face cache, "
            "and the hub cannot be reached or does not give it"
        ) from None
    except errors.EntryNotFoundError:
        hint = f": name a GGUF file in it as '{repository}/FILE.gguf'" * (file == CONFIG)
        raise Error(f"the repository '{repository}' has no '{file}'{hint}") from None
    except Exception as error:  # Each version of the library has another HTTP client, with its own errors.
        raise Error(f"cannot download '{repository}': {error}") from None
