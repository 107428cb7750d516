"""The manual's examples run, on small models under the names that they use, and its links lead somewhere."""

import re
import shlex
from collections import defaultdict
from importlib.util import find_spec
from operator import neg
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.decoder import decoder
from support.graphs import AVAILABLE, build
from support.onnx_models import check_op, make_model, node, random
from support.tiny_chat import write_folder

import tilewright as tw
from tilewright.cli import main
from tilewright.frontend.onnx import registry
from tilewright.ir.dialects.graph import PrimitiveOp
from tilewright.targets.rocm import find_linker

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {
    # words in an example, and whether what they need is here
    "torch.": find_spec("torch"),
    "jax.": find_spec("jax"),
    'device="cuda"': "cuda" in AVAILABLE,
    "rocm:": find_linker(),
    "--target vulkan": "vulkan" in AVAILABLE,
}
FRAGMENTS = ("kernel.pipeline(",)
"""Of a generator, which tests/kernels/pipelining covers."""


def examples(page):
    """Python blocks, and the `tilewright` lines of shell blocks."""
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        if language == "sh":
            yield from (line for line in code.splitlines() if line.startswith("tilewright "))
        elif not any(words in code for words in FRAGMENTS):
            yield code


@pytest.fixture
def names(tmp_path, monkeypatch):
    """What the examples take for granted: files, and variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        registry, "DEFINITIONS", defaultdict(list, {k: [*v] for k, v in registry.DEFINITIONS.items()})
    )
    ids = np.array([[3, 1, 2]])
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    nodes = [
        node("Mul", "input_ids attention_mask", "kept"),
        node("Gather", "table kept", "last_hidden_state"),
    ]
    shapes = dict.fromkeys(tokens, ("batch_size", "sequence_length"))
    for name in ("bert", "minilm"):
        onnx.save(make_model(nodes, tokens, {"table": random(9, 4)}, shapes=shapes), f"{name}.onnx")
    np.savez("tokens.npz", **tokens)
    x, llm = random(2, 4), decoder()
    onnx.save(small := make_model([node("Tanh", "x", "y")], {"x": x}), "model.onnx")
    renamed = {"ids": "input_ids", "mask": "attention_mask", "positions": "position_ids"}
    for each in llm.graph.input:
        each.name = renamed.get(each.name, each.name)
    for each in llm.graph.node:
        each.input[:] = [renamed.get(name, name) for name in each.input]
    onnx.save(llm, "llm.onnx")
    (folder := Path("HuggingFaceTB/SmolLM2-135M-Instruct")).mkdir(parents=True)  # It comes before the hub.
    write_folder(folder)
    return {"tw": tw, "ids": ids, "mask": np.ones_like(ids), "positions": ids - 1, "x": x, "small": small}


def run_page(page, names):
    """Gives the examples that this machine cannot run."""
    left_out = []
    for code in examples(page):
        if not all(is_here for words, is_here in NEEDS.items() if words in code):
            left_out.append(code)
        elif code.startswith("tilewright "):
            with pytest.raises(SystemExit) as exit:
                main(shlex.split(code.replace("--budget 120", "--budget 1"), comments=True)[1:])
            assert not exit.value.code, code
        else:
            if "onnx_backend" in code or "SIMULATED" in code:
                small = names["small"]
                names["model"] = (
                    small if "onnx_backend" in code else tw.compile(small, "cuda:sm_80", device="cuda-sim")
                )
            if "jax." in code:
                import jax

                def train_step(params, state, batch, rate):
                    return {"w": params["w"] - rate * batch}, state + 1, batch.sum()

                x = random(3)
                names |= {"jax": jax, "train_step": train_step, "params": {"w": x}, "state": x, "batch": x}
            if "torch." in code:
                import torch

                names |= {"torch": torch, "module": torch.nn.Linear(4, 3), "x": torch.ones(2, 4)}
            exec(compile(code, page.name, "exec"), names)
    return left_out


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, names):
    left_out = run_page(page, names)
    if lacking := [code for code in left_out if 'device="cuda"' not in code]:
        pytest.skip(f"this machine lacks what an example needs: {lacking[0].splitlines()[0]}")


def test_a_function_gives_an_op_its_body(names):
    exec(next(code for code in examples(ROOT / "docs" / "onnx.md") if "Snake" in code), names)
    x = random(37)
    np.testing.assert_allclose(names["model"](x)[0], x + np.sin(2 * x) ** 2 / 2, 1e-5, 1e-6)


def test_the_new_op_and_pass_do_what_they_say(names):
    run_page(ROOT / "docs" / "extending.md", names)
    registry.DEFINITIONS["ThresholdedRelu"][:-1] = []
    check_op("ThresholdedRelu", random(9), alpha=0.3, forms=["static"])
    names["CancelNegations"]().apply(None, module := build(lambda x: neg(neg(x)) * 2, [random(3)]))
    assert "neg" not in str([op.record for op in module.walk() if isinstance(op, PrimitiveOp)])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
        ]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
