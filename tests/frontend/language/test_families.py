"""Each family against transformers, and its GGUF file against its folder."""

import math

import numpy as np
import pytest
from support.decoders import CONTEXT, config_of, gguf_tensors, ids_of, weights_of, write_folder, write_gguf

import tilewright as tw

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 64}
YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 50}
SHORT, LONG = [1.0, 1.1, 1.3, 1.4, 1.8, 2.0], [1.0, 2.0, 3.0, 5.0, 8.0, 13.0]
LONGROPE = {
    ORIGINAL: 16,
    "partial_rotary_factor": 0.75,
    "rope_scaling": {"type": "longrope", "short_factor": SHORT, "long_factor": LONG},
}
GEMMA = {"head_dim": 24, "sliding_window": 5, "tie_word_embeddings": True}
LINEAR = {"rope_type": "linear", "factor": 8.0}
LLAMA3_DIVISORS = [1, 1, 1 / (0.125 + 0.875 * (64 / math.tau / 500**0.25 - 1) / 3), 8, 8, 8, 8, 8]

BOTH_FORMATS = {
    "llama": (config_of("llama", attention_bias=True, mlp_bias=True, head_dim=8), {}, {}),
    "llama 3": (
        config_of("llama", rope_scaling=LLAMA3, tie_word_embeddings=True),
        {},
        {"rope_freqs": LLAMA3_DIVISORS},
    ),
    "qwen2": (
        config_of("qwen2", rope_scaling=YARN, sliding_window=3, use_sliding_window=False),
        {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 50},
        {},
    ),
    "qwen3": (config_of("qwen3", head_dim=32), {}, {}),
    "gemma3": (
        config_of(
            "gemma3_text", **GEMMA, query_pre_attn_scalar=24, sliding_window_pattern=2, rope_scaling=LINEAR
        ),
        {
            "attention.sliding_window": 5,
            "attention.sliding_window_pattern": 2,
            "rope.scaling.type": "linear",
            "rope.scaling.factor": 8.0,
        },
        {},
    ),
    "phi3": (
        config_of("phi3", **LONGROPE),
        {
            "rope.scaling.original_context_length": 16,
            "rope.scaling.attn_factor": math.sqrt(1 + math.log(CONTEXT / 16, 16)),
        },
        {"rope_factors_short": SHORT, "rope_factors_long": LONG},
    ),
    "gpt2": (config_of("gpt2"), {}, {}),
}
"""A configuration, and the keys and tensors that say the same in a GGUF file."""
CONFIGS = {name: config for name, (config, _, _) in BOTH_FORMATS.items()} | {
    "mistral": config_of(
        "mistral", sliding_window=4, hidden_act="gelu", rope_parameters=LINEAR | {"rope_theta": 90.0}
    ),
    "qwen2 with windows": config_of(
        "qwen2",
        use_sliding_window=True,
        sliding_window=3,
        max_window_layers=1,
        rope_parameters=YARN | {"beta_fast": 4.0, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5},
    ),
    "gemma3 with layer types": config_of(
        "gemma3_text",
        **GEMMA,
        query_pre_attn_scalar=40,
        layer_types=["full_attention", "sliding_attention"],
        rope_parameters={
            "full_attention": LINEAR,
            "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
        },
    ),
    "gpt2 scaled by depth": config_of(
        "gpt2", scale_attn_weights=False, scale_attn_by_inverse_layer_idx=True, activation_function="relu"
    ),
}


def expected_logits(folder, ids):
    transformers = pytest.importorskip("transformers", reason="transformers is the oracle: run `make extras`")
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    with torch.no_grad():
        return model(torch.tensor(ids)).logits.numpy()


def stepped(model, ids, ends=(7, 8, 9, 13)):
    session = model.session()
    return np.stack([session(piece)[0] for piece in np.split(ids, ends, 1)[:-1]], 1)


def gguf_of(name, path):
    config, keys, more = BOTH_FORMATS[name]
    tensors = gguf_tensors(config) | {f"{key}.weight": np.float32(each) for key, each in more.items()}
    return write_gguf(path, config, keys, tensors)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.one_in(1 if name == "qwen2" else 4)) for name in CONFIGS]
)
def test_both_formats_match_transformers(name, tmp_path):
    folder, ids = write_folder(tmp_path, CONFIGS[name]), ids_of(2, 13)
    logits = stepped(tw.compile(folder), ids)
    if name in BOTH_FORMATS:
        np.testing.assert_allclose(
            stepped(tw.compile(gguf_of(name, tmp_path / "a.gguf")), ids), logits, atol=2e-4
        )
    np.testing.assert_allclose(logits, expected_logits(folder, ids)[:, [6, 7, 8, 12]], atol=2e-4)


def test_longrope_is_long_only_in_a_long_context(tmp_path):
    folder, ids = write_folder(tmp_path, CONFIGS["phi3"]), ids_of(2, 20)
    session = tw.compile(folder).session()
    session(ids[:, :16])
    with pytest.raises(tw.Error, match=r"context of 16 tokens.*range\(1, 201\)"):
        session(ids[:, 16:])
    logits = stepped(tw.compile(folder, shapes={"n": range(1, 201)}), ids, (9, 19, 20))
    np.testing.assert_allclose(logits, expected_logits(folder, ids)[:, [8, 18, 19]], atol=2e-4)


def test_the_text_part_of_a_gemma_that_takes_images(tmp_path):
    text, ids = CONFIGS["gemma3"], ids_of(2, 13)
    weights = {f"language_model.{name}": x for name, x in weights_of(text).items()}
    weights["vision_tower.vision_model.post_layernorm.bias"] = np.ones(3, np.float32)
    config = {
        "model_type": "gemma3",
        "text_config": text,
        "vision_config": {"patch_size": 14},
        "boi_token_index": 9,
    }
    folders = write_folder(tmp_path / "both", config, weights), write_folder(tmp_path / "text", text)
    np.testing.assert_array_equal(*(stepped(tw.compile(each), ids) for each in folders))
