"""Random models. docs/testing.md says how to run more of them, and how to replay one."""

import os
import time
import traceback
from collections import Counter
from dataclasses import replace
from functools import partial
from random import Random

import pytest
from support.graphs import compiled, random
from support.guard_pages import guarded_model, in_child
from support.properties import FAR_SEEDS, check_arena, check_far_size, check_graph, check_onnx
from support.random_decoders import check_decoder
from support.random_fused import FUSED
from support.random_indices import check_indices
from support.random_onnx import STANDARD
from support.random_quantised import NARROWED, QUANTISED
from support.random_torch import check_torch
from support.sampling import is_turn

from tilewright.ir.composites import matmul

CHECKS = {
    "graph": check_graph,
    "size": check_far_size,
    "indices": check_indices,
    **{each.name: partial(check_onnx, each) for each in (STANDARD, FUSED, QUANTISED, NARROWED)},
    "decoder": check_decoder,
    "torch": check_torch,
}
QUICK = {
    "graph": range(14),
    "size": [seed for seed in range(FAR_SEEDS) if is_turn(seed, 22)],
    "indices": range(8),
    **dict.fromkeys(["onnx", "fused", "quantised", "narrowed"], range(3)),
    "decoder": [0],
    "torch": [1, 3],
}
SECONDS = float(os.environ.get("TILEWRIGHT_PROPERTY_SECONDS") or 0)
SEED = os.environ.get("TILEWRIGHT_SEED")

if SECONDS:

    @pytest.mark.timeout(SECONDS + 600)
    def test_seeds_until_the_time_is_up():
        """Each kind gets an equal share of it."""
        first, end = int(SEED or time.time() * 1000), time.monotonic() + SECONDS
        tried, spent, failed = Counter(), dict.fromkeys(CHECKS, 0), []
        while (start := time.monotonic()) < end and spent:
            kind = min(spent, key=spent.get)
            seed = first + tried[kind]
            try:
                CHECKS[kind](seed)
            except pytest.skip.Exception:
                del spent[kind]
                continue
            except Exception:
                print(f"FAILED {kind} {seed}", traceback.format_exc(), sep="\n", flush=True)
                failed.append(f"{kind} {seed}")
            tried[kind] += 1
            spent[kind] += time.monotonic() - start
        print(f"from seed {first}: {dict(tried)}")
        assert not failed

else:
    CASES = [(kind, seed) for kind, seeds in QUICK.items() for seed in ([int(SEED)] if SEED else seeds)]

    @pytest.mark.parametrize(("kind", "seed"), CASES)
    def test_seed(kind, seed):
        CHECKS[kind](seed)


@pytest.mark.parametrize("binding", [0, 1], ids=["load", "store"])
def test_one_element_past_the_end_is_a_failure_and_not_a_crash(binding):
    x = random(37)
    program = compiled(lambda x: x + 1, x).program
    (dispatch,) = program.commands
    in_child(lambda: guarded_model(program, at_end=True)(x))
    short = replace(dispatch, extents=tuple(x.nbytes - 4 * (n == binding) for n in range(2)))
    with pytest.raises(AssertionError, match=r"SIGSEGV|SIGBUS"):
        in_child(lambda: guarded_model(replace(program, commands=(short,)), at_end=True)(x))


def test_temporaries_that_overlap_only_at_some_sizes_are_found():
    x = random(5, 5)
    program = compiled(lambda x: matmul(matmul(matmul(x, x), x), x), x, dynamic=[5]).program
    check_arena(program, Random(0))
    fixed = tuple(replace(each, offset=4096 * n) for n, each in enumerate(program.temporaries))
    with pytest.raises(AssertionError):
        check_arena(replace(program, temporaries=fixed, arena_bytes=1 << 62), Random(0))
