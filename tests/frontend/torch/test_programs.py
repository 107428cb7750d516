import numpy as np
import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="needs the extra [torch]")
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


@pytest.mark.one_in(2)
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


def as_module(function):
    module = nn.Module()
    module.forward = function
    return module


def saved_and_loaded(program, tmp_path):
    torch.export.save(program, tmp_path / "model.pt2")
    return tmp_path / "model.pt2"


AUTO = torch.export.Dim.AUTO


def test_keys_name_the_outputs():
    def forward(x):
        return {"logits": x + 1, "more": [x * 2, None, {"count": x.shape[0]}]}

    model = tw.compile(as_module(forward), example_inputs=torch.ones(2))
    assert {name: y.tolist() for name, y in dict(model(torch.ones(2))).items()} == {
        "logits": [2, 2],
        "more.0": [2, 2],
        "more.2.count": 2,
    }


@pytest.mark.one_in(8)
@pytest.mark.parametrize("through_file", [False, True])
@pytest.mark.parametrize(
    ("guard", "broken"),
    [
        (lambda a, b: a % 2 == 0, (7, 3)),
        (lambda a, b: a > b, (4, 5)),
        (lambda a, b: a != b + 1, (5, 4)),
        (lambda a, b: a * b < 100, (20, 5)),
        (lambda a, b: a * 0.7 + b > 6, (4, 2)),
    ],
)
def test_guards_on_sizes_are_checked_at_the_call(tmp_path, guard, broken, through_file):
    module = as_module(
        lambda x, more: x * 2 + more["y"].sum() if guard(x.shape[0], more["y"].shape[0]) else x
    )
    example, sizes = (torch.ones(6), {"y": torch.ones(3)}), [{0: AUTO}, {"y": {0: AUTO}}]
    program = torch.export.export(module, example, dynamic_shapes=sizes)
    model = tw.compile(saved_and_loaded(program, tmp_path) if through_file else program)
    assert model(torch.ones(10), torch.ones(4))[0].tolist() == [6] * 10
    with pytest.raises(tw.Error, match="exported assuming"):
        model(*map(torch.ones, broken))


def test_derived_sizes_and_integer_inputs():
    module, half = as_module(lambda x, k: x.view(-1, 2).sum(1) * k), torch.export.Dim("half")
    program = torch.export.export(module, (torch.ones(6), 5), dynamic_shapes=[{0: 2 * half}, AUTO])
    model = tw.compile(program)
    assert model(torch.ones(10), np.int64(7))[0].tolist() == [14] * 5
    with pytest.raises(tw.Error, match="do not fit"):
        model(torch.ones(9), np.int64(7))


def test_buffers_that_change_are_the_state_of_a_session(tmp_path):
    module, batches = nn.BatchNorm1d(5), torch.randn(3, 4, 5)
    module.running_mean += 2
    tw.compile(torch.export.export(module, (batches[0],))).save(tmp_path / "model.twm")
    model = tw.load(tmp_path / "model.twm")
    first, session = model(batches[0]), model.session()
    np.testing.assert_allclose(first[0], module(batches[0]).detach(), atol=1e-5)
    np.testing.assert_allclose(first["running_mean"], module.running_mean, atol=1e-6)
    assert [each.name for each in session.inputs] == ["input"] and len(session(batches[1])) == 1


def test_a_session_starts_from_the_buffers_values():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.tensor([10.0, 20.0]), persistent=False)

        def forward(self, x):
            return self.total.add_(x) * 1

    module, x = Total(), torch.ones(2)
    session = tw.compile(module, example_inputs=x).session()
    assert module.total.tolist() == [10, 20]
    assert [session(x)[0].tolist() for _ in range(3)] == [[11, 21], [12, 22], [13, 23]]
    session.reset()
    assert session(x)[0].tolist() == [11, 21]


def test_an_input_is_written_where_the_program_writes_it():
    model = tw.compile(as_module(lambda x, y: x.add_(y) * 2), example_inputs=(torch.ones(2), torch.ones(2)))
    x, y = np.ones(4, np.float32), torch.ones(2)
    assert [each.tolist() for each in model(x[::2], y)] == [[4, 4]]
    assert x.tolist() == [2, 1, 2, 1] and y.tolist() == [1, 1]
    with pytest.raises(tw.Error, match="changes input 'x' in place"):
        model(np.broadcast_to(np.float32(1), 2), y)


def test_complex_inputs_and_outputs(tmp_path):
    z = torch.randn(3, 2, dtype=torch.complex64)
    tw.compile(as_module(lambda z: (z.t() * 1j, z.real)), example_inputs=z).save(tmp_path / "model.twm")
    model, out = tw.load(tmp_path / "model.twm"), np.zeros((2, 3), np.complex64)
    assert [(x.dtype, x.shape) for x in (*model.inputs, model.outputs[0])] == [
        (np.complex64, s) for s in [(3, 2), (2, 3)]
    ]
    np.testing.assert_allclose(model(z.conj())[0], (z.conj().t() * 1j).numpy())
    model.run({"z": z.numpy()}, out=[out, None])
    np.testing.assert_allclose(out, (z.t() * 1j).numpy())
    with pytest.raises(tw.Error, match="complex"):
        model(z.real)


def test_a_lazily_negated_input():
    model = tw.compile(as_module(lambda x: x + 1), example_inputs=torch.ones(2))
    assert model(torch.tensor([1 + 2j, 3 + 4j]).conj().imag)[0].tolist() == [-1, -3]


def test_a_model_keeps_the_weights_that_it_was_compiled_with():
    module, x = nn.Linear(70, 70), torch.randn(2, 70)
    model, expected = tw.compile(module, example_inputs=x), module(x).detach()
    module.weight.data.zero_().resize_(1000, 1000)
    np.testing.assert_allclose(model(x)[0], expected, atol=1e-5)


def test_a_refusal_names_every_op_that_we_lack():
    module = as_module(lambda x: (torch.linalg.eig(x)[0], x.to_sparse().to_dense()))
    with pytest.raises(tw.Error, match=r"_to_sparse.*linalg_eig.*torch\.compile"):
        tw.compile(module, example_inputs=torch.ones(2, 2))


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
