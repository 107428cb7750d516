from pathlib import Path

from tilewright.frontend.onnx.support import support_table


def test_the_table_is_current():
    written = (Path(__file__).parents[3] / "docs/onnx-support.md").read_text()
    assert written == support_table(), "python -m tilewright.frontend.onnx.support > docs/onnx-support.md"
