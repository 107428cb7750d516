import math

import pytest

torch = pytest.importorskip("torch", reason="needs the extra [torch]")

from support.torch_export import check_exported  # noqa: E402

F, aten = torch.nn.functional, torch.ops.aten


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_pools_follow_dynamic_sizes_ties_and_nan():
    def pools(x):
        return (
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x, (2, 3), (1, 2), (1, 0), (2, 1), ceil_mode=True, return_indices=True),
            F.adaptive_max_pool2d(x, (4, 3), return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (2, 3), 2, 1, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (5, 3)),
        )

    def image(*shape):
        x = random(*shape).round()
        x[0, 0, 2, 2:4], x[0, 1, :4], x[1, 0, 3, 3] = math.nan, -math.inf, math.inf
        return [x]

    check_exported(pools, image(2, 3, 9, 11), image(2, 3, 14, 8))


def test_interpolation_follows_dynamic_sizes():
    def resized(x):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (13, 7), mode="nearest-exact"),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.interpolate(x, (9, 20), mode="bicubic", align_corners=True),
            F.interpolate(x, (4, 5), mode="bicubic", antialias=True),
            F.pad(x, (2, -1, 3, 1), "reflect"),
            F.fold(F.unfold(x, 3, padding=1, stride=2), x.shape[2:], 3, padding=1, stride=2),
        )

    check_exported(resized, [random(2, 3, 9, 11)], [random(2, 3, 26, 14)], tolerance=2e-5)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nearest_picks_the_pixel_that_rounding_makes_pytorch_pick(dtype):
    def resized(x):
        sizes = [{"size": (3, 82)}, {"size": (3, 246)}, {"scale_factor": (1, 2.01)}]
        return [F.interpolate(x, mode=mode, **s) for s in sizes for mode in ("nearest", "nearest-exact")]

    widths = [14, *range(3, 130)]
    check_exported(resized, *([random(1, 1, 3, width).to(dtype)] for width in widths), tolerance=0)


def test_grid_sampling_of_coordinates_that_are_not_finite():
    def sampled(x, grid):
        modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
        return [F.grid_sample(x, grid, m, p, n % 2 == 0) for m in modes for n, p in enumerate(paddings)]

    grid = 2 * random(2, 5, 4, 2, seed=1)
    grid[0, 0, :3, 0] = torch.tensor([math.nan, math.inf, -math.inf])
    check_exported(sampled, [random(2, 3, 6, 7), grid], [random(2, 3, 4, 9), grid], tolerance=2e-5)


def test_fractional_pools_use_their_samples():
    def pools(x, samples):
        flat = aten.fractional_max_pool2d(x[:, :, 0], [2, 3], [4, 5], samples[..., :2])
        return flat, aten.fractional_max_pool3d(x, [2, 2, 3], [1, 5, 4], samples)

    check_exported(pools, [random(2, 3, 5, 11, 13), random(2, 3, 3).sigmoid()])
