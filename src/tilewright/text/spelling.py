"""Tokens to text, a token at a time."""

import codecs
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_SHOWN = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _SHOWN} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(0x100)} - {*_SHOWN}))
}
"""Byte-level BPE writes a visible byte as itself, and the others as the letters from U+0100 on."""
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class Spelling:
    """The bytes of each token. A tokenizer gives only whole text, and a token may be half a letter."""

    def __init__(self, tokenizer: "Tokenizer") -> None:
        self._tokenizer, self._added = tokenizer, tokenizer.get_added_tokens_decoder()
        self._decode = tokenizer.decoder.decode if tokenizer.decoder else " ".join
        self._is_byte_level = self._decode(["Ã", "©"]) == "é"
        self._has_byte_tokens = self._decode(["<0x41>"]) == "A"
        self.special = {token.content: id for id, token in self._added.items() if token.special}
        self.silent = frozenset(self.special.values())

    def __call__(self, id: int, starts_text: bool) -> bytes:
        """SentencePiece drops the space before a text's first word. A model may have ids with no token."""
        if id in self.silent or (token := self._tokenizer.id_to_token(id)) is None:
            return b""
        if self._is_byte_level:
            is_spelled = id not in self._added and all(letter in _BYTE_OF for letter in token)
            return bytes(_BYTE_OF[letter] for letter in token) if is_spelled else str.encode(token)
        if self._has_byte_tokens and (byte := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(byte[1])
        return str.encode(self._decode([token]) if starts_text else self._decode(["a", token])[1:])


class Pieces:
    """It holds back half a character, and whatever may still become a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.has_stopped = False

    def add(self, data: bytes, is_last: bool) -> str:
        text = self._held + self._decoder.decode(data, is_last)
        if found := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.has_stopped = True
            return text[: min(found)]
        open_ends = (n for n in range(len(text)) if any(stop.startswith(text[n:]) for stop in self._stops))
        end = len(text) if is_last else next(open_ends, len(text))
        self._held = text[end:]
        return text[:end]
