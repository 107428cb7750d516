"""Each network in its other form: the ONNX encoder as a PyTorch module, and ResNet as an ONNX graph."""

import ml_dtypes
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn
from torch.nn.functional import gelu, scaled_dot_product_attention

ONNX_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
}
PLAIN_LAYERS = {
    nn.ReLU: ("Relu", {}),
    nn.MaxPool2d: ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
    nn.AdaptiveAvgPool2d: ("GlobalAveragePool", {}),
    nn.Flatten: ("Flatten", {}),
}


class Graph:
    """An ONNX graph in the making. An operand is the name of a value, or a tensor to be stored."""

    def __init__(self):
        self.nodes, self.stored = [], []

    def op(self, kind, *operands, **attributes):
        names = [x if isinstance(x, str) else self._store(x) for x in operands]
        result = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result], result, **attributes))
        return result

    def _store(self, tensor):
        is_bf16 = tensor.dtype == torch.bfloat16
        array = tensor.float().numpy().astype(ml_dtypes.bfloat16) if is_bf16 else tensor.detach().numpy()
        self.stored.append(numpy_helper.from_array(array, f"constant_{len(self.stored)}"))
        return self.stored[-1].name

    def finish(self, inputs, shape):
        """The last node gives the output, which has the type of the inputs."""
        (kind,) = {ONNX_TYPES[x.dtype] for x in inputs.values()}
        described = [helper.make_tensor_value_info(name, kind, x.shape) for name, x in inputs.items()]
        output = helper.make_tensor_value_info(self.nodes[-1].name, kind, shape)
        graph = helper.make_graph(self.nodes, "benchmark", described, [output], self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)

    def layer(self, layer, x):
        match layer:
            case nn.Sequential():
                for inner in layer:
                    x = self.layer(inner, x)
                return x
            case Bottleneck():
                return self.op("Add", self.layer(layer.layers, x), self.layer(layer.shortcut, x))
            case nn.Conv2d():
                window = {"strides": layer.stride, "pads": layer.padding * 2, "group": layer.groups}
                return self.op("Conv", x, *layer.parameters(), **window)
            case nn.BatchNorm2d():
                statistics = layer.running_mean, layer.running_var
                return self.op("BatchNormalization", x, *layer.parameters(), *statistics, epsilon=layer.eps)
            case nn.Linear():
                return self.op("Gemm", x, layer.weight, layer.bias, transB=1)
        kind, attributes = PLAIN_LAYERS[type(layer)]
        return self.op(kind, x, **attributes)


def _unit(inputs, outputs, kernel, stride=1, gain=1.0):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    norm = nn.BatchNorm2d(outputs)
    nn.init.uniform_(norm.weight, 0.8 * gain, 1.2 * gain)
    nn.init.uniform_(norm.running_var, 0.8, 1.2)
    nn.init.normal_(norm.bias, std=0.1)
    nn.init.normal_(norm.running_mean, std=0.1)
    return nn.Sequential(convolution, norm)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        first, second = _unit(inputs, width, 1), _unit(width, width, 3, stride)
        last = _unit(width, 4 * width, 1, gain=0.25)  # Or the sums would grow past f16.
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
        self.shortcut = nn.Sequential() if inputs == 4 * width else _unit(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return self.layers(x) + self.shortcut(x)


def resnet(blocks, width, classes):
    """With random weights. ResNet-50 has (3, 4, 6, 3) blocks and a width of 64."""
    layers, channels = [_unit(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate(blocks):
        for block in range(count):
            layers += [Bottleneck(channels, width << stage, 2 if stage and not block else 1), nn.ReLU()]
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)).eval()


def _linear(weights):
    matrix = next(weights)
    layer = nn.Linear(*matrix.shape, device="meta")
    layer.weight, layer.bias = nn.Parameter(matrix.T.contiguous()), nn.Parameter(next(weights))
    return layer


def _norm(weights):
    scale = next(weights)
    layer = nn.LayerNorm(len(scale))
    layer.weight, layer.bias = nn.Parameter(scale), nn.Parameter(next(weights))
    return layer


class EncoderLayer(nn.Module):
    def __init__(self, weights, heads):
        super().__init__()
        self.heads = heads
        self.query, self.value, self.key, self.merge = (_linear(weights) for _ in range(4))
        self.first_norm = _norm(weights)
        self.widen, self.narrow = _linear(weights), _linear(weights)
        self.second_norm = _norm(weights)

    def forward(self, x, bias):
        projections = self.query(x), self.key(x), self.value(x)
        split = [y.unflatten(2, (self.heads, -1)).transpose(1, 2) for y in projections]
        mixed = scaled_dot_product_attention(*split, attn_mask=bias)
        x = self.first_norm(x + self.merge(mixed.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.narrow(gelu(self.widen(x))))


class Encoder(nn.Module):
    """Takes the weights of a `bert_encoder` graph, in the order in which that stores them."""

    def __init__(self, source, layers, heads):
        super().__init__()
        stored = [x for x in source.graph.initializer if x.dims and x.data_type == TensorProto.FLOAT]
        weights = (torch.tensor(numpy_helper.to_array(x)) for x in stored)
        self.words, self.positions = nn.Parameter(next(weights)), nn.Parameter(next(weights))
        self.norm = _norm(weights)
        self.layers = nn.ModuleList(EncoderLayer(weights, heads) for _ in range(layers))

    def forward(self, input_ids, attention_mask):
        x = self.norm(self.words[input_ids] + self.positions)
        bias = ((1 - attention_mask.to(x.dtype)) * -1e4)[:, None, None]
        for layer in self.layers:
            x = layer(x, bias)
        return x
