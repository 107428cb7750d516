"""What is timed. A case builds one problem as an ONNX graph and as a PyTorch module, full-size or tiny."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import onnx
import torch
from encoder import bert_encoder
from mobilenet import seeded_mobilenet_v3_large
from networks import Encoder, Graph
from torch import nn

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "f32": torch.float32}
KERNEL_TOLERANCE = {"f16": 3e-3, "bf16": 2e-2, "tf32": 3e-3, "f32": 1e-4}
NETWORK_TOLERANCE = {"f16": 2e-2, "f32": 1e-3}


@dataclass
class Problem:
    source: onnx.ModelProto
    module: nn.Module
    inputs: dict[str, torch.Tensor]
    flops: int | None = None


@dataclass
class Case:
    build: Callable[[torch.dtype, bool], Problem]
    number_type: str
    is_network: bool = False
    """A network's graph is in f32 and narrowed by `precision=`. It is also timed under `torch.compile`."""

    @property
    def precision(self):
        narrowed = self.number_type == "tf32" or (self.is_network and self.number_type != "f32")
        return self.number_type if narrowed else None

    @property
    def tolerance(self):
        """Of the largest difference, as a fraction of the largest expected value."""
        return (NETWORK_TOLERANCE if self.is_network else KERNEL_TOLERANCE)[self.number_type]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def gemm(sizes, dtype, tiny):
    m, n, k = (size // 128 + 8 for size in sizes) if tiny else sizes
    inputs = {"a": torch.randn(m, k).to(dtype), "b": torch.randn(k, n).to(dtype)}
    graph = Graph()
    graph.op("MatMul", "a", "b")
    return Problem(graph.finish(inputs, (m, n)), Function(torch.matmul), inputs, 2 * m * n * k)


def attention(sizes, dtype, tiny):
    shape = batch, heads, length, depth = (1, 2, 16, 16) if tiny else sizes
    inputs = {name: torch.randn(shape).to(dtype) for name in "qkv"}
    graph = Graph()
    scores = graph.op("MatMul", "q", graph.op("Transpose", "k", perm=[0, 1, 3, 2]))
    scaled = graph.op("Mul", scores, torch.tensor(depth**-0.5, dtype=dtype))
    graph.op("MatMul", graph.op("Softmax", scaled), "v")
    module = Function(nn.functional.scaled_dot_product_attention)
    return Problem(graph.finish(inputs, shape), module, inputs, 4 * batch * heads * length**2 * depth)


def bert(_dtype, tiny):
    layers, hidden, heads, length, vocabulary = (1, 32, 2, 16, 50) if tiny else (12, 768, 12, 128, 30522)
    source = bert_encoder(layers, hidden, heads, length, vocabulary)
    mask = (torch.arange(length) < length - 3).long()[None]
    inputs = {"input_ids": torch.randint(vocabulary, (1, length)), "attention_mask": mask}
    return Problem(source, Encoder(source, layers, heads), inputs)


def mobilenet(_dtype, tiny):
    """The tiny one keeps the stem, two blocks and one with squeeze-and-excite, under a small head."""
    module = seeded_mobilenet_v3_large().layers
    if tiny:
        module = nn.Sequential(
            *module[:3], module[4], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(40, 10)
        ).eval()
    side = 16 if tiny else 224
    inputs = {"pixel_values": torch.randn(1, 3, side, side)}
    graph = Graph()
    graph.layer(module, "pixel_values")
    return Problem(graph.finish(inputs, module(*inputs.values()).shape), module, inputs)


def _kernel(build, number_type, *sizes):
    name = f"{build.__name__}-{number_type}-{'x'.join(map(str, sizes))}"
    return name, Case(partial(build, sizes), number_type)


CASES = dict(
    [
        *(_kernel(gemm, number_type, 4096, 4096, 4096) for number_type in TYPES),
        _kernel(gemm, "f16", 1024, 1024, 1024),
        _kernel(gemm, "f16", 8192, 8192, 8192),
        _kernel(gemm, "f16", 128, 3072, 768),
        _kernel(gemm, "f16", 2000, 3000, 1000),
        _kernel(attention, "f16", 1, 12, 128, 64),
        _kernel(attention, "f16", 4, 16, 2048, 64),
        _kernel(attention, "bf16", 4, 16, 2048, 128),
        ("bert-f16", Case(bert, "f16", is_network=True)),
        ("bert-f32", Case(bert, "f32", is_network=True)),
        ("mobilenet-f32", Case(mobilenet, "f32", is_network=True)),
    ]
)
