import json

import pytest
from support.tiny_chat import TEMPLATE, byte_tokenizer, write_folder
from tokenizers import Tokenizer

import tilewright as tw
from tilewright.runtime.program import Vocabulary
from tilewright.text.chat import render
from tilewright.text.gguf_vocabulary import read_metadata
from tilewright.text.opening import read_vocabulary
from tilewright.text.spelling import Pieces, Spelling
from tilewright.text.tokenizer_parts import SPLITS, byte_level

TEXT = "the naïve  fox's 1234 日本語 🦊\n<|end|> dog"
PIECES = ["<unk>", "<s>", "</s>", "<end_of_turn>", "<b>", "▁", "a", "b", "c", "bc", "ab", "▁a", "▁abc"]


def from_gguf(**own):
    vocabulary = read_metadata({f"tokenizer.ggml.{key}": value for key, value in own.items()})
    return vocabulary, Tokenizer.from_buffer(vocabulary.tokenizer)


def sentence_piece(**own):
    tokens = PIECES + [f"<0x{byte:02X}>" for byte in range(256)]
    kinds, scores = [2, 3, 3, 4, 4] + [1] * 8 + [6] * 256, [-float(n) for n in range(len(tokens))]
    return from_gguf(model="llama", tokens=tokens, token_type=kinds, scores=scores, **own)


def streamed(tokenizer, ids, starts_text):
    spelling, pieces = Spelling(tokenizer), Pieces(())
    return [pieces.add(spelling(id, starts_text and not n), n == len(ids) - 1) for n, id in enumerate(ids)]


def test_sentence_piece_merges_by_score_and_falls_back_to_bytes():
    vocabulary, tokenizer = sentence_piece()
    wanted = ["<s>", "▁abc", "▁", "ab", "<b>", "▁", "<0xC3>", "<0xA9>"]
    assert tokenizer.encode("abc ab<b>é").tokens == wanted and vocabulary.end_ids == (2, 3)
    _, bare = sentence_piece(add_space_prefix=False, add_bos_token=False, add_eos_token=True)
    assert bare.encode("abc").tokens == ["a", "bc", "</s>"]


def test_sentence_piece_keeps_a_leading_space_but_at_the_start_of_a_text():
    _, tokenizer = sentence_piece()
    ids = tokenizer.encode("abc aé", add_special_tokens=False).ids
    assert streamed(tokenizer, ids, False) == [" abc", " a", "", "é"]
    assert streamed(tokenizer, ids, True) == ["abc", " a", "", "é"]


def test_byte_level_pieces_are_whole_characters():
    tokenizer = byte_tokenizer()
    assert "".join(streamed(tokenizer, [*tokenizer.encode(TEXT).ids, 999], True)) == TEXT.replace(
        "<|end|>", ""
    )


def test_byte_level_from_gguf_equals_its_source():
    model = json.loads((source := byte_tokenizer()).to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    own = {"model": "gpt2", "tokens": tokens, "merges": [" ".join(pair) for pair in model["merges"]]}
    own |= {"token_type": [3] * 3 + [1] * (len(tokens) - 3), "bos_token_id": 0, "eot_token_id": 7}
    vocabulary, tokenizer = from_gguf(**own, pre="gpt-2", add_bos_token=True)
    assert tokenizer.encode(TEXT).ids == source.encode(TEXT).ids and vocabulary.end_ids == (1, 2, 7)
    assert [from_gguf(**own, pre=pre)[1].encode("a").ids[0] == 0 for pre in ("llama-bpe", "qwen2")] == [1, 0]
    with pytest.raises(tw.Error, match="pre-tokenizer 'viking'"):
        from_gguf(**own, pre="viking")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpt-2", "McCoy|'|S| 1234|.|\n"),
        ("smollm", "McCoy|'|S| |1|2|3|4|.|\n"),
        ("llama-bpe", "McCoy|'S| |123|4|.\n"),
        ("qwen2", "McCoy|'S| |1|2|3|4|.\n"),
        ("tekken", "Mc|Coy|'S| |1|2|3|4|.\n"),
        ("gpt-4o", "Mc|Coy'S| |123|4|.\n"),
    ],
)
def test_each_pre_tokenizer_cuts_its_own_words(name, words):
    text, cutter = words.replace("|", ""), byte_level(byte_tokenizer().model, SPLITS[name]).pre_tokenizer
    assert "|".join(text[start:end] for _, (start, end) in cutter.pre_tokenize_str(text)) == words


def test_a_folder_may_have_only_merges_and_named_templates(tmp_path):
    (write_folder(tmp_path) / "tokenizer.json").unlink()
    with pytest.raises(tw.Error, match="has no tokenizer"):
        read_vocabulary(tmp_path)
    (source := byte_tokenizer()).model.save(str(tmp_path))
    (tmp_path / "merges.txt").write_bytes((tmp_path / "merges.txt").read_bytes().replace(b"\n", b"\r\n"))
    templates = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": TEMPLATE}]
    settings = {"bos_token": "<s>", "add_bos_token": True, "additional_special_tokens": ["<|end|>"]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": templates}))
    vocabulary = read_vocabulary(tmp_path)
    assert Tokenizer.from_buffer(vocabulary.tokenizer).encode(TEXT).ids == source.encode(TEXT).ids
    assert (vocabulary.chat_template, vocabulary.end_ids) == (TEMPLATE, (1, 2))
    (tmp_path / "chat_template.jinja").write_text("newer")
    assert read_vocabulary(tmp_path).chat_template == "newer"
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(tw.Error, match="cannot read the tokenizer"):
        read_vocabulary(tmp_path)


def rendered(template, **variables):
    return render(
        Vocabulary(b"", (), {"eos_token": "E"}, template), [{"role": "user", "content": "<é>"}], variables
    )


def test_a_template_has_what_transformers_offers():
    template = (
        "{% for m in messages * 2 %}\n  {% generation %}{{ m | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}{{ eos_token }}{{ strftime_now('%%') }}{{ tools is none }}{{ think }}"
    )
    assert rendered(template, think=1) == '{"role": "user", "content": "<é>"}E%True1'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "template failed"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_template_fails_with_our_error(template, message):
    with pytest.raises(tw.Error, match=message):
        rendered(template)
