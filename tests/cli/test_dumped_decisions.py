from pathlib import Path

import onnx
from support.kernel_models import product


def test_a_dump_shows_fusion_schedule_and_encoding(cli):
    onnx.save(product(), "model.onnx")
    options = "--target", "cpu:x86-64-v3", "--precision", "w8", "--dump", "stages"
    assert cli("compile", "model.onnx", "-o", "model.twm", *options).status == 0
    fused, scheduled, encoded = (
        next(Path("stages").glob(f"*-graph-{name}.mlir")).read_text()
        for name in ("fuse", "select-schedules", "encode-weights")
    )
    assert 'kind = "contract", stages = ["contract"], schedules = []' in fused
    assert 'schedules = [{generator = "panels", knobs = [{name = ' in scheduled
    assert "packing = {width = 16" in scheduled and "graph.unpack" not in scheduled
    assert "!graph.tensor<[16, 192, 16], i8>" in encoded
    assert "graph.unpack" in encoded and "graph.dequantize" in encoded
