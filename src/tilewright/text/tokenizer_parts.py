"""What the tokenizers of folders and of GGUF files are both made of."""

from collections.abc import Iterable
from typing import NamedTuple

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tilewright.runtime.program import Vocabulary


class Split(NamedTuple):
    """How byte-level BPE cuts a text into words, before it merges within each."""

    patterns: tuple[str, ...]
    keeps_known_words: bool = False
    """A word that is a token is taken whole, whatever the merges would make of it."""
    adds_bos: bool = False
    """Where the file does not say."""
    composes: bool = False
    """The text is first put in Unicode's form NFC."""


_ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _words(digits: str) -> tuple[str]:
    return (rf"{_ENDING}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",)


def _words_by_case(digits: str, ending: str = "") -> tuple[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


SPLITS = {
    name: split
    for names, split in [
        ("gpt-2 default phi-2 olmo mpt", Split((_GPT2,))),
        ("smollm starcoder refact minerva-7b", Split((_DIGIT, _GPT2))),
        ("llama-bpe llama3 llama-v3 falcon3", Split(_words(_THREE_DIGITS), True, True)),
        ("dbrx smaug-bpe", Split(_words(_THREE_DIGITS))),
        ("qwen2 deepseek-r1-qwen", Split(_words(_DIGIT), composes=True)),
        ("tekken pixtral", Split(_words_by_case(_DIGIT), True, True)),
        ("gpt-4o", Split(_words_by_case(_THREE_DIGITS, f"{_ENDING}?"))),
    ]
    for name in names.split()
}
"""By the names of GGUF's `tokenizer.ggml.pre`."""


def pair(merge: str) -> tuple[str, str]:
    left, right = merge.split(" ")
    return left, right


def byte_level(model: models.BPE, split: Split, adds_space: bool = False) -> Tokenizer:
    model.ignore_merges = split.keeps_known_words
    tokenizer = Tokenizer(model)
    if split.composes:
        tokenizer.normalizer = normalizers.NFC()
    if split.patterns == (_GPT2,):
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=adds_space)
    else:
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in split.patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def surround(tokenizer: Tokenizer, first: str | None, last: str | None) -> None:
    """A text gets these tokens at its ends. They go by other names, since a template has a syntax."""
    ends = {name: token for name, token in [("first", first), ("last", last)] if token}
    tokenizer.post_processor = processors.TemplateProcessing(
        single=["first"] * bool(first) + ["$A"] + ["last"] * bool(last),
        special_tokens=[
            {"id": name, "ids": [tokenizer.token_to_id(token)], "tokens": [token]}
            for name, token in ends.items()
        ],
    )


def vocabulary(
    tokenizer: Tokenizer, end_ids: Iterable[int | None], special: dict[str, str], template: str | None
) -> Vocabulary:
    if not isinstance(template, str | None):
        raise ValueError("the chat template is not text")
    ends = sorted({int(id) for id in end_ids if id is not None})
    return Vocabulary(tokenizer.to_str().encode(), tuple(ends), special, template)
