"""A GGUF file with a tensor in any format, also one that the `gguf` package does not know."""

from unittest.mock import patch

import gguf
from support.decoders import config_of, write_gguf

from tilewright.frontend.language.gguf_file import read_gguf


def read_back(folder, number, shape, octets):
    """The tensor, as the importer of language models finds it. `octets` has a row for each of its own."""
    with patch.dict(gguf.GGML_QUANT_SIZES, {number: (shape[-1], octets.shape[-1])}):
        tensors = {"token_embd.weight": (octets, number)}
        path = write_gguf(folder / "blocks.gguf", config_of("llama"), tensors=tensors)
    return read_gguf(path)[1].take("embedding", 0, shape)
