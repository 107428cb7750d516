"""Single layers of many kinds, with dynamic sizes, beside ONNX Runtime and OpenVINO.

    python benchmarks/layers.py [NAME ...]

A whole model hides a slow layer among fast ones. These files are made once, beside the zoo's.
"""

import statistics
import sys
from functools import partial

import numpy as np
from measure import median_latencies
from models import model_path
from peers import PEERS

import tilewright as tw


def layers():
    """By name: a function that makes the layer, and its input's shape. Negative sizes are dynamic."""
    import torch
    from torch import nn

    class Function(nn.Module):
        def __init__(self, function, inner=None):
            super().__init__()
            self.function, self.inner = function, inner

        def forward(self, x):
            return self.function(self.inner(x) if self.inner else x)

    def of(function, inner=None):
        return lambda: Function(function, inner and inner())

    def stack(count, *makers):
        return lambda: nn.Sequential(*(make() for _ in range(count) for make in makers))

    def recurrent(kind, *sizes, **options):
        return of(lambda results: results[0], partial(kind, *sizes, **options))

    def conv(kind, *arguments, **options):
        return stack(2, partial(kind, *arguments, **options), nn.ReLU)

    image, wave = (1, 64, -96, -96), (1, 128, -8000)
    normalised = partial(nn.Conv2d, 32, 32, 3, padding=1), partial(nn.GroupNorm, 8, 32), nn.SiLU
    return {
        "group-norm": (stack(3, *normalised), (1, 32, -128, -160)),
        "instance-norm": (stack(2, partial(nn.Conv2d, 64, 64, 1), partial(nn.InstanceNorm2d, 64)), image),
        "layer-norm": (partial(nn.LayerNorm, 768), (-8, -512, 768)),
        "softmax-channels": (of(partial(torch.softmax, dim=1)), (1, 21, -256, -256)),
        "softmax-rows": (of(partial(torch.softmax, dim=-1)), (-64, 32000)),
        "sum-columns": (of(partial(torch.sum, dim=0)), (-4096, -1024)),
        "sum-all": (of(torch.sum), (-2048, -2048)),
        "mean-short-rows": (of(partial(torch.mean, dim=-1)), (-500000, 6)),
        "argmax": (of(partial(torch.argmax, dim=1)), (1, 21, -256, -256)),
        "lstm": (recurrent(nn.LSTM, 256, 256, 2, bidirectional=True), (-200, -1, 256)),
        "lstm-batch": (recurrent(nn.LSTM, 128, 512), (-50, -16, 128)),
        "gru": (recurrent(nn.GRU, 64, 128, 2), (-500, -1, 64)),
        "conv-1d": (conv(nn.Conv1d, 128, 128, 7, padding=9, dilation=3), wave),
        "conv-1d-depthwise": (conv(nn.Conv1d, 128, 128, 31, padding=15, groups=128), wave),
        "conv-strided": (conv(nn.Conv2d, 64, 64, 3, 2, 1), (1, 64, -192, -192)),
        "conv-dilated": (conv(nn.Conv2d, 64, 64, 3, padding=4, dilation=4), image),
        "conv-grouped": (conv(nn.Conv2d, 128, 128, 3, padding=1, groups=32), (1, 128, -56, -56)),
        "conv-wide-groups": (conv(nn.Conv2d, 256, 256, 3, padding=1, groups=8), (1, 256, -28, -28)),
        "conv-few-channels": (conv(nn.Conv2d, 8, 8, 3, padding=1), (1, 8, -256, -256)),
        "conv-three-channels": (conv(nn.Conv2d, 3, 3, 5, padding=2), (1, 3, -256, -256)),
        "conv-3d": (conv(nn.Conv3d, 16, 16, 3, padding=1), (1, 16, -32, -48, -48)),
        "conv-transposed": (conv(nn.ConvTranspose2d, 64, 64, 4, 2, 1), (1, 64, -32, -32)),
        "conv-transposed-odd": (conv(nn.ConvTranspose2d, 64, 64, 3, 2, 1, 1), (1, 64, -32, -32)),
        "conv-transposed-1d": (partial(nn.ConvTranspose1d, 256, 128, 16, 8, 4), (1, 256, -400)),
        "max-pool": (partial(nn.MaxPool2d, 3, 2, 1), (1, 64, -192, -192)),
        "upsample": (partial(nn.Upsample, scale_factor=2, mode="bilinear"), image),
    }


def export(make, shape, path):
    import torch

    torch.manual_seed(0)
    axes = {axis: f"size{axis}" for axis, size in enumerate(shape) if size < 0}
    example = (torch.zeros(*map(abs, shape)),)
    torch.onnx.export(make().eval(), example, path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)


def prepared(name):
    make, shape = layers()[name]
    inputs = {"x": np.random.default_rng(0).standard_normal(tuple(map(abs, shape)), np.float32)}
    return model_path(f"layers/{name}", partial(export, make, shape)), inputs


def main():
    print("| Layer | Ours, ms | ONNX Runtime | OpenVINO | Ours / better peer |\n|---|---|---|---|---|")
    ratios = []
    for name in sys.argv[1:] or layers():
        path, inputs = prepared(name)
        runners = {"ours": tw.compile(path, threads=2).run} | {
            peer: make(path, 2) for peer, make in PEERS.items()
        }
        (ours,), (theirs,) = runners["ours"](inputs), runners["onnxruntime"](inputs)
        if np.abs(ours - theirs).max() > 1e-4 * np.abs(theirs).max():
            sys.exit(f"{name} is wrong")
        times = median_latencies({each: partial(run, inputs) for each, run in runners.items()}, 3, 0.1)
        ratios.append(times["ours"] / min(times[peer] for peer in PEERS))
        print(
            f"| {name} | {' | '.join(f'{each:.2f}' for each in (*times.values(), ratios[-1]))} |", flush=True
        )
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
