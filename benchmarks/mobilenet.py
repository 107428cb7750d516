"""MobileNetV3-Large (Howard et al., 2019, table 1) with seeded weights."""

import torch
from torch import nn

# kernel, expanded channels, output channels, squeeze-and-excite, activation, stride
BLOCKS = [
    (3, 16, 16, False, nn.ReLU, 1),
    (3, 64, 24, False, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 1),
    (5, 72, 40, True, nn.ReLU, 2),
    (5, 120, 40, True, nn.ReLU, 1),
    (5, 120, 40, True, nn.ReLU, 1),
    (3, 240, 80, False, nn.Hardswish, 2),
    (3, 200, 80, False, nn.Hardswish, 1),
    (3, 184, 80, False, nn.Hardswish, 1),
    (3, 184, 80, False, nn.Hardswish, 1),
    (3, 480, 112, True, nn.Hardswish, 1),
    (3, 672, 112, True, nn.Hardswish, 1),
    (5, 672, 160, True, nn.Hardswish, 2),
    (5, 960, 160, True, nn.Hardswish, 1),
    (5, 960, 160, True, nn.Hardswish, 1),
]


def unit(inputs, outputs, kernel, activation, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=1.0), activation())


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        squeezed = -(-channels // 32) * 8
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, squeezed, 1),
            nn.ReLU(),
            nn.Conv2d(squeezed, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x):
        return x * self.gate(x)


class Bottleneck(nn.Module):
    def __init__(self, inputs, kernel, expanded, outputs, excite, activation, stride):
        super().__init__()
        self.residual = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            unit(inputs, expanded, 1, activation) if expanded != inputs else nn.Identity(),
            unit(expanded, expanded, kernel, activation, stride, groups=expanded),
            SqueezeExcite(expanded) if excite else nn.Identity(),
            unit(expanded, outputs, 1, nn.Identity),
        )

    def forward(self, x):
        return x + self.layers(x) if self.residual else self.layers(x)


class MobileNetV3(nn.Module):
    def __init__(self):
        super().__init__()
        widths = [16] + [block[2] for block in BLOCKS]
        self.layers = nn.Sequential(
            unit(3, 16, 3, nn.Hardswish, stride=2),
            *(Bottleneck(inputs, *block) for inputs, block in zip(widths, BLOCKS, strict=False)),
            unit(160, 960, 1, nn.Hardswish),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(960, 1280),
            nn.Hardswish(),
            nn.Linear(1280, 1000),
        )

    def forward(self, pixel_values):
        return (self.layers(pixel_values),)


def seeded_mobilenet_v3_large():
    """Batch norms are fitted to one random batch, so that activations keep a trained model's scale."""
    torch.manual_seed(0)
    model = MobileNetV3()
    with torch.no_grad():
        model(torch.randn(8, 3, 224, 224))
    return model.eval()
