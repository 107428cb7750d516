"""`tilewright generate`."""

import io
import re
import sys
from collections.abc import Iterator
from typing import Annotated

from tilewright.base.errors import Error, printable
from tilewright.cli import options
from tilewright.cli.options import Option
from tilewright.cli.printing import echo, note
from tilewright.system import HOST
from tilewright.text.generator import Generator, Prompt
from tilewright.text.options import Keywords, checked

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
"""All but tabs and line ends."""


def generate(
    source: Annotated[str, Option(metavar="MODEL", help="A hub name, a folder, a .gguf or a .twm file.")],
    prompt: Annotated[
        str | None, Option(metavar="PROMPT", help="Without one, each line of stdin is a turn of a chat.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the text as it is, with no chat template.")] = False,
    system: Annotated[str | None, Option("--system", metavar="TEXT", help="A system message.")] = None,
    max_tokens: Annotated[
        int | None, Option("--max-tokens", metavar="N", help="The most new tokens in an answer.")
    ] = None,
    temperature: Annotated[
        float | None, Option("--temperature", metavar="T", help="Sample at this temperature; 0 is greedy.")
    ] = None,
    top_k: Annotated[
        int | None, Option("--top-k", metavar="K", help="Sample among the K likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None, Option("--top-p", metavar="P", help="Sample among the likeliest that add up to P.")
    ] = None,
    min_p: Annotated[
        float | None, Option("--min-p", metavar="P", help="Sample among those P times as likely as the best.")
    ] = None,
    repetition_penalty: Annotated[
        float | None,
        Option("--repetition-penalty", metavar="R", help="Above 1, tokens that have occurred are rarer."),
    ] = None,
    seed: Annotated[int | None, Option("--seed", metavar="N", help="Makes sampling repeatable.")] = None,
    stop: Annotated[
        list[str] | None, Option("--stop", metavar="TEXT", help="End an answer before this. Repeatable.")
    ] = None,
    precision: options.Precision = None,
    target: options.Target = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Answer a prompt with a language model, or chat with it."""
    keywords = Keywords(
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
        stop=stop,
    )
    checked(keywords)  # Before a download or a compile.
    if prompt == "":
        raise Error("the prompt is empty: give some text, or leave it out for a chat")
    if raw and system is not None:
        raise Error("--raw text has no system message: leave out one of the two")
    llm = Generator(source, precision=precision, target=target, device=device, threads=threads, progress=note)
    if llm.chat_template is None and system is not None:
        raise Error("the model has no chat template, so it takes no system message: leave out --system")
    if llm.chat_template is None and prompt is None and not raw:
        note("the model has no chat template, so each line is continued by itself")

    messages = [] if system is None else [{"role": "system", "content": system}]
    for text in _lines() if prompt is None else [prompt]:
        if raw or llm.chat_template is None:
            _answer(llm, text, keywords)
        else:
            messages.append({"role": "user", "content": text})
            messages.append({"role": "assistant", "content": _answer(llm, messages, keywords)})


def _lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        # The generator then says what is wrong.
        sys.stdin.reconfigure(encoding=HOST.stream_encoding, errors="surrogateescape")
    while sys.stdin:
        if is_typed := sys.stdin.isatty():
            echo("> ", end="", err=True)
        if not (line := sys.stdin.readline()):
            echo("", end="\n" * is_typed, err=True)
            return
        if line.strip():
            yield line.rstrip("\r\n").removeprefix("\ufeff")


def _answer(llm: Generator, prompt: Prompt, keywords: Keywords) -> str:
    stream, pieces = llm.stream(prompt, **keywords), []
    try:
        for piece in stream:
            echo(_CONTROLS.sub(lambda control: printable(control[0]), piece), end="")
            pieces.append(piece)
    finally:
        echo("")
    done = llm.statistics
    note(
        f"{done.new_tokens} new tokens at {done.tokens_per_second:.1f} tokens a second; "
        f"{done.prompt_tokens - done.reused_tokens} of the prompt at {done.prefill_tokens_per_second:.1f}"
        + "; the context is full"
        * (done.endings == ("context",))
    )
    return "".join(pieces)
