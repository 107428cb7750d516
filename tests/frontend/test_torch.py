import numpy as np
import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="needs the extra [torch]")
pytest.importorskip("onnxscript", reason="needs the extra [torch]")
nn = torch.nn


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5, 70), nn.BatchNorm1d(70), nn.GELU(), nn.Dropout())

    def forward(self, a, b):
        return self.layers(a - 2 * b), b.sum(1)


def assert_agrees(model, module, rows):
    a, b = torch.randn(2, rows, 5)
    for ours, theirs in zip(model(a=a, b=b), module.eval()(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), 1e-5, 1e-5)


@pytest.mark.parametrize("pack", [lambda x: (x, x), lambda x: {"b": x.numpy(), "a": x}])
def test_a_module_is_compiled_for_inference_and_left_as_it_was(pack):
    module = Pair()
    model = tw.compile(module, example_inputs=pack(torch.randn(3, 5)))
    assert all(part.training for part in module.modules())
    assert_agrees(model, module, 3)


def test_exported_programs_keep_their_dynamic_sizes_and_limits(tmp_path):
    module, rows = Pair().eval(), {0: torch.export.Dim("rows", max=9)}
    program = torch.export.export(module, (torch.randn(3, 5), torch.randn(3, 5)), dynamic_shapes=(rows, rows))
    torch.export.save(program, tmp_path / "pair.pt2")
    for source in (program, (tmp_path / "pair.pt2").rename(tmp_path / "my pair.PT2")):
        model = tw.compile(source)
        for count in (1, 9):
            assert_agrees(model, module, count)
        with pytest.raises(tw.Error, match="at most 9"):
            model(*torch.randn(2, 10, 5))
    with pytest.raises(tw.Error, match=r"exported for 0\.\.9"):
        tw.compile(program, shapes={model.inputs[0].shape[0]: 10})


def test_changing_a_buffer_is_refused():
    program = torch.export.export(nn.BatchNorm1d(5), (torch.randn(3, 5),))
    with pytest.raises(tw.Error, match=r"changes .*running_mean"):
        tw.compile(program)


def test_bad_sources(tmp_path):
    with pytest.raises(tw.Error, match="needs example_inputs"):
        tw.compile(Pair())
    with pytest.raises(tw.Error, match=r"cannot export.*'b'"):
        tw.compile(Pair(), example_inputs=torch.randn(3, 5))
    with pytest.raises(tw.Error, match=r"cannot read .*gone\.pt2"):
        tw.compile(tmp_path / "gone.pt2")
    (tmp_path / "text.pt2").write_text("hello")
    with pytest.raises(tw.Error, match=r"not written by torch\.export\.save"):
        tw.compile(tmp_path / "text.pt2")
