import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from support.pipelines import build, lower, through_registers, with_async_copies

from tilewright.report.pipeline_steps import pipeline_document
from tilewright.report.pipeline_svg import pipelines_svg
from tilewright.report.pipeline_text import pipeline_lines

DOCS = Path(__file__).parents[2] / "docs"


def described(loop):
    return lower(build(loop)).record.pipelines[0]


def words(loop):
    return [" ".join(line.split()) for line in pipeline_lines(loop)]


def test_the_docs_show_what_the_pass_computes():
    loop = described(through_registers(2))
    picture = pipelines_svg({"Through registers, with two inner iterations": loop})
    assert (DOCS / "pipelining.svg").read_text(encoding="utf-8") == picture
    lines = words(loop)
    start = lines.index("for k in range(n-1):")
    assert lines[start + 1 : start + 15] == [
        "A to registers(k+1) A registers <- memory",
        "B to registers(k+1) B registers <- memory",
        "inner body(k):",
        "load A fragment(k, 1) A fragment[1] <- A shared[k%2]",
        "load B fragment(k, 1) B fragment[1] <- B shared[k%2]",
        "mma(k, 0) sum <- A fragment[0], B fragment[0], sum",
        "A to shared(k+1) A shared[(k+1)%2] <- A registers",
        "B to shared(k+1) B shared[(k+1)%2] <- B registers",
        "-- barrier --",
        "inner prologue(k+1):",
        "load A fragment(k+1, 0) A fragment[0] <- A shared[(k+1)%2]",
        "load B fragment(k+1, 0) B fragment[0] <- B shared[(k+1)%2]",
        "inner epilogue(k):",
        "mma(k, 1) sum <- A fragment[1], B fragment[1], sum",
    ]


def test_waits_and_versions():
    lines = words(described(with_async_copies(3)))
    start = lines.index("for k in range(n-2):")
    assert lines[start + 1 : start + 7] == [
        "-- wait, leaving 1 in flight --",
        "-- barrier --",
        "copy A(k+2) A shared[(k+2)%3] <- memory",
        "copy B(k+2) B shared[(k+2)%3] <- memory",
        "-- commit copies --",
        "compute(k) sum <- A shared[k%3], B shared[k%3], sum",
    ]
    assert "compute . . [0] [1] [2] [3]" in lines


def test_a_count_below_the_depth_shows_only_what_runs():
    lines = words(described(with_async_copies(5, count=2)))
    runs = [line.split()[0] for line in lines[lines.index("Pipelined") :] if line.startswith("compute(")]
    assert runs == ["compute(0)", "compute(1)"]


def test_an_inner_pipeline_is_three_statements():
    document = json.loads(json.dumps(pipeline_document(described(through_registers(4)))))
    assert document["body"] == [[0, 1], [2, 1], [5, 0], [1, 1], [3, 1], [4, 1], [6, 0]]


def test_names_stay_text():
    loop = described(with_async_copies(2))
    loop = replace(loop, step=tuple(replace(event, name="<b>&\x1b") for event in loop.step))
    texts = [element.text for element in ElementTree.fromstring(pipelines_svg({"</svg>": loop})).iter()]
    assert "</svg>" in texts and "<b>&\\x1b" in texts
