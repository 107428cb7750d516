"""The gradients of layers that PyTorch has ops of their own for."""

import pytest

torch = pytest.importorskip("torch", reason="needs the extra [torch]")

from support.torch_compile import assert_agrees, check, compiled  # noqa: E402
from torch._higher_order_ops import scan  # noqa: E402

F, linalg = torch.nn.functional, torch.linalg


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


def test_pools_and_borders():
    def layers(x):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool3d(x, 2, ceil_mode=True),
            F.adaptive_max_pool2d(x, (4, 3)),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.pad(x, (2, -1, 3, 1), "reflect"),
            F.pad(x, (2, 0, -1, 4), "replicate"),
            F.unfold(x, 2, dilation=2),
        )

    check(layers, leaf(2, 3, 9, 10))


def test_weight_norm():
    check(lambda x, gain: torch._weight_norm(x, gain, 0), leaf(5, 3, 4), leaf(5, 1, 1))
    check(lambda x, gain: torch._weight_norm(x, gain, 2), leaf(5, 3, 4), leaf(1, 1, 4))


def test_interpolation_with_dynamic_sizes(programs):
    def layers(x):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (13, 7), mode="nearest-exact"),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.interpolate(x, (9, 20), mode="bicubic", align_corners=True),
            F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
        )

    fast = compiled(layers, dynamic=True)
    for shape in ((2, 3, 9, 11), (2, 3, 14, 8)):
        assert_agrees(fast, layers, leaf(*shape))
    assert len(programs) == 2


def test_grid_sampling():
    def layers(x, grid):
        options = ("bilinear", "reflection", False), ("bicubic", "zeros", True), ("nearest", "border", False)
        flat = [F.grid_sample(x[:, 0], grid[:, 0, ..., :2], *each) for each in options]
        return F.grid_sample(x, grid, "bilinear", "border", True), flat

    check(layers, leaf(2, 2, 3, 5, 6), leaf(2, 2, 4, 3, 3))


def test_losses():
    def losses(x, target, labels):
        scores = x.log_softmax(2)
        return (
            torch.ops.aten._ctc_loss(scores, labels.clamp(1, 4), [7, 5, 2], [3, 0, 4], 0, True)[0],
            F.multi_margin_loss(x[0], target, p=2, margin=0.5, weight=x[1, 0].detach()),
            F.multilabel_margin_loss(x[0], labels, reduction="none"),
            F.bilinear(x[0], x[1, :, :3], x[2:6].mT),
            F.conv_tbc(x, x[:2].mT, x[0, 0, :3], 1),
        )

    labels = torch.tensor([[2, 2, 3, -1, 1], [-1, 0, 0, 0, 0], [4, 1, 0, 3, 2]])
    check(losses, leaf(7, 3, 5), torch.tensor([4, 0, 2]), labels)


def test_linear_algebra():
    def solved(a, b):
        return linalg.solve(a, b), linalg.det(a), linalg.slogdet(a.mT)[1], linalg.cholesky(a @ a.mT)

    check(solved, leaf(2, 4, 4, dtype=torch.float64), leaf(2, 4, 3, dtype=torch.float64), tolerance=1e-8)


def test_branches_and_loops():
    def flow(x, w):
        picked = torch.cond(x.sum() > 0, lambda x: (x @ w).sin(), lambda x: x * 2, (x,))
        return picked, scan(lambda c, row: ((c @ w + row).tanh(), c * row), w[0].clone(), x)

    check(flow, leaf(4, 3), leaf(3, 3))


def test_stock_layers_in_inference():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    lstm, padding = torch.nn.LSTM(8, 5, bidirectional=True).eval(), torch.ones(3, 4).triu(2).bool()
    with torch.no_grad(), torch._dynamo.config.patch(allow_rnn=True):
        check(lambda x: lstm(layer(x, src_key_padding_mask=padding)), torch.randn(3, 4, 8))
