"""Compile many PyTorch functions as one model, and compare each with eager mode."""

import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="needs the extra [torch]")


class Together(torch.nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, inputs):
        return [function(*inputs) for function in self.functions.values()]


def compiled(functions, *examples, dynamic_shapes=None):
    """A function that gives each result by its name."""
    shapes = dynamic_shapes and [dynamic_shapes]
    model = tw.compile(
        torch.export.export(Together(functions), ([x.clone() for x in examples],), dynamic_shapes=shapes)
    )
    return lambda *inputs: dict(zip(functions, map(torch.from_numpy, model(*inputs)), strict=True))


def assert_like_eager(functions, *inputs, rtol=0.0, atol=0.0, model=None):
    faults = []
    for name, actual in (model or compiled(functions, *inputs))(*inputs).items():
        expected = functions[name](*inputs).resolve_conj()
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if expected.is_floating_point() or expected.is_complex():
            wrong = ~torch.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
        else:
            wrong = actual != expected
        if wrong.any():
            where = [x[wrong][:4].tolist() for x in inputs if x.shape == wrong.shape]
            faults.append(
                f"{name} at {where}: {actual[wrong][:4].tolist()}, not {expected[wrong][:4].tolist()}"
            )
    assert not faults, "\n".join(faults)
