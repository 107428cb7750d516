"""A tiny random Llama with a tokenizer and a chat template, as a Hugging Face folder."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CONTEXT = 96
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def byte_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<s>", "</s>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        ["the quick brown fox jumps over the lazy dog, naïve café 1234 日本"], trainer
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


def write_weights(folder, seed=0):
    random, width, inner = np.random.default_rng(seed), 32, 64
    shapes = {"model.embed_tokens": (304, width), "lm_head": (304, width), "model.norm": (width,)}
    layer = {f"self_attn.{name}_proj": (width // (1 + (name in "kv")), width) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    weights = {
        f"{name}.weight": random.normal(len(shape) == 1, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")


def write_folder(folder):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "vocab_size": 304,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "eos_token_id": 1,
    }
    documents = {
        "config": config,
        "generation_config": {"eos_token_id": [1, 2], "do_sample": True, "temperature": 5.0},
        "tokenizer_config": {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE},
    }
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    write_weights(folder)
    return folder
