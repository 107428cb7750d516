"""What is timed. Each case makes its own weights and inputs, at full size or tiny."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from encoder import bert_encoder
from llama import Llama
from networks import Encoder, Graph, resnet
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from trials import Decoding, Forward

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "f32": torch.float32}
KERNEL_TOLERANCE = {"f16": 3e-3, "bf16": 2e-2, "tf32": 3e-3, "f32": 1e-4}
NETWORK_TOLERANCE = {"f16": 2e-2, "f32": 1e-3}
ATTENTION_BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


@dataclass
class Case:
    build: Callable
    number_type: str
    sizes: tuple[int, ...]
    is_network: bool = False
    """A network's graph is in f32 and narrowed by `precision=`. It is also timed under `torch.compile`."""

    def prepare(self, place, target):
        return self.build(self, place, target)

    @property
    def dtype(self):
        return TYPES[self.number_type]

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


def gemm(case, place, target):
    m, n, k = (size // 1024 * 8 + 64 for size in case.sizes) if place.is_tiny else case.sizes
    inputs = {"a": torch.randn(m, k).to(case.dtype), "b": torch.randn(k, n).to(case.dtype)}
    graph = Graph()
    graph.op("MatMul", "a", "b")
    source, peers = graph.finish(inputs, (m, n)), {"cuBLAS": torch.matmul}
    return Forward(case, place, target, source, Function(torch.matmul), inputs, peers, 2 * m * n * k)


def exported_attention(graph, length, depth, dtype, is_causal):
    """As PyTorch's ONNX exporter spells it: both operands are scaled, and the mask is added."""
    root = torch.tensor(depth**-0.25, dtype=dtype)
    q, v = (graph.op("Transpose", name, perm=[0, 2, 1, 3]) for name in "qv")
    k = graph.op("Transpose", "k", perm=[0, 2, 3, 1])
    scores = graph.op("MatMul", graph.op("Mul", q, root), graph.op("Mul", k, root))
    if is_causal:
        seen = graph.op("Trilu", graph.op("Expand", torch.tensor(True), torch.tensor([length] * 2)), upper=0)
        mask = graph.op("Where", seen, *torch.tensor([0, -torch.inf], dtype=dtype))
        scores = graph.op("Add", scores, mask)
    return graph.op("MatMul", graph.op("Softmax", scores, axis=-1), v)


def attention_op(graph, length, depth, dtype, is_causal):
    operands = [graph.op("Transpose", name, perm=[0, 2, 1, 3]) for name in "qkv"]
    return graph.op("Attention", *operands, is_causal=int(is_causal))


def attention(spell, is_causal, case, place, target):
    batch, heads, length, depth = (1, 2, 64, case.sizes[-1]) if place.is_tiny else case.sizes
    inputs = {name: torch.randn(batch, length, heads, depth).to(case.dtype) for name in "qkv"}
    graph = Graph()
    graph.op("Transpose", spell(graph, length, depth, case.dtype, is_causal), perm=[0, 2, 1, 3])

    def attend(backend, *operands):
        with sdpa_kernel(backend):
            split = (x.transpose(1, 2) for x in operands)
            return nn.functional.scaled_dot_product_attention(*split, is_causal=is_causal).transpose(1, 2)

    source, module = graph.finish(inputs, inputs["q"].shape), Function(partial(attend, SDPBackend.MATH))
    peers = {name: partial(attend, backend) for name, backend in ATTENTION_BACKENDS.items()}
    flops = (2 if is_causal else 4) * batch * heads * length**2 * depth
    return Forward(case, place, target, source, module, inputs, peers, flops)


def bert(case, place, target):
    layers, hidden, heads, vocabulary = (1, 64, 1, 50) if place.is_tiny else (12, 768, 12, 30522)
    batch, length = (min(case.sizes[0], 2), 16) if place.is_tiny else case.sizes
    source = bert_encoder(layers, hidden, heads, length, vocabulary, batch)
    mask = (torch.arange(length) < length - 3).long().repeat(batch, 1)
    inputs = {"input_ids": torch.randint(vocabulary, (batch, length)), "attention_mask": mask}
    return Forward(case, place, target, source, Encoder(source, layers, heads), inputs)


def resnet50(case, place, target):
    blocks, width, classes, side = ((2,), 8, 10, 16) if place.is_tiny else ((3, 4, 6, 3), 64, 1000, 224)
    batch, module = min(case.sizes[0], 2) if place.is_tiny else case.sizes[0], resnet(blocks, width, classes)
    inputs, graph = {"pixel_values": torch.randn(batch, 3, side, side)}, Graph()
    graph.layer(module, "pixel_values")
    return Forward(case, place, target, graph.finish(inputs, (batch, classes)), module, inputs)


def decoding(case, place, target):
    """The layers are SmolLM2-135M's. The size is the number of tokens before the first that is timed."""
    sizes, length = (
        ((1, 64, 96, 2, 1, 50), 4) if place.is_tiny else ((30, 576, 1536, 9, 3, 49152), *case.sizes)
    )
    module = Llama(*sizes, context=length + Decoding.STEPS)
    return Decoding(case, place, target, module, torch.randint(sizes[-1], (1, length + 1)))


def _case(name, build, number_type, *sizes, is_network=False):
    return f"{name}-{number_type}-{'x'.join(map(str, sizes))}", Case(build, number_type, sizes, is_network)


_plain, _causal = (partial(attention, exported_attention, is_causal) for is_causal in (False, True))
CASES = dict(
    [
        *(_case("gemm", gemm, number_type, 4096, 4096, 4096) for number_type in TYPES),
        _case("gemm", gemm, "f16", 1024, 1024, 1024),
        _case("gemm", gemm, "f16", 8192, 8192, 8192),
        _case("gemm", gemm, "f16", 128, 3072, 768),
        _case("gemm", gemm, "f16", 2000, 3000, 1000),
        _case("attention", _plain, "f16", 1, 12, 128, 64),
        _case("attention", _plain, "f16", 4, 16, 2048, 64),
        _case("attention", _plain, "bf16", 4, 16, 2048, 128),
        _case("attention-causal", _causal, "f16", 4, 16, 2048, 64),
        _case("attention-causal", _causal, "bf16", 4, 16, 2048, 128),
        _case("attention-op-causal", partial(attention, attention_op, True), "bf16", 4, 16, 2048, 128),
        _case("bert", bert, "f16", 1, 128, is_network=True),
        _case("bert", bert, "f16", 16, 512, is_network=True),
        _case("bert", bert, "f32", 1, 128, is_network=True),
        _case("resnet50", resnet50, "f16", 1, is_network=True),
        _case("resnet50", resnet50, "f16", 32, is_network=True),
        _case("decoding", decoding, "f16", 960, is_network=True),
    ]
)
