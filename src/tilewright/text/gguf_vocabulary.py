"""The tokenizer, chat template and end tokens that a GGUF file's metadata describe."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

from tilewright.base.errors import Error
from tilewright.runtime.program import Vocabulary
from tilewright.text import tokenizer_parts as parts

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
SPACE = "▁"
END_TOKENS = frozenset(
    "<|endoftext|> <|end_of_text|> <|eot_id|> <|eom_id|> <|im_end|> <|end|> <end_of_turn> <eos> </s> "  # noqa: SIM905
    "<EOT> _<EOT> <end_of_utterance> <\uff5cend▁of▁sentence\uff5c>".split()
)
"""A file has room for few end tokens, and converters leave out those that llama.cpp knows by name."""
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator"}
"""transformers' names for special tokens, and GGUF's, as it spells them."""
_PREFIX = "tokenizer.ggml."


def read_metadata(metadata: Mapping[str, Any]) -> Vocabulary:
    own = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    if "tokens" not in own:
        raise Error("it has no tokenizer (tokenizer.ggml.tokens)")
    tokens, is_pieces = list(own["tokens"]), own.get("model") == "llama"
    kinds = list(own.get("token_type", [NORMAL] * len(tokens)))
    if is_pieces:
        own = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "add_bos_token": True} | own
    ids = {role: own.get(f"{name}_token_id", -1) for role, name in _ROLES.items()}
    special = {f"{role}_token": tokens[id] for role, id in ids.items() if 0 <= id < len(tokens)}

    if is_pieces:
        tokenizer, adds_bos = _sentence_piece(tokens, kinds, own, special.get("unk_token")), True
    elif own.get("model") == "gpt2":
        if (split := parts.SPLITS.get(name := own.get("pre") or "default")) is None:
            raise Error(f"the pre-tokenizer {name!r} is not supported; these are: {', '.join(parts.SPLITS)}")
        model = models.BPE(_ids_of(tokens), list(map(parts.pair, own["merges"])))
        tokenizer, adds_bos = parts.byte_level(model, split), split.adds_bos
    else:
        raise Error(f"the tokenizer model {own.get('model')!r} is not supported; 'gpt2' and 'llama' are")

    # Among byte-level tokens, a plain `</s>` is a piece of HTML.
    ends = {
        id for id, token in enumerate(tokens) if token in END_TOKENS and (kinds[id] != NORMAL or "|" in token)
    }
    # Phi-3's markers swallow the spaces after them, which GGUF has no way to say.
    strips = is_pieces and metadata.get("general.architecture") == "phi3"
    tokenizer.add_tokens(
        [
            AddedToken(
                token,
                special=kind != USER_DEFINED or id in ends,
                normalized=False,
                rstrip=strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
            )
            for id, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
            if kind in (UNKNOWN, CONTROL, USER_DEFINED) or id in ends
        ]
    )
    first = special.get("bos_token") if own.get("add_bos_token", adds_bos) else None
    parts.surround(tokenizer, first, special.get("eos_token") if own.get("add_eos_token") else None)
    named_ends = [own.get(f"{name}_token_id") for name in ("eos", "eot", "eom")]
    template = metadata.get("tokenizer.chat_template") or None
    return parts.vocabulary(tokenizer, [*ends, *named_ends], special, template)


def _ids_of(tokens: Sequence[str]) -> dict[str, int]:
    return {token: id for id, token in enumerate(tokens)}


def _sentence_piece(
    tokens: Sequence[str], kinds: Sequence[int], own: Mapping[str, Any], unknown: str | None
) -> Tokenizer:
    """It joins the neighbours that make the piece of the best score, so each cut of a piece is a merge."""
    ids, scores = _ids_of(tokens), list(own.get("scores", [0.0] * len(tokens)))
    pieces = [id for id, kind in enumerate(kinds) if kind == NORMAL]
    cuts = [
        (scores[id], cut, len(token), token)
        for id in pieces
        for token in [tokens[id]]
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    # Runs of spaces tie. The leftmost pair then wins, which is the one that has grown the longest.
    merges = [(token[:cut], token[cut:]) for _, cut, _, token in sorted(cuts, reverse=True)]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    adds_space = bool(own.get("add_space_prefix", True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(SPACE)] * adds_space + [normalizers.Replace(" ", SPACE)]
    )
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * adds_space)
    return tokenizer
