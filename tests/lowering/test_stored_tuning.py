"""Winners that the first release stored reach today's kernels. Never compute these keys again."""

import numpy as np
import pytest
from support import kernel_models as models
from support.onnx_models import assert_close, random, run_onnxruntime

import tilewright as tw
from tilewright.frontend.sources import open_source
from tilewright.settings import Settings
from tilewright.tune.database import Database
from tilewright.tune.tasks import tasks_of

AVX2, VNNI, AMPERE = "cpu:x86-64-v3", "cpu:znver4", "cuda:sm_80"
PRODUCT = models.product()
EXACT = models.product(weight=random(192, 256, dtype=np.float16).astype(np.float32))
ROWS = {"rows": 3}, "rows=3,"
DEPTH = {"block_depth": 8}, "block_depth=8,"
INTEGER_DEPTH = {"block_depth": 32}, "block_depth=32,"
"""Of the depths that the release could choose, the one that an integer `mma` can take."""
GRAIN = {"grain": 512}, "grain=512,"
RELEASED = {
    "product": (PRODUCT, AVX2, None, "1a4a3fbd18c43b662d7ffa3b1a1265b8", ROWS),
    "exact f16 product": (EXACT, AVX2, None, "1a4a3fbd18c43b662d7ffa3b1a1265b8", ROWS),
    "w8": (PRODUCT, AVX2, "w8", "d88267c03bbb858c8a2b107b2c7eb0e8", ROWS),
    "bf16": (PRODUCT, AVX2, "bf16", "6a667bbf96a2d83d430bcd547be559c4", ROWS),
    "qdq": (models.quantised_product(), AVX2, None, "cb18d9489bb53e6d1fd88032d0d88630", ROWS),
    "qdq vnni": (models.quantised_product(), VNNI, None, "e11b7245a4e44c88dda098a1582e3254", ROWS),
    "winograd": (models.convolution(), AVX2, None, "c5381a3af25d0d8c39868057508d7c60", ROWS),
    "no winograd": (
        models.convolution(),
        AVX2,
        None,
        "c5381a3af25d0d8c39868057508d7c60",
        ({"winograd": 0}, "block_depth="),
    ),
    "attention": (
        models.attention(),
        AVX2,
        None,
        "ec7b825340d5ce0f66f8874d8f842d8f",
        ({"block_keys": 128}, "block_keys=128,"),
    ),
    "layer norm": (models.layer_norm(), AVX2, None, "6719b101f2011d5833bc2df7396eed94", GRAIN),
    "gather": (models.gather(), AVX2, None, "0a27d838ca76d16192ffb09dce465ded", GRAIN),
    "exact f16 gather": (models.gather(np.float16), AVX2, None, "0a27d838ca76d16192ffb09dce465ded", GRAIN),
    "gpu product": (PRODUCT, AMPERE, None, "15070f11ff67bc36485e449a4fb4ca74", DEPTH),
    "gpu w8": (PRODUCT, AMPERE, "w8", "e52424384e7d71c0f19e8cb4ed6bcd66", DEPTH),
    "gpu qdq": (models.quantised_product(), AMPERE, None, "90f8022dc4e19d3d9021705c039f47c1", INTEGER_DEPTH),
    "gpu split": (models.product(16, 4096, 64), AMPERE, None, "5da68453bd98c7302b0f97847afd501f", DEPTH),
    "gpu layer norm": (
        models.layer_norm(),
        AMPERE,
        None,
        "fbee91d88c3c2baa2113466df0855b9d",
        ({"team": 8}, "team=8,"),
    ),
}


def keys_of(source, settings):
    return [task.key for task in tasks_of(open_source(source).graph({}, {}), settings, {})]


def database(folder, keys, knobs):
    with Database(folder / "tuning.db") as stored:
        for key in keys:
            stored.set_winner(key, knobs)
    return stored.path


def schedules(model):
    return " ".join(kernel.schedule for kernel in model.program.kernels)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", RELEASED)
def test_a_released_winner_applies(name, tmp_path):
    source, target, precision, key, (knobs, shown) = RELEASED[name]
    assert key in keys_of(source, Settings(target, precision=precision))
    for stored, applies in [("0" * 32, False), (key, True)]:
        tuning = database(tmp_path, [stored], knobs)
        assert (shown in schedules(tw.compile(source, target, precision=precision, tuning=tuning))) is applies


def test_a_winner_that_was_tuned_without_state_applies_in_a_session(tmp_path):
    source = models.attention()
    tuning = database(tmp_path, keys_of(source, Settings()), {"block_keys": 128})
    model = tw.compile(source, tuning=tuning, state={"new_*": "past_*"})
    assert "block_keys=128," in schedules(model)
    session, past = model.session(), [random(1, 2, 0, 16)] * 2
    for length in (150, 1):
        step = {name: random(1, 2, length, 16, seed=seed) for seed, name in enumerate("qkv")}
        expected, *past = run_onnxruntime(source, step | {"past_k": past[0], "past_v": past[1]})
        assert_close(list(session(**step)), [expected])


def test_a_winner_applies_to_a_table_that_is_stored_in_16_bits(tmp_path):
    source, inputs = models.gather(np.float16), {"i": np.arange(512) * 7 % 256}
    model = tw.compile(source, tuning=database(tmp_path, keys_of(source, Settings()), {"grain": 512}))
    assert "grain=512," in schedules(model)
    assert model.program.weights.nbytes == 256 * 64 * 2
    assert_close(list(model.run(inputs)), run_onnxruntime(source, inputs), 0, 0)
