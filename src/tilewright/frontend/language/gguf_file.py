"""What a GGUF file's keys and tensors mean, by llama.cpp's conventions."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tilewright.base.errors import Error
from tilewright.files.checkpoints import gguf_parts, require_text_extra
from tilewright.files.gguf_header import Entry, read_header
from tilewright.frontend.language.architecture import (
    GEMMA3,
    GPT2,
    LLAMA,
    MAX_LAYERS,
    QWEN3,
    Architecture,
    Layer,
)
from tilewright.frontend.language.keys import Keys
from tilewright.frontend.language.rotary import Rotary, yarn_magnitude
from tilewright.frontend.language.stored import FLOATS, Stored, Tensors, in_file
from tilewright.ir.composites.gguf import LAYOUTS
from tilewright.ir.primitives import check

FAMILIES = {"llama": LLAMA, "qwen2": LLAMA, "qwen3": QWEN3, "gemma3": GEMMA3, "phi3": LLAMA, "gpt2": GPT2}
"""A Mistral is stored as a Llama."""
GEMMA3_27B_LAYERS = 62
"""Only that model scales its scores by another size than a head's, and its files do not say so."""

_NAMES = {
    "embedding": "token_embd",
    "places": "position_embd",
    "attention_norm": "blk.{}.attn_norm",
    "query": "blk.{}.attn_q",
    "key": "blk.{}.attn_k",
    "value": "blk.{}.attn_v",
    "query_norm": "blk.{}.attn_q_norm",
    "key_norm": "blk.{}.attn_k_norm",
    "output": "blk.{}.attn_output",
    "attention_output_norm": "blk.{}.post_attention_norm",
    "forward_norm": "blk.{}.ffn_norm",
    "gate": "blk.{}.ffn_gate",
    "up": "blk.{}.ffn_up",
    "down": "blk.{}.ffn_down",
    "forward_output_norm": "blk.{}.post_ffw_norm",
    "final_norm": "output_norm",
}
_OPTIONAL = {"projections": "blk.{}.attn_qkv", "head": "output"}


def read_gguf(path: Path) -> tuple[Architecture, Tensors]:
    parts = gguf_parts(path)
    headers = list(map(read_header, parts))
    general = Keys(headers[0].keys, f"'{path}'")
    name = general.choice("general.architecture", FAMILIES)
    general.expect("general.type", "model")
    if general.count("split.count", 0, least=0) > len(parts):
        raise general.refusal("split.count", "the parts' names must end as in -00001-of-00002.gguf")
    stored: dict[str, Stored] = {}
    for part, header in zip(parts, headers, strict=True):
        for entry in header.tensors:
            check(entry.name not in stored, f"'{path}' holds the tensor '{entry.name}' twice")
            stored[entry.name] = _stored(part, entry)
    names = _NAMES | {role: each for role, each in _OPTIONAL.items() if f"{each.format(0)}.weight" in stored}
    if name == "phi3":
        names["gate_and_up"] = names["up"]
    own = {key.partition(".")[2]: x for key, x in general.values.items() if key.startswith(f"{name}.")}
    check("token_embd.weight" in stored, f"'{path}' lacks the tensor 'token_embd.weight'")
    architecture = _architecture(Keys(own, general.where, f"{name}."), name, stored)
    biased = frozenset(role for role, each in names.items() if f"{each.format(0)}.bias" in stored)
    return replace(architecture, biased=biased), Tensors(path, stored, names)


def _stored(path: Path, entry: Entry) -> Stored:
    name, shape = entry.name, entry.shape or (1,)
    for format, layout in LAYOUTS.items():
        if layout.number == entry.type:
            length = shape[-1] // layout.elements * layout.bytes
            return in_file(path, entry.offset, name, format, shape, length)
    require_text_extra("gguf")
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    try:
        type = GGMLQuantizationType(entry.type)
    except ValueError:
        raise Error(f"in '{path}', the tensor '{name}' has the unknown format number {entry.type}") from None
    format, (elements, size) = type.name.lower(), GGML_QUANT_SIZES[type]
    length = shape[-1] if format in FLOATS else shape[-1] // elements * size
    return in_file(path, entry.offset, name, format, shape, length)


def _architecture(keys: Keys, name: str, stored: dict[str, Stored]) -> Architecture:
    """It takes the tensors that are settings out of `stored`."""
    family, context = FAMILIES[name], keys.count("context_length")
    width, heads = keys.count("embedding_length"), keys.count("attention.head_count")
    count, head_size = (
        keys.count("block_count", most=MAX_LAYERS),
        keys.count("attention.key_length", width // heads),
    )
    keys.expect("attention.value_length", head_size)
    keys.expect("attention.causal", True)
    for unused in "expert_count", "expert_used_count", "final_logit_softcapping", "attn_logit_softcapping":
        keys.expect(unused, 0)
    scale = (width // heads if family is GEMMA3 and count == GEMMA3_27B_LAYERS else head_size) ** -0.5
    if name == "llama":
        scale = keys.number("attention.scale", 0) or scale
    if family.learned_positions:
        layers = [Layer(scale, None)] * count
    else:
        rotary = _rotary(keys, head_size, context, stored)
        window = keys.count("attention.sliding_window", 0, least=0) if name in ("gemma3", "phi3") else 0
        layers = [Layer(scale, rotary, window)] * count
        if family is GEMMA3:
            local = Rotary(rotary.size, keys.number("rope.freq_base_swa", 1e4))
            slides = _sliding_layers(keys, count)
            layers = [Layer(scale, local, window) if window and x else Layer(scale, rotary) for x in slides]
    architecture = Architecture(
        family,
        layers,
        stored["token_embd.weight"].shape[0],
        context,
        width,
        keys.count("feed_forward_length"),
        heads,
        keys.count("attention.head_count_kv", heads),
        head_size,
        keys.number(
            "attention.layer_norm_epsilon" if family.centred_norms else "attention.layer_norm_rms_epsilon"
        ),
        interleaved=name == "llama",
    )
    keys.refuse_unread(r"vocab_size | rope\.scaling\.finetuned | tensor_data_layout | (vision|mm)\..*")
    return architecture


def _sliding_layers(keys: Keys, count: int) -> list[bool]:
    """The key holds a flag for each layer, or how often one has no window."""
    name = "attention.sliding_window_pattern"
    if not isinstance(flags := keys.get(name), list):
        period = keys.count(name, 6, least=0)
        return [not period or (n + 1) % period != 0 for n in range(count)]
    if len(flags) != count:
        raise keys.refusal(name, f"it must have a flag for each of {count} layers")
    return list(map(bool, flags))


def _rotary(keys: Keys, head_size: int, context: int, stored: dict[str, Stored]) -> Rotary:
    rotary = Rotary(
        keys.count("rope.dimension_count", head_size, most=head_size), keys.number("rope.freq_base", 1e4)
    )
    kind = keys.choice("rope.scaling.type", ("none", "linear", "yarn", "longrope"), "linear")
    factor = keys.number("rope.scaling.factor", 0) or keys.number("rope.scale_linear", 0) or 1
    original = keys.count("rope.scaling.original_context_length", context)
    magnitude = keys.number("rope.scaling.attn_factor", 1)
    if kind == "yarn":
        slow, fast = (
            keys.number("rope.scaling.yarn_beta_slow", 1),
            keys.number("rope.scaling.yarn_beta_fast", 32),
        )
        rotary, magnitude = rotary.yarn(factor, slow, fast, original), magnitude * yarn_magnitude(factor)
    elif kind != "none":
        rotary = replace(rotary, divisors=(factor,))

    def divisors(name: str) -> tuple[float, ...]:
        found, shape = stored.pop(f"{name}.weight", None), (rotary.size // 2,)
        if found is None or found.shape != shape or found.format not in FLOATS:
            raise Error(f"{keys.where} needs the tensor '{name}.weight' to be {shape[0]} floats")
        return tuple(found.data.read().astype(np.float64) * rotary.divisors)

    if "rope_freqs.weight" in stored:
        rotary = replace(rotary, divisors=divisors("rope_freqs"))
    elif kind == "longrope" or "rope_factors_long.weight" in stored:
        short, long = divisors("rope_factors_short"), divisors("rope_factors_long")
        rotary = replace(rotary, divisors=short, long_divisors=long, short_context=original)
    return replace(rotary, magnitude=magnitude)
