import copy

import pytest
import torch
import torch.nn.functional as F
from support.torch_compile import LEFT_TO_PYTORCH, check, compiled
from torch import nn
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.one_in(8)
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(5, 6, 3, padding=1), (2, 5, 7, 6)),
        (nn.Conv2d(4, 6, (3, 2), stride=(2, 3), padding=(2, 0), dilation=(1, 2), groups=2), (2, 4, 8, 9)),
        (nn.Conv2d(4, 8, 1, stride=2, bias=False), (3, 4, 6, 5)),
        (nn.Conv2d(6, 6, 3, stride=2, padding=1, groups=6), (2, 6, 8, 7)),
        (nn.Conv1d(3, 6, 4, stride=2, groups=3), (2, 3, 11)),
        (nn.Conv3d(2, 3, 2, padding=1), (2, 2, 3, 4, 5)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2), (2, 4, 5, 3)),
        (nn.ConvTranspose1d(4, 3, 2, dilation=3, output_padding=2), (2, 4, 5)),
    ],
    ids=str,
)
def test_convolution(layer, shape):
    check(layer, leaf(*shape))


def test_convolution_with_dynamic_sizes():
    check(nn.Conv2d(3, 4, 3, stride=2, padding=1), leaf(2, 3, 9, 12), dynamic=True)


def test_normalisations():
    layers = nn.Sequential(
        nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(5), nn.RMSNorm(5), nn.LogSoftmax(1)
    )
    check(layers, leaf(3, 4, 6, 5))
    check(layers.eval(), leaf(3, 4, 6, 5))


@pytest.mark.one_in(10)
@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("form", ["plain", "causal", "grouped", "hidden row", "three axes"])
def test_attention(programs, form, gradients):
    mask = torch.rand(5, 7) > 0.3
    mask[0] = False
    options = {"causal": {"is_causal": True}, "grouped": {"enable_gqa": True, "scale": 0.3}, "plain": {}}
    heads = 2 if form == "grouped" else 4
    q, k, v = leaf(2, 4, 5, 8), leaf(2, heads, 7, 8), leaf(2, heads, 7, 8)

    def attention(q, k, v):
        q, k, v = (x[0] if form == "three axes" else x for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, **options.get(form, {"attn_mask": mask}))

    with torch.set_grad_enabled(gradients):
        check(attention, q, k, v)
    assert gradients or any(kernel.name.startswith("attend") for kernel in programs[0].kernels)


def test_a_nan_reaches_the_result_of_attention():
    q = torch.randn(1, 2, 4, 8)
    q[0, 0, 1, 1] = torch.nan
    result = compiled(lambda q, k: F.scaled_dot_product_attention(q, k, k))(q, torch.randn(1, 2, 4, 8))
    assert torch.equal(result.isnan(), q.isnan().any(-1, keepdim=True).expand_as(q))


def test_checkpointing_and_retained_graphs():
    x, layer = leaf(3, 4), nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Tanh())
    y = compiled(lambda x: checkpoint(layer[2], layer[0](x), use_reentrant=False).sum())(x)
    first, second = (torch.autograd.grad(y, x, retain_graph=True) for _ in range(2))
    torch.testing.assert_close((first, second), (torch.autograd.grad(layer.eval()(x).sum(), x),) * 2)


def test_dropout_masks_the_gradient_as_it_does_the_result():
    x = torch.ones(1000, requires_grad=True)
    y = compiled(nn.Dropout(0.25))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y) and 680 < y.count_nonzero() < 820


def test_steps_follow_eager_mode(programs):
    features = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    theirs = nn.Sequential(
        *features, nn.Conv2d(16, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    )
    ours, x, labels = copy.deepcopy(theirs), torch.randn(4, 3, 12, 12), torch.tensor([0, 2, 1, 1])

    def losses(module):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(5):
            (loss := F.cross_entropy(module(x), labels)).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    assert list(losses(compiled(ours))) == pytest.approx(list(losses(theirs)), abs=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert len(programs) == 2 and not LEFT_TO_PYTORCH
