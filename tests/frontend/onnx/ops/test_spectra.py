import numpy as np
import pytest
from support.onnx_models import Const, check_op, f32, random


def parts(z):
    return f32(np.stack([z.real, z.imag], -1))


@pytest.mark.parametrize("length", [5, 12, 600])
def test_dft_cuts_or_extends_the_signal(length):
    x = random(2, 9, 3, 2)
    z = x[..., 0] + 1j * x[..., 1].astype(np.float64)
    check_op("DFT", x, length, 1, expect=parts(np.fft.fft(z, length, 1)), forms=["static"])
    check_op("DFT", x, length, 1, inverse=1, expect=parts(np.fft.ifft(z, length, 1)), forms=["static"])


def test_one_sided_dft_of_any_length_and_its_inverse():
    x, forms = random(3, 10, 1), ["static", "dynamic"]
    spectrum = parts(np.fft.rfft(x[..., 0].astype(np.float64)))
    check_op("DFT", x, onesided=1, expect=spectrum, forms=forms)
    check_op("DFT", spectrum, onesided=1, inverse=1, expect=x, forms=forms)


def test_stft():
    x, window = random(3, 50, 1), random(12)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(np.float64), 12, 1)[:, ::4]
    check_op("STFT", x, 4, window, expect=parts(np.fft.rfft(frames * window)))


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op, periodic):
    check_op(op, 11, periodic=periodic, forms=["static"])


def test_mel_weights():
    check_op("MelWeightMatrix", 40, 400, 16000, Const(f32(20)), Const(f32(7600)), forms=["static"])
