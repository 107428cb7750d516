"""What each precision multiplies."""

import ml_dtypes
import numpy as np

from tilewright.targets import find_target


def narrowed(x, w, precision, target):
    """The operands, as the precision defines them."""
    if precision == "w8":
        scales = np.abs(w).max(0) / 127
        return x, np.rint(w / scales) * scales
    if precision == "int8":
        low, high = x.min(1, keepdims=True), x.max(1, keepdims=True)
        scales = (high - low) / 255
        zeros = np.rint(-low / scales)
        pairs = np.abs(w[::2] + w[1::2]).max(0) * find_target(target).wants_small_pairs
        steps = np.maximum(np.abs(w).max(0), pairs) / 127
        return ((np.rint(x / scales) + zeros).clip(0, 255) - zeros) * scales, np.rint(w / steps) * steps
    if precision == "tf32":
        return [((each.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for each in (x, w)]
    return [each.astype({"f16": np.float16, "bf16": ml_dtypes.bfloat16}[precision]) for each in (x, w)]
