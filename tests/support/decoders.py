"""Tiny random language models as Hugging Face folders and as GGUF files. Neither needs PyTorch.

Only the latter need `gguf`, which a machine that runs the device tests may lack.
"""

import json
import math

import numpy as np
from safetensors.numpy import save_file

VOCABULARY, CONTEXT = 101, 200
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-3,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "eos_token_id": 2,
}
GPT2 = {
    "vocab_size": VOCABULARY,
    "n_embd": 64,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": CONTEXT,
    "n_inner": 96,
}
ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3"}
SCALES = {
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
}
"""Where the f16 scales lie in the blocks that the gguf package reads, but does not write."""


def config_of(kind, **settings):
    return {"model_type": kind, **(GPT2 if kind == "gpt2" else SIZES), **settings}


def ids_of(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, shape)


def _head_size(config):
    return config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])


def _gpt2_shapes(config):
    width, inner = config["n_embd"], config["n_inner"]
    shapes = {"wte.weight": (VOCABULARY, width), "wpe.weight": (CONTEXT, width)}
    layer = {
        "ln_1": (width,),
        "ln_2": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
    }
    layer |= {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
    modules = {f"h.{n}.{name}": x for n in range(config["n_layer"]) for name, x in layer.items()}
    for name, shape in (modules | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def _llama_shapes(config):
    kind, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    size = _head_size(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    attention = {"q": queries, "k": keys, "v": keys} if kind != "phi3" else {"qkv": queries + 2 * keys}
    forward = {"gate": inner, "up": inner} if kind != "phi3" else {"gate_up": 2 * inner}
    layer = {f"self_attn.{name}_proj.weight": (rows, width) for name, rows in attention.items()}
    layer |= {f"mlp.{name}_proj.weight": (rows, width) for name, rows in forward.items()}
    layer |= {"self_attn.o_proj.weight": (width, queries), "mlp.down_proj.weight": (width, inner)}
    for name, shape in list(layer.items()):
        is_qwen = kind == "qwen2" and "attn" in name and "o_proj" not in name
        if is_qwen or config.get("attention_bias" if "attn" in name else "mlp_bias"):
            layer[name.replace("weight", "bias")] = shape[:1]
    norms = ["input", "post_attention", *["pre_feedforward", "post_feedforward"] * (kind == "gemma3_text")]
    layer |= {f"{name}_layernorm.weight": (width,) for name in norms}
    if kind in ("qwen3", "gemma3_text"):
        layer |= {f"self_attn.{name}_norm.weight": (size,) for name in "qk"}
    shapes = {
        f"model.layers.{n}.{name}": x for n in range(config["num_hidden_layers"]) for name, x in layer.items()
    }
    shapes |= {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    return shapes if config["tie_word_embeddings"] else shapes | {"lm_head.weight": (VOCABULARY, width)}


def weights_of(config):
    shapes = (_gpt2_shapes if config["model_type"] == "gpt2" else _llama_shapes)(config)
    random, weights = np.random.default_rng(1), {}
    for name, shape in shapes.items():
        noise = random.standard_normal(shape, np.float32)
        is_norm = len(shape) == 1 and name.endswith("weight")
        weights[name] = noise * 1.5 / math.sqrt(shape[1]) if len(shape) == 2 else is_norm + 0.3 * noise
    return weights


def write_folder(folder, config, weights=None):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights or weights_of(config), folder / "model.safetensors", {"format": "pt"})
    return folder


def gguf_keys(config):
    if config["model_type"] == "gpt2":
        sizes = CONTEXT, config["n_embd"], config["n_inner"], config["n_layer"], config["n_head"]
        keys = {"attention.layer_norm_epsilon": 1e-5}
    else:
        names = "max_position_embeddings hidden_size intermediate_size num_hidden_layers num_attention_heads"
        sizes, size = map(config.get, names.split()), _head_size(config)
        keys = {
            "attention.head_count_kv": config["num_key_value_heads"],
            "attention.key_length": size,
            "attention.value_length": size,
            "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
            "rope.freq_base": config["rope_theta"],
            "rope.dimension_count": int(size * config.get("partial_rotary_factor", 1)),
        }
    names = "context_length embedding_length feed_forward_length block_count attention.head_count vocab_size"
    return keys | dict(zip(names.split(), [*sizes, VOCABULARY], strict=True))


def gguf_tensors(config, weights=None):
    """What llama.cpp's converter makes of the weights."""
    import gguf

    kind, tensors = config["model_type"], {}
    architecture = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[ARCHITECTURES.get(kind, kind)]
    names = gguf.get_tensor_name_map(architecture, config.get("num_hidden_layers") or config["n_layer"])
    for name, x in (weights or weights_of(config)).items():
        if kind in ("llama", "mistral") and ("q_proj" in name or "k_proj" in name):
            x = x.reshape(-1, 2, _head_size(config) // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
        if kind == "gemma3_text" and name.endswith("norm.weight"):
            x = x + 1
        tensors[names.get_name(name, (".weight", ".bias"))] = np.ascontiguousarray(
            x.T if ".c_" in name else x
        )
    return tensors


def quantised(x, format, random):
    """The bytes of a matrix, or random ones of its shape and spread."""
    import gguf

    if format.name not in SCALES:
        return gguf.quantize(x, format)
    elements, size = gguf.GGML_QUANT_SIZES[format]
    blocks = random.integers(0, 256, (x.size // elements, size), np.uint8)
    halves, places = blocks.view(np.float16), np.array(SCALES[format.name]) // 2
    halves[:, places] = random.uniform(0.5, 1, (len(blocks), len(places)))
    halves[:, places] *= np.float16(x.std() / gguf.dequantize(blocks, format).std())
    return blocks.reshape(len(x), -1)


def write_gguf(path, config, keys=None, tensors=None, **options):
    """A quantised tensor is a pair of its bytes and its format."""
    import gguf

    name = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(path, name, **options)
    for key, value in (gguf_keys(config) | (keys or {})).items():
        type = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{name}.{key}", value, type.UINT32 if type is type.INT32 else type)
    writer.add_tokenizer_model("none")
    for key, tensor in (tensors or gguf_tensors(config)).items():
        data, format = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(key, data, raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
