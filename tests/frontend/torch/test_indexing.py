"""Indexing, reductions and orderings on what op_db's samples lack. Each function packs many ops."""

import math

import numpy as np
import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="needs the extra [torch]")
F = torch.nn.functional
NAN, INF = math.nan, math.inf
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, *inputs, dynamic=False):
    shapes = (tuple([torch.export.Dim.AUTO] * x.ndim for x in inputs),) if dynamic else None
    return tw.compile(torch.export.export(Function(function), inputs, dynamic_shapes=shapes))


def assert_same(actual, expected):
    torch.testing.assert_close(list(actual), list(expected), rtol=1e-5, atol=1e-5, equal_nan=True)


def assert_agrees(model, function, *inputs):
    expected = torch.utils._pytree.tree_leaves(function(*inputs))
    assert_same([torch.from_numpy(np.array(x)) for x in model(*inputs)], expected)


def check(function, *inputs):
    assert_agrees(exported(function, *inputs), function, *inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def backend():
    from support import torch_compile

    torch_compile.LEFT_TO_PYTORCH.clear()
    torch.compiler.reset()
    return torch_compile


def test_ties_nan_and_infinities():
    def function(x):
        edges = x.new_tensor([-1, 0, 0, 2])
        return (
            *(
                x.max(1),
                x.min(1),
                x.argmax(),
                x.amin(0),
                x.cummax(1),
                x.cummin(1),
                x.median(1),
                x.nanmedian(1),
            ),
            *(x.sort(stable=True), x.sort(stable=True, descending=True), x.topk(3)[0], x.kthvalue(5)[0]),
            *(x.median(), x.nanmedian(), x[:2].mode(), x.nansum(1), x.logsumexp(1), x.logcumsumexp(1)),
            *(
                torch.bucketize(x, edges),
                torch.bucketize(x, edges, right=True),
                torch.isin(x, x[1:].repeat(2, 1)),
            ),
            *(x.norm(order, 1) for order in (0, 1, 3, -1, INF, -INF)),
            *(x.histc(4, -1, 3), x.nanquantile(0.3, 1), x.var(1), x.cumprod(1)),
        )

    rows = [[1, 2, 2, 0, -0.0, 1, 2], [-INF, -INF, 200, -200, INF, INF, 3], [1, NAN, 3, -NAN, 3, -1, 0]]
    check(function, torch.tensor(rows))


def test_scatters_with_repeated_and_missed_places():
    def function(x, index, values):
        return [
            method(0, index, values, how, include_self=includes)
            for x, values in ((x, values), (x.long(), values.nan_to_num().long()))
            for method in (x.scatter_reduce, x.index_reduce)
            for how in ("mean", "prod", "amax", "amin")
            for includes in (False, True)
        ] + [
            x.scatter_reduce(0, index, values, "sum", include_self=False),
            x.index_put((index - 4,), values, True),
        ]

    values = torch.tensor([1, -4, 2, 4, 9, NAN, 1])
    check(function, torch.tensor([5.0, -7, 3, 2]), torch.tensor([0, 0, 1, 1, 1, 3, 3]), values)


def test_an_index_out_of_range_fails_the_run():
    from_end = [
        lambda x, i: x[:, i],
        lambda x, i: x.index_put((i,), x[0]),
        lambda x, i: x.index_fill(0, i, 2),
        lambda x, i: x[0].take(i),
        lambda x, i: x[0].put(i, x[1, :1]),
    ]
    from_start = [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.gather(0, i[None]),
        lambda x, i: x.scatter(0, i[None], 1),
        lambda x, i: x.index_add(0, i, x[:1]),
        lambda x, i: x.index_copy(0, i, x[:1]),
        lambda x, i: F.nll_loss(x[:1], i),
        lambda x, i: F.embedding_bag(i[None], x),
    ]

    def function(x, indices):
        return [op(x, indices[n : n + 1]) for n, op in enumerate(from_end + from_start)]

    x, good = torch.randn(3, 3), torch.tensor([-3] * len(from_end) + [2] * len(from_start))
    model = exported(function, x, good)
    assert_agrees(model, function, x, good)
    for n in range(len(good)):
        for bad in (3, -4 if n < len(from_end) else -1):
            with pytest.raises(tw.Error, match="out of range"):
                model(x, good.index_fill(0, torch.tensor(n), bad))


def test_sizes_that_depend_on_data():
    def function(x, counts):
        mask, filled, moved = x > 0, x.clone(), torch.zeros_like(x)
        filled[mask[:, 0]] = x[0]
        moved[mask] = x[mask] * 2
        return (
            *(x[mask], x[:, mask[0]], x.nonzero(), x.masked_select(mask[0]), filled, moved),
            *(x.unique(return_counts=True), counts.unique(return_inverse=True), mask.unique(dim=0)),
            *(
                counts.unique_consecutive(return_counts=True),
                counts.bincount(),
                x.repeat_interleave(counts, 0),
            ),
            *(x.masked_scatter(mask, x + 1), x.nonzero_static(size=9), x[mask].sum()),
        )

    x, counts = (
        torch.tensor([[1, 0, NAN], [-2, 1, 3], [NAN, 0, -0.0], [1, -1, 0]]),
        torch.tensor([2, 0, 0, 3]),
    )
    model = exported(function, x, counts, dynamic=True)
    assert_agrees(model, function, x, counts)
    assert_agrees(model, function, torch.zeros(2, 5), torch.tensor([0, 0]))
    with pytest.raises(tw.Error, match="negative"):
        model(x, counts - 1)


def test_dynamic_sizes():
    def function(x, i):
        changed = x.clone()
        changed[1:, ::2] = 3
        changed.diagonal(1).mul_(2)
        return (
            *(changed, x[i[:, None], i], x.roll((1, -9), (0, 1)), x.roll(3), x.flip(0), x.repeat(2, 1, 3)),
            *(
                x.unfold(1, 2, 3),
                x.diagonal(-1),
                x.triu(1),
                F.pad(x, (2, -1, 0, 1), value=4),
                x.logcumsumexp(0),
            ),
            *(
                x.sort(0),
                x.median(1),
                x.median(),
                x.std(),
                x.topk(2),
                torch.searchsorted(x.sort()[0], x * 0.9),
            ),
            *(
                torch.isin(i, i * 2),
                torch.pdist(x),
                x.cummax(1),
                (x + 1).as_strided((2, 2), (x.shape[1], 2), 1),
            ),
        )

    model = exported(function, torch.randn(5, 7), torch.tensor([0, -1, 2]), dynamic=True)
    for rows, columns in ((4, 6), (19, 37)):
        assert_agrees(model, function, torch.randn(rows, columns), torch.randint(-4, 4, (rows + 3,)))


def test_storage_is_read_through_views():
    def function(x):
        y, z = x.t() * 2, x + 1
        z.as_strided((2, 2), (1, 5), 5).neg_()
        return (
            *(y.as_strided((3, 3), (2, 1), 1) + 0, y[1:, 2].as_strided((2, 3), (1, 2)) + 0, z),
            *(x[2].as_strided((4,), (3,), 0) + 0, torch.as_strided_scatter(y, x[0], (5,), (2,), 3)),
        )

    check(function, torch.randn(4, 5))
    with pytest.raises(tw.Error, match="stay within"):
        exported(lambda x: x.as_strided((4,), (1,), 0) + 1, torch.randn(9)[3:])


def test_values_on_the_edges_of_bins():
    def function(x):
        return x.histc(10, 0, 1), x.histc(7), x.histc(49, 0, 4.9), x.bfloat16().histc(30, 0, 3).float()

    check(function, torch.arange(-3, 60) / 10)


def test_gradients(backend):
    def function(x, i, labels, offsets):
        shares = x[:, 0].repeat(2)[: len(i)]
        return [
            F.embedding(i, x, padding_idx=1, scale_grad_by_freq=True),
            *(F.embedding_bag(i, x, offsets, mode=mode, padding_idx=2) for mode in ("mean", "max")),
            F.embedding_bag(i, x, offsets, mode="sum", per_sample_weights=shares),
            F.cross_entropy(x, labels, x[0].detach().abs()),
            *(x[i - 3, 1:], x[1, ::2], x.sort()[0], x.max(0)[0], x.std(1), x.cumsum(0), x.diagonal(1)),
            *(x.masked_scatter(x > 0, x * 2), torch.cdist(x, x[:2] + 1, 3), torch.pdist(x), x.norm(dim=1)),
        ]

    x = torch.randn(5, 7, requires_grad=True)
    labels, offsets = torch.tensor([6, -100, 0, 2, 2]), torch.tensor([0, 2, 2])
    backend.check(function, x, torch.tensor([3, 1, 3, 2, 0, 4]), labels, offsets)


def test_gradients_with_symbolic_sizes_and_numbers(backend):
    def function(x, i, n):
        return F.cross_entropy(F.embedding(i, x), i), x[n:, :n] * 2, x.roll(n, 1), x.topk(n)[0], x[:, i]

    fast = backend.compiled(function, dynamic=True)
    for rows, columns, n in ((5, 7, 2), (9, 6, 4)):
        x = torch.randn(rows, columns, requires_grad=True)
        backend.assert_agrees(fast, function, x, torch.randint(5, (rows + 3,)), n)


def test_an_offset_in_the_storage_of_an_input_is_followed_at_each_call(backend):
    def function(x):
        return x.as_strided((3,), (1,), 2) + 1

    fast, whole = backend.compiled(function), torch.randn(9)
    for start in (0, 2):
        backend.assert_agrees(fast, function, whole[start : start + 6])
