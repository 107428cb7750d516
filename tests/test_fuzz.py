"""Damaged input to each parser of ours gives a result or a `tw.Error`, and nothing else.

TILEWRIGHT_FUZZ=N tries N times as many cases.
"""

import json
import os
import random
import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from support.ptx import kernel_text

import tilewright as tw
from tilewright.base.dim_syntax import parse_dim
from tilewright.base.symbolic import estimate
from tilewright.cli import values
from tilewright.cli.options import parse_shapes
from tilewright.cli.values import parse_input
from tilewright.frontend.shapes import resolve_shapes
from tilewright.ir.tensor import GraphBuilder
from tilewright.runtime import manifest, twm
from tilewright.simulator.memory import GlobalMemory
from tilewright.simulator.module import Module

SCALE = int(os.environ.get("TILEWRIGHT_FUZZ", "1"))
SAVED = sorted((Path(__file__).parent / "fixtures").glob("*.twm"))
NUMBERS = ["0", "1", "-1", "007", "1e999", "0x", "65536", str(2**63), "9" * 30, "9" * 400, "9" * 5000]
ODD = [*NUMBERS, *'()[]{},;.=@!%-_x"\\ \n\0é²٣\udc80', "", "..", "//", "/*", "nan", "true", "null"]


def damaged(generator, text):
    """With up to three tokens dropped, repeated, or replaced by another one or by something odd."""
    tokens = re.findall(r"[0-9]+|[A-Za-z_]+|\s+|.", text)
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(tokens))
        other = generator.choice(generator.choice([tokens, ODD]))
        if tokens[at].isdigit() and generator.random() < 0.5:
            other = generator.choice(NUMBERS)
        run = "".join(tokens[at : at + generator.randint(1, 4)]) * generator.choice([2, 40])
        tokens[at] = generator.choice(["", other, other, tokens[at] + other, run + tokens[at]])
    return "".join(tokens)


def fuzz(cases, make, read):
    generator, accepted = random.Random(0), 0
    for _ in range(cases * SCALE):
        case = make(generator)
        with suppress(tw.Error), warnings.catch_warnings(action="error"):
            read(case)
            accepted += 1
    assert 0 < accepted < cases * SCALE


def test_dimensions():
    samples = [
        "-a + 2*(b[1..9] - 1)//3 % 4",
        'max(0, min("x y"[0..2*a + 1], a*b//(a + 7))) - 64*((c[3..] + 63) // 64)',
        "(a + b)*(c + d)*(a - 1) % (b*c + 2)",
    ]

    def read(text):
        value = parse_dim(text)
        estimate(value)
        parse_dim(str(value))

    fuzz(1000, lambda generator: damaged(generator, generator.choice(samples)), read)


def test_input_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(values, "PHYSICAL_BYTES", 1 << 20)
    np.save("a.npy", np.ones(3))
    samples = ["x=2x2xf32=1,2.5,-3e4,inf", "0x3xi64=", "m=1x2xbool=true,0", "3xu8=255", "bf16=1", "x=@a.npy"]
    fuzz(2000, lambda generator: damaged(generator, generator.choice(samples)), parse_input)


def test_shapes():
    def read(text):
        resolve_shapes(GraphBuilder(), {"x": ["n", "2*n + 1"], "y": None}, {"y": ()} | parse_shapes([text]))

    samples = ["n=128", "n=1..512", "x=1x3", "y=2x0x7", "2*n + 1=3..9"]
    fuzz(2000, lambda generator: damaged(generator, generator.choice(samples)), read)


def test_twm_bytes(tmp_path):
    files = [path.read_bytes() for path in SAVED]

    def make(generator):
        data = bytearray(generator.choice(files))
        at = generator.randrange(generator.choice([twm.HEADER_BYTES, len(data)]))
        data[at : at + generator.choice([1, 1, 8, len(data)])] = generator.randbytes(generator.choice([1, 8]))
        return data

    def read(data):
        (path := tmp_path / "fuzz.twm").unlink(missing_ok=True)
        path.write_bytes(data)
        twm.load(path)

    fuzz(200, make, read)


def test_twm_manifests_with_valid_checksums(tmp_path, monkeypatch):
    programs = [twm.load(path) for path in SAVED]
    encoded = list(map(manifest.encode, programs))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    odd = [None, True, -1, 2**70, 0.5, "", "\0", "\udc80", "cuda", [], [[]], {}, {"$": "weights"}, {"$": []}]

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    def make(generator):
        text, code = generator.choice(encoded)
        tree = json.loads(text)
        everywhere = list(places(tree))
        part = list(places(tree[generator.choice(list(tree))])) or everywhere
        holder, key = generator.choice(generator.choice([everywhere, part]))
        donor, place = generator.choice(everywhere)
        if generator.random() < 0.1:
            del holder[key]
        elif isinstance(holder[key], str) and holder[key] and generator.random() < 0.7:
            holder[key] = damaged(generator, holder[key])
        else:
            holder[key] = generator.choice([generator.choice(odd), json.loads(json.dumps(donor[place]))])
        return code, json.dumps(tree).encode()

    def read(case):
        monkeypatch.setattr(manifest, "encode", lambda _: case[::-1])
        twm.save(programs[0], tmp_path / "fuzz.twm")
        repr(tw.load(tmp_path / "fuzz.twm"))

    fuzz(120, make, read)


def test_ptx():
    """Each case is a small kernel, or the declarations and a few lines of a generated one."""
    small = kernel_text("""
        .shared .align 4 .b32 part[4][2];
        { .reg .f32 %f<3>; mov.f32 %f1, 0f3F800000; cvt.rn.f16.f32 %h1, %f1; st.shared.f32 [part+4], %f1; }
        again: setp.lt.u32 %p1, %t, 0x10; shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;
        ld.global.v2.u32 {%r2, %r3}, [%mine+8]; bar.sync 0; @!%p1 bra again;
    """).replace(".visible", ".global .u16 table[3] = {1, 2};\n.visible")
    small = small.replace("data) {", "data) .maxntid 64, 1, 1 .minnctapersm 2 {")
    images = [
        image.decode() for path in SAVED if "sm_90a" in path.name for image in twm.load(path).binary.images
    ]
    lines = images[0].splitlines()
    start = "\n".join(lines[: 1 + max(n for n, line in enumerate(lines) if re.match(r"\s*\.reg.*<", line))])
    opcodes = {match[1]: line for line in lines if (match := re.match(r"\s*([a-z][\w.:]*)\s.*;", line))}

    def make(generator):
        if generator.random() < 0.4:
            return damaged(generator, small)
        return f"{start}\n{damaged(generator, generator.choice(list(opcodes.values())))}\n}}"

    fuzz(1000, make, lambda text: Module(text, GlobalMemory(1 << 20)))
