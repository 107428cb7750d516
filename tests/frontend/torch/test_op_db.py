"""PyTorch's own samples. No entry may be wrong, and the list of those that are refused can only shrink."""

from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the extra [torch]")

from support import op_db

from tilewright.frontend.torch.support import support_table

REFUSED = {
    (name, type)
    for line in Path(__file__).with_name("refused.txt").read_text().splitlines()
    if not line.startswith("#")
    for name, *types in [line.split()]
    for type in types
}


@pytest.mark.one_in(100)
@pytest.mark.parametrize(
    ("name", "type"),
    [
        (name, type)
        for type in op_db.SAMPLES
        for name, entry in op_db.ENTRIES.items()
        if op_db.TYPES[type] in entry.supported_dtypes("cpu")
    ],
)
def test_entry(name, type):
    outcome, why = op_db.verdict(name, type)
    assert outcome in (["refused"] if (name, type) in REFUSED else ["right", "not exported"]), why


def test_the_page_of_ops_is_current():
    written = (Path(__file__).parents[3] / "docs/ops.md").read_text()
    assert support_table() in written, "python -m tilewright.frontend.support > docs/ops.md"
