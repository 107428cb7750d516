import numpy as np
import pytest
from support.onnx_models import Const, check_op, f32, op_model, random, run, run_onnxruntime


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


@pytest.mark.one_in(3)
def test_stft():
    x, window = random(3, 50, 1), random(12)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(np.float64), 12, 1)[:, ::4]
    check_op("STFT", x, 4, window, expect=parts(np.fft.rfft(frames * window)))
    check_op("STFT", x[..., 0], 4, window, expect=parts(np.fft.rfft(frames * window)))


@pytest.mark.parametrize(("length", "above"), [(20, True), (16, False)])
def test_stft_puts_a_negative_mean_on_the_side_of_the_branch_cut_that_onnxruntime_does(length, above):
    x = random(2, 60) - 3
    model, inputs = op_model("STFT", x, 5, None, length)
    for runner in run, run_onnxruntime:
        imaginary = runner(model, inputs)[0][:, :, 0, 1]
        assert np.all((imaginary > 0) == above)
    assert np.abs(run(model, inputs)[0][:, :, 0, 1]).max() < 1e-12


def test_stft_of_a_steady_signal_has_a_phase_in_every_bin_and_that_of_silence_is_zero():
    x = np.repeat(f32([[0.3], [0]]), 60, 1)
    model, inputs = op_model("STFT", x, 5, None, 20)
    steady, silent = run(model, inputs)[0]
    assert steady.all() and np.abs(steady[:, 1:]).max() < 1e-6
    assert not silent.any()


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op, periodic):
    check_op(op, 11, periodic=periodic, forms=["static"])


def test_mel_weights():
    check_op("MelWeightMatrix", 40, 400, 16000, Const(f32(20)), Const(f32(7600)), forms=["static"])
