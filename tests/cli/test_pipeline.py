import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support.pipelines import build, lower, through_registers

from tilewright.runtime import twm


def sections(cli, stage, order):
    report = json.loads(cli("pipeline", "--stage", stage, "--order", order, "--json").out)
    return [report[key] for key in ("prologue", "body", "epilogue")]


def test_sections(cli):
    assert sections(cli, "0,0,1", "0,1,2") == [[[0, 0], [1, 0]], [[0, 1], [1, 1], [2, 0]], [[2, 0]]]
    assert sections(cli, "[0, 2]", " 1, 0") == [[[0, 0], [0, 1]], [[1, 0], [0, 2]], [[1, 0], [1, 1]]]
    assert sections(cli, "0,0", "0,1") == [[], [[0, 0], [1, 0]], []]


def test_text_and_svg(cli):
    out = cli("pipeline", "--stage", "0,0,0,0,0,1,1", "--order", "0,3,1,4,5,2,6").out
    assert "range(n-1): s0(k+1) s2(k+1) s5(k) s1(k+1) s3(k+1) s4(k+1) s6(k) epilogue" in " ".join(out.split())
    assert "load A(k+1)" in cli("pipeline", "--stage", "0,1", "--names", "load A, mma", "--svg", "p.svg").out
    assert {"load A", "mma", "body"} <= {element.text for element in ElementTree.parse("p.svg").iter()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stage", "0,x"], "cannot read --stage"),
        (["--stage", "0,1", "--order", "0"], "--order has 1"),
        (["--stage", "0,1", "--names", "a,b,c"], "--names has 3"),
        (["--stage", "0,1", "--names", "a,"], "empty name"),
        (["--stage", "0,1", "--order", "1,1"], "'s0' and 's1' both have the order 1"),
        (["--stage", "0,-1"], "'s1' has the stage -1"),
        (["--stage", "0,999999"], "stages run from 0 to 63"),
        (["--stage", "0," * 64 + "1"], "at most 64"),
        (["--stage", "0,1", "--svg", "missing/p.svg"], "missing"),
    ],
)
def test_refusals(refused, arguments, message):
    assert message in refused("pipeline", *arguments)


def test_explain_draws_the_pipelines_that_a_file_keeps(cli, refused, compiled):
    assert "nothing to draw" in refused("explain", compiled, "--svg", "p.svg")
    program, loops = twm.load(compiled), lower(build(through_registers(3))).record.pipelines
    kernels = tuple(replace(kernel, pipelines=loops) for kernel in program.kernels)
    twm.save(replace(program, kernels=kernels), "staged.twm")
    out = cli("explain", "staged.twm", "--svg", "p.svg").out
    assert "A fragment x3" in out and "A shared[(k+1)%2] <- A registers" in out
    assert "mma" in {element.text for element in ElementTree.parse("p.svg").iter()}
    (loop,) = json.loads(cli("explain", "staged.twm", "--json").out)["kernels"][0]["pipelines"]
    assert loop["epilogue"] == [[5, 0], [6, 0]]
