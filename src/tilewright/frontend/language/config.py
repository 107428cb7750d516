"""What a `config.json` means, as transformers reads it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.frontend.language.architecture import (
    ACTIVATIONS,
    GEMMA3,
    GPT2,
    LLAMA,
    MAX_LAYERS,
    QWEN3,
    Architecture,
    Family,
    Layer,
)
from tilewright.frontend.language.keys import Keys
from tilewright.frontend.language.rotary import Rotary, yarn_magnitude

FULL, SLIDING = "full_attention", "sliding_attention"
ORIGINAL = "original_max_position_embeddings"
HARMLESS = r"""
    _.* | architectures | auto_map | (torch_)?dtype | .*_version | transformers\.js_config | unsloth_.*
    | name_or_path | model_name | is_llama_config | pretraining_tp | tokenizer_class | .*tokens?_(ids?|index)
    | .*dropout.* | .*pdrop | init(ializer)?_.* | gradient_checkpointing | use_cache | cache_implementation
    | attn_implementation | (use_)?flash_att.* | reorder_and_upcast_attn | chunk_size_feed_forward
    | output_(attentions|hidden_states|scores|past) | return_dict.* | torchscript | use_bfloat16 | is_decoder
    | id2label | label2id | num_labels | problem_type | finetuning_task | task_specific_params | summary_.*
    | n_ctx | n_special | predict_special_tokens | prefix | (max|min)_(length|new_tokens)
    | do_sample | temperature | top_[kp] | typical_p | .*_penalty | num_beam.* | num_return_sequences
    | early_stopping | .*no_repeat_ngram_size | bad_words_ids | .*suppress_tokens | remove_invalid_values
    | max_seq(uence)?_len.* | model_max_length | type_vocab_size | vision_config | mm_tokens_per_image
"""
"""Settings of training, of sampling, of other heads and of other programs."""


class _Kind(NamedTuple):
    family: Family
    defaults: Mapping[str, Any]
    """Where they differ from Llama's."""
    biased: tuple[str, ...] = ()


_SIZES = {"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
_LLAMA = _SIZES | {"num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6}
_MISTRAL = {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}
_QWEN = {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
}
_GEMMA3 = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_PHI3 = {
    "vocab_size": 32064,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "max_position_embeddings": 4096,
    ORIGINAL: 4096,
    "rms_norm_eps": 1e-5,
}
_KINDS = {
    "llama": _Kind(LLAMA, {}),
    "mistral": _Kind(LLAMA, _MISTRAL),
    "ministral": _Kind(LLAMA, _MISTRAL),
    "qwen2": _Kind(LLAMA, _QWEN, ("query", "key", "value")),
    "qwen3": _Kind(QWEN3, _QWEN | {"head_dim": 128}),
    "gemma3_text": _Kind(GEMMA3, _GEMMA3),
    "phi3": _Kind(LLAMA, _PHI3),
    "gpt2": _Kind(
        GPT2, {"vocab_size": 50257, "tie_word_embeddings": True}, ("projections", "output", "up", "down")
    ),
}


def read_config(keys: Keys) -> tuple[str, Architecture, bool]:
    """The model's type, its architecture, and whether its head is tied to its embedding."""
    name = keys.choice("model_type", [*_KINDS, "gemma3"])
    if keys.get("quantization_config"):
        raise keys.refusal(
            "quantization_config", "use the unquantised model with a precision, or a GGUF file"
        )
    if name == "gemma3":
        return _text_part(keys)
    kind = _KINDS[name]
    keys = Keys(
        {**({} if name == "gpt2" else _LLAMA), **kind.defaults, **keys.values}, keys.where, keys.prefix
    )
    keys.get("model_type")
    architecture = _gpt2(keys, kind) if name == "gpt2" else _llama(keys, name, kind)
    is_tied = keys.flag("tie_word_embeddings")
    for idle, value in ("pruned_heads", {}), ("full_attn_mod", 1), ("interpolate_factor", 1):
        keys.expect(idle, value)
    keys.refuse_unread(HARMLESS)
    return name, architecture, is_tied


def _text_part(keys: Keys) -> tuple[str, Architecture, bool]:
    """Of a model that also takes images. Some repeat its settings at the top, where they mean nothing."""
    text, is_tied = keys.section("text_config"), keys.flag("tie_word_embeddings", True)
    text.expect("model_type", "gemma3_text")
    for name in text.values:
        keys.get(name)
    keys.refuse_unread(HARMLESS)
    name, architecture, _ = read_config(
        Keys({**text.values, "model_type": "gemma3_text"}, text.where, text.prefix)
    )
    return name, architecture, is_tied


def _gpt2(keys: Keys, kind: _Kind) -> Architecture:
    width = keys.count("hidden_size", keys.count("n_embd", 768))
    heads = keys.count("num_attention_heads", keys.count("n_head", 12))
    count = keys.count("num_hidden_layers", keys.count("n_layer", 12, most=MAX_LAYERS), most=MAX_LAYERS)
    if width % heads:
        raise keys.refusal("n_head", f"it must divide the width, {width}")
    scale = (width // heads) ** -0.5 if keys.flag("scale_attn_weights", True) else 1
    by_depth = keys.flag("scale_attn_by_inverse_layer_idx")
    return Architecture(
        replace(GPT2, activation=keys.choice("activation_function", ACTIVATIONS, GPT2.activation)),
        [Layer(scale / (n + 1 if by_depth else 1), None) for n in range(count)],
        keys.count("vocab_size"),
        keys.count("max_position_embeddings", keys.count("n_positions", 1024)),
        width,
        keys.count("n_inner", 4 * width),
        heads,
        heads,
        width // heads,
        keys.number("layer_norm_epsilon", 1e-5),
        frozenset(kind.biased),
    )


def _llama(keys: Keys, name: str, kind: _Kind) -> Architecture:
    is_gemma = kind.family is GEMMA3
    width, heads = keys.count("hidden_size"), keys.count("num_attention_heads")
    head_size, context = keys.count("head_dim", width // heads), keys.count("max_position_embeddings")
    scale = (keys.number("query_pre_attn_scalar", 256) if is_gemma else head_size) ** -0.5
    rotaries = _rotaries(keys, name, head_size, context)
    types, window = _layer_types(keys, name, context)
    activation = keys.choice(
        "hidden_activation" if is_gemma else "hidden_act", ACTIVATIONS, kind.family.activation
    )
    if is_gemma:
        keys.get("hidden_act")
    biased = [*kind.biased]
    if keys.flag("attention_bias") and name in ("llama", "qwen3", "gemma3_text"):
        biased += "query", "key", "value", "output"
    if keys.flag("mlp_bias") and name == "llama":
        biased += "gate", "up", "down"
    return Architecture(
        replace(kind.family, activation=activation),
        [Layer(scale, rotaries[each][0], window if each == SLIDING else 0) for each in types],
        keys.count("vocab_size"),
        max(reach for _, reach in rotaries.values()),
        width,
        keys.count("intermediate_size"),
        heads,
        keys.count("num_key_value_heads", heads),
        head_size,
        keys.number("rms_norm_eps"),
        frozenset(biased),
        norm_offset=float(is_gemma),
    )


def _layer_types(keys: Keys, name: str, context: int) -> tuple[list[str], int]:
    """Each layer's, and the window of the sliding ones."""
    count, window = keys.count("num_hidden_layers", most=MAX_LAYERS), keys.count("sliding_window", 0, least=0)
    slides = [bool(window)] * count
    if name == "llama" and 0 < window < context:
        raise keys.refusal(
            "sliding_window", "a Llama has none. If the model needs it, its model_type is mistral"
        )
    if name.startswith("qwen"):
        window, first = window * keys.flag("use_sliding_window"), keys.count("max_window_layers", 28, least=0)
        slides = [bool(window) and n >= first for n in range(count)]
    if name == "gemma3_text":
        period = keys.count("sliding_window_pattern", 6)
        slides = [(n + 1) % period != 0 for n in range(count)]
    usual = [SLIDING if each else FULL for each in slides]
    if name in ("llama", "phi3"):
        keys.expect("layer_types", usual)
    types = keys.get("layer_types", usual)
    if (
        not isinstance(types, list)
        or len(types) != count
        or any(each not in (FULL, SLIDING) for each in types)
    ):
        raise keys.refusal("layer_types", f"it must list {FULL} or {SLIDING} for each of {count} layers")
    if SLIDING in types and not window:
        raise keys.refusal("sliding_window", "the sliding layers need a window")
    return types, window


def _rotaries(keys: Keys, name: str, head_size: int, context: int) -> dict[str, tuple[Rotary, int]]:
    """For each type of layer, with the context that it reaches."""
    old, new = keys.section("rope_scaling"), keys.section("rope_parameters")
    if name != "gemma3_text":
        rotary = _rotary(
            keys, old if old.values else new, name, head_size, context, keys.number("rope_theta", 1e4)
        )
        return {FULL: rotary, SLIDING: rotary}
    full, sliding = new.section(FULL), new.section(SLIDING)
    new.refuse_unread()
    if old.values:
        full = Keys({**full.values, **old.values}, old.where, old.prefix)
    return {
        FULL: _rotary(keys, full, name, head_size, context, keys.number("rope_theta", 1e6)),
        SLIDING: _rotary(keys, sliding, name, head_size, context, keys.number("rope_local_base_freq", 1e4)),
    }


def _rotary(
    keys: Keys, rope: Keys, name: str, head_size: int, context: int, base: float
) -> tuple[Rotary, int]:
    share = rope.number("partial_rotary_factor", keys.number("partial_rotary_factor", 1))
    if share > 1 or (share != 1 and name != "phi3"):
        owner = rope if rope.get("partial_rotary_factor") else keys
        raise owner.refusal("partial_rotary_factor", "only Phi-3 may have one, of at most 1")
    rotary = Rotary(int(head_size * share), rope.number("rope_theta", base))
    original = keys.count(ORIGINAL, rope.count(ORIGINAL, context))
    kinds = (
        ("default", "longrope", "su", "yarn")
        if name == "phi3"
        else ("default", "linear", "llama3", "yarn", "longrope")
    )
    kind = rope.choice("rope_type" if rope.get("rope_type") else "type", kinds, "default")
    if kind == "linear":
        rotary = replace(rotary, divisors=(rope.number("factor"),))
    elif kind == "llama3":
        low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        rotary = rotary.llama3(rope.number("factor"), low, high, original)
    elif kind == "yarn" and name != "phi3":
        factor = rope.number("factor", context / original)
        rotary, context = _yarn(rope, rotary, factor, original), max(context, int(factor * original))
    elif kind != "default":
        factor, pairs = max(rope.number("factor", context / original), 1), rotary.size // 2
        rotary = replace(
            rotary,
            divisors=rope.numbers("short_factor", pairs),
            long_divisors=rope.numbers("long_factor", pairs),
            short_context=original,
            magnitude=rope.number("attention_factor", math.sqrt(1 + math.log(factor, max(original, 2)))),
        )
    rope.refuse_unread("type | finetuned")
    return rotary, context


def _yarn(rope: Keys, rotary: Rotary, factor: float, original: int) -> Rotary:
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    usual = (
        yarn_magnitude(factor, above) / yarn_magnitude(factor, below)
        if above and below
        else yarn_magnitude(factor)
    )
    slow, fast = rope.number("beta_slow", 0) or 1, rope.number("beta_fast", 0) or 32
    scaled = rotary.yarn(factor, slow, fast, original, rope.flag("truncate", True))
    return replace(scaled, magnitude=rope.number("attention_factor", usual))
