import gc
import weakref

import numpy as np
import pytest
import torch
from support.torch_compile import assert_agrees, compiled
from torch import nn

X = torch.randn(3, 5)


def test_weights_are_read_at_each_call(programs):
    module = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7)).eval()
    fast, weight = compiled(module), module[0].weight
    view = np.from_dlpack(module[0].bias.detach())
    changes = [
        lambda: None,
        lambda: module.load_state_dict({name: value + 1 for name, value in module.state_dict().items()}),
        lambda: weight.data.mul_(2),
        lambda: view.fill(3),
        lambda: module[1].running_mean.data.fill_(3),
        lambda: setattr(weight, "data", torch.randn(7, 5)),
    ]
    with torch.no_grad():
        for change in changes:
            change()
            assert_agrees(fast, module, X)
    assert len(programs) == 1


@torch.no_grad()
def test_frozen_weights_are_compiled_in_for_each_module_until_one_changes(programs):
    modules = [nn.Linear(5, 70) for _ in range(2)]
    for module in modules * 2:
        assert_agrees(compiled(module, options={"freeze": True}), module, X)
    assert [len(program.inputs) for program in programs] == [1, 1]
    for _ in range(2):
        module.bias += 1
        assert_agrees(compiled(module, options={"freeze": True}), module, X)
    assert [len(program.inputs) for program in programs] == [1, 1, 2]


@torch.no_grad()
def test_a_buffer_that_the_graph_changes_is_not_frozen(programs):
    ours, theirs = nn.BatchNorm1d(5), nn.BatchNorm1d(5)
    for _ in range(3):
        assert_agrees(compiled(ours, options={"freeze": True}), theirs, X)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert len(programs) == 1


@torch.no_grad()
def test_a_frozen_program_goes_with_its_module(programs):
    module = nn.Linear(5, 70)
    compiled(module, options={"freeze": True})(X)
    program, weight = weakref.ref(programs.pop()), weakref.ref(module.weight)
    assert program()
    del module
    gc.collect()
    assert (program(), weight()) == (None, None)


def test_a_precision_that_needs_constant_weights_warns_without_them():
    module = nn.Linear(5, 7)
    with torch.no_grad(), pytest.warns(UserWarning, match="freeze"):
        assert_agrees(compiled(module, options={"precision": "W8"}), module, X)
