"""Chat templates. They come from a model's files, so they run in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tilewright.base.errors import Error
from tilewright.runtime.program import Vocabulary


class _GenerationTag(Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def render(vocabulary: Vocabulary, messages: Sequence[Any], variables: Mapping[str, Any]) -> str:
    """The text of a chat, up to where the assistant's answer starts."""
    for number, message in enumerate(messages):
        if not (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and (isinstance(message.get("content"), str | list) or message.get("tool_calls"))
        ):
            raise Error(
                f"message {number} of the chat must be such as {{'role': 'user', 'content': 'Hello'}}; "
                "for several prompts, use generate_all"
            )
    if vocabulary.chat_template is None:
        raise Error("the model has no chat template: give the prompt as text")
    usual = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compiled(vocabulary.chat_template).render({**vocabulary.special_tokens, **usual, **variables})
    except Exception as failure:  # A template is a program, and may fail in any way.
        raise Error(f"the model's chat template failed: {str(failure) or type(failure).__name__}") from None


@lru_cache(8)
def _compiled(source: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    return sandbox.from_string(source, {"raise_exception": _refuse, "strftime_now": _now})


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(format: str) -> str:
    return datetime.now().strftime(format)
