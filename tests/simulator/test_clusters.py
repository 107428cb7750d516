"""Tensor stores, and clusters with multicast, on kernels written here."""

import numpy as np
import pytest
from support.ptx import expected_box

from tilewright.simulator.memory import Fault, GlobalMemory
from tilewright.simulator.module import Module
from tilewright.simulator.syntax import InvalidPtx
from tilewright.simulator.tensor_maps import TiledMap

PROXY, WARP_BARRIER = "fence.proxy.async.shared::cta;", "bar.warp.sync -1;"
COMMIT, WAIT = "@%first cp.async.bulk.commit_group;", "@%first cp.async.bulk.wait_group.read 0;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
FULL, FREE = "tile+2048", "tile+2056"


def run(body, array, edit, directives="", grid=1):
    """One warp in each block. Gives the mapped array afterwards, and 4,096 halves that are plain memory."""
    assert edit[0] in body + directives
    text = f""".version 8.0 .target sm_90a .address_size 64
    .extern .shared .align 1024 .b8 tile[];
    .visible .entry k(.param .u64 out, .param .align 64 .b8 map[128]) {directives} {{
    .reg .pred %first, %two; .reg .b32 %t, %b, %at, %r<4>; .reg .b64 %out, %map;
    ld.param.u64 %out, [out]; mov.b64 %map, map; cvta.param.u64 %map, %map;
    mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; setp.eq.u32 %first, %t, 0; setp.lt.u32 %two, %t, 2;
    shl.b32 %at, %t, 2; {body} ret; }}""".replace(*edit)
    memory = GlobalMemory()
    mapped, out = memory.allocate(array.nbytes), memory.allocate(8192)
    contents = memory.view(mapped, array.nbytes).view(np.uint16).reshape(array.shape)
    contents[...] = array
    tensor = TiledMap(mapped, array.shape[::-1], array.strides[::-1], (64, 8))
    arguments = [np.uint64(out).tobytes(), tensor.encode()]
    Module(text, memory).kernels["k"].launch((grid, 1, 1), (32, 1, 1), 2064, arguments)
    return contents, memory.view(out, 8192).view(np.uint16)


def store(shape=(12, 72), corner=(0, 0), edit=("", "")):
    """Word w of shared memory holds the halves 2w and 2w + 1."""
    fill = "".join(
        f"mad.lo.u32 %r0, %t, 0x20002, {row * 0x400040 + 0x10000}; st.shared.b32 [%at+{128 * row}], %r0;"
        for row in range(8)
    )
    body = f"""{fill} {PROXY} {WARP_BARRIER}
    @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group
    [%map, {{{corner[0]}, {corner[1]}}}], [tile];
    {COMMIT} {WAIT} again: {WARP_BARRIER} st.shared.b32 [%at], 0;"""
    return run(body, np.full(shape, 9999, np.uint16), edit)[0]


@pytest.mark.parametrize("corner", [(0, 0), (16, 7), (72, 0), (0, 12)])
def test_a_tensor_store_undoes_the_swizzle_and_stops_at_the_edges(corner):
    expected = np.full((20, 136), 9999)
    for row, column in np.ndindex(8, 64):
        expected[corner[1] + row, corner[0] + column] = 64 * row + (column ^ 8 * row)
    np.testing.assert_array_equal(store(corner=corner), expected[:12, :72])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edit": (PROXY, "")}, "a tensor store reads .* no fence.proxy.async"),
        ({"edit": (f"{PROXY} {WARP_BARRIER}", PROXY)}, "race: a tensor store reads .* no barrier"),
        ({"edit": (WAIT, "")}, "writes .* not after the wait for the tensor store"),
        ({"edit": (COMMIT, "")}, "writes .* not after the wait for the tensor store"),
        ({"edit": ("read 0", "read 1")}, "writes .* not after the wait for the tensor store"),
        ({"edit": (WAIT, WAIT.replace("@", "@!"))}, "not after the wait for the tensor store"),
        ({"edit": (f"again: {WARP_BARRIER}", "")}, r"thread \(1, 0, 0\): race: writes .* tensor store"),
        ({"edit": (WAIT, "ret;")}, "the block ends before the wait for a tensor store"),
        ({"edit": ("[tile];", "[tile+128];")}, "a tensor store reads uninitialised"),
        ({"edit": ("[tile];", "[tile+64];")}, "misaligned tensor copy from shared"),
        ({"corner": (0, -1)}, "negative coordinate"),
        ({"shape": (1, 60)}, "whole 16 bytes"),
    ],
)
def test_faults_of_a_tensor_store(changes, message):
    with pytest.raises(Fault, match=message):
        store(**changes)


def wait(address, parity):
    return f"""{{ .reg .pred done; spin: mbarrier.try_wait.parity.shared::cta.b64 done, [{address}], {parity};
    @!done bra spin; }}"""


def exchange(edit=("", ""), grid=2):
    """Twice, each block copies 8 of 16 rows to both. Each writes out what it has, and frees it in both."""
    body = f"""@%first mbarrier.init.shared.b64 [{FULL}], 1; @%first mbarrier.init.shared.b64 [{FREE}], 2;
    fence.mbarrier_init.release.cluster; start: {MEET}
    mad.lo.u32 %r0, %b, 4096, %at; cvt.u64.u32 %map, %r0; add.u64 %out, %out, %map;
    mov.b64 %map, map; cvta.param.u64 %map, %map; shl.b32 %r1, %b, 10;"""
    for turn in range(2):
        words = "".join(
            f"ld.shared.b32 %r0, [%at+{row}]; st.global.b32 [%out+{2048 * turn + row}], %r0;"
            for row in range(0, 2048, 128)
        )
        body += f"""{wait(FREE, 1 - turn)} mad.lo.u32 %r2, %b, 8, {16 * turn};
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [{FULL}], 2048;
        @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
        [%r1], [%map, {{0, %r2}}], [{FULL}], 3;
        {wait(FULL, turn)} {words} {WARP_BARRIER} mov.u32 %r3, 2056; mapa.shared::cluster.u32 %r3, %r3, %t;
        @%two mbarrier.arrive.shared::cluster.b64 _, [%r3];"""
    array = np.random.default_rng(0).integers(1, 2**16, (30, 64), np.uint16)
    _, out = run(f"{body} end: {MEET}", array, edit, ".explicitcluster .reqnctapercluster 2, 1, 1", grid)
    np.testing.assert_array_equal(out.reshape(2, 32, 64), [expected_box(array, (64, 32), (0, 0))] * 2)


@pytest.mark.parametrize("end", [MEET, wait(FREE, 1)], ids=["barrier", "last release"])
def test_two_blocks_share_their_copies(end):
    exchange((f"end: {MEET}", end))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"start: {MEET}", "bar.sync 0;", "no initialised mbarrier"),
        (f"start: {MEET}", "barrier.cluster.arrive; bar.sync 0;", "no initialised mbarrier"),
        (f"@%first mbarrier.init.shared.b64 [{FULL}], 1;", "", "no initialised mbarrier"),
        (f"end: {MEET}", "", "the block may end before thread 0 of the cluster's block 1 arrives"),
        (f"end: {MEET}", "barrier.cluster.arrive;", "the block may end before"),
        (f"end: {MEET}", "barrier.cluster.wait;", "must alternate"),
        (f"end: {MEET}", f"setp.eq.u32 %two, %b, 0; @%two ret; {MEET}", "deadlock: .* 32 of 64 reach"),
        (f"end: {MEET}", f"@%first ret; {MEET}", "only part of a warpgroup"),
        (wait(FREE, 0), "", "race: a tensor copy writes .* of the cluster's block 0 read|wrong phase"),
        (f"{WARP_BARRIER} mov", "mov", "race: a tensor copy writes .* read and has not released"),
        (wait(FULL, 1), "ret;", "ends its life|deadlock"),
        (f"{FULL}], 3;", f"{FULL}], 1;", "wrong byte count"),
        (f"{FULL}], 3;", f"{FULL}], 7;", "a cluster of 2 has no block 2"),
        ("%r3, %r3, %t;", "%r3, %r3, 2;", "a cluster of 2 has no block 2"),
        ("@%two mbarrier", "@%first mbarrier", "deadlock: .* lacks 2 of 2 arrivals"),
    ],
    ids=lambda text: text[:24],
)
def test_faults_of_a_cluster(old, new, message):
    with pytest.raises(Fault, match=message):
        exchange((old, new))


def test_a_grid_is_made_of_whole_clusters():
    with pytest.raises(Fault, match="whole clusters of 2"):
        exchange(grid=3)


def test_a_barrier_that_orders_nothing_is_not_covered():
    with pytest.raises(InvalidPtx, match="relaxed"):
        exchange(("barrier.cluster.arrive", "barrier.cluster.arrive.relaxed"))
