"""Whisper from transformers as two compiled models, for transcribe.py."""

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

import tilewright as tw


def heads(attention, x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def keys_and_values(attention, x: torch.Tensor) -> list[torch.Tensor]:
    return [heads(attention, attention.k_proj(x)), heads(attention, attention.v_proj(x))]


def attend(attention, x: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    mixed = scaled_dot_product_attention(heads(attention, attention.q_proj(x)), keys, values)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


class Encoder(torch.nn.Module):
    """From 30 seconds of samples to the keys and values that each layer of the decoder attends to."""

    def __init__(self, whisper, features: WhisperFeatureExtractor) -> None:
        super().__init__()
        self.model, self.hop = whisper.model, features.hop_length
        self.window = torch.hann_window(features.n_fft)
        self.filters = torch.tensor(features.mel_filters.T, dtype=torch.float32)

    def forward(self, audio):
        spectrum = torch.stft(audio, len(self.window), self.hop, window=self.window, return_complex=True)
        mel = (self.filters @ spectrum[:, :-1].abs() ** 2).clamp(min=1e-10).log10()
        x = self.model.encoder((mel.maximum(mel.max() - 8)[None] + 4) / 4).last_hidden_state
        return [
            part for layer in self.model.decoder.layers for part in keys_and_values(layer.encoder_attn, x)
        ]


class Decoder(torch.nn.Module):
    """From one token to the next one's logits. `present` is `past` with this token's keys and values."""

    def __init__(self, whisper) -> None:
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, token, position, heard, past):
        x = (self.decoder.embed_tokens(token) + self.decoder.embed_positions.weight[position])[None]
        present = []
        for number, layer in enumerate(self.decoder.layers):
            own = slice(2 * number, 2 * number + 2)
            normed = layer.self_attn_layer_norm(x)
            new = keys_and_values(layer.self_attn, normed)
            present += [torch.cat(parts, dim=2) for parts in zip(past[own], new, strict=True)]
            x = x + attend(layer.self_attn, normed, *present[own])
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *heard[own])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return {"logits": self.head(self.decoder.layer_norm(x)), "present": present}


def compile_whisper(whisper, features: WhisperFeatureExtractor) -> tuple[tw.Model, tw.Model]:
    config, count = whisper.config, whisper.config.decoder_attention_heads

    def cache(length: int) -> list[torch.Tensor]:
        return [
            torch.zeros(1, count, length, config.d_model // count) for _ in range(2 * config.decoder_layers)
        ]

    heard, past = cache(config.max_source_positions), cache(3)
    length = torch.export.Dim("length", min=0, max=config.max_target_positions)
    step = torch.export.export(
        Decoder(whisper).eval(),
        (torch.tensor([0]), torch.tensor([3]), heard, past),
        dynamic_shapes=(None, None, [None] * len(heard), [{2: length}] * len(past)),
    )
    decoder = tw.compile(step, state={"present.*": "past_*"})
    return tw.compile(Encoder(whisper, features), example_inputs=(torch.zeros(features.n_samples),)), decoder


def compile_pretrained(name: str) -> tuple[tw.Model, tw.Model]:
    whisper = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    return compile_whisper(whisper, WhisperFeatureExtractor.from_pretrained(name))
