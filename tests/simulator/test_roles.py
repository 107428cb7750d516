"""Warpgroups that wait for each other: mbarriers, named barriers, TMA and wgmma, on kernels written here."""

import ml_dtypes
import numpy as np
import pytest
from support.ptx import Mapped, box_kernel, expected_box, kernel_text, launch

from tilewright.simulator.memory import Fault, GlobalMemory
from tilewright.simulator.module import Module
from tilewright.simulator.syntax import InvalidPtx

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
TILES, DEPTH = 3, 200
BOX, STAGE = 8192, 6 * 8192
FULL, EMPTY = 2 * STAGE, 2 * STAGE + 16
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WAIT_ALL, WAIT_OLDER = "wgmma.wait_group.sync.aligned 0;", "wgmma.wait_group.sync.aligned 1;"
PROXY = "fence.proxy.async.shared::cta;"


def wait(address, parity):
    return f"""{{ .reg .pred done; spin: mbarrier.try_wait.parity.shared::cta.b64 done, [{address}], {parity};
    @!done bra spin; }}"""


def registers(name, count):
    return "{" + ", ".join(f"%{name}{index}" for index in range(count)) + "}"


def gemm_text(columns, type, a_form, b_form):
    """Two blocks share the tiles of 128 rows. Each has two consumers, a producer and a ring of two stages.

    A stage is six boxes of 64 by 64: two of A, then those of B.
    """

    def copy(box, tensor, form, position):
        corner = f"%r9, {position}" if form != "mn" else f"{position}, %r9"
        return f"""cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [%base+{box * BOX}], [{tensor}, {{{corner}}}], [%slot+{FULL}];"""

    def descriptor(form, step):
        offset = step * (2048 if form == "mn" else 32)
        return 1 << 62 | 1024 >> 4 << 32 | BOX >> 4 << 16 | offset >> 4

    steps, reads = -(-DEPTH // 64), a_form == "registers"
    fragments = "".join(
        f"""xor.b32 %r3, %fragment, {32 * step}; add.s32 %r3, %r3, %r1;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {registers(f"a{step}_", 4)}, [%r3];"""
        for step in range(4)
    )
    products = "".join(
        f"""add.s64 %d3, %d1, {descriptor(a_form, step)}; add.s64 %d4, %d2, {descriptor(b_form, step)};
        wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{type}.{type} {registers("c", columns // 2)},
        {registers(f"a{step}_", 4) if reads else "%d3"}, %d4, {"1" if step else "%later"}, 1, 1,
        {"" if reads else f"{int(a_form == 'mn')},"} {int(b_form == "mn")};"""
        for step in range(4)
    )
    stores = "".join(
        f"st.global.v2.f32 [%d5+{32 * (pair % 2 * columns + pair // 2)}], {{%c{2 * pair}, %c{2 * pair + 1}}};"
        for pair in range(columns // 4)
    )
    place = """and.b32 %slot, %count, 1; mul.lo.u32 %base, %slot, STAGE; shl.b32 %slot, %slot, 3;
    bfe.u32 %parity, %count, 1, 1;""".replace("STAGE", str(STAGE))
    return f""".version 8.0 .target sm_90a .address_size 64
    .extern .shared .align 1024 .b8 ring[];
    .visible .entry gemm(.param .u64 c, .param .align 64 .b8 a[128], .param .align 64 .b8 b[128])
    .reqntid 384 .minnctapersm 1 {{
    .reg .pred %p, %later, %leader, %release; .reg .b64 %d<9>;
    .reg .b32 %r<10>, %c<128>, %a0_<4>, %a1_<4>, %a2_<4>, %a3_<4>;
    .reg .b32 %t, %tile, %step, %count, %slot, %last, %base, %parity, %fragment, %lane, %group;
    mov.u32 %t, %tid.x; mov.u32 %tile, %ctaid.x; mov.u32 %count, 0; setp.eq.u32 %p, %t, 0;
    {"".join(f"@%p mbarrier.init.shared::cta.b64 [ring+{FULL + 8 * slot}], 1;" for slot in range(2))}
    {"".join(f"@%p mbarrier.init.shared::cta.b64 [ring+{EMPTY + 8 * slot}], 8;" for slot in range(2))}
    fence.mbarrier_init.release.cluster; bar.sync 0;
    setp.lt.u32 %p, %t, 256; @%p bra consumer;

    setmaxnreg.dec.sync.aligned.u32 40;
    setp.ne.u32 %p, %t, 256; @%p ret;
    mov.b64 %d1, a; cvta.param.u64 %d1, %d1; mov.b64 %d2, b; cvta.param.u64 %d2, %d2;
    load_tile: mov.u32 %step, 0; shl.b32 %r1, %tile, 7; add.s32 %r2, %r1, 64;
    load_step: {place} xor.b32 %parity, %parity, 1; shl.b32 %r9, %step, 6;
    {wait(f"%slot+{EMPTY}", "%parity")}
    mbarrier.arrive.expect_tx.shared::cta.b64 _, [%slot+{FULL}], {(2 + columns // 64) * BOX};
    {copy(0, "%d1", a_form, "%r1")} {copy(1, "%d1", a_form, "%r2")}
    {"".join(copy(2 + box, "%d2", b_form, 64 * box) for box in range(columns // 64))}
    add.s32 %count, %count, 1; add.s32 %step, %step, 1; setp.lt.u32 %p, %step, {steps}; @%p bra load_step;
    add.s32 %tile, %tile, 2; setp.lt.u32 %p, %tile, {TILES}; @%p bra load_tile;
    ret;

    consumer: setmaxnreg.inc.sync.aligned.u32 232;
    mov.u32 %lane, %laneid; setp.eq.u32 %leader, %lane, 0; shr.u32 %group, %t, 7;
    bfe.u32 %r1, %t, 5, 2; and.b32 %r2, %t, 15; mad.lo.u32 %r1, %r1, 16, %r2; bfe.u32 %r2, %t, 4, 1;
    xor.b32 %r2, %r2, %r1; and.b32 %r2, %r2, 7; shl.b32 %r2, %r2, 4; mad.lo.u32 %fragment, %r1, 128, %r2;
    tile: mov.u32 %step, 0;
    step: {place} setp.ne.u32 %later, %step, 0;
    {wait(f"%slot+{FULL}", "%parity")}
    mad.lo.u32 %r1, %group, {BOX}, %base; shr.u32 %r2, %r1, 4; cvt.u64.u32 %d1, %r2;
    add.s32 %r2, %base, {2 * BOX}; shr.u32 %r2, %r2, 4; cvt.u64.u32 %d2, %r2;
    {fragments + "bar.warp.sync -1;" if reads else ""}
    {FENCE} {products} {COMMIT} {WAIT_ALL if reads else WAIT_OLDER}
    and.pred %release, %leader, %later; @%release mbarrier.arrive.shared::cta.b64 _, [%last+{EMPTY}];
    mov.b32 %last, %slot;
    add.s32 %count, %count, 1; add.s32 %step, %step, 1; setp.lt.u32 %p, %step, {steps}; @%p bra step;
    finish: {WAIT_ALL} @%leader mbarrier.arrive.shared::cta.b64 _, [%last+{EMPTY}];
    shr.u32 %r1, %t, 5; shr.u32 %r2, %lane, 2; mad.lo.u32 %r1, %r1, 16, %r2; mad.lo.u32 %r1, %tile, 128, %r1;
    and.b32 %r2, %lane, 3; mad.lo.u32 %r1, %r1, {columns // 2}, %r2;
    ld.param.u64 %d5, [c]; mad.wide.u32 %d5, %r1, 8, %d5; {stores}
    add.s32 %tile, %tile, 2; setp.lt.u32 %p, %tile, {TILES}; @%p bra tile;
    ret;
    }}"""


def gemm(columns=64, type="f16", a_form="k", b_form="k", edit=("", "")):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, DEPTH)).astype(TYPES[type]) for rows in (128 * TILES, columns))
    c = np.full((len(a), columns), np.nan, np.float32)
    maps = [Mapped(x.T.copy() if form == "mn" else x, (64, 64)) for x, form in ((a, a_form), (b, b_form))]
    text = gemm_text(columns, type, a_form, b_form)
    assert edit[0] in text
    launch(text.replace(*edit), [c, *maps], grid=2, block=384, shared_bytes=EMPTY + 16)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64).T, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "case",
    [
        (64, "f16", "k", "k"),
        (256, "bf16", "mn", "mn"),
        (128, "f16", "registers", "mn"),
        (256, "f16", "mn", "k"),
    ],
    ids=str,
)
def test_a_persistent_gemm_with_a_producer(case):
    gemm(*case)


def test_a_move_passes_an_accumulator_in_flight_on():
    gemm(edit=(WAIT_OLDER, f"mov.b32 %r5, %c7; {WAIT_OLDER} mov.b32 %c7, %r5;"))


EXPECTED = f"{FULL}], {3 * BOX};"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"finish: {WAIT_ALL} @%leader", "finish: @%leader", "uses an accumulator before the wait"),
        (WAIT_OLDER, f"{WAIT_OLDER} mov.b32 %r5, %c7; add.f32 %r5, %r5, %r5;", "uses an accumulator before"),
        (WAIT_OLDER, f"{WAIT_OLDER} mov.b32 %c7, 0;", "writes a register before the wait"),
        (COMMIT, "", "uses an accumulator before the wait|has not released"),
        (FENCE, "", "wgmma.fence must come"),
        (FENCE, f"{WAIT_ALL} {FENCE} neg.f32 %c3, %c3;", "wgmma.fence must come"),
        (FENCE, f"{WAIT_ALL} {FENCE} neg.f32 %r5, %c3;", "wgmma.fence must come"),
        (FENCE, f"{FENCE} {WAIT_ALL} mov.b32 %c3, 0;", "wgmma.fence must come"),
        (FENCE, f"@%leader {FENCE}", "all 128 threads"),
        (WAIT_OLDER, "", "race: a tensor copy writes .* wgmma of warpgroup 0 still reads"),
        (f"{EMPTY}], 8;", f"{EMPTY}], 4;", "wrong phase: arrives"),
        (COMMIT, f"{COMMIT} @%leader st.shared.b32 [%r1], 0;", "race: writes .* wgmma of warpgroup 0"),
        (wait(f"%slot+{EMPTY}", "%parity"), "", "wrong phase: arrives"),
        (wait(f"%slot+{FULL}", "%parity"), "", "wgmma reads .* before the wait for the tensor copy"),
        (f"{FULL}], %parity;", f"{FULL}], 0;", "wrong phase"),
        ("xor.b32 %parity, %parity, 1;", "", r"deadlock: .* thread \(256, 0, 0\): waits for phase 0"),
        (EXPECTED, f"{FULL}], {3 * BOX + 16};", "wrong byte count: it expects 16 more|wrong phase: arrives"),
        (EXPECTED, f"{FULL}], {3 * BOX - 16};", "deadlock: .* wrong byte count: 16 more bytes came"),
        (EXPECTED, f"{FULL}], {2 * BOX};", "wrong byte count: a tensor copy counts towards phase 1"),
        (f"{EMPTY}], 8;", f"{EMPTY}], 9;", "deadlock: .* lacks 1 of 9 arrivals"),
        ("bar.sync 0;", "", "race: uses the mbarrier .* thread 0 set up"),
        ("finish:", f"st.shared.b32 [ring+{FULL}], 0;", "holds an mbarrier"),
        ("u32 232", "u32 240", "deadlock: .* waits for 9216 registers, but the pool has 7168"),
        ("u32 232", "u32 160", "wrong way, from 168 registers to 160"),
        (".minnctapersm 1", "", "setmaxnreg needs .maxnreg"),
        (".minnctapersm 1", ".maxnreg 176", "over the register file"),
        ("%r2, %r1, 4; cvt", "%r2, %t, 4; cvt", "differ in a matrix descriptor"),
        (f"%base, {2 * BOX};", f"%base, {2 * BOX + 128};", "1024-byte swizzle atom"),
        (f"%base, {2 * BOX};", f"%base, {3 * BOX};", "wgmma reads uninitialised"),
        (f"%base, {2 * BOX};", f"%base, {2 * STAGE};", "wgmma reads out-of-bounds"),
    ],
    ids=lambda text: text[:24],
)
def test_faults_of_a_pipeline(old, new, message):
    with pytest.raises(Fault, match=message):
        gemm(edit=(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"{COMMIT} {WAIT_ALL}", f"{COMMIT} {WAIT_OLDER}", "writes a register before the wait"),
        (f"bar.warp.sync -1;\n    {FENCE}", f"{FENCE} not.b32 %a1_2, %a1_2;", "wgmma.fence must come"),
        ("bar.warp.sync -1;", "", "a tensor copy writes .* which warp 0 read and has not released"),
    ],
    ids=["rewritten", "unfenced", "unreleased"],
)
def test_faults_of_an_operand_in_registers(old, new, message):
    with pytest.raises(Fault, match=message):
        gemm(a_form="registers", edit=(old, new))


def on_sm_90a(body):
    return kernel_text(body).replace("sm_80", "sm_90a").replace("%r<20>", "%r<20>, %c<4>")


def run(body, threads=256, shared_bytes=8192):
    data = np.zeros(threads, np.uint32)
    launch(on_sm_90a(body), [data], block=threads, shared_bytes=shared_bytes)
    return data


@pytest.mark.parametrize("order", [f"{PROXY} bar.sync 0;", f"bar.sync 0; {PROXY}", "bar.sync 0;", PROXY])
def test_wgmma_sees_plain_stores_after_a_barrier_and_a_proxy_fence(order):
    ones, descriptor = "0x3C003C003C003C00", 1 << 62
    body = f"""shl.b32 %r1, %t, 3; st.shared.b64 [%r1], {ones}; {order} {FENCE}
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {registers("c", 4)}, {descriptor}, {descriptor},
    0, 1, -1, 0, 0; {COMMIT} {WAIT_ALL} st.global.b32 [%mine], %c3;"""
    if PROXY in order and "bar" in order:
        np.testing.assert_array_equal(run(body, 128).view(np.float32), -16)
    else:
        with pytest.raises(Fault, match="no barrier" if PROXY in order else "no fence.proxy.async"):
            run(body, 128)


# %p0 holds in the first warpgroup. %r1 is the thread's own word, and %r2 its twin's in the other warpgroup.
WORDS = "setp.lt.u32 %p0, %t, 128; shl.b32 %r1, %t, 2; xor.b32 %r2, %r1, 512; shr.u32 %r3, %t, 7;"
WRITE, READ_TWIN = "st.shared.b32 [%r1], %t;", "ld.shared.b32 %r0, [%r2]; st.global.b32 [%mine], %r0;"
READ_FIRST = "ld.shared.b32 %r0, [tile];"
WRITE_FIRST = "setp.eq.u32 %p1, %t, 0; @%p1 st.shared.b32 [tile], 0;"


def test_the_sides_of_a_branch_wait_for_each_other():
    body = f"""{WORDS} @%p0 bra first; {WRITE} bar.arrive 1, 256; bar.sync 2, 256; {READ_TWIN} ret;
    first: barrier.sync 1, 256; {READ_TWIN} {WRITE} bar.arrive 2, 256;"""
    np.testing.assert_array_equal(run(body), np.arange(256) ^ 128)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            f"{WRITE} bar.sync 0; {WRITE} bar.sync %r3, 128; {READ_TWIN}",
            "race: .* thread 128 read|thread 0 read",
        ),
        (f"{WRITE} bar.sync 1, 256; {READ_FIRST} {WRITE_FIRST}", "which warpgroup 0 read"),
        (f"{WRITE} bar.sync 1, 256; {READ_FIRST} bar.sync %r3, 128; {WRITE_FIRST}", "race"),
        (f"{WRITE} bar.warp.sync -1; xor.b32 %r2, %r1, 128; {READ_TWIN}", "which thread 32 wrote"),
        (f"{WRITE} @%p0 bar.sync 1, 256;", "deadlock: .* barrier 1, which 128 of 256 reach"),
        ("bar.sync %r3, 256;", "deadlock: .* barrier 0.* barrier 1"),
        ("@%p0 bar.sync 1, 256; bar.sync 1, 128;", "barrier 1 is for 256 threads"),
        ("bar.sync 16, 128;", "there is no barrier 16"),
        ("mbarrier.arrive.shared.b64 _, [tile];", "no initialised mbarrier"),
        ("setp.lt.u32 %p1, %t, 32; @%p1 setmaxnreg.dec.sync.aligned.u32 40;", "all 128 threads"),
    ],
)
def test_faults_of_barriers(body, message):
    with pytest.raises(Fault, match=message):
        run(WORDS + body)


def test_a_wait_that_could_pass_two_phases_early():
    arrive = "mbarrier.arrive.shared.b64 _, [tile];"
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [tile], 1; bar.sync 0;
    setp.lt.u32 %p1, %t, 128; @%p1 bra late; setp.ne.u32 %p1, %t, 128; @%p1 ret;
    {arrive} {wait("tile", 0)} {arrive} ret; late: {wait("tile", 1)}"""
    with pytest.raises(Fault, match=r"wrong phase: .* in phase 2, .* in phase 0"):
        run(body)


def copy_box(array, box, corner, edit=("", "")):
    result = np.zeros(box[::-1], np.uint16)
    text = box_kernel(box, corner).replace(*edit)
    launch(text, [result, result[:0], np.uint64(0), Mapped(array, box)], shared_bytes=result.nbytes + 8)
    return result


@pytest.mark.parametrize(
    ("shape", "order", "box", "corner"),
    [
        ((5, 24), (0, 1), (64, 16), (0, 0)),
        ((20, 136), (0, 1), (64, 8), (-8, 15)),
        ((20, 136), (0, 1), (64, 8), (136, 0)),
        ((9, 3, 72), (1, 0, 2), (64, 8, 2), (64, 2, 1)),
        ((2, 3, 4, 5, 64), (2, 0, 3, 1, 4), (64, 4, 1, 2, 2), (0, 0, 4, -1, 2)),
    ],
)
def test_a_tensor_copy_swizzles_and_fills_with_zeros(shape, order, box, corner):
    array = np.random.default_rng(0).integers(1, 2**16, shape, np.uint16).transpose(order)
    np.testing.assert_array_equal(copy_box(array, box, corner), expected_box(array, box, corner))


@pytest.mark.parametrize(
    ("corner", "edit", "message"),
    [
        ((0, 0), ("spin:", "ld.shared.b32 %word, [tile]; spin:"), "reads .* wait for the tensor copy"),
        ((0, 0), ("done, [tile+1024], 0", "done, [tile+1024], 1"), "deadlock: .* waits for phase 1"),
        ((0, 0), ("spin:", "ret; spin:"), "nobody has waited for its last tensor copy"),
        ((0, 0), ("], 1024;", "], 1040;"), "deadlock: .* wrong byte count: it expects 16 more bytes"),
        ((0, 0), ("[tile], [%map", "[tile+16], [%map"), "misaligned tensor copy to shared"),
        ((0, 0), ("[%map,", "[%out,"), "not a tensor map"),
        ((0, 0), ("bar.sync 0;", "@%first st.shared.b64 [tile], 0; bar.sync 0;"), "no fence.proxy.async"),
        ((4, 0), ("", ""), "misaligned tensor copy: element 4"),
        ((0, 0, 0), ("", ""), "3 dimensions uses a tensor map of 2"),
    ],
)
def test_faults_of_a_tensor_copy(corner, edit, message):
    with pytest.raises(Fault, match=message):
        copy_box(np.ones((8, 64), np.uint16), (64, 8), corner, edit)


@pytest.mark.parametrize(
    ("target", "line", "message"),
    [
        ("sm_90", FENCE, "needs .target sm_90a"),
        ("sm_80", PROXY, "needs .target sm_90"),
        ("sm_90a", "setmaxnreg.inc.sync.aligned.u32 100;", "multiple of 8"),
        ("sm_90a", "{ inner: } bra inner;", "unknown label"),
    ],
)
def test_what_is_refused_at_load(target, line, message):
    with pytest.raises(InvalidPtx, match=message):
        Module(kernel_text(line).replace("sm_80", target), GlobalMemory())


def test_sm_90a_has_227_kb_of_shared_memory():
    run(f"st.shared.b32 [tile+{227 * 1024 - 4}], 0;", shared_bytes=227 * 1024)
    with pytest.raises(Fault, match="outside the limit of 232448"):
        run("", shared_bytes=227 * 1024 + 1)
