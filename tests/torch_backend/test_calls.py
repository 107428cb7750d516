"""Symbols, options, random numbers, threads, and the ops that are left to PyTorch."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.torch_compile import assert_agrees, check, compiled
from torch import nn

import tilewright as tw


@torch.library.custom_op("tilewright_tests::flipped", mutates_args=())
def flipped(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0).contiguous()


@torch.library.custom_op("tilewright_tests::doubled_", mutates_args=["x"])
def doubled_(x: torch.Tensor) -> None:
    x.mul_(2)


flipped.register_fake(lambda x: x.new_empty(x.shape))
flipped.register_autograd(lambda _, gradient: flipped(gradient))


def test_one_program_serves_dynamic_sizes(programs):
    def function(x, y):
        return (x @ y.T).reshape(-1) / x.shape[0], x.shape[0] * 2, x[1:].sum(0) * x.shape[1] ** -0.5

    fast = compiled(function, dynamic=True)
    for rows, columns, depth in [(3, 4, 5), (8, 2, 6), (300, 7, 9)]:
        assert_agrees(fast, function, torch.randn(rows, depth), torch.randn(columns, depth))
    assert len(programs) == 1


def test_a_size_below_those_seen():
    fast = compiled(lambda x: x.view(-1, 4).sum(1))
    for count in (8, 12, 4):
        assert fast(torch.ones(count)).tolist() == [4] * (count // 4)


def test_integers_and_floats_are_symbols(programs):
    def function(x, count, factor, scale):
        return x[:count] * factor + scale, torch.arange(count) + factor // 3

    fast = compiled(function, dynamic=True)
    for numbers in [(2, 5, 0.5), (3, -7, 1.5), (4, 2**40, -2.5), (8, 0, 1e-8)]:
        assert_agrees(fast, function, torch.randn(9), *numbers)
    assert len(programs) == 1


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_op_that_we_lack_runs_in_pytorch_and_is_logged_once(programs, caplog, dynamic):
    def function(x):
        y = x * 2
        return flipped(flipped(y.t()) + 1).sum(0) * y.shape[0], y

    with caplog.at_level(logging.WARNING, "tilewright"):
        check(
            function,
            torch.randn(3, 4, requires_grad=True),
            dynamic=dynamic,
            left=["tilewright_tests.flipped.default"],
        )
    assert len([r for r in caplog.records if "tilewright_tests.flipped" in r.getMessage()]) == 1
    assert len(programs) >= 3


def test_an_op_of_the_users_that_changes_its_argument():
    def function(x):
        y = x + 1
        doubled_(y[0])
        return y - 1

    check(function, torch.randn(3, 4), left=["tilewright_tests.doubled_.default"])


def test_a_type_that_we_lack():
    check(
        lambda x: (x * 2).to(torch.float8_e4m3fn).float() + 1, torch.randn(9), left=["aten._to_copy.default"]
    )


def test_sizes_and_numbers_that_depend_on_data():
    def function(x):
        count = (x > 0).sum().item()
        return (x + 1)[x > 0] * count

    fast = compiled(function, fullgraph=True)
    for x in (torch.tensor([1.0, -2, 3]), -torch.ones(3)):
        assert_agrees(fast, function, x, left=["aten.index.Tensor"])


def test_random_numbers_follow_manual_seed():
    fast, draws = compiled(lambda x: x + torch.randn_like(x)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append([fast(torch.zeros(4)).tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]


def test_a_seed_of_its_own():
    def draws():
        torch.compiler.reset()
        fast = compiled(lambda x: torch.rand_like(x), options={"seed": 3, "threads": 1})
        return [fast(torch.zeros(4)).tolist() for _ in range(2)]

    first = draws()
    assert first == draws() and first[0] != first[1]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("gradients", [False, True])
def test_autocast(gradients):
    module = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 3), nn.Softmax(1))
    with torch.set_grad_enabled(gradients), torch.autocast("cpu", torch.bfloat16):
        check(module, torch.randn(2, 8), tolerance=2e-2)


def test_modes_and_options():
    x = torch.zeros(2)
    assert compiled(lambda x: x + 1, mode="reduce-overhead")(x).tolist() == [1, 1]
    with pytest.raises(Exception, match="no option 'fast'") as failure:
        compiled(lambda x: x + 2, options={"fast": True})(x)
    assert isinstance(failure.value.inner_exception, tw.Error)


def test_first_calls_from_several_threads():
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(module)
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(fast, [x] * 8)), [module(x)] * 8)


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(tw.Error, match="out of range"):
        compiled(nn.Embedding(4, 3))(torch.tensor([1, 4]))


def test_tensors_on_the_host_may_run_on_a_gpu():
    module = nn.Sequential(nn.Linear(5, 7), nn.Tanh())
    fast = compiled(module, options={"target": "cuda:sm_80", "device": "cuda-sim"})
    assert_agrees(fast, module, torch.randn(5, 3).t())
