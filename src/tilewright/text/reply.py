"""One prompt's answer, from logits to text."""

from collections.abc import Sequence, Set

from tilewright.base.dtypes import Array
from tilewright.text.options import Options
from tilewright.text.sampling import Sampler
from tilewright.text.spelling import Pieces, Spelling


class Reply:
    def __init__(
        self,
        prompt: Sequence[int],
        is_chat: bool,
        options: Options,
        spelling: Spelling,
        end_ids: Set[int],
        context: int,
    ) -> None:
        self.prompt, self._spelling = prompt, spelling
        self._sampler, self._pieces = Sampler(options, prompt), Pieces(options.stop)
        self._end_ids = {*end_ids, *(spelling.special[s] for s in options.stop if s in spelling.special)}
        self._max_tokens, self._room = options.max_tokens, context - len(prompt)
        self._starts_text = is_chat or spelling.silent.issuperset(prompt)
        self.tokens: list[int] = []
        self.text = ""
        self.ending = "max_tokens" if options.max_tokens == 0 else None
        """Why it is over: "end", "stop", "max_tokens" or "context"."""

    def advance(self, logits: Array) -> str:
        """Chooses one more token, and gives the text that is now certain."""
        self.tokens.append(token := self._sampler(logits))
        data = b""
        if token in self._end_ids:
            self.ending = "end"
        else:
            data = self._spelling(token, self._starts_text)
            self._starts_text &= token in self._spelling.silent
            self.ending = {self._room: "context", self._max_tokens: "max_tokens"}.get(len(self.tokens))
        piece = self._pieces.add(data, self.ending is not None)
        if self._pieces.has_stopped:
            self.ending = "stop"
        self.text += piece
        return piece
