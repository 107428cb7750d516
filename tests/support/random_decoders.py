"""Random language models and sessions, against a forward pass in NumPy that keeps no cache."""

import copy
import math
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from support.decoders import (
    CONTEXT,
    VOCABULARY,
    config_of,
    gguf_tensors,
    quantised,
    weights_of,
    write_folder,
    write_gguf,
)
from support.graphs import device_for
from support.properties import CPUS, draw_estimate, draw_target, patching

import tilewright as tw
from tilewright.runtime.batch import Batch

FORMATS = {
    1: "F32 F16 BF16",
    32: "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 IQ4_NL MXFP4",
    256: "Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS TQ2_0",
}
"""By the elements of a block."""


def _config(chance):
    kind = chance.choice(["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "phi3", "gpt2"])
    shared, layers = chance.randint(1, 3), chance.randint(1, 2)
    heads, size = shared * chance.choice([1, 1, 2, 3, 4, 7]), chance.choice([2, 8, 16, 24, 32, 64, 80, 128])
    width, inner = (chance.choice([7, 32, 64, 96, 130, 256, 256]) for _ in range(2))
    if kind == "gpt2":
        return config_of(kind, n_embd=shared * size, n_head=shared, n_layer=layers, n_inner=inner)
    config = config_of(
        kind, hidden_size=width, intermediate_size=inner, num_hidden_layers=layers, head_dim=size
    )
    config |= {"num_attention_heads": heads, "num_key_value_heads": shared}
    config["tie_word_embeddings"] = chance.random() < 0.5
    if kind == "llama":
        config |= {"attention_bias": chance.random() < 0.3, "mlp_bias": chance.random() < 0.3}
    if kind in ("mistral", "phi3", "gemma3_text"):
        config["sliding_window"] = chance.choice([1, 2, 7, 16, 33, 64, 100, 4096])
    if kind == "phi3" and size % 4 == 0:
        config["partial_rotary_factor"] = chance.choice([0.5, 1])
    return config | ({"query_pre_attn_scalar": size, "sliding_window_pattern": 2} if "gemma" in kind else {})


def _write_quantised(path, config, weights, chance):
    """It changes `weights` to the numbers that the file holds."""
    gguf = pytest.importorskip("gguf")
    packed, formats, chosen, generator = dict(weights), [], {}, np.random.default_rng(0)
    for name, x in weights.items():
        x, format = x.T if ".c_" in name else x, None
        if x.ndim == 2:
            block = max(n for n in FORMATS if x.shape[1] % n == 0)
            if block not in chosen or chance.random() < 0.3:
                names = " ".join(each for n, each in FORMATS.items() if n <= block).split()
                chosen[block] = gguf.GGMLQuantizationType[chance.choice(names)]
            data = quantised(np.ascontiguousarray(x), format := chosen[block], generator)
            pair = data, gguf.dequantize(data, format)
            packed[name], weights[name] = (each.T if ".c_" in name else each for each in pair)
        formats.append(format)
    tensors = gguf_tensors(config, packed).items()
    keys = {f"attention.{name}": value for name, value in config.items() if name.startswith("sliding")}
    return write_gguf(
        path, config, keys, {name: (x, f) for (name, x), f in zip(tensors, formats, strict=True)}
    )


def forward(config, weights, ids):
    """The last position's logits, for one sequence, in f64."""
    kind, count = config["model_type"], len(ids)
    is_gpt, is_gemma, places = kind == "gpt2", kind == "gemma3_text", np.arange(count)
    weights = {name.removeprefix("model.").removeprefix("transformer."): x for name, x in weights.items()}

    def linear(x, name):
        matrix = weights[f"{name}.weight"]
        return x @ (matrix if is_gpt else matrix.T) + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        x = x - x.mean(-1, keepdims=True) * is_gpt
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + config.get("rms_norm_eps", 1e-5))
        return x * (weights[f"{name}.weight"] + is_gemma) + weights.get(f"{name}.bias", 0)

    def gelu(x):
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    def turned(x, base):
        half = int(x.shape[-1] * config.get("partial_rotary_factor", 1)) // 2
        angles = places[:, None, None] * base ** -(np.arange(half) / half)
        pairs = (x[..., :half] + 1j * x[..., half : 2 * half]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag, x[..., 2 * half :]], -1)

    def attend(q, k, v, window=CONTEXT):
        q, k, v = (each.repeat(q.shape[1] // each.shape[1], 1).swapaxes(0, 1) for each in (q, k, v))
        scores, age = q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1]), places[:, None] - places
        shares = np.exp(scores - scores.max(-1, keepdims=True)) * ((age >= 0) & (age < window))
        return (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1)

    if is_gpt:
        x = weights["wte.weight"][ids].astype(float) + weights["wpe.weight"][:count]
        for at in (f"h.{n}." for n in range(config["n_layer"])):
            mixed = linear(norm(x, at + "ln_1"), at + "attn.c_attn").reshape(count, 3, config["n_head"], -1)
            x = x + linear(attend(*mixed.swapaxes(0, 1)), at + "attn.c_proj")
            x = x + linear(gelu(linear(norm(x, at + "ln_2"), at + "mlp.c_fc")), at + "mlp.c_proj")
        return weights["wte.weight"] @ norm(x[-1], "ln_f")
    table, heads = weights["embed_tokens.weight"], config["num_attention_heads"]
    x = table[ids].astype(float) * table.shape[1] ** (0.5 * is_gemma)
    for n in range(config["num_hidden_layers"]):
        at, is_local = f"layers.{n}.", is_gemma and n % 2 == 0
        y, names = norm(x, at + "input_layernorm"), ["qkv"] if kind == "phi3" else "qkv"
        y = np.hstack([linear(y, f"{at}self_attn.{name}_proj") for name in names])
        y = y.reshape(count, -1, config["head_dim"])
        q, k, v = np.split(y, [heads, heads + config["num_key_value_heads"]], 1)
        if kind in ("qwen3", "gemma3_text"):
            q, k = norm(q, at + "self_attn.q_norm"), norm(k, at + "self_attn.k_norm")
        q, k = (turned(each, 1e4 if is_local else config["rope_theta"]) for each in (q, k))
        window = config.get("sliding_window", CONTEXT) if is_local or not is_gemma else CONTEXT
        y = linear(attend(q, k, v, window), at + "self_attn.o_proj")
        x = x + (norm(y, at + "post_attention_layernorm") if is_gemma else y)
        y = norm(x, at + ("pre_feedforward_layernorm" if is_gemma else "post_attention_layernorm"))
        names = ["gate_up"] if kind == "phi3" else ["gate", "up"]
        gate, up = np.hsplit(np.hstack([linear(y, f"{at}mlp.{name}_proj") for name in names]), 2)
        y = linear((gelu(gate) if is_gemma else gate / (1 + np.exp(-gate))) * up, at + "mlp.down_proj")
        x = x + (norm(y, at + "post_feedforward_layernorm") if is_gemma else y)
    return weights.get("lm_head.weight", table) @ norm(x[-1], "norm")


@patching
def check_decoder(seed, patches):
    chance = Random(f"decoder {seed}")
    config, target = _config(chance), draw_target(chance, patches, CPUS | {"cuda:sm_80": 0.5})
    weights, generator = weights_of(config), np.random.default_rng(seed)
    is_gguf = config["model_type"] != "mistral" and chance.random() < 0.7  # GGUF leaves out its window.
    print(f"decoder {seed}: {config} for {target}, {is_gguf=}", flush=True)
    draw_estimate(chance, patches)
    with TemporaryDirectory() as folder:
        path = Path(folder)
        path = (
            _write_quantised(path / "a.gguf", config, weights, chance)
            if is_gguf
            else write_folder(path, config)
        )
        model = tw.compile(path, target, device=device_for(target))

    def step(call, rows, count):
        """It adds the new tokens to each of `rows`."""
        ids = generator.integers(0, VOCABULARY, (len(rows), count))
        for row, new, logits in zip(rows, ids, np.reshape(list(call(ids)), (len(rows), -1)), strict=True):
            row.extend(new)
            expected = forward(config, weights, row)
            np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())

    counts = [1, 1, 1, 2, 3, 4, 5] + [16, 17, 31, 33, 65, 130] * target.startswith("cpu")
    session, rows = model.session(), [[] for _ in range(chance.choice([1, 1, 2, 5]))]
    for _ in range(6):
        if session.length == CONTEXT or chance.random() < 0.2:
            session.rewind(kept := chance.randrange(session.length or 1))
            rows = [row[:kept] for row in rows]
        session = copy.copy(session) if chance.random() < 0.2 else session
        step(session, rows, min(chance.choice(counts), CONTEXT - session.length))
    batch, rows = Batch(model, 3, CONTEXT), []
    for _ in range(5):
        if rows and chance.random() < 0.3:
            batch.remove(number := chance.randrange(len(rows)))
            rows[number] = rows[-1]
            rows.pop()
        if not rows or chance.random() < 0.6:
            rows.append([])
            step(session := model.session(), rows[-1:], chance.choice(counts))
            batch.add(session)
        step(batch, rows, 1)
