"""`mma` with fragments laid out as the PTX ISA's tables have them, and what each target lacks."""

import numpy as np
import pytest
from support.ptx import kernel_text, launch

from tilewright.simulator.syntax import InvalidPtx

TYPES = {"s8": np.int8, "u8": np.uint8, "f16": np.float16}
PLACES = {
    # For element i of lane 4g + t: A's row and depth, and B's depth. B's column is g.
    "m8n8k16": (lambda g, t, i: (g, 4 * t + i), lambda t, i: 4 * t + i),
    "m16n8k32": (
        lambda g, t, i: (g + i // 4 % 2 * 8, 4 * t + i % 4 + i // 8 * 16),
        lambda t, i: 4 * t + i % 4 + i // 4 * 16,
    ),
    "m16n8k8": (lambda g, t, i: (g + i // 2 * 8, 2 * t + i % 2), lambda t, i: 2 * t + i),
}


def registers(first, count):
    return "{" + ", ".join(f"%r{first + n}" for n in range(count)) + "}"


@pytest.mark.parametrize(
    ("shape", "left", "right", "mode"),
    [
        ("m8n8k16", "u8", "s8", ""),
        ("m16n8k32", "s8", "u8", ""),
        ("m16n8k32", "u8", "u8", ".satfinite"),
        ("m16n8k8", "f16", "f16", ""),
    ],
)
def test_fragments(shape, left, right, mode):
    rows, depth = map(int, shape[1:].split("n8k"))
    generator, (g, t) = np.random.default_rng(0), np.divmod(np.arange(32)[:, None], 4)
    a = generator.integers(-128, 128, (rows, depth)).astype(TYPES[left])
    b = generator.integers(-128, 128, (depth, 8)).astype(TYPES[right])
    total, c = ("f32", np.float32(5)) if left == "f16" else ("s32", np.int32(2**31 - 9))
    of_a, of_b, of_c = np.arange(a.size // 32), np.arange(b.size // 32), np.arange(rows // 4)
    parts = [a[PLACES[shape][0](g, t, of_a)], b[PLACES[shape][1](t, of_b), g], np.full((32, len(of_c)), c)]
    words = [np.ascontiguousarray(each).view(np.uint32).T for each in parts]
    data, counts = np.concatenate(words).copy(), [len(each) for each in words]
    sums = registers(sum(counts[:2]), counts[2])
    body = [
        *(f"ld.global.b32 %r{n}, [%mine+{128 * n}];" for n in range(len(data))),
        f"mma.sync.aligned.{shape}.row.col{mode}.{total}.{left}.{right}.{total} {sums},"
        f" {registers(0, counts[0])}, {registers(counts[0], counts[1])}, {sums};",
        *(f"st.global.b32 [%mine+{128 * n}], %r{n};" for n in range(len(data))),
    ]
    launch(kernel_text("\n".join(body)), [data])
    exact = a.astype(np.int64) @ b.astype(np.int64) + int(c)
    expected = (exact.clip(max=2**31 - 1) if mode else exact).astype(c.dtype)
    actual = data[-counts[2] :].view(c.dtype).T
    np.testing.assert_array_equal(actual, expected[g + of_c // 2 * 8, 2 * t + of_c % 2])


FOUR, TWO = registers(0, 4), registers(4, 2)


@pytest.mark.parametrize(
    "line",
    [
        f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {FOUR}, {FOUR}, {TWO}, {FOUR};",
        f"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {FOUR}, {FOUR}, {TWO}, {FOUR};",
        f"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {FOUR}, {FOUR}, {TWO}, {FOUR};",
        "cp.async.commit_group;",
        "cvt.rn.bf16.f32 %h0, %r0;",
        "cvt.rn.f16x2.f32 %r0, %r1, %r2;",
        "max.NaN.f32 %r0, %r1, %r2;",
        "min.f16 %h0, %h1, %h2;",
    ],
)
def test_turing_lacks_what_came_with_ampere(line):
    launch(kernel_text(line), [np.zeros(32, np.uint32)])
    with pytest.raises(InvalidPtx, match=r"needs \.target sm_80"):
        launch(kernel_text(line).replace("sm_80", "sm_75"), [np.zeros(32, np.uint32)])
