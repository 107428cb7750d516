"""The tensors of a Hugging Face folder, under the names that transformers gives them."""

import json
import re
from pathlib import Path

import numpy as np

from tilewright.base.errors import Error
from tilewright.files.checkpoints import CONFIG, read_json, require_text_extra, safetensors_files
from tilewright.files.git_lfs import refuse_lfs_pointer
from tilewright.frontend.language.architecture import Architecture
from tilewright.frontend.language.config import read_config
from tilewright.frontend.language.keys import Keys
from tilewright.frontend.language.stored import FLOATS, Stored, Tensors, in_file
from tilewright.ir.primitives import check

_LLAMA = {
    "embedding": "embed_tokens",
    "attention_norm": "layers.{}.input_layernorm",
    "query": "layers.{}.self_attn.q_proj",
    "key": "layers.{}.self_attn.k_proj",
    "value": "layers.{}.self_attn.v_proj",
    "query_norm": "layers.{}.self_attn.q_norm",
    "key_norm": "layers.{}.self_attn.k_norm",
    "output": "layers.{}.self_attn.o_proj",
    "forward_norm": "layers.{}.post_attention_layernorm",
    "gate": "layers.{}.mlp.gate_proj",
    "up": "layers.{}.mlp.up_proj",
    "down": "layers.{}.mlp.down_proj",
    "final_norm": "norm",
}
_NAMES = {
    "gemma3_text": _LLAMA
    | {
        "attention_output_norm": "layers.{}.post_attention_layernorm",
        "forward_norm": "layers.{}.pre_feedforward_layernorm",
        "forward_output_norm": "layers.{}.post_feedforward_layernorm",
    },
    "phi3": _LLAMA
    | {"projections": "layers.{}.self_attn.qkv_proj", "gate_and_up": "layers.{}.mlp.gate_up_proj"},
    "gpt2": {
        "embedding": "wte",
        "places": "wpe",
        "attention_norm": "h.{}.ln_1",
        "projections": "h.{}.attn.c_attn",
        "output": "h.{}.attn.c_proj",
        "forward_norm": "h.{}.ln_2",
        "up": "h.{}.mlp.c_fc",
        "down": "h.{}.mlp.c_proj",
        "final_norm": "ln_f",
    },
}
_PREFIX = re.compile(r"^((model|transformer|language_model)\.)+")
_NOT_WEIGHTS = re.compile(
    r".*rotary_emb\.inv_freq|h\.\d+\.attn\.(masked_)?bias|(vision_tower|multi_modal_projector)\..*"
)
"""Buffers that transformers computes again, and the parts that only images reach."""
_CONV1D = re.compile(r"h\.\d+\.\w+\.c_\w+\.weight")


def read_folder(folder: Path) -> tuple[Architecture, Tensors]:
    kind, architecture, is_tied = read_config(Keys(read_json(folder / CONFIG), f"'{folder / CONFIG}'"))
    stored: dict[str, Stored] = {}
    for path in safetensors_files(folder):
        for name, tensor in _read_safetensors(path):
            check(name not in stored, f"'{folder}' holds the tensor '{name}' twice")
            stored[name] = tensor.transposed() if _CONV1D.fullmatch(name) and tensor.shape else tensor
    names = _NAMES.get(kind, _LLAMA)
    if not is_tied or not _tie(stored, f"{names['embedding']}.weight"):
        names = names | {"head": "lm_head"}
    return architecture, Tensors(folder, stored, names)


def _tie(stored: dict[str, Stored], embedding: str) -> bool:
    """A file may hold either of a tied pair, or both. Like transformers, we leave two that differ apart."""
    if head := stored.get("lm_head.weight"):
        table = stored.setdefault(embedding, head)
        if table is not head and not (table.shape == head.shape and all(table.shape) and _equal(table, head)):
            return False
        del stored["lm_head.weight"]
    return True


def _equal(first: Stored, second: Stored) -> bool:
    pieces = (np.array_split(each.data.read(), 64) for each in (first, second))
    return all(map(np.array_equal, *pieces))


def _read_safetensors(path: Path) -> list[tuple[str, Stored]]:
    """The library checks the file, but does not tell where a tensor lies."""
    require_text_extra("safetensors")
    from safetensors import SafetensorError, safe_open

    check(path.is_file(), f"the weight file '{path}' is missing")
    refuse_lfs_pointer(path)
    try:
        with safe_open(path, "numpy"), path.open("rb") as file:
            entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error}") from None
    except SafetensorError as error:
        raise Error(f"'{path}' is truncated or damaged: {error}") from None
    tensors = []
    for name, entry in entries.items():
        if name != "__metadata__" and not _NOT_WEIGHTS.fullmatch(short := _PREFIX.sub("", name)):
            format, shape = entry["dtype"].lower(), tuple(entry["shape"]) or (1,)
            check(
                format in FLOATS,
                f"in '{path}', the tensor '{name}' is {format}: the supported types are {', '.join(FLOATS)}",
            )
            tensors.append(
                (short, in_file(path, start + entry["data_offsets"][0], name, format, shape, shape[-1]))
            )
    return tensors
