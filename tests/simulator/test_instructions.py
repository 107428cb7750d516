"""Whatever LLVM selects for an operation gives what Python's integers and fractions say it should."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support.ptx import kernel_text, launch

from tilewright.targets.llvm.backend import optimised, target_machine

FLOATS = {"half": np.float16, "float": np.float32, "double": np.float64, "bfloat": ml_dtypes.bfloat16}
DTYPES = {**FLOATS, **{f"i{bits}": np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}}
IEEE = ["half", "float", "double"]
BITS = [8, 16, 32, 64]
COUNT = 512


def vector(element, lanes):
    return element if lanes == 1 else f"<{lanes} x {element}>"


def compute(body, source, result, operands, lanes=1, preamble="", chip="sm_80"):
    """Runs LLVM IR that makes %r, of type R, from %a, %b and %c, of type T."""
    t, r = vector(source, lanes), vector(result, lanes)
    names = "abc"[: len(operands)]
    loads = "\n".join(
        f"%at{n} = getelementptr {t}, ptr addrspace(1) %in{n}, i32 %id\n"
        f"%{n} = load {t}, ptr addrspace(1) %at{n}"
        for n in names
    )
    body = body.replace("T", t).replace("R", r).replace("P", vector("i1", lanes))
    parameters = "".join(f", ptr addrspace(1) noalias readonly %in{n}" for n in names)
    text = f"""{preamble}
    define ptx_kernel void @k(ptr addrspace(1) noalias %out{parameters}) {{
    entry:
    %id = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
    {loads}
    {body}
    %to = getelementptr {r}, ptr addrspace(1) %out, i32 %id
    store {r} %r, ptr addrspace(1) %to
    ret void }}"""
    machine = target_machine("nvptx64-nvidia-cuda", chip, "+ptx70" if chip == "sm_80" else "+ptx80")
    out = np.zeros(len(operands[0]), DTYPES[result])
    launch(machine.emit_assembly(optimised(text, machine)), [out, *operands], block=len(out) // lanes)
    return out


def samples(type, count=1):
    """Every pair of awkward values, then random ones of every size."""
    random, dtype = np.random.default_rng(0), np.dtype(DTYPES[type])
    bits = 8 * dtype.itemsize
    columns = random.integers(0, 1 << bits, (count, COUNT), f"u{dtype.itemsize}")
    if type in FLOATS:
        limits = ml_dtypes.finfo(dtype)
        awkward = [0.0, -0.0, 1, -1.5, 2.5, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
        columns = columns.view(dtype)
        columns[:, ::2] = random.standard_normal((count, COUNT // 2)) * 30
    else:
        awkward = [0, 1, 2, 7, (1 << bits - 1) - 1, 1 << bits - 1, (1 << bits) - 1, (1 << bits) - 3]
        columns[:, ::2] >>= random.integers(0, bits, (count, COUNT // 2), dtype)
    pairs = np.array(list(itertools.product(awkward, repeat=2)), dtype).T[:count]
    columns[: len(pairs), : pairs.shape[1]] = pairs
    return list(columns)


def signed(value, bits):
    return value - (value >> bits - 1 << bits)


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def integer_cases(n):
    """LLVM IR, and the result for unsigned a, b and signed x, y. None is undefined."""

    def divide(x, y):
        return None if y == 0 or (x, y) == (-(1 << n - 1), -1) else math.trunc(Fraction(x, y))

    amount = f"%s = and T %b, S{n - 1})\n"
    return {
        "%r = add T %a, %b": lambda a, b, x, y: a + b,
        "%r = sub T %a, %b": lambda a, b, x, y: a - b,
        "%m = mul T %a, %b\n%r = add T %m, %a": lambda a, b, x, y: a * b + a,
        "%m = xor T %a, S-1)\n%r = or T %m, %b": lambda a, b, x, y: ~a | b,
        "%r = udiv T %a, %b": lambda a, b, x, y: a // b if b else None,
        "%r = urem T %a, %b": lambda a, b, x, y: a % b if b else None,
        "%r = sdiv T %a, %b": lambda a, b, x, y: divide(x, y),
        "%r = srem T %a, %b": lambda a, b, x, y: None if divide(x, y) is None else x - divide(x, y) * y,
        "%r = udiv T %a, S7)": lambda a, b, x, y: a // 7,
        "%r = sdiv T %a, S-7)": lambda a, b, x, y: divide(x, -7),
        amount + "%r = shl T %a, %s": lambda a, b, x, y: a << b % n,
        amount + "%r = lshr T %a, %s": lambda a, b, x, y: a >> b % n,
        amount + "%r = ashr T %a, %s": lambda a, b, x, y: x >> b % n,
        "%s = lshr T %a, S3)\n%r = and T %s, S15)": lambda a, b, x, y: a >> 3 & 15,
        "%s = shl T %a, S2)\n%r = ashr T %s, S5)": lambda a, b, x, y: signed(a * 4 % (1 << n), n) >> 5,
        "%r = call T @llvm.smin(T %a, T %b)": lambda a, b, x, y: min(x, y),
        "%p = icmp slt T %a, %b\n%m = select P %p, T %a, T %b\n"
        "%r = call T @llvm.smax(T %m, T zeroinitializer)": lambda a, b, x, y: max(min(x, y), 0),
        "%r = call T @llvm.umax(T %a, T %b)": lambda a, b, x, y: max(a, b),
        "%r = call T @llvm.abs(T %a, i1 0)": lambda a, b, x, y: abs(x),
        "%r = call T @llvm.ctpop(T %a)": lambda a, b, x, y: a.bit_count(),
        "%r = call T @llvm.ctlz(T %a, i1 0)": lambda a, b, x, y: n - a.bit_length(),
        "%r = call T @llvm.bitreverse(T %a)": lambda a, b, x, y: int(f"{a:0{n}b}"[::-1], 2),
        "%r = call T @llvm.fshl(T %a, T %b, T %b)": lambda a, b, x, y: (a << n | b) << b % n >> n,
        "%r = call T @llvm.fshr(T %a, T %b, T %b)": lambda a, b, x, y: (a << n | b) >> b % n,
        "%p = icmp slt T %a, %b\n%r = sext P %p to T": lambda a, b, x, y: -(x < y),
        "%p = icmp uge T %a, %b\n%q = trunc T %a to P\n%s = xor P %p, %q\n%r = select P %s, T %a, T %b": (
            lambda a, b, x, y: a if (a >= b) ^ a & 1 else b
        ),
    }


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("bits", "lanes", "chip"),
    [*itertools.product(BITS, [1, 4], ["sm_80"]), (16, 4, "sm_90"), (32, 1, "sm_90")],
)
def test_integer_operations(bits, lanes, chip):
    type = f"i{bits}"
    operands = samples(type, 2)
    pairs = list(zip(*(operand.tolist() for operand in operands), strict=True))
    for body, oracle in integer_cases(bits).items():
        body = (
            body.replace("S", f"splat ({type} ") if lanes > 1 else body.replace("S", "").replace(")\n", "\n")
        )
        body = body if lanes > 1 or "call" in body else body.rstrip(")")
        for actual, (a, b) in zip(
            compute(body, type, type, operands, lanes, chip=chip).tolist(), pairs, strict=True
        ):
            expected = oracle(a, b, signed(a, bits), signed(b, bits))
            assert expected is None or actual == expected % (1 << bits), (body, a, b)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(BITS, 2)))
def test_integer_conversions(old, new, lanes):
    (a,) = samples(f"i{old}")
    for name in ["trunc"] if new < old else ["zext", "sext"]:
        actual = compute(f"%r = {name} T %a to R", f"i{old}", f"i{new}", [a], lanes)
        assert actual.tolist() == [(signed(x, old) if name == "sext" else x) % (1 << new) for x in a.tolist()]


def nearest(exact, type):
    """Rounds a fraction to a float type, ties to even."""
    limits = ml_dtypes.finfo(FLOATS[type])
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    size = round(abs(exact) / step) * step
    return (math.inf if size > float(limits.max) else float(size)) * (-1 if exact < 0 else 1)


def exact_fma(a, b, c, type):
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    return nearest(Fraction(a) * Fraction(b) + Fraction(c), type) if math.isfinite(c) else c


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("type", FLOATS)
@np.errstate(all="ignore")
def test_fma_rounds_once(type, lanes):
    a, b, c = samples(type, 3)
    c[::3] = -(a * b)[::3]
    actual = compute("%r = call T @llvm.fma(T %a, T %b, T %c)", type, type, [a, b, c], lanes)
    triples = zip(*(x.astype(np.float64).tolist() for x in (a, b, c)), strict=True)
    assert_same_floats(actual, np.array([exact_fma(*triple, type) for triple in triples]))


@pytest.mark.parametrize(("scale", "c"), [(2.0**-12, 1 + 2.0**-23), (2.0**-75, 2.0**-127 + 2.0**-149)])
def test_fma_is_right_where_going_through_f64_is_not(scale, c):
    a, b = scale * (1 + 2.0**-23), scale * (1 - 2.0**-23)
    assert float(np.float32(a * b + c)) != c == exact_fma(a, b, c, "float")
    operands = [np.full(1, x, np.float32) for x in (a, b, c)]
    assert compute("%r = call T @llvm.fma(T %a, T %b, T %c)", "float", "float", operands).tolist() == [c]


FLOAT_CASES = {
    "fadd T %a, %b": operator.add,
    "fsub T %a, %b": operator.sub,
    "fmul T %a, %b": operator.mul,
    "fdiv T %a, %b": operator.truediv,
    "fneg T %a": lambda a, b: -a,
    "call T @llvm.fabs(T %a)": lambda a, b: abs(a),
    "call T @llvm.sqrt(T %a)": lambda a, b: np.sqrt(a),
    "call T @llvm.floor(T %a)": lambda a, b: np.floor(a),
    "call T @llvm.ceil(T %a)": lambda a, b: np.ceil(a),
    "call T @llvm.roundeven(T %a)": lambda a, b: np.rint(a),
    "call T @llvm.copysign(T %a, T %b)": np.copysign,
    "call T @llvm.maximum(T %a, T %b)": lambda a, b: np.where((a == 0) & (b == 0), a + b, np.maximum(a, b)),
    "call T @llvm.minimumnum(T %a, T %b)": lambda a, b: np.where(
        (a == 0) & (b == 0), -(-a - b), np.where((a < b) | (b != b), a, b)
    ),
}
RELATIONS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
PREDICATES = {"ord": "<=>", "uno": "?"}
PREDICATES |= {
    kind + name: signs + extra for name, signs in RELATIONS.items() for kind, extra in ["o ", "u?"]
}


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("type", FLOATS)
@np.errstate(all="ignore")
def test_float_operations(type, lanes):
    operands = samples(type, 2)
    a, b = (operand.astype(np.float64) for operand in operands)
    for body, oracle in FLOAT_CASES.items():
        actual = compute(f"%r = {body}", type, type, operands, lanes)
        assert_same_floats(actual, oracle(a, b).astype(FLOATS[type]))
    relations = np.select([a < b, a == b, a > b], ["<", "=", ">"], "?")
    for name, signs in PREDICATES.items():
        actual = compute(f"%p = fcmp {name} T %a, %b\n%r = zext P %p to R", type, "i8", operands, lanes)
        assert actual.tolist() == [relation in signs for relation in relations], name


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize(
    ("wide", "narrow"), [(w, n) for w in IEEE[1:] for n in FLOATS if n not in (w, "double")]
)
@np.errstate(all="ignore")
def test_float_conversions(wide, narrow, lanes):
    (a,), (b,) = samples(wide), samples(narrow)
    expected = [nearest(Fraction(x), narrow) if x and math.isfinite(x) else x for x in a.tolist()]
    assert_same_floats(compute("%r = fptrunc T %a to R", wide, narrow, [a], lanes), np.array(expected))
    assert_same_floats(compute("%r = fpext T %a to R", narrow, wide, [b], lanes), b)


@pytest.mark.parametrize("sign", "su")
@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("type", IEEE)
def test_conversions_between_floats_and_integers(type, bits, sign):
    (whole,), (real,) = samples(f"i{bits}"), samples(type)
    low = -(1 << bits - 1) if sign == "s" else 0
    values = [signed(x, bits) if low else x for x in whole.tolist()]
    actual = compute(f"%r = {sign}itofp T %a to R", f"i{bits}", type, [whole])
    assert actual.tolist() == [nearest(Fraction(x), type) for x in values]
    actual = compute(f"%r = call R @llvm.fpto{sign}i.sat(T %a)", type, f"i{bits}", [real])
    clamped = [int(min(max(x, low), low + (1 << bits) - 1)) if x == x else 0 for x in real.tolist()]
    assert actual.tolist() == [x % (1 << bits) for x in clamped]


def test_bytes_are_shuffled():
    a, b = samples("i8", 2)
    body = "%r = shufflevector T %a, T %b, <4 x i32> <i32 7, i32 0, i32 2, i32 5>"
    expected = np.hstack([a.reshape(-1, 4), b.reshape(-1, 4)])[:, [7, 0, 2, 5]]
    np.testing.assert_array_equal(compute(body, "i8", "i8", [a, b], 4), expected.ravel())


def test_an_initialised_table():
    table = (
        "@table = internal addrspace(1) constant [4 x float] [float 1.5, float -2.0, float 8.0, float 0.0]"
    )
    body = """%at = getelementptr float, ptr addrspace(1) @table, T %a
    %r = load R, ptr addrspace(1) %at"""
    index = np.arange(32, dtype=np.uint32) % 4
    assert compute(body, "i32", "float", [index], preamble=table).tolist() == [1.5, -2, 8, 0] * 8


def test_a_table_in_constant_memory():
    """In PTX, since the width of LLVM's constant pointers depends on an option of the whole process."""
    body = """mov.u64 %d0, table; mad.wide.u32 %d1, %t, 4, %d0; ld.const.u32 %r0, [%d1];
    st.global.u32 [%mine], %r0;"""
    text = kernel_text(body).replace(".visible", ".const .align 4 .u32 table[3] = {7, 8, 9};\n.visible")
    launch(text, [data := np.zeros(3, np.uint32)], block=3)
    assert data.tolist() == [7, 8, 9]


def test_a_local_array_and_generic_pointers():
    body = """%array = alloca [4 x i32], align 16
    store <4 x i32> <i32 10, i32 11, i32 12, i32 13>, ptr %array
    %at = getelementptr i32, ptr %array, i32 %a
    %far = addrspacecast ptr addrspace(1) %ata to ptr
    %p = icmp ult i32 %a, 4
    %either = select i1 %p, ptr %at, ptr %far
    %r = load volatile i32, ptr %either"""
    index = np.arange(6, dtype=np.uint32)
    assert compute(body, "i32", "i32", [index]).tolist() == [10, 11, 12, 13, 4, 5]


def test_each_thread_loops_for_as_long_as_its_data_says():
    body = """br label %loop
    loop:
    %n = phi i32 [%a, %entry], [%next, %loop]
    %steps = phi i32 [0, %entry], [%r, %loop]
    %next = udiv i32 %n, 3
    %r = add i32 %steps, 1
    %more = icmp ne i32 %next, 0
    br i1 %more, label %loop, label %done
    done:"""
    (a,) = samples("i32")
    assert compute(body, "i32", "i32", [a]).tolist() == [len(np.base_repr(x, 3)) for x in a.tolist()]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("bfi.b32 %r0, 0xABC, 0x11111111, 28, 8", 0xC1111111),
        ("bfe.s32 %r0, 0x80000000, 40, 4", 0xFFFFFFFF),
        ("bfe.s32 %r0, 0x00000F00, 8, 0", 0),
        ("prmt.b32 %r0, 0x0000807F, 0x11223344, 0x7498U", 0x1144FF00),
        ("shl.b32 %r0, 1, 256", 0),
        ("shr.s32 %r0, -5, 99", 0xFFFFFFFF),
        ("shf.l.clamp.b32 %r0, 5, 6, 40", 5),
        ("mad.hi.s32 %r0, -2, 0x7FFFFFFF, 3", 2),
        ("cvt.rna.tf32.f32 %r0, 0fBF801000", 0xBF802000),
        ("cvt.rna.tf32.f32 %r0, 0f3F800FFF", 0x3F800000),
        ("cvt.rz.f32.f64 %r0, 0d7FE0000000000000", 0x7F7FFFFF),
        ("cvt.rp.f32.f64 %r0, 0d3FF0000000000001", 0x3F800001),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000", 0x80000000),
        ("cvt.rni.u32.f32 %r0, 0f7F800000", 0xFFFFFFFF),
        ("cvt.sat.f32.f32 %r0, 0f40000000", 0x3F800000),
        ("cvt.rn.f16x2.f32 %r0, 0f3F800000, 0fC0000000", 0x3C00C000),
        ("ex2.approx.f32 %r0, 0fC3000000", 0x00200000),
        ("ex2.approx.ftz.f32 %r0, 0fC3000000", 0),
        ("rcp.rn.f32 %r0, 0f40400000", 0x3EAAAAAB),
        ("testp.subnormal.f32 %p0, 0f00000001; selp.b32 %r0, 1, 2, %p0", 1),
        ("setp.lt.and.s32 %p0|%p1, 2, 1, 1; selp.b32 %r0, 1, 2, %p1", 1),
        ("mov.b32 %r0, 7; { .reg .b32 %r0; mov.b32 %r0, 8; } add.s32 %r0, %r0, 1", 8),
    ],
)
def test_corner_cases(body, expected):
    data = np.zeros(1, np.uint32)
    launch(kernel_text(f"{body}; st.global.b32 [%mine], %r0;"), [data], block=1)
    assert data[0] == expected


@pytest.mark.parametrize(
    ("body", "oracle"),
    [
        ("shfl.sync.bfly.b32 %r0, %i, 5, 31, -1", lambda i: i ^ 5),
        ("shfl.sync.up.b32 %r0, %i, 3, 0, -1", lambda i: i - 3 if i % 32 >= 3 else i),
        ("shfl.sync.down.b32 %r0, %i, 3, 0x181F, -1", lambda i: i + 3 if i % 8 < 5 else i),
        ("shfl.sync.idx.b32 %r0, %i, %b, 0x101F, -1", lambda i: i // 16 * 16 + i // 64),
        (
            "setp.lt.u32 %p0, %i, 35; vote.sync.ballot.b32 %r0, %p0, -1",
            lambda i: 2**32 - 1 if i < 32 else 7 * (i < 64),
        ),
        (
            "setp.lt.u32 %p0, %i, 35; vote.sync.all.pred %p0, !%p0, -1; selp.b32 %r0, 1, 0, %p0",
            lambda i: i >= 64,
        ),
        (
            "setp.lt.u32 %p0, %i, 35; vote.sync.any.pred %p0, %p0, -1; selp.b32 %r0, 1, 0, %p0",
            lambda i: i < 64,
        ),
    ],
)
def test_warp_exchanges(body, oracle):
    data = np.zeros(192, np.uint32)
    launch(kernel_text(f"{body}; st.global.b32 [%mine], %r0;"), [data], grid=3, block=64)
    assert data.tolist() == [oracle(i) for i in range(192)]
