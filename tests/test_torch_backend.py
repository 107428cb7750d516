import numpy as np
import pytest

import tilewright as tw
from tilewright import api

torch = pytest.importorskip("torch", reason="needs the extra [torch]")
pytest.importorskip("onnxscript", reason="needs the extra [torch]")
nn = torch.nn


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """Those that the backend has compiled."""
    made, compile = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *a, **k: made.append(compile(*a, **k)) or made[-1])
    torch.compiler.reset()
    return made


def assert_agrees(compiled, original, *arguments):
    with torch.no_grad():
        torch.testing.assert_close(compiled(*arguments), original(*arguments), rtol=1e-5, atol=1e-5)


def test_weights_are_constants_that_follow_every_change(models):
    module, x = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7)).eval(), torch.randn(3, 5)
    compiled, weight = torch.compile(module, backend="tilewright"), module[0].weight
    changes = [
        lambda: None,
        lambda: module.load_state_dict({name: value + 1 for name, value in module.state_dict().items()}),
        lambda: weight.data.mul_(2),
        lambda: module[1].running_mean.data.fill_(3),
        lambda: setattr(weight, "data", torch.randn(7, 5)),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_agrees(compiled, module, x)
        assert len(models) == count and len(models[-1].inputs) == 1


def test_unchanged_weights_are_not_read_again(monkeypatch):
    from tilewright.torch_backend import weights

    compiled, x = torch.compile(nn.Linear(5, 7), backend="tilewright"), torch.randn(3, 5)
    expected = [compiled(x) for _ in range(2)][-1]
    monkeypatch.setattr(weights, "hashlib", None)
    assert torch.equal(compiled(x), expected)


def test_modules_of_one_class_keep_their_own_weights(models):
    modules, x = [nn.Linear(5, 7) for _ in range(2)], torch.randn(3, 5)
    for module in modules * 2:
        assert_agrees(torch.compile(module, backend="tilewright"), module, x)
    assert len(models) == 2


def test_a_weight_in_numpys_memory_is_read_at_each_call(models):
    module, x, array = nn.Linear(5, 7), torch.randn(3, 5), np.ones((7, 5), np.float32)
    module.weight = nn.Parameter(torch.from_numpy(array))
    compiled = torch.compile(module, backend="tilewright")
    for _ in range(2):
        assert_agrees(compiled, module, x)
        array += 1
    assert len(models) == 1
    view = module.bias.detach().numpy()
    for _ in range(2):
        assert_agrees(compiled, module, x)
        view += 1


def test_one_model_serves_dynamic_sizes(models):
    def function(x, y):
        return (x @ y.T).reshape(-1) / x.shape[0], x.shape[0] * 2

    compiled = torch.compile(function, backend="tilewright", dynamic=True)
    for rows, columns, depth in [(3, 4, 5), (8, 2, 6), (7, 7, 7)]:
        assert_agrees(compiled, function, torch.randn(rows, depth), torch.randn(columns, depth))
    assert len(models) == 1


def test_numbers_may_change_between_calls():
    def function(x, count, scale):
        return x[:count] * scale

    compiled = torch.compile(function, backend="tilewright")
    for count, scale in [(2, 0.5), (3, 1.5), (4, 2.5)]:
        assert_agrees(compiled, function, torch.randn(9), count, scale)


def test_bfloat16_and_options(models):
    def function(x):
        return x.relu(), x > 0

    compiled = torch.compile(function, backend="tilewright", options={"seed": 3})
    assert_agrees(compiled, function, torch.randn(9).bfloat16())
    assert models[0].program.seed == 3


def test_training_is_an_error():
    module, x = nn.Linear(5, 7), torch.randn(3, 5)
    result = torch.compile(module, backend="tilewright")(x)
    torch.testing.assert_close(result, module(x))
    with pytest.raises(tw.Error, match="inference only"):
        result.sum().backward()
    with pytest.raises(tw.Error, match=r"call eval\(\)"):
        torch.compile(nn.BatchNorm1d(5), backend="tilewright")(x)


def test_writing_an_input_is_an_error():
    with pytest.raises(tw.Error, match="in place"):
        torch.compile(lambda x: x.add_(1) * 2, backend="tilewright")(torch.randn(3))
