import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.tiny_chat import CONTEXT, write_folder, write_weights

import tilewright as tw
from tilewright.cli import main
from tilewright.runtime import twm
from tilewright.text import model_cache, reader

CHAT = [{"role": "user", "content": "the lazy dog"}]
PROMPTS = [
    "the quick",
    "a",
    CHAT,
    "brown fox jumps over 12 lazy dogs " * 2,
    "日本",
    "over the",
    "x y z",
    "café",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("my modèl"))


@pytest.fixture(scope="module")
def llm(folder):
    return tw.Generator(folder)


@pytest.fixture(scope="module")
def saved(llm, tmp_path_factory):
    llm.save(path := tmp_path_factory.mktemp("saved") / "tiny.twm")
    return path


def plain_greedy(llm, text, count, add_special_tokens=True):
    """With a new session for each token, and the tokenizer's own decoding."""
    prompt, new = llm.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids, []
    while len(new) < count and not {1, 2} & {*new}:
        new.append(int(llm.model.session()(np.array([prompt + new]))[0].argmax()))
    return llm.tokenizer.decode(new)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("prompt", ["the quick", "日本", " fox\n"])
def test_the_default_is_greedy(llm, prompt):
    assert llm.generate(prompt, max_tokens=30) == plain_greedy(llm, prompt, 30) != ""


def test_a_chat_has_one_bos_and_computes_only_its_new_tokens(llm):
    text = "<s>u:the lazy dog<|end|>a:"
    assert llm.generate(CHAT, max_tokens=8) == plain_greedy(llm, text, 8, add_special_tokens=False)
    count = len(llm.tokenizer.encode(text, add_special_tokens=False))
    assert llm.statistics.prompt_tokens == count
    more = [*CHAT, {"role": "assistant", "content": "fox"}, {"role": "user", "content": "why"}]
    assert llm.generate(more, max_tokens=8) == plain_greedy(llm, f"{text}fox<|end|>u:why<|end|>a:", 8, False)
    assert llm.statistics.reused_tokens >= count


def test_a_long_prompt_is_read_in_chunks(llm, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK", 7)
    assert llm.generate(f"!{PROMPTS[3]}", max_tokens=6) == plain_greedy(llm, f"!{PROMPTS[3]}", 6)


def test_a_stop_string_ends_the_stream_unseen(llm):
    whole = llm.generate("the quick", max_tokens=40)
    for start in range(0, len(whole) - 4, 3):
        stop = whole[start : start + 4]
        pieces = list(llm.stream("the quick", max_tokens=40, stop=["never", stop]))
        assert "".join(pieces) == whole[: whole.index(stop)] and llm.statistics.endings == ("stop",)


def test_a_seed_repeats_and_options_take_effect(llm):
    def text(**options):
        return llm.generate("the", max_tokens=40, **options)

    assert text(temperature=1, seed=1) == text(temperature=1, seed=1) != text(temperature=1, seed=2)
    assert text(top_k=1) == text(top_p=1e-6) == text(min_p=1) == text(temperature=1e-300) == text()
    assert text(top_k=50, seed=1) != text() != text(repetition_penalty=5)
    assert text(temperature=0, top_k=50) == text() and llm.generate("the", max_tokens=0) == ""


@pytest.mark.parametrize("batch_size", [1, 3, 16])
@pytest.mark.parametrize(
    "options", [{"max_tokens": 20}, {"temperature": 1.5, "seed": 3, "stop": ["e", "A"]}, {}]
)
def test_a_batch_gives_what_each_prompt_gives_alone(llm, batch_size, options):
    alone = [llm.generate(prompt, **options) for prompt in PROMPTS]
    assert llm.generate_all(iter(PROMPTS), batch_size=batch_size, **options) == alone
    assert llm.generate_all([]) == []


def test_end_tokens_and_the_context_end_an_answer(llm):
    endings = set()
    for seed in range(12):
        llm.generate("the", temperature=50, seed=seed)
        done = llm.statistics
        endings |= {*done.endings}
        assert done.prompt_tokens + done.new_tokens == CONTEXT or done.endings == ("end",)
    assert endings == {"end", "context"} and llm.context == CONTEXT


def test_interleaved_and_dropped_streams_and_threads(llm):
    wanted = [llm.generate(prompt, max_tokens=20) for prompt in PROMPTS]
    streams, texts = [llm.stream(prompt, max_tokens=20) for prompt in PROMPTS], [""] * len(PROMPTS)
    for _ in range(20):
        next(llm.stream("the quick brown"), "")
        texts = [text + next(stream, "") for text, stream in zip(texts, streams, strict=True)]
    assert texts == wanted
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda prompt: llm.generate(prompt, max_tokens=20), PROMPTS)) == wanted


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "empty"),
        ([], {}, "empty"),
        ("#" * CONTEXT, {}, f"has {CONTEXT + 1} tokens.*holds {CONTEXT}"),
        ("a\ud800", {}, "Unicode"),
        (b"a", {}, "not a bytes"),
        (["a", "b"], {}, "generate_all"),
        ("a", {"max_tokens": -1}, "max_tokens"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"top_k": 1.5}, "top_k"),
        ("a", {"top_p": 2}, "top_p"),
        ("a", {"repetition_penalty": 0}, "repetition_penalty"),
        ("a", {"seed": "1"}, "seed"),
        ("a", {"stop": [""]}, "stop"),
        ("a", {"max_new_tokens": 1}, "no option 'max_new_tokens'"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(llm, prompt, options, message):
    with pytest.raises(tw.Error, match=message):
        llm.stream(prompt, **options)


def test_a_saved_generator_is_a_model_too(llm, saved, tmp_path):
    assert tw.Generator(saved).generate(CHAT, max_tokens=9) == llm.generate(CHAT, max_tokens=9)
    twm.save(replace(tw.load(saved).program, vocabulary=None), bare := tmp_path / "bare.twm")
    with pytest.raises(tw.Error, match="has no tokenizer"):
        tw.Generator(bare)
    with pytest.raises(tw.Error, match="compiled already"):
        tw.Generator(saved, precision="w8")


def test_saving_spares_the_folder(llm, folder):
    with pytest.raises(tw.Error, match="compiling this model reads"):
        llm.save(folder / "model.safetensors")


def test_a_second_start_compiles_nothing_until_a_file_changes(llm, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    copy, wanted = shutil.copytree(folder, tmp_path / "model"), llm.generate(CHAT, max_tokens=9)

    def start():
        lines = []
        return tw.Generator(copy, progress=lines.append).generate(CHAT, max_tokens=9) == wanted, len(lines)

    assert [start(), start()] == [(True, 1), (True, 0)]
    program = (
        f"import sys, tilewright as tw; tw.Generator(sys.argv[1]).generate({CHAT}, max_tokens=2);"
        "assert not {'xdsl', 'onnx', 'gguf', 'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, copy], check=True)
    [entry] = (tmp_path / "cache").rglob("*.twm")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [start(), start()] == [(True, 1), (True, 0)]
    monkeypatch.setattr(model_cache, "MOST_BYTES", entry.stat().st_size * 3 // 2)
    before = (copy / "model.safetensors").stat()
    write_weights(copy, seed=1)
    os.utime(copy / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [start(), start()] == [(False, 1), (False, 0)]
    assert not entry.exists()


def test_a_cache_that_cannot_be_written_is_no_error(llm, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "file" / "cache"))
    assert model_cache.cached([], [], None, lambda: llm.model.program) is llm.model.program


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        assert exit.value.code == status
        return capsys.readouterr()

    return run


def shown(text):
    is_control = {*range(32), *range(127, 160)} - {9, 10, 13}
    return "".join(f"\\x{ord(c):02x}" if ord(c) in is_control else c for c in text) + "\n"


def test_the_command_answers(llm, folder, command, tmp_path):
    command("compile", folder, "-o", path := tmp_path / "tiny.twm")
    out, err = command("generate", path, "--max-tokens", 40, CHAT[0]["content"])
    assert out == shown(llm.generate(CHAT, max_tokens=40)) and "tokens a second" in err
    out, _ = command("generate", path, "--raw", "--top-p", 0.9, "--seed", 4, "--stop", "Z", "--", "--the")
    assert out == shown(llm.generate("--the", top_p=0.9, seed=4, stop="Z"))
    assert "top_p must be" in command("generate", path, "a", "--top-p", 3, status=2).err


def test_the_command_chats(llm, saved, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\r\n\ntwo"))
    messages, wanted = [{"role": "system", "content": "be"}], ""
    for turn in ("one", "two"):
        messages.append({"role": "user", "content": turn})
        messages.append({"role": "assistant", "content": llm.generate(messages, max_tokens=6)})
        wanted += shown(messages[-1]["content"])
    assert command("generate", saved, "--system", "be", "--max-tokens", 6).out == wanted
