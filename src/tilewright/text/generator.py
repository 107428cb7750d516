"""`Generator`: text in, text out."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from time import perf_counter
from typing import Any, TypeAlias, Unpack

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.symbolic import bounds
from tilewright.files.checkpoints import require_text_extra
from tilewright.runtime.batch import Batch
from tilewright.text.opening import open_model
from tilewright.text.options import Keywords, Options, checked
from tilewright.text.reader import Reader
from tilewright.text.reply import Reply
from tilewright.text.spelling import Spelling

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


@dataclass
class Statistics:
    """Of one call, over all its prompts. The time that a stream's reader takes is not counted."""

    prompt_tokens: int = 0
    reused_tokens: int = 0
    """Those of the prompts that were not computed again."""
    new_tokens: int = 0
    """With the end tokens."""
    decoded_tokens: int = 0
    """All new ones but the first of each answer, which the prompt gives."""
    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0
    endings: tuple[str | None, ...] = ()
    """For each prompt "end", "stop", "max_tokens" or "context"; `None` for a stream that is not over."""

    @property
    def prefill_tokens_per_second(self) -> float:
        computed = self.prompt_tokens - self.reused_tokens
        return computed / self.prefill_seconds if self.prefill_seconds else 0.0

    @property
    def tokens_per_second(self) -> float:
        return self.decoded_tokens / self.decode_seconds if self.decode_seconds else 0.0


class Generator:
    """A language model with its tokenizer, from a hub name, a folder, a `.gguf` file or a `.twm` file.

    A prompt is text, which is taken as it is, or a list of chat messages. Calls may come from several
    threads, and streams may be interleaved or dropped. `progress` is told, in a line, when a compile starts.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        precision: str | None = None,
        target: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> None:
        require_text_extra("tokenizers", "jinja2")
        from tokenizers import Tokenizer

        self.model = open_model(source, precision, target, device, threads, progress or (lambda _: None))
        program = self.model.program
        assert program.vocabulary
        self._vocabulary = program.vocabulary
        self.tokenizer = Tokenizer.from_buffer(program.vocabulary.tokenizer)
        self.chat_template = program.vocabulary.chat_template
        self.context = int(bounds(program.inputs["input_ids"].shape[1])[1])
        """The most tokens in a prompt and its answer together."""
        self.statistics = Statistics()
        """Of the call that started last."""
        self._spelling = Spelling(self.tokenizer)
        self._idle: deque[Reader] = deque(maxlen=1)

    def generate(self, prompt: Prompt, **options: Unpack[Keywords]) -> str:
        """The new text. The choice is greedy unless an option asks for sampling."""
        return "".join(self.stream(prompt, **options))

    def stream(self, prompt: Prompt, **options: Unpack[Keywords]) -> Iterator[str]:
        """The text of `generate`, in pieces as it is made."""
        reply = self._reply(prompt, checked(options))
        self.statistics = Statistics(endings=(reply.ending,))
        return self._stream(reply, self.statistics)

    def generate_all(
        self, prompts: Iterable[Prompt], *, batch_size: int = 16, **options: Unpack[Keywords]
    ) -> list[str]:
        """What `generate` gives for each prompt. Up to `batch_size` of them take each step together."""
        if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
            raise Error("generate_all takes a list of prompts: for a single one, use generate")
        if isinstance(batch_size, bool) or not isinstance(batch_size, Integral) or int(batch_size) < 1:
            raise Error(f"batch_size must be a whole number of 1 or more, not {batch_size!r}")
        chosen, replies = checked(options), []
        for number, prompt in enumerate(prompts):
            try:
                replies.append(self._reply(prompt, chosen))
            except Error as reason:
                raise Error(f"prompt {number}: {reason}") from None
        self.statistics = statistics = Statistics()
        most_rows = bounds(self.model.program.inputs["input_ids"].shape[0])[1]
        with self._reader() as reader:
            self._answer_all(reader, replies, int(min(batch_size, len(replies), most_rows)), statistics)
        statistics.endings = tuple(reply.ending for reply in replies)
        return [reply.text for reply in replies]

    def save(self, path: str | os.PathLike[str]) -> None:
        """One `.twm` file, with the tokenizer and the chat template."""
        self.model.save(path)

    def __repr__(self) -> str:
        return f"<Generator for {self.model.program.target}, with a context of {self.context}>"

    def _reply(self, prompt: Prompt, options: Options) -> Reply:
        if not isinstance(prompt, str | list | tuple):
            raise Error(f"a prompt is text or a list of chat messages, not a {type(prompt).__name__}")
        if is_chat := not isinstance(prompt, str):
            from tilewright.text.chat import render

            prompt = render(self._vocabulary, prompt, options.template_variables or {}) if prompt else ""
        try:
            str(prompt).encode()
        except UnicodeEncodeError as failure:
            raise Error(
                f"the prompt is not valid Unicode: it has {failure.object[failure.start]!r}"
            ) from None
        tokens = self.tokenizer.encode(prompt, add_special_tokens=not is_chat).ids if prompt else []
        if not tokens:
            raise Error("the prompt is empty: give some text to continue, or a chat message")
        if len(tokens) >= self.context:
            raise Error(
                f"the prompt has {len(tokens)} tokens, and the model's context holds {self.context} "
                "with the answer: shorten it"
            )
        if (id := max(tokens)) >= bounds(self.model.program.outputs[0][1].shape[-1])[1]:
            raise Error(f"the model has no weights for the prompt's token {self.tokenizer.id_to_token(id)!r}")
        return Reply(tokens, is_chat, options, self._spelling, {*self._vocabulary.end_ids}, self.context)

    @contextmanager
    def _reader(self) -> Iterator[Reader]:
        """A call has its reader to itself, and leaves it for the next. One that finds none makes its own."""
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = Reader(self.model)
        try:
            yield reader
        finally:
            self._idle.append(reader)

    def _stream(self, reply: Reply, statistics: Statistics) -> Iterator[str]:
        with self._reader() as reader:
            while not reply.ending:
                if reply.tokens:
                    [piece] = _decode(lambda ids: reader.read(ids)[None], [reply], statistics)
                else:
                    piece = _prefill(reader, reply, statistics)
                statistics.endings = (reply.ending,)
                if piece:
                    yield piece

    def _answer_all(self, reader: Reader, replies: list[Reply], rows: int, statistics: Statistics) -> None:
        """The longest prompts go first, so that the batch seldom has to move its rows for a later one."""
        waiting = sorted((each for each in replies if not each.ending), key=lambda each: len(each.prompt))
        batch, running = Batch(self.model, rows, self.context), list[Reply]()
        while waiting or running:
            if waiting and len(running) < rows:
                _prefill(reader, reply := waiting.pop(), statistics)
                if not reply.ending:
                    batch.add(reader.session)
                    running.append(reply)
                continue
            _decode(lambda ids: batch(reader.ids(ids)), running, statistics)
            for row in reversed(range(len(running))):
                if running[row].ending:
                    batch.remove(row)
                    running[row] = running[-1]
                    running.pop()


def _prefill(reader: Reader, reply: Reply, statistics: Statistics) -> str:
    start, reused = perf_counter(), reader.rewind_for(reply.prompt)
    piece = reply.advance(reader.read(reply.prompt[reused:]))
    statistics.prompt_tokens += len(reply.prompt)
    statistics.reused_tokens += reused
    statistics.new_tokens += 1
    statistics.prefill_seconds += perf_counter() - start
    return piece


def _decode(step: Callable[[list[int]], Array], replies: list[Reply], statistics: Statistics) -> list[str]:
    start = perf_counter()
    logits = step([reply.tokens[-1] for reply in replies])
    pieces = [reply.advance(row) for reply, row in zip(replies, logits, strict=True)]
    statistics.new_tokens += len(replies)
    statistics.decoded_tokens += len(replies)
    statistics.decode_seconds += perf_counter() - start
    return pieces
