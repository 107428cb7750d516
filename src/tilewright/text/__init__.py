"""Text from language models: tokenizers, chat templates, sampling and the loop around a session."""
