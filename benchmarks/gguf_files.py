"""GGUF files of SmolLM2 and of a random Llama of a billion weights, quantised by llama.cpp itself."""

import ctypes
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (so that safetensors can give bf16)
import numpy as np
from huggingface_hub import hf_hub_download
from models import FOLDER
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
Tensors = Iterator[tuple[str, np.ndarray]]


def fetched(name: str) -> dict:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text())


def trained(config: dict) -> Tensors:
    """llama.cpp wants the rotary halves of each head of Q and K interleaved."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, values in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        yield names.get_name(name, [".weight"]), values.astype(np.float16 if values.ndim > 1 else np.float32)


def seeded(config: dict) -> Tensors:
    """Its layers are all the same, which changes no runtime's work."""
    width, inner, generator = config["hidden_size"], config["intermediate_size"], np.random.default_rng(0)
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]

    def matrix(rows: int, depth: int) -> np.ndarray:
        return (generator.standard_normal((rows, depth), np.float32) / depth**0.5).astype(np.float16)

    ones = np.ones(width, np.float32)
    layer = {"attn_norm": ones, "ffn_norm": ones, "ffn_down": matrix(width, inner)}
    rows = {
        "attn_q": width,
        "attn_k": shared,
        "attn_v": shared,
        "attn_output": width,
        "ffn_gate": inner,
        "ffn_up": inner,
    }
    layer |= {name: matrix(count, width) for name, count in rows.items()}
    yield from [("token_embd.weight", matrix(config["vocab_size"], width)), ("output_norm.weight", ones)]
    for number in range(config["num_hidden_layers"]):
        yield from ((f"blk.{number}.{name}.weight", values) for name, values in layer.items())


def write_f16(name: str, path: Path) -> None:
    config, tokenizer = (
        fetched("config.json") | (BILLION if name == "billion" else {}),
        fetched("tokenizer.json"),
    )
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_block_count(config["num_hidden_layers"])
    file.add_head_count(config["num_attention_heads"])
    file.add_head_count_kv(config["num_key_value_heads"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_rope_freq_base(config["rope_theta"])
    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokens)
    file.add_token_types([gguf.TokenType.CONTROL if x in special else gguf.TokenType.NORMAL for x in tokens])
    file.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in tokenizer["model"]["merges"]])
    file.add_bos_token_id(config["bos_token_id"])
    file.add_eos_token_id(config["eos_token_id"])
    file.add_add_bos_token(False)
    file.add_chat_template(fetched("tokenizer_config.json")["chat_template"])
    for tensor in (seeded if name == "billion" else trained)(config):
        file.add_tensor(*tensor)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def gguf_path(name: str, format: str) -> Path:
    """`name` is smollm2 or billion."""
    path = FOLDER / "gguf" / f"{name}-{format}.gguf"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".unfinished")
    if format == "F16":
        write_f16(name, draft)
    else:
        import llama_cpp

        how = llama_cpp.llama_model_quantize_default_params()
        how.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{format}")
        if llama_cpp.llama_model_quantize(bytes(gguf_path(name, "F16")), bytes(draft), ctypes.byref(how)):
            sys.exit(f"llama.cpp could not write {path}")
    return draft.rename(path)
