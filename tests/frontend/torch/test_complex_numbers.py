"""Complex arithmetic and Fourier transforms."""

from functools import partial

from support.torch_functions import assert_like_eager, compiled, torch


def test_functions_on_their_branch_cuts():
    parts = torch.tensor([-20, -2, -0.5, -0.0, 0.0, 1e-3, 0.7, 3], dtype=torch.float64)
    z = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    names = (
        "exp expm1 log log1p sqrt sin cosh tan tanh asin acos atan asinh acosh atanh sgn angle abs sigmoid"
    )
    functions = {name: getattr(torch, name) for name in names.split()}
    assert_like_eager(functions, z, rtol=1e-11, atol=1e-15)


def test_arithmetic_and_conversions():
    a, b = torch.randn(2, 5, 5, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    functions = {
        "scalars": lambda a, b: torch.add(2j - a, b.real, alpha=1 + 1j) * 3,
        "huge quotient": lambda a, b: (a * 1e30) / (b * 1e30),
        "huge magnitude": lambda a, b: (a * 1e30).abs(),
        "powers": lambda a, b: a**b + a**-2 + 2**b + (a * 0) ** 0,
        "products": lambda a, b: torch.addmm(a, a.mH, b, beta=2j),
        "prod": lambda a, b: a.prod(1) + b.cumprod(0)[2],
        "negated view": lambda a, b: a.conj().imag,
        "polar": lambda a, b: torch.polar(a.real, b.imag[0]).to(torch.complex128),
        "truth": lambda a, b: (a - a.real).bool() & (a != b) & (a == a),
        "pairs": lambda a, b: a.view(torch.float32),
    }
    assert_like_eager(functions, a, b, rtol=1e-5, atol=1e-5)


def test_transforms_of_long_and_prime_lengths():
    functions = {
        "split": partial(torch.fft.rfft, n=1200, norm="ortho"),
        "prime": partial(torch.fft.fft, n=1031, norm="forward"),
        "odd inverse": lambda x: torch.fft.irfft(torch.complex(x, x.flip(1)), n=1001),
        "two axes": lambda x: torch.fft.irfft2(torch.fft.rfft2(x[:, :10]) * 1j),
        "stft": lambda x: torch.stft(x, 64, window=torch.hann_window(64), return_complex=True),
    }
    assert_like_eager(functions, torch.randn(3, 1100), rtol=1e-5, atol=1e-5)


def test_transforms_of_any_length():
    functions = {"there": partial(torch.fft.rfft, norm="ortho"), "back": lambda x: torch.fft.irfft(x + 1j)}
    model = compiled(functions, torch.randn(2, 12), dynamic_shapes=[{1: torch.export.Dim.AUTO}])
    for length in (9, 20011):
        assert_like_eager(functions, torch.randn(2, length), rtol=1e-5, atol=1e-5, model=model)
