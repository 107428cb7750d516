"""The functions that kernels call but do not define, so that one saved model serves every adapter.

Vulkan leaves open how an adapter rounds and how it numbers the threads of a subgroup. So each helper has a
native form, taken where the adapter has the feature and passes a trial, and a portable one. Saved models
call these by name: a name's meaning may never change.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error

LONG_LOOP = 100_000
"""Old versions of lavapipe leave all loops once a thread has made 65,535 iterations."""

_COMMON = """struct Invocation {{
    @builtin(workgroup_id) place: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    {}
}}
var<private> zero: u32;
fn kept_f32(x: f32) -> f32 {{ return bitcast<f32>(bitcast<u32>(x) ^ zero); }}"""

_KEPT_F64 = "fn kept_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ u64(zero)); }"

_PROBE = """const threads = {threads};
@group(0) @binding(0) var<storage, read> parameters: array<u32>;
@group(0) @binding(1) var<storage, read_write> status: array<u32>;
@group(0) @binding(2) var<storage, read_write> data: array<{type}>;
@compute @workgroup_size(threads)
fn probe(at: Invocation) {{ zero = parameters[1]; let x = data[at.thread]; {body} }}"""

_EXCHANGE = """var<workgroup> exchanged: array<u32, threads>;
fn exchange(word: u32, mask: u32, at: Invocation) -> u32 {{
    {}
    exchanged[at.thread] = word;
    workgroupBarrier();
    let result = exchanged[at.thread ^ mask];
    workgroupBarrier();
    return result;
}}"""

_TO_HALF = """fn to_half(x: f32) -> u32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let normal = min((bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(min(abs(x), 1.0f) * 16777216.0f));
    let magnitude = select(select(normal, subnormal, bits < 0x38800000u), 0x7e00u, bits > 0x7f800000u);
    return magnitude | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}"""

_FROM_HALF = """fn from_half(half: u32) -> f32 {
    let bits = half & 0x7fffu;
    let normal = (bits << 13u) + select(0x38000000u, 0x70000000u, bits >= 0x7c00u);
    let magnitude = select(normal, bitcast<u32>(f32(bits) / 16777216.0f), bits < 0x400u);
    return bitcast<f32>(magnitude | ((half & 0x8000u) << 16u));
}"""

_FUSED_F32 = """fn fused_f32(a: f32, b: f32, c: f32) -> f32 {
    return f32(kept_f64(kept_f64(f64(a)) * f64(b) + f64(c)));
}"""

_FUSED_F64 = """fn upper_half(x: f64) -> f64 {
    return bitcast<f64>((bitcast<u64>(x) + 0x4000000lu) & 0xfffffffff8000000lu);
}
fn fused_f64(a: f64, b: f64, c: f64) -> f64 {
    let product = kept_f64(a * b);
    let a1 = upper_half(a); let a2 = kept_f64(a - a1);
    let b1 = upper_half(b); let b2 = kept_f64(b - b1);
    let lost = kept_f64(kept_f64(kept_f64(kept_f64(a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2);
    let sum = kept_f64(product + c);
    let part = kept_f64(sum - product);
    let error = kept_f64(kept_f64(kept_f64(product - kept_f64(sum - part)) + kept_f64(c - part)) + lost);
    let size = bitcast<u64>(error) << 1u;
    return select(sum, sum + error, size != 0lu && size < 0xffe0000000000000lu);
}"""
"""Dekker's exact product and Knuth's exact sum. Their errors are added last, unless zero or not finite."""


@dataclass(frozen=True)
class Helper:
    native: str
    portable: str
    trial: str
    """An expression in a thread's item `x` of `given`. The native form must make it `expected`."""
    given: Array
    expected: Array
    native_needs: frozenset[str] = frozenset()
    portable_needs: frozenset[str] = frozenset()


def _fused(type: str, portable: str) -> Helper:
    """(1 + e)(1 - e) - 1 is -e^2 only if the product is not rounded."""
    small = np.array([2.0**-30 if type == "f64" else 2.0**-15], f"float{type[1:]}")
    native = f"fn fused_{type}(a: {type}, b: {type}, c: {type}) -> {type} {{ return fma(a, b, c); }}"
    trial = f"fused_{type}(kept_{type}(1 + x), kept_{type}(1 - x), kept_{type}(-1))"
    needs = frozenset({"shader-f64", "shader-int64"})
    return Helper(native, portable, trial, small, -small * small, portable_needs=needs)


_THREADS = np.arange(128, dtype=np.uint32)
_FLOATS = np.array([1 + 2**-11, 1 + 3 * 2**-11, -1.0007, 3 * 2**-25, 65519, 65520, -np.inf, -0.0], np.float32)
_HALVES = np.array([0x3C00, 0x3C02, 0xBC01, 0x0002, 0x7BFF, 0x7C00, 0xFC00, 0x8000], np.uint32)

HELPERS = {
    "exchange": Helper(
        _EXCHANGE.format("if mask < at.subgroup { return subgroupShuffleXor(word, mask); }"),
        _EXCHANGE.format(""),
        "exchange(exchange(exchange(exchange(exchange(x, 1u, at), 2u, at), 4u, at), 8u, at), 16u, at)",
        _THREADS,
        _THREADS ^ 31,
        frozenset({"subgroup"}),
    ),
    "to_half": Helper(
        "fn to_half(x: f32) -> u32 { return pack2x16float(vec2(f32(f16(x)), 0.0f)); }",
        _TO_HALF,
        "to_half(bitcast<f32>(x))",
        _FLOATS.view(np.uint32),
        _HALVES,
        frozenset({"shader-f16"}),
    ),
    "from_half": Helper(
        "fn from_half(half: u32) -> f32 { return unpack2x16float(half).x; }",
        _FROM_HALF,
        "bitcast<u32>(from_half(x))",
        _HALVES,
        _HALVES.astype(np.uint16).view(np.float16).astype(np.float32).view(np.uint32),
        frozenset({"shader-f16"}),
    ),
    "fused_f32": _fused("f32", _FUSED_F32),
    "fused_f64": _fused("f64", _FUSED_F64),
}


class Helpers:
    """A helper's trial runs when a kernel first calls for it."""

    def __init__(self, features: set[str], run: Callable[[str, Array], Array]) -> None:
        self._features, self._run = features, run
        self.chosen: dict[str, str] = {}

    def linked(self, text: str) -> str:
        return self._whole(text, *(self._choose(name) for name in HELPERS if re.search(rf"\b{name}\(", text)))

    def check_loops(self, title: str) -> None:
        body = "var y = 0u; for (var i = 0u; i < x; i++) { y = y * 3u + 2u; } data[0] = y;"
        (result,) = self._probe(body, np.array([LONG_LOOP], np.uint32))
        if result != pow(3, LONG_LOOP, 1 << 32) - 1:
            raise Error(
                f"{title} ends long loops early, which would give wrong results. Old versions of lavapipe "
                "do that: install a newer Mesa, and select it with VK_ICD_FILENAMES"
            )

    def check_infinities(self, title: str) -> None:
        """WGSL lets an adapter assume that there are none, but masks and the identity of `max` need them."""
        body = """let low = bitcast<f32>(0xff800000u | zero);
            data[at.thread] = select(kept_f32(x + low), kept_f32(exp2(low) * x), abs(x) < -low);"""
        results = self._probe(body, np.array([3, -np.inf, np.inf, np.nan], np.float32))
        if not np.array_equal(results, [0, -np.inf, np.nan, np.nan], equal_nan=True):
            raise Error(
                f"{title} loses infinities or NaN, which would give wrong results: use another driver"
            )

    def _choose(self, name: str) -> str:
        if name not in self.chosen:
            helper = HELPERS[name]
            is_native = not helper.portable_needs <= self._features or (
                helper.native_needs <= self._features
                and np.array_equal(
                    self._probe(f"data[at.thread] = {helper.trial};", helper.given, helper.native),
                    helper.expected,
                )
            )
            self.chosen[name] = helper.native if is_native else helper.portable
        return self.chosen[name]

    def _probe(self, body: str, given: Array, *helpers: str) -> Array:
        type = f"{given.dtype.kind}{8 * given.itemsize}"
        return self._run(
            self._whole(_PROBE.format(threads=len(given), type=type, body=body), *helpers), given
        )

    def _whole(self, kernel: str, *helpers: str) -> str:
        text = "\n".join([*helpers, kernel])
        parts = [
            "enable f16;" * ("f16(" in text),
            _COMMON.format("@builtin(subgroup_size) subgroup: u32," * ("at.subgroup" in text)),
            _KEPT_F64 * ("kept_f64(" in text),
        ]
        return "\n".join([*parts, text])
