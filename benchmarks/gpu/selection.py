"""Which tests may run on a CUDA device, by what their code refers to. Their names do not tell."""

import ast
import re
from functools import cache
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2] / "tests"
ON_A_GPU = re.compile(r"HOPPER|GPU_TARGETS|cuda|cuda:sm_\w+")
EVERY_DEVICE = {"HOPPER", "GPU_TARGETS", "BINARIES"}
OF_HOPPER = {"HOPPER", "cuda:sm_90a"}
SIMULATED = {"cuda-sim", "SIMULATED", "DriverApi"}
PLACE = re.compile(r"(cpu|cuda|cuda-sim|rocm|vulkan)(:\S+)?")


def files():
    """Only these are imported, so the packages that other tests need may be absent."""
    return [
        path
        for path in sorted(TESTS.rglob("test_*.py"))
        if path.parent.name != "benchmarks"
        and any(_may_run(words_of(path, name)) for name in _definitions(path) if name.startswith("test"))
    ]


def is_chosen(words, parameters, device):
    """A case that names its target or device goes by that."""
    if places := places_among(parameters):
        return any(each == device or "sm_" in each for each in places)
    return any(map(ON_A_GPU.fullmatch, words)) and not words & SIMULATED


def places_among(parameters):
    texts = {name: value for name, value in parameters.items() if isinstance(value, str)}
    return {text for name, text in texts.items() if name == "target" or PLACE.fullmatch(text)}


def _may_run(words):
    """A test that names the simulator is for that alone, unless it also takes the suite's devices."""
    return bool(words & EVERY_DEVICE) or is_chosen(words, {}, None)


def words_of(path, name):
    """The names and strings that a definition reaches, through helpers, constants and fixtures."""
    definitions = {}
    for source in (path.with_name("conftest.py"), path):
        definitions |= _definitions(source) if source.exists() else {}
    words, pending = set(), [name, "pytestmark"]
    while pending:
        if (word := pending.pop()) not in words:
            words.add(word)
            pending += definitions.get(word, ())
    return words


@cache
def _definitions(path):
    found, statements = {}, ast.parse(path.read_text()).body
    for statement in statements:
        match statement:
            case ast.If(body=body, orelse=otherwise):
                statements += body + otherwise
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign([ast.Name(name)]):
                found[name] = {word for node in ast.walk(statement) if (word := _word(node))}
            case ast.ImportFrom(module=str(module)) if module != "support.graphs":  # That serves all targets.
                if (source := TESTS / f"{module.replace('.', '/')}.py").exists():
                    found |= {
                        each.asname or each.name: words_of(source, each.name) for each in statement.names
                    }
    return found


def _word(node):
    match node:
        case ast.Name(word) | ast.arg(word) | ast.Attribute(attr=word):
            return word
        case ast.Constant(str(word)) if PLACE.fullmatch(word):
            return word
    return None
