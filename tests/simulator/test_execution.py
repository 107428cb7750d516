"""Faults, divergence, asynchronous copies and counters, on small kernels."""

import numpy as np
import pytest
from support.ptx import kernel_text, launch

from tilewright.simulator.memory import Fault, GlobalMemory
from tilewright.simulator.module import Module
from tilewright.simulator.syntax import InvalidPtx

# %r1 is the thread's own word of shared memory, and %r2 its neighbour's.
SAME_IN_EVERY_BLOCK = "shl.b32 %r1, %t, 2; xor.b32 %r2, %r1, 4;"
OTHER_IN_EACH_BLOCK = "xor.b32 %r1, %t, %b; shl.b32 %r1, %r1, 2; xor.b32 %r2, %r1, 4;"
layouts = pytest.mark.parametrize("layout", [SAME_IN_EVERY_BLOCK, OTHER_IN_EACH_BLOCK], ids=["same", "other"])
WRITE = "st.shared.b32 [%r1], %i;"
READ_OWN, READ_OTHER = "ld.shared.b32 %r0, [%r1];", "ld.shared.b32 %r0, [%r2];"
COPY = "cp.async.ca.shared.global [%r1], [%mine], 4; cp.async.commit_group;"
BARRIER, WAIT, RESULT = "bar.sync 0;", "cp.async.wait_group 0;", "st.global.b32 [%mine], %r0;"
IDS = np.arange(192, dtype=np.uint32)


def run(body, shared_bytes=256):
    data = IDS.copy()
    return data, launch(kernel_text(body), [data], grid=3, block=64, shared_bytes=shared_bytes)


@layouts
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "ld.global.b32 %r0, [%mine+4];",
            r"block \(2, 0, 0\), thread \(63, 0, 0\): out-of-bounds .* offset 768",
        ),
        ("st.global.b32 [%mine+-4], %t;", r"block \(0, 0, 0\), thread \(0, 0, 0\): out-of-bounds"),
        (
            "ld.global.v2.b32 {%r0, %r1}, [%mine];",
            r"thread \(1, 0, 0\): misaligned access of 8 bytes at global",
        ),
        ("st.shared.b32 [%r1+4], %t;", "out-of-bounds access of 4 bytes at shared address 256"),
        ("st.shared.b32 [%r1+-4], %t;", "out-of-bounds"),
        ("st.shared.b16 [tile+1], 0;", "misaligned"),
        ("ld.param.b32 %r0, [data+8];", "out-of-bounds"),
        (".local .align 4 .b8 depot[8]; st.local.b32 [depot+8], %t;", "out-of-bounds"),
        (READ_OWN, "uninitialised"),
        ("st.shared.b16 [%r1], 0;" + BARRIER + READ_OWN, "uninitialised"),
        (WRITE + READ_OTHER, "race: reads shared address 4, which thread 1 wrote"),
        (WRITE + "st.shared.b32 [%r2], %t;", "race: writes shared address 4, which thread 1 wrote"),
        (WRITE + BARRIER + READ_OTHER + WRITE, "race: writes shared address 0, which thread 1 read"),
        (WRITE + BARRIER + READ_OTHER + READ_OWN + WRITE, "which several threads read"),
        (WRITE + BARRIER + READ_OTHER + COPY, "race: writes"),
        ("st.shared.b32 [tile], %t;", "race: another thread writes"),
        (COPY + READ_OWN, "before the wait"),
        (COPY + BARRIER + WRITE, "before the wait"),
        (COPY + "cp.async.wait_group 1;" + BARRIER + READ_OWN, "before the wait"),
        (COPY.replace("cp.async.commit_group;", "") + WAIT + READ_OWN, "before the wait"),
        (
            COPY + "setp.ne.u32 %p0, %t, 9; @%p0" + f" {WAIT}" + READ_OWN,
            r"thread \(9, 0, 0\): .* before the wait",
        ),
        (COPY + BARRIER + WAIT + READ_OTHER, "race: reads"),
        (WRITE + "setp.ne.u32 %p0, %b, 1; @%p0 bar.sync 0;" + READ_OTHER, r"block \(1, 0, 0\).* race"),
        (
            "setp.eq.u32 %p0, %i, 70; @%p0 ret;" + BARRIER,
            r"block \(1, 0, 0\), thread \(6, 0, 0\): .* barrier",
        ),
        ("setp.lt.u32 %p0, %t, 8; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "lanes 0xffffff00"),
        ("setp.eq.u32 %p0, %i, 5; @%p0 trap;", r"thread \(5, 0, 0\): trap"),
    ],
)
def test_faults(layout, body, message):
    with pytest.raises(Fault, match=f"kernel 'k', PTX line 10, .*{message}"):
        run(f"{layout}\n{body}")


@layouts
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (WRITE + READ_OWN + WRITE, IDS),
        (WRITE + BARRIER + READ_OTHER + BARRIER + WRITE, IDS ^ 1),
        (COPY + WAIT + READ_OWN, IDS),
        (COPY + "cp.async.commit_group; cp.async.wait_group 1;" + BARRIER + READ_OTHER, IDS ^ 1),
        ("st.shared.b32 [tile], %b;" + BARRIER + "ld.shared.b32 %r0, [tile];", IDS // 64),
        (WRITE + "st.shared.b8 [%r1+1], 255; ld.shared.s16 %r0, [%r1];", IDS | 0xFFFFFF00),
    ],
)
def test_ordered_accesses_are_no_fault(layout, body, expected):
    np.testing.assert_array_equal(run(layout + body + RESULT)[0], expected)


def test_an_asynchronous_copy_fills_with_zeros_and_reads_no_further():
    data = np.full(67, 0xAB, np.uint8)
    body = """shl.b32 %r1, %t, 4; mad.wide.u32 %d0, %t, 16, %data;
    sub.s32 %r2, 67, %r1; max.s32 %r2, %r2, 0; min.s32 %r2, %r2, 16;
    cp.async.cg.shared.global [%r1], [%d0], 16, %r2; cp.async.wait_all;
    ld.shared.v2.b64 {%d1, %d2}, [%r1]; popc.b64 %r3, %d1; popc.b64 %r4, %d2; add.s32 %r3, %r3, %r4;
    st.global.b32 [%mine], %r3;"""
    launch(kernel_text(body), [data], block=6, shared_bytes=96)
    assert data[:24].view(np.uint32).tolist() == [80, 80, 80, 80, 15, 0]


def test_threads_meet_again_after_a_branch_that_is_placed_out_of_line():
    body = f"""{SAME_IN_EVERY_BLOCK} mov.b32 %r3, 1000; rem.u32 %r4, %i, 3; setp.eq.u32 %p0, %r4, 0;
    @%p0 bra far;
    back: st.shared.b32 [%r1], %r3; {BARRIER} {READ_OTHER} {RESULT} ret;
    far: ld.global.b32 %r3, [%mine]; bra.uni back;"""
    np.testing.assert_array_equal(run(body)[0], np.where((IDS ^ 1) % 3, 1000, IDS ^ 1))


def test_a_branch_through_a_table():
    body = f"""rem.u32 %r4, %i, 3; mov.b32 %r0, 5; table: .branchtargets six, done, seven; brx.idx %r4, table;
    six: mov.b32 %r0, 6; bra done; seven: mov.b32 %r0, 7; done: {BARRIER} {RESULT}"""
    np.testing.assert_array_equal(run(body)[0], np.choose(IDS % 3, [6, 5, 7]))
    with pytest.raises(Fault, match=r"thread \(3, 0, 0\): trap"):
        run(body.replace("%i, 3", "%i, 4"))


def test_blocks_pass_different_numbers_of_barriers():
    body = f"""{SAME_IN_EVERY_BLOCK} mov.b32 %r0, %i; mov.b32 %r3, 0;
    again: st.shared.b32 [%r1], %r0; {BARRIER} {READ_OTHER} {BARRIER}
    add.s32 %r3, %r3, 1; setp.le.u32 %p0, %r3, %b; @%p0 bra again; {RESULT}"""
    np.testing.assert_array_equal(run(body)[0], np.where(IDS // 64 == 1, IDS, IDS ^ 1))


def test_a_grid_of_many_batches_with_a_partial_warp():
    data = np.zeros(1000 * 50, np.uint32)
    counters = launch(kernel_text("st.global.b32 [%mine], %i;"), [data], grid=1000, block=50)
    np.testing.assert_array_equal(data, np.arange(data.size))
    assert counters.global_requests == 2000


@pytest.mark.parametrize(
    ("access", "stride", "conflicts"),
    [
        ("b32", 4, 0),
        ("b32", 0, 0),
        ("b32", 8, 1),
        ("b32", 128, 31),
        ("b32", 132, 0),
        ("b16", 2, 0),
        ("b64", 8, 0),
        ("b64", 16, 2),
        ("v2.b64", 16, 0),
        ("v2.b64", 128, 28),
        ("v2.b64", 144, 0),
    ],
)
def test_bank_conflicts(access, stride, conflicts):
    value = "{0, 0}" if "v2" in access else "0"
    counters = run(f"mul.lo.u32 %r1, %t, {stride};\nst.shared.{access} [%r1], {value};", 16384)[1]
    assert (counters.shared_accesses, counters.bank_conflicts) == (6, 6 * conflicts)
    assert counters.by_line[10].bank_conflicts == counters.bank_conflicts


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (4, 4), (8, 8)])
def test_global_sectors(stride, sectors):
    counters = run(f"mad.wide.u32 %d0, %t, {stride}, %data; ld.global.b32 %r0, [%d0];")[1]
    assert (counters.global_requests, counters.global_sectors) == (6, 6 * sectors)


def test_instructions_are_counted_for_each_warp_that_runs_them():
    body = "shr.u32 %r0, %t, 5;\nagain: sub.s32 %r0, %r0, 1;\nsetp.ge.s32 %p0, %r0, 0; @%p0 bra again;"
    (loop,) = Module(kernel_text(body), GlobalMemory()).kernels["k"].loops
    counters = run(body)[1]
    assert loop == range(10, 12)
    assert counters.within(loop).instructions == 3 * (1 + 2) * 3
    assert counters.instructions == 6 * 8 + 27


@pytest.mark.parametrize(
    ("directive", "grid", "block", "shared_bytes", "size", "message"),
    [
        ("", (0, 1, 1), (32, 1, 1), 0, 8, "grid"),
        ("", (1, 65536, 1), (32, 1, 1), 0, 8, "grid"),
        ("", (1, 1, 1), (64, 32, 1), 0, 8, "1024 threads"),
        ("", (1, 1, 1), (32, 1, 1), 200_000, 8, "shared memory"),
        ("", (1, 1, 1), (32, 1, 1), 0, 4, "arguments"),
        (".reqntid 128", (1, 1, 1), (64, 1, 1), 0, 8, "reqntid"),
        (".maxntid 32, 1, 1", (1, 1, 1), (64, 1, 1), 0, 8, "32 threads"),
    ],
)
def test_launch_limits(directive, grid, block, shared_bytes, size, message):
    kernel = Module(kernel_text("").replace(") {", f") {directive} {{"), GlobalMemory()).kernels["k"]
    with pytest.raises(Fault, match=f"cannot launch kernel 'k': .*{message}"):
        kernel.launch(grid, block, shared_bytes, [bytes(size)])


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate.b32 %r0;",
        "add.rz.f32 %r0, %r0, %r0;",
        "add.s32 %r0, %r0;",
        "add.s32 %r0, %d0, 1;",
        "add.s32 %r20, %r0, 1;",
        "mov.u32 %r0, %clock;",
        "bra nowhere;",
    ],
)
def test_what_is_not_understood_is_refused_at_load(line):
    with pytest.raises(InvalidPtx, match=f"PTX line 10: .*{line[:-1]}"):
        Module(kernel_text(f"ret; // a comment\n{line}"), GlobalMemory())


def test_allocations_are_poisoned_bounded_and_never_reused():
    memory = GlobalMemory(capacity=1000)
    first, second = memory.allocate(300), memory.allocate(700)
    assert first % 256 == second % 256 == 0
    assert np.isnan(memory.view(first, 300).view(np.float32)).all()
    with pytest.raises(Fault, match="out-of-bounds"):
        memory.view(first + 1, 300)
    with pytest.raises(Fault, match="0 are free"):
        memory.allocate(1)
    memory.free(first)
    memory.allocate(300)
    with pytest.raises(Fault, match="out-of-bounds"):
        memory.view(first, 1)
    with pytest.raises(Fault, match="cannot free"):
        memory.free(first)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_takes_addresses_only_from_the_lanes_that_name_its_rows(count, transposed):
    matrices = np.arange(4 * 64, dtype=np.uint16).reshape(4, 8, 8)
    data = matrices.copy()
    registers = [f"%r{10 + matrix}" for matrix in range(count)]
    body = f"""shl.b32 %r1, %t, 4; mad.wide.u32 %d0, %t, 16, %data;
    cp.async.cg.shared.global [%r1], [%d0], 16; cp.async.wait_all; {BARRIER}
    setp.lt.u32 %p0, %t, {8 * count}; selp.b32 %r1, %r1, 99999, %p0;
    ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16
        {{{", ".join(registers)}}}, [%r1];"""
    body += "".join(f"st.global.b32 [%mine+{128 * m}], {register};" for m, register in enumerate(registers))
    launch(kernel_text(body), [data], shared_bytes=512)
    np.testing.assert_array_equal(data[:count], (matrices.swapaxes(1, 2) if transposed else matrices)[:count])


def test_threads_read_from_different_allocations_at_once():
    memory = GlobalMemory()
    table, even, odd = (memory.allocate(size) for size in (256, 4, 4))
    memory.view(table, 256).view(np.uint64)[:] = [even, odd] * 16
    memory.view(even, 4).view(np.uint32)[:], memory.view(odd, 4).view(np.uint32)[:] = 10, 11
    body = "mad.wide.u32 %d0, %t, 8, %data; ld.global.b64 %d1, [%d0]; ld.global.b32 %r0, [%d1];" + RESULT
    kernel = Module(kernel_text(body), memory).kernels["k"]
    kernel.launch((1, 1, 1), (32, 1, 1), 0, [np.uint64(table).tobytes()])
    assert memory.view(table, 128).view(np.uint32).tolist() == [10, 11] * 16
