"""Every code block of the manual runs, on small models under the names that it uses. What it names exists.

A page's blocks run in order, in one folder and one namespace. A C or MLIR block is a file, which its first
line names and a later command must use. Commands that install, test or measure are only checked.
"""

import ast
import re
import shlex
import shutil
import subprocess
import tomllib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.decoder import decoder
from support.graphs import AVAILABLE
from support.onnx_models import make_model, node, random
from support.tiny_chat import write_folder

from tilewright.cli import main
from tilewright.cli.commands import COMMANDS
from tilewright.cli.passes import read_pipeline

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
NEEDS = {
    # words in an example, and whether what they need is here
    "torch.": find_spec("torch"),
    "jax.": find_spec("jax"),
    "--target vulkan": "vulkan" in AVAILABLE,
    "tilewright export": shutil.which("cc") and shutil.which("make"),
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(path):
    return path.read_text(encoding="utf-8")


def inline_code(page):
    return re.findall(r"`([^`]+)`", BLOCK.sub("", text_of(page)))


@pytest.fixture
def files(tmp_path, tmp_path_factory, monkeypatch):
    """What the examples take for granted. The kernel cache is on, as it is for a user."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path_factory.getbasetemp() / "manual-cache"))
    monkeypatch.delenv("TILEWRIGHT_VERIFY", raising=False)
    shutil.copytree(ROOT / "examples", "examples")
    tokens = {"input_ids": np.array([[3, 1, 2]]), "attention_mask": np.ones((1, 3), np.int64)}
    nodes = [
        node("Mul", "input_ids attention_mask", "kept"),
        node("Gather", "table kept", "last_hidden_state"),
    ]
    shapes = dict.fromkeys(tokens, ("batch_size", "sequence_length"))
    onnx.save(make_model(nodes, tokens, {"table": random(8000, 4)}, shapes=shapes), "bert.onnx")
    np.savez("tokens.npz", **tokens)
    llm, renamed = decoder(), {"ids": "input_ids", "mask": "attention_mask", "positions": "position_ids"}
    for each in llm.graph.input:
        each.name = renamed.get(each.name, each.name)
    for each in llm.graph.node:
        each.input[:] = [renamed.get(name, name) for name in each.input]
    onnx.save(llm, "llm.onnx")
    (folder := Path("HuggingFaceTB/SmolLM2-135M-Instruct")).mkdir(parents=True)  # It comes before the hub.
    write_folder(folder)


@cache
def words_in(path):
    """The literals and the names of functions in the Python files at a path, which must parse."""
    trees = [ast.parse(text_of(each)) for each in ([path] if path.is_file() else path.rglob("*.py"))]
    nodes = [each for tree in trees for each in ast.walk(tree)]
    functions = {each.name for each in nodes if isinstance(each, ast.FunctionDef)}
    return functions | {each.value for each in nodes if isinstance(each, ast.Constant)}


def check_script(name, arguments):
    """Its options are its own, and the names before them are known to it or to a file beside it."""
    assert (path := ROOT / name).exists(), name
    assert {each for each in arguments if each.startswith("--")} <= words_in(path)
    for each in arguments:
        if each.startswith("--"):
            break
        assert each in words_in(path) or (path.parent != ROOT and each in words_in(path.parent)), each


def run_command(line):
    words = shlex.split(line, comments=True)
    while "=" in words[0]:
        variable = f'"{words.pop(0).partition("=")[0]}"'
        assert any(variable in text_of(each) for each in (ROOT / "tests").rglob("*.py")), variable
    match words:
        case ["tilewright", *arguments]:
            if "--budget" in arguments:
                arguments[arguments.index("--budget") + 1] = "1"
            with pytest.raises(SystemExit) as exit:
                main(arguments)
            assert not exit.value.code, line
        case ["cc", *_] | ["make", "-C", _]:
            subprocess.run(words, check=True)
        case [".ci/arm" | ".ci/wine" | ".ci/lowest" | ".ci/run" as script, *arguments]:
            assert (ROOT / script).is_file()
            if arguments:
                run_command(shlex.join(arguments))
        case ["python" | ".venv/bin/python", "-m", "pytest", path, *_]:
            assert (ROOT / path).exists(), line
        case ["python", "-m", "tilewright", *arguments]:
            run_command(shlex.join(["tilewright", *arguments]))
        case ["python", script, *arguments]:
            check_script(script, arguments)
        case ["pip", "install", requirement] if extras := re.fullmatch(r"\.(?:\[(.+)\])?", requirement):
            known = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
            assert not extras[1] or set(extras[1].split(",")) <= known.keys(), line
        case ["make", *targets]:
            phony = re.findall(r"^\.PHONY:(.*)", text_of(ROOT / "Makefile"), re.MULTILINE)
            assert set(targets) <= set(" ".join(phony).split()), line
        case [program, *_] if Path(program).is_file():  # An earlier command built it.
            subprocess.run(words, check=True)
        case _:
            pytest.fail(f"no test runs the command {line!r}")


def run_blocks(text):
    """Gives the examples that this machine cannot run."""
    names, left_out = {}, []
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if not all(is_here for words, is_here in NEEDS.items() if words in code):
            left_out.append(code)
            if "tilewright export" in code:  # What follows needs its files.
                break
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                run_command(line)
        elif (file := re.match(r"// (\w+\.\w+)\n", code)) and is_used(file[1], text[block.end() :]):
            Path(file[1]).write_text(code)
        elif "►" not in code:  # A diagram is no example.
            pytest.fail(f"no test runs the block that starts with {code.splitlines()[0]!r}")
    return left_out


def is_used(file, text):
    return any(language == "sh" and file in code.split() for language, code in BLOCK.findall(text))


@each_page
def test_examples_run(page, files):
    """tests/test_extending.py runs the examples of extending.md, which change the compiler."""
    if page.name != "extending.md" and (left_out := run_blocks(text_of(page))):
        pytest.skip(f"this machine lacks what an example needs: {left_out[0].splitlines()[0]}")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("", "tilewright devices"),
        ("c", "// unused.c\nint main(void) {}"),
        ("sh", "cargo build"),
        ("sh", "make nothing"),
        ("sh", "pip install '.[nothing]'"),
        ("sh", "python benchmarks/cpu.py no-such-model"),
        ("sh", "python benchmarks/cpu.py --nothing"),
        ("sh", "TILEWRIGHT_NOTHING=1 make test"),
        ("sh", "tilewright devices --nothing"),
    ],
)
def test_an_example_that_is_wrong_or_never_run_fails(language, code):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run_blocks(f"```{language}\n{code}\n```\n")


@each_page
def test_what_the_text_names_exists(page):
    for code in inline_code(page):
        if re.match(r"python [\w/.]+( |$)", code):
            run_command(code)
        elif re.fullmatch(r"(graph|tile|gpu|hal)(-[a-z]+)+(\{.*\})?", code) and page.name == "formats.md":
            assert read_pipeline(code)
        elif re.fullmatch(r"\w+(/\w+)+\.(py|c|txt)", code):
            assert any((top / code).exists() for top in (ROOT, ROOT / "src" / "tilewright")), code


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        titles = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_the_code_names_only_pages_that_exist():
    sources = (
        each for top in ("src", "tests", "examples", "benchmarks") for each in (ROOT / top).rglob("*.py")
    )
    for source in sources:
        for page in re.findall(r"docs/[\w-]+\.md", text_of(source)):
            assert (ROOT / page).exists(), f"{source} names {page}"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    page = text_of(ROOT / "docs" / "command-line.md")
    assert f"## `{command}`" in page
    assert set(re.findall(r"--[a-z-]+", usage)) <= set(re.findall(r"--[a-z-]+", page))


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in text_of(PAGES[0]) for page in PAGES[1:])
