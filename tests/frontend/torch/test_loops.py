import pytest

torch = pytest.importorskip("torch", reason="needs the extra [torch]")

from support.torch_export import check_exported  # noqa: E402
from torch._higher_order_ops import map as map_rows  # noqa: E402
from torch._higher_order_ops import scan, while_loop  # noqa: E402
from torch.export._patches import register_lstm_while_loop_decomposition  # noqa: E402

nn = torch.nn


def test_branches_and_loops():
    def flow(x, w):
        picked = torch.cond(x.sum() > 0, lambda x: (x @ w).sin(), lambda x: x[:2] * 2, (x,))
        by_size = torch.cond(x.shape[0] > 4, lambda: x + 1, lambda: x - 1)
        turns, grown = while_loop(lambda n, y: y.abs().sum() < 99, lambda n, y: (n + 1, y * 2), (0, x))
        last, all = scan(lambda c, row: ((c @ w + row).tanh(), c * row), w[0].clone(), x)
        return picked, by_size, turns, grown, last, all, map_rows(lambda row: row @ w, x)

    w = torch.randn(3, 3)
    check_exported(flow, [torch.rand(4, 3), w], [-torch.rand(7, 3), w])


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 5, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(3, 5, 2, bias=False, proj_size=2),
        lambda: nn.GRU(3, 5, bidirectional=True),
        lambda: nn.RNN(3, 5, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(make):
    check_exported(make(), [torch.randn(4, 6, 3)])


def test_a_recurrent_layer_with_a_dynamic_length():
    with register_lstm_while_loop_decomposition():
        check_exported(nn.LSTM(3, 5), [torch.randn(4, 2, 3)], [torch.randn(9, 2, 3)])


def test_the_fused_transformer_ops():
    layer, aten = nn.TransformerEncoderLayer(8, 2, 16).requires_grad_(False), torch.ops.aten
    attention = [torch.randn_like(each) / 2 for each in layer.self_attn.parameters()]
    parts = layer.norm1, layer.norm2, layer.linear1, layer.linear2
    others = [torch.randn_like(each) / 2 for part in parts for each in part.parameters()]

    def fused(x, y, padding, mask):
        return (
            aten._native_multi_head_attention(x, y, y, 8, 2, *attention, padding, True, True, 1),
            aten._native_multi_head_attention(x, x, x, 8, 2, *attention, mask, True, False, 0),
            aten._transformer_encoder_layer_fwd(x, 8, 2, *attention, True, True, 1e-5, *others, padding, 1),
            aten._transformer_encoder_layer_fwd(x, 8, 2, *attention, False, False, 1e-5, *others),
        )

    hidden = torch.ones(3, 3, dtype=torch.bool).triu(1)
    check_exported(fused, [torch.randn(3, 3, 8), torch.randn(3, 3, 8), hidden, hidden.clone()])
