"""The decoder of every family, with its cache as state."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import Array, DType
from tilewright.base.signature import State, TensorType
from tilewright.base.symbolic import Dim, Expr, bounds, symbol
from tilewright.frontend.language.architecture import ACTIVATIONS, Architecture, Layer
from tilewright.frontend.language.rotary import rotated, rotation
from tilewright.frontend.language.stored import FLOATS, Stored, Tensors
from tilewright.frontend.shapes import Shapes, resolve_shapes
from tilewright.ir import primitives as p
from tilewright.ir.composites import clamp, deviations, matmul, take
from tilewright.ir.composites.normalization import reciprocal_rms
from tilewright.ir.composites.places import checked_indices
from tilewright.ir.dialects.graph import ModelOp, ops_of
from tilewright.ir.tensor import GraphBuilder, Tensor

PROJECTIONS = "query", "key", "value"


def build_decoder(model: Architecture, tensors: Tensors, shapes: Shapes | None) -> ModuleOp:
    heads = model.heads, model.shared_heads
    p.check(heads[0] % heads[1] == 0, f"{heads[0]} heads cannot share {heads[1]} heads of keys and values")
    return _Decoder(model, tensors, shapes).module()


def _sizes(builder: GraphBuilder, model: Architecture, shapes: Shapes | None) -> tuple[Dim, Dim, Dim, int]:
    """The batch, the new and the past positions, and the context.

    Under LongRoPE, a sequence that passes the original context changes all its earlier keys, which a cache
    cannot follow. So the context ends there, unless `shapes` asks for more from the start.
    """
    declared = {"input_ids": ("batch", "n"), "positions": ("batch", "past")}
    resolved = resolve_shapes(builder, declared, shapes)
    (batch, count), (_, past) = resolved["input_ids"], resolved["positions"]
    least, most = bounds(count)
    p.check(
        most >= 1 and least <= model.context,
        f"in shapes, n must allow a size from 1 to the model's context, {model.context}",
    )
    rotaries = [each.rotary for each in model.layers if each.rotary and each.rotary.long_divisors]
    short = min([model.context, *(each.short_context for each in rotaries)])
    context = model.context if short < most < math.inf else short
    if isinstance(count, Expr):
        count = symbol("n", max(int(least), 1), int(min(most, context)))
    reason = f"past + n must be within the model's context of {context} tokens"
    if context < model.context:
        reason += f" (for LongRoPE's long one, compile with shapes={{'n': range(1, {model.context + 1})}})"
    builder.require_at_most(past + count, context, reason)
    return batch, count, past, context


def _last(x: Tensor) -> Tensor:
    return x.slice(1, x.shape[1] - 1, 1)


class _Decoder:
    def __init__(self, model: Architecture, tensors: Tensors, shapes: Shapes | None) -> None:
        self.model, self.family, self.tensors, self.builder = model, model.family, tensors, GraphBuilder()
        self.batch, count, self.past, context = _sizes(self.builder, model, shapes)
        self.ids = self.builder.input(TensorType(DType.i64, (self.batch, count)))
        self.state: dict[str, Tensor] = {}
        self.number = 0
        """Of the layer that is being built."""
        self.builder.nodes = ("positions",)
        earlier = self.builder.input(TensorType(DType.i64, (self.batch, self.past)))
        start = earlier.pad((0, 1), (0, 0), -1).slice(1, self.past, 1) + 1
        self.positions = start + self.builder.iota(count)
        self.state["positions"] = earlier.apply(p.Concat(1), self.positions)
        self.firsts = clamp(self.past - start, 0, self.past).reshape((self.batch,))
        rotaries = dict.fromkeys(each.rotary for each in model.layers if each.rotary)
        self.rotations = {each: rotation(each, self.positions, context) for each in rotaries}

    def module(self) -> ModuleOp:
        x, table = self.embedded()
        for number, layer in enumerate(self.model.layers):
            self.number = number
            attended = self.attention(self.norm(x, "attention_norm"), layer)
            x = (_last(x) if self.is_last else x) + self.output_norm(attended, "attention_output_norm")
            x += self.output_norm(self.feed_forward(self.norm(x, "forward_norm")), "forward_output_norm")
        x = self.norm(x.reshape((self.batch, self.model.width)), "final_norm")
        self.builder.nodes = ("logits",)
        logits = self.linear(x, "head", self.model.vocabulary) if table is None else matmul(x, table)
        outputs = [("logits", logits), *((f"next_{name}", each) for name, each in self.state.items())]
        module = self.builder.finish(["input_ids", *self.state], outputs)
        (op,) = ops_of(module, ModelOp)
        least, most = bounds(self.past)
        if least == 0 < most:  # Or else `shapes` allows no cache that starts empty and grows.
            op.record = replace(op.record, state=tuple(State(n, n) for n in range(1, len(outputs))))
        return module

    @property
    def is_last(self) -> bool:
        return self.number == len(self.model.layers) - 1

    def embedded(self) -> tuple[Tensor, Tensor | None]:
        """Also the matrix of a head that is tied to the embedding. The two read one constant."""
        model, is_tied = self.model, not self.tensors.has("head")
        self.builder.nodes = ("input_ids",)
        ids = checked_indices(self.ids, model.vocabulary, from_end=False)
        stored = self.stored("embedding", model.vocabulary, model.width)
        table = stored.tensor(self.builder)
        head = table.cast(DType.f32).transpose((1, 0)) if is_tied else None
        if head is not None and stored.format in FLOATS:
            x = head.apply(p.Gather((2, -1), (*ids.shape, model.width)), ids.reshape((*ids.shape, 1)))
        else:
            x = take(table, ids, 0).cast(DType.f32)
        if self.family.scaled_embedding:
            x *= math.sqrt(model.width)
        if self.family.learned_positions:
            places = self.stored("places", model.context, model.width).tensor(self.builder)
            x += take(places, self.positions, 0).cast(DType.f32)
        return x, head

    def attention(self, x: Tensor, layer: Layer) -> Tensor:
        """Of the last layer's queries, only the last one reaches the logits."""
        queries, keys, values = self.projections(x)
        queries = _last(queries) if self.is_last else queries
        if self.family.head_norms:
            queries, keys = self.norm(queries, "query_norm"), self.norm(keys, "key_norm")
        self.builder.nodes = (f"attention.{self.number}",)
        if layer.rotary:
            turns = self.rotations[layer.rotary]
            queries = rotated(queries, *(map(_last, turns) if self.is_last else turns))
            keys = rotated(keys, *turns)
        keys, values = self.cached("keys", keys), self.cached("values", values)
        window = layer.window if layer.window < self.model.context else 0
        mixed = (queries * layer.scale).apply(p.AttendToCache(window), keys, values, self.firsts)
        merged = mixed.reshape((*mixed.shape[:2], self.model.heads * self.model.head_size))
        return self.linear(merged, "output", self.model.width)

    def cached(self, kind: str, new: Tensor) -> Tensor:
        shape = self.batch, self.model.shared_heads, self.past, self.model.head_size
        earlier = self.builder.input(TensorType(DType.f32, shape))
        whole = self.state[f"{kind}.{self.number}"] = earlier.apply(p.Concat(2), new.transpose((0, 2, 1, 3)))
        return whole

    def projections(self, x: Tensor) -> list[Tensor]:
        """Queries, keys and values as `[batch, n, heads, size]`, from one product for each format."""
        model, size = self.model, self.model.head_size
        rows = dict(
            zip(PROJECTIONS, (n * size for n in (model.heads, *[model.shared_heads] * 2)), strict=True)
        )
        weights = self.parts("projections", rows, (model.width,), "weight")
        biases = self.parts("projections", rows, (), "bias")
        if model.interleaved and (rotary := model.layers[self.number].rotary):
            for parts in weights, biases:
                for role in parts.keys() - {"value"}:
                    parts[role] = parts[role].rows(_halves_apart(rows[role], size, rotary.size))
        results: dict[str, Tensor] = {}
        kinds = {
            role: (each.format, role in biases and biases[role].format) for role, each in weights.items()
        }
        for kind in dict.fromkeys(kinds.values()):
            roles = [role for role in PROJECTIONS if kinds[role] == kind]
            self.builder.nodes = tuple(dict.fromkeys(_node(weights[role]) for role in roles))
            bias = Stored.joined(*(biases[role] for role in roles)) if roles[0] in biases else None
            merged = self.product(x, Stored.joined(*(weights[role] for role in roles)), bias)
            for role, end in zip(roles, accumulate(rows[role] for role in roles), strict=True):
                part = merged.slice(2, end - rows[role], rows[role])
                results[role] = part.reshape((*x.shape[:2], rows[role] // size, size))
        return [results[role] for role in PROJECTIONS]

    def feed_forward(self, x: Tensor) -> Tensor:
        model, activation = self.model, ACTIVATIONS[self.family.activation]
        if not self.family.gated:
            return self.linear(activation(self.linear(x, "up", model.inner_width)), "down", model.width)
        rows = dict.fromkeys(("gate", "up"), model.inner_width)
        weights = self.parts("gate_and_up", rows, (model.width,), "weight")
        biases, results = self.parts("gate_and_up", rows, (), "bias"), []
        for role, weight in weights.items():
            self.builder.nodes = (_node(weight),)
            results.append(self.product(x, weight, biases.get(role)))
        return self.linear(activation(results[0]) * results[1], "down", model.width)

    def parts(self, fused: str, rows: Mapping[str, int], rest: Sequence[int], part: str) -> dict[str, Stored]:
        """The weights or biases of several roles, which a checkpoint may hold in one tensor."""
        is_fused = self.tensors.has(fused)
        found = {
            role: self.tensors.take(role, self.number, (count, *rest), part)
            for role, count in ({fused: sum(rows.values())} if is_fused else rows).items()
            if part == "weight" or role in self.model.biased
        }
        if is_fused and found:
            return dict(zip(rows, found[fused].split(list(rows.values())), strict=True))
        return found

    def linear(self, x: Tensor, role: str, width: int) -> Tensor:
        bias = self.stored(role, width, part="bias") if role in self.model.biased else None
        return self.product(x, self.stored(role, width, *p.static(x.shape[-1:])), bias)

    def product(self, x: Tensor, weight: Stored, bias: Stored | None) -> Tensor:
        result = matmul(x, self.numbers(weight).transpose((1, 0)))
        return result + self.numbers(bias) if bias else result

    def norm(self, x: Tensor, role: str) -> Tensor:
        shape, axes = p.static(x.shape[-1:]), [x.rank - 1]
        weight = self.numbers(self.stored(role, *shape))
        if self.model.norm_offset:
            weight += self.model.norm_offset
        if self.family.centred_norms:
            x, _ = deviations(x, axes)
        x = x * reciprocal_rms(x, axes, self.model.epsilon) * weight
        return x + self.numbers(self.stored(role, *shape, part="bias")) if self.family.centred_norms else x

    def output_norm(self, x: Tensor, role: str) -> Tensor:
        return self.norm(x, role) if self.family.output_norms else x

    def stored(self, role: str, *shape: int, part: str = "weight") -> Stored:
        """The ops that follow are credited to its name."""
        found = self.tensors.take(role, self.number, shape, part)
        self.builder.nodes = (_node(found),)
        return found

    def numbers(self, stored: Stored) -> Tensor:
        return stored.tensor(self.builder).cast(DType.f32)


def _node(stored: Stored) -> str:
    return stored.data.name.rpartition(".")[0]


def _halves_apart(rows: int, head_size: int, turned: int) -> Array:
    """The order of rows that puts each head's even elements before its odd ones."""
    within = np.r_[0:turned:2, 1:turned:2, turned:head_size]
    return np.arange(rows).reshape(-1, head_size)[:, within].ravel()
