"""Build a causal language model from its configuration and weights: a GGUF file or a Hugging Face folder."""

from tilewright.frontend.language.importer import import_language_model

__all__ = ["import_language_model"]
