"""Images are computed as `[batch, spatial.., channels]`. PyTorch's may lack the batch."""

import re

from tilewright.frontend.torch.registry import Node
from tilewright.ir.tensor import Tensor


def spatial_rank(node: Node) -> int:
    """From the op's name, such as `avg_pool2d`."""
    return int(re.findall(r"(\d)d", str(node.fx.target))[0])


def channels_last(x: Tensor, rank: int) -> Tensor:
    return x.with_rank(rank + 2).move_axis(1, -1)


def channels_first(x: Tensor) -> Tensor:
    return x.move_axis(-1, 1)
