import io
from pathlib import Path

import pytest

from tilewright import compiler
from tilewright.cli.passes import read_pipeline
from tilewright.lowering.add_parts import AddParts
from tilewright.settings import Settings

GOOD = "func.func @f(%m: memref<4xf32>, %v: f32) {\n  gpu.memset %m, %v : memref<4xf32>, f32\n  return\n}\n"
BAD = GOOD.replace(" f32", " i32")


def saved(text):
    Path("in.mlir").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "in.mlir"


def test_stdin_line_ends_and_a_byte_order_mark_change_nothing(cli, monkeypatch):
    clean = cli("opt", saved(GOOD))
    assert clean.status == 0 and "gpu.memset %m, %v" in clean.out
    for end in ("\r\n", "\r"):
        assert cli("opt", saved("\ufeff// note" + end + GOOD.replace("\n", end))) == clean
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(GOOD.encode())))
    assert cli("opt", "-") == clean


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BAD, "2:3: 'gpu.memset' op failed to verify"),
        (GOOD.replace("memset", "memsett"), "2:"),
        (GOOD.replace("  return\n", ""), "2:3: "),
        ('\n "' + "a" * 99, "2:2: the string has no closing quote"),
        ('"' + "a" * 99 + '\\q"', "1:1: the string has no closing quote, or an unknown escape"),
        ("\n  $", "2:3: "),
        (b"\n\xff", "2:1: "),
        ('"test.op"() ({' * 5000, "1:458: brackets nest deeper than 64"),
        ("!t = " + "tuple<" * 5000, "1:395: brackets nest deeper than 64"),
        ("%a = arith.constant 300 : i8", "1:"),
        ("!t = vector<2xi8>\n#a = dense<300> : !t", "2:"),
        ('hal.barrier() from ["\\FF"]', "1:1: "),
    ],
    ids=range(12),
)
def test_malformed_ir_gets_its_place(refused, text, expected):
    assert refused("opt", saved(text)).startswith(f"error: in.mlir:{expected}")


def test_the_deepest_nesting_allowed_works(cli):
    text = '"test.op"() ({' * 31 + '"test.termop"() : () -> () }) : () -> ()\n' * 31
    assert cli("opt", saved(text), "-p", "canonicalize").out.count("test.op") == 31


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        ("canonicalise", "unknown pass 'canonicalise'; did you mean canonicalize"),
        ("zzz", "there are canonicalize, "),
        ("canonicalize{", "cannot read the passes"),
        ("canonicalize{depth=2}", "wrong options for the pass 'canonicalize'"),
        ("graph-select-schedules{target=abacus}", "abacus"),
    ],
)
def test_bad_passes(refused, passes, expected):
    assert expected in refused("opt", saved(GOOD), "-p", passes)


def test_every_pass_of_the_compiler_is_found(cli):
    result = cli(
        "opt", saved(GOOD.replace("gpu.", "// ")), "-p", " , ".join(map(str, compiler.passes(Settings())))
    )
    assert (result.status, result.err) == (0, "")


def test_parts_keep_the_files_line_numbers_and_all_run(cli):
    text = f"{BAD}// -----\n{GOOD}// -----\n// nothing\n// -----\n{BAD}"
    result = cli("opt", saved(text), "--split-input-file")
    assert result.status == 2 and result.out.count("// -----") == 3 and "gpu.memset" in result.out
    assert [line.split()[1] for line in result.err.splitlines()] == ["in.mlir:2:3:", "in.mlir:14:3:"]


def test_without_annotations_diagnostics_are_output(cli):
    result = cli("opt", saved(BAD), "--verify-diagnostics")
    assert result.status == 0 and result.out.startswith("in.mlir:2:3: error: 'gpu.memset' op")


@pytest.mark.parametrize(
    ("line", "annotation", "status"),
    [
        (1, "expected-error {{all of {dst, value} have}}", 0),
        (0, "expected-error@+1 {{same element}}", 0),
        (2, "expected-error @-1 {{same element}}", 0),
        (0, "expected-error @below {{same element}}", 0),
        (2, "expected-error @above {{same element}}", 0),
        (1, "expected-error-re {{'gpu.{{[a-z]+}}' op}}", 0),
        (1, "expected-error {{another}}", 1),
        (0, "expected-error {{same element}}", 1),
        (1, "expected-warning {{same element}}", 1),
    ],
)
def test_annotations(cli, line, annotation, status):
    lines = BAD.split("\n")
    lines[line] += f" // {annotation}"
    result = cli("opt", saved("\n".join(lines)), "--verify-diagnostics")
    assert result.status == status
    assert ("unexpected error" in result.err) == ("was not produced" in result.err) == bool(status)


@pytest.mark.parametrize("target", ["cuda:sm_80", "cpu:x86-64-v3", "cuda:sm_80,shared=163"])
def test_a_targets_name_needs_no_quotes(target):
    for text in (target, f'"{target}"'):
        assert read_pipeline(f"graph-fuse, graph-add-parts{{target={text}}}")[1] == AddParts(target)
