"""Tables of over 2^31 elements. They are zeros that nobody has touched, but for their last row."""

import numpy as np
import onnx
import pytest
from support.faults import EVERYTHING, TARGETS
from support.graphs import device_for
from support.onnx_models import i64, make_model, node

import tilewright as tw

ROWS, WIDTH = 2**24 + 3, 128
ROW = np.arange(1, WIDTH + 1, dtype=np.uint8)
INDICES = {"row": np.int32([ROWS - 1]), "pairs": i64([[ROWS - 1, column] for column in range(WIDTH)])}
FIXED = {
    "last": [-1],
    "end": [2**62],
    "tail": [-WIDTH],
    "step": [-(ROWS - 1)],
    "start": [-(2**62)],
    "rows": [0],
}
READS = [
    node("Gather", "table row", "gathered"),
    node("GatherND", "table pairs", "by_pairs"),
    node("Slice", "table last end", "sliced"),
    node("Slice", "flat tail end", "sliced_flat"),
    node("ReduceSum", "wide rows", "summed"),
]
VIEWS = [
    node("Reshape", "table last", "flat"),
    node("Slice", "table last start rows step", "both_ends"),
    node("Cast", "both_ends", "wide", to=onnx.TensorProto.INT32),
]

copies = pytest.mark.skipif(not EVERYTHING, reason="it copies 2 GB: set TILEWRIGHT_SLOW_TESTS=1")


def reader(inputs, shapes=None):
    return make_model(VIEWS + READS, inputs, FIXED, outputs=[n.output[0] for n in READS], shapes=shapes)


def assert_reads_the_row(source, inputs, target):
    def call():
        return tw.compile(source, target, device=device_for(target)).run(inputs)

    if target == "vulkan":
        with pytest.raises(tw.Error, match="bytes"):
            call()
        return
    for read, result in zip(READS, call(), strict=True):
        np.testing.assert_array_equal(result.ravel(), ROW, read.output[0])


@pytest.mark.parametrize("rows", [ROWS, "rows"])
@pytest.mark.parametrize("target", [pytest.param(t, marks=copies if "cuda" in t else ()) for t in TARGETS])
def test_a_table_that_is_an_input(target, rows):
    inputs = {"table": np.zeros((ROWS, WIDTH), np.uint8), **INDICES}
    inputs["table"][-1] = ROW
    assert_reads_the_row(reader(inputs, {"table": [rows, WIDTH]}), inputs, target)


@copies
@pytest.mark.parametrize("target", TARGETS)
def test_a_table_that_is_a_weight(target, tmp_path):
    with (tmp_path / "table").open("wb") as file:
        file.seek((ROWS - 1) * WIDTH)
        file.write(ROW.tobytes())
    source = reader(INDICES)
    table = source.graph.initializer.add(name="table", data_type=onnx.TensorProto.UINT8, dims=[ROWS, WIDTH])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    (tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    assert_reads_the_row(tmp_path / "model.onnx", INDICES, target)


@copies
def test_a_late_row_is_written_and_every_row_is_read():
    inputs = {"table": np.zeros((ROWS, WIDTH), np.uint8), "pairs": INDICES["pairs"], "values": ROW}
    nodes = [node("ScatterND", "table pairs values", "new"), node("ReduceMax", "new across", "y", keepdims=0)]
    (peaks,) = tw.compile(make_model(nodes, inputs, {"across": [1]})).run(inputs)
    assert (np.flatnonzero(peaks).tolist(), peaks[-1]) == ([ROWS - 1], WIDTH)
