from pathlib import Path

from tilewright.frontend.onnx.support import support_table


def test_the_table_is_current():
    written = (Path(__file__).parents[3] / "docs/ops.md").read_text()
    assert support_table() in written, "python -m tilewright.frontend.support > docs/ops.md"
