"""Architectures that transformers and diffusers lack, each with the layer sizes that were published."""

import torch
from torch import nn
from torch.nn import functional


def unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    norm = nn.BatchNorm2d(outputs)
    # Around zero SiLU grows faster than its input, so with random weights large values would run away.
    nn.init.ones_(norm.bias)
    return nn.Sequential(convolution, norm, nn.SiLU())


class CrossStage(nn.Module):
    """YOLOv8's C2f block."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.steps = nn.ModuleList(
            nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Suppression(torch.autograd.Function):
    """Exports as NonMaxSuppression: up to 20 boxes a class that score over 0.5 and overlap by under 0.45."""

    @staticmethod
    def forward(context, boxes, scores):
        """Only traced, so only the type and rank of its result matter."""
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph, boxes, scores):
        limits = (graph.op("Constant", value_t=torch.tensor([limit])) for limit in (20, 0.45, 0.5))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class Yolo(nn.Module):
    """YOLOv8n, with box decoding and non-maximum suppression."""

    def __init__(self) -> None:
        super().__init__()

        def stage(width, depth):
            return nn.Sequential(unit(width // 2, width, 3, 2), CrossStage(width, width, depth, True))

        def heads(hidden, outputs):
            return nn.ModuleList(
                nn.Sequential(unit(width, hidden, 3), unit(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1))
                for width in (64, 128, 256)
            )

        self.fine = nn.Sequential(unit(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.middle, self.coarse = stage(128, 2), nn.Sequential(stage(256, 1), unit(256, 128))
        self.pooled = unit(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.halve = nn.ModuleList([unit(64, 64, 3, 2), unit(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.sides, self.classes = heads(64, 64), heads(80, 80)

    def pyramid(self, images):
        fine = self.fine(images)
        middle = self.middle(fine)
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.up[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.halve[0](fine), middle], 1))
        return fine, middle, self.down[1](torch.cat([self.halve[1](middle), coarse], 1))

    def forward(self, pixel_values):
        boxes, scores = [], []
        for level, x in enumerate(self.pyramid(pixel_values)):
            batch, _, height, width = x.shape
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            centres = torch.stack([columns, rows]).reshape(2, -1) + 0.5
            bins = self.sides[level](x).reshape(batch, 4, 16, -1).softmax(2)
            before, after = (bins * torch.arange(16.0)[:, None]).sum(2).chunk(2, 1)
            boxes.append(torch.cat([centres - before, centres + after], 1) * (8 << level))
            # The offset leaves few candidates, as a trained detector does.
            scores.append((self.classes[level](x).flatten(2) - 5).sigmoid())
        boxes, scores = torch.cat(boxes, 2).transpose(1, 2), torch.cat(scores, 2)
        image, label, box = Suppression.apply(boxes, scores).unbind(1)
        return boxes[image, box], scores[image, label, box], label


class CompactEsrgan(nn.Module):
    """Real-ESRGAN's small network (Wang et al., 2021), which enlarges four times."""

    def __init__(self) -> None:
        super().__init__()
        hidden = (layer for n in [3] + [64] * 16 for layer in (nn.Conv2d(n, 64, 3, padding=1), nn.PReLU(64)))
        self.layers = nn.Sequential(*hidden, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, pixel_values):
        return self.layers(pixel_values) + functional.interpolate(pixel_values, scale_factor=4)


class Crnn(nn.Module):
    """Shi et al., 2015, table 1."""

    def __init__(self) -> None:
        super().__init__()

        def layer(inputs, outputs, norm=nn.Identity, kernel=3):
            return nn.Conv2d(inputs, outputs, kernel, padding=kernel - 2), norm(outputs), nn.ReLU()

        square, upright = nn.MaxPool2d(2), nn.MaxPool2d(2, (2, 1), (0, 1))
        self.features = nn.Sequential(
            *(*layer(1, 64), square, *layer(64, 128), square, *layer(128, 256), *layer(256, 256), upright),
            *(*layer(256, 512, nn.BatchNorm2d), *layer(512, 512, nn.BatchNorm2d), upright),
            *layer(512, 512, kernel=2),
        )
        self.reader, self.letters = nn.LSTM(512, 256, 2, bidirectional=True), nn.Linear(512, 37)

    def forward(self, pixel_values):
        columns = self.features(pixel_values).squeeze(2).permute(2, 0, 1)
        return self.letters(self.reader(columns)[0])


class VideoBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()

        def layer(width, kernel, stride):
            return nn.Conv3d(width, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm3d(outputs)

        self.layers = nn.Sequential(*layer(inputs, 3, outputs // inputs), nn.ReLU(), *layer(outputs, 3, 1))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Sequential(*layer(inputs, 1, 2))

    def forward(self, x):
        return (self.layers(x) + self.shortcut(x)).relu()


class VideoResNet(nn.Module):
    """R3D-18 (Tran et al., 2018)."""

    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.layers = nn.Sequential(
            *(nn.Conv3d(3, 64, (3, 7, 7), (1, 2, 2), (1, 3, 3), bias=False), nn.BatchNorm3d(64), nn.ReLU()),
            *map(VideoBlock, widths, widths[1:]),
            *(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(512, 400)),
        )

    def forward(self, clips):
        return self.layers(clips)


class Dlrm(nn.Module):
    """Naumov et al., 2019, as set up for Criteo's Kaggle data, but with 100,000 rows in each table."""

    def __init__(self) -> None:
        super().__init__()

        def layers(*widths):
            return [layer for linear in map(nn.Linear, widths, widths[1:]) for layer in (linear, nn.ReLU())]

        self.tables = nn.ModuleList(nn.Embedding(100_000, 16) for _ in range(26))
        self.bottom = nn.Sequential(*layers(13, 512, 256, 64, 16))
        self.top = nn.Sequential(*layers(16 + 27 * 13, 512, 256), nn.Linear(256, 1), nn.Sigmoid())
        self.register_buffer("pairs", torch.tril_indices(27, 27, -1))

    def forward(self, numbers, categories):
        dense = self.bottom(numbers)
        vectors = torch.stack([dense, *(table(categories[:, n]) for n, table in enumerate(self.tables))], 1)
        products = vectors @ vectors.transpose(1, 2)
        return self.top(torch.cat([dense, products[:, self.pairs[0], self.pairs[1]]], 1))
