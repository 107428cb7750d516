"""Export a language model from transformers as one graph with its cache, and decode with it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
STATE = {"present.*": "past.*"}


def export_with_cache(model, path: Path) -> None:
    """The graph takes `past.N.key` and `past.N.value` for each layer, and gives them back longer."""
    import torch
    from transformers import DynamicCache

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = DynamicCache(config=model.config)
            for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            result = self.model(
                input_ids, attention_mask, position_ids, past_key_values=cache, use_cache=True
            )
            return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    config = model.config
    names = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in names]
    ids, mask, positions = (torch.ones(2, length, dtype=torch.int64) for length in (3, 8, 3))
    new = {0: "batch", 1: "seq"}
    torch.onnx.export(
        Flat().eval(),
        (ids, mask, positions, past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, [{0: "batch", 2: "past"}] * len(names)),
        dynamo=True,
        verbose=False,
    )


def export_pretrained(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    export_with_cache(AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32), path)


def step_inputs(ids: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    """`mask` covers the earlier tokens too. Rows are padded on the left."""
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)[:, -ids.shape[1] :]
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}


def greedy_tokens(session, ids: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
    """The likeliest next token of each row, for ever."""
    while True:
        tokens = session(**step_inputs(ids, mask))["logits"][:, -1].argmax(axis=-1)
        yield tokens
        ids, mask = tokens[:, None], np.concatenate([mask, np.ones_like(mask[:, :1])], axis=1)
