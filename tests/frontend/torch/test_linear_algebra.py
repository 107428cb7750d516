import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="needs the extra [torch]")

from support.torch_export import check_exported, exported  # noqa: E402

linalg = torch.linalg


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_square_matrices_of_a_dynamic_size():
    def everything(a):
        return (
            linalg.cholesky(a @ a.mT),
            linalg.solve(a, a[..., :2].cos()),
            linalg.slogdet(a),
            linalg.eigvalsh(a, "U"),
            linalg.matrix_exp(a / 2),
        )

    check_exported(everything, [random(2, 5, 5)], [random(2, 38, 38)], tolerance=1e-8)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("shape", [(2, 37, 20), (9, 33)])
def test_oblong_matrices_with_a_column_of_zeros_and_a_low_rank(shape):
    def everything(a):
        low = a[..., :4] @ a[..., :4, :]
        return (
            linalg.lu_factor_ex(a),
            linalg.qr(a),
            linalg.svdvals(a),
            linalg.pinv(low),
            linalg.matrix_rank(low),
        )

    a = random(*shape)
    a[..., 2] = 0
    check_exported(everything, [a], tolerance=1e-9)


def test_a_failed_factoring_reports_its_step_or_fails_the_run():
    bad = torch.tensor([[4.0, 9, 9], [2, -1, 9], [6, 5, 7]])
    check_exported(linalg.cholesky_ex, [torch.stack([bad, torch.eye(3)])])
    model = check_exported(linalg.inv, [bad])
    with pytest.raises(tw.Error, match="singular"):
        model(torch.ones(3, 3))


def test_vectors_whose_signs_are_arbitrary_are_refused():
    for function in (linalg.eigh, linalg.svd):
        with pytest.raises(tw.Error, match="signs"):
            exported(function, [random(3, 3)])
