"""The tokenizer, chat template and end tokens of a Hugging Face folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models

from tilewright.base.errors import Error
from tilewright.files.checkpoints import CONFIG, read_json
from tilewright.files.git_lfs import refuse_lfs_pointer
from tilewright.runtime.program import Vocabulary
from tilewright.text import tokenizer_parts as parts

_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
_END_OF_TEXT = "<|endoftext|>"


def read_folder(folder: Path) -> Vocabulary:
    def document(name: str) -> dict[str, Any]:
        return read_json(folder / name) if (folder / name).exists() else {}

    config, settings = document(CONFIG), document("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= document("special_tokens_map.json")
    is_whole = (folder / "tokenizer.json").exists()
    tokenizer = _from_json(folder / "tokenizer.json") if is_whole else _from_merges(folder, config, settings)
    if tokenizer.token_to_id(_END_OF_TEXT) is not None and config.get("model_type") == "gpt2":
        settings = dict.fromkeys(["bos_token", "eos_token", "unk_token"], _END_OF_TEXT) | settings
    special = _special_tokens(settings)
    _add_tokens(tokenizer, settings, document("added_tokens.json"), special)
    if not is_whole and settings.get("add_bos_token"):
        parts.surround(tokenizer, special.get("bos_token"), None)

    ends = [tokenizer.token_to_id(special["eos_token"])] if "eos_token" in special else []
    for each in (document("generation_config.json"), config, config.get("text_config") or {}):
        ends += ids if isinstance(ids := each.get("eos_token_id"), list) else [ids]
    template = document("chat_template.json").get("chat_template") or settings.get("chat_template")
    if (file := folder / "chat_template.jinja").exists():
        template = file.read_text("utf-8-sig")
    return parts.vocabulary(tokenizer, ends, special, _default_template(template))


def _from_json(path: Path) -> Tokenizer:
    refuse_lfs_pointer(path)
    tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _from_merges(folder: Path, config: Mapping[str, Any], settings: Mapping[str, Any]) -> Tokenizer:
    if not (folder / "vocab.json").exists() or not (folder / "merges.txt").exists():
        raise Error(f"'{folder}' has no tokenizer: it needs tokenizer.json, or vocab.json and merges.txt")
    lines = (folder / "merges.txt").read_text("utf-8-sig").splitlines()
    merges = [parts.pair(line.strip()) for line in lines if line.strip() and not line.startswith("#version")]
    is_qwen = str(settings.get("tokenizer_class") or config.get("model_type")).lower().startswith("qwen")
    return parts.byte_level(
        models.BPE(read_json(folder / "vocab.json"), merges),
        parts.SPLITS["qwen2" if is_qwen else "gpt-2"],
        bool(settings.get("add_prefix_space")),
    )


def _special_tokens(settings: Mapping[str, Any]) -> dict[str, str]:
    extra = settings.get("extra_special_tokens")
    named = {**settings, **(extra if isinstance(extra, dict) else {})}
    texts = {name: _text(token) for name, token in named.items() if name.endswith("_token")}
    return {name: text for name, text in texts.items() if isinstance(text, str) and text}


def _text(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _add_tokens(
    tokenizer: Tokenizer, settings: Mapping[str, Any], added: Mapping[str, int], special: Mapping[str, str]
) -> None:
    """Those that only the other files name. A new token takes the next id, so they go in order."""
    lists = [settings.get(name) for name in ("additional_special_tokens", "extra_special_tokens")]
    named = [*special.values(), *(_text(token) for each in lists if isinstance(each, list) for token in each)]
    records: dict[int, Any] = {id: {"content": text, "special": text in named} for text, id in added.items()}
    records |= {int(id): record for id, record in settings.get("added_tokens_decoder", {}).items()}
    present = tokenizer.get_added_tokens_decoder()
    tokenizer.add_tokens(
        [
            AddedToken(record["content"], **{flag: record[flag] for flag in _FLAGS if flag in record})
            for id, record in sorted(records.items())
            if "normalized" in record or id not in present
        ]
    )
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_special_tokens([text for text in named if text not in known])


def _default_template(template: Any) -> str | None:
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}
    return (template.get("default") if isinstance(template, dict) else template) or None
