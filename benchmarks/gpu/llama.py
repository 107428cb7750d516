"""A Llama with seeded weights, which keeps its keys and values, and saves itself as a Hugging Face folder."""

import json

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import scaled_dot_product_attention, silu

EPSILON, THETA = 1e-5, 10000.0


def _linears(**sizes):
    return nn.ModuleDict({f"{name}_proj": nn.Linear(*pair, bias=False) for name, pair in sizes.items()})


class Layer(nn.Module):
    def __init__(self, width, inner, heads, key_heads, context):
        super().__init__()
        self.head = width // heads
        square, narrow = (width, width), (width, key_heads * self.head)
        self.self_attn = _linears(q=square, k=narrow, v=narrow, o=square)
        self.mlp = _linears(gate=(width, inner), up=(width, inner), down=(inner, width))
        self.input_layernorm = nn.RMSNorm(width, EPSILON)
        self.post_attention_layernorm = nn.RMSNorm(width, EPSILON)
        for name in ("past_keys", "past_values"):
            self.register_buffer(name, torch.zeros(1, key_heads, context, self.head), persistent=False)

    def forward(self, x, start, cos, sin):
        def rotated(y):
            first, second = y.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        y, end = self.input_layernorm(x), start + x.shape[1]
        q, k, v = (
            self.self_attn[f"{n}_proj"](y).unflatten(2, (-1, self.head)).transpose(1, 2) for n in "qkv"
        )
        self.past_keys[:, :, start:end], self.past_values[:, :, start:end] = rotated(k), v
        keys, values = self.past_keys[:, :, :end], self.past_values[:, :, :end]
        mixed = scaled_dot_product_attention(rotated(q), keys, values, is_causal=start == 0, enable_gqa=True)
        x = x + self.self_attn.o_proj(mixed.transpose(1, 2).flatten(2))
        y = self.post_attention_layernorm(x)
        return x + self.mlp.down_proj(silu(self.mlp.gate_proj(y)) * self.mlp.up_proj(y))


class Llama(nn.Module):
    """It takes a whole prompt, or one token at a later position."""

    def __init__(self, layers, width, inner, heads, key_heads, vocabulary, context):
        super().__init__()
        self.config = {
            "model_type": "llama",
            "num_hidden_layers": layers,
            "hidden_size": width,
            "intermediate_size": inner,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "vocab_size": vocabulary,
            "max_position_embeddings": context,
            "rms_norm_eps": EPSILON,
            "rope_theta": THETA,
            "tie_word_embeddings": False,
        }
        self.embed_tokens = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(Layer(width, inner, heads, key_heads, context) for _ in range(layers))
        self.norm, self.lm_head = nn.RMSNorm(width, EPSILON), nn.Linear(width, vocabulary, bias=False)
        head = width // heads
        angles = torch.arange(context)[:, None] * THETA ** (-torch.arange(0, head, 2) / head)
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]), persistent=False)

    def forward(self, ids, start):
        x, (cos, sin) = self.embed_tokens(ids), self.turns[:, start : start + ids.shape[1]]
        for layer in self.layers:
            x = layer(x, start, cos, sin)
        return self.lm_head(self.norm(x[:, -1]))

    def save(self, folder):
        (folder / "config.json").write_text(json.dumps(self.config))
        save_file(self.state_dict(), folder / "model.safetensors")
