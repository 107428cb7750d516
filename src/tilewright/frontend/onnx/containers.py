"""What a name in a graph may stand for, and how that crosses the edge of a branch or a loop as tensors."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.symbolic import variables
from tilewright.frontend.onnx.ragged import ItemSizes, RaggedList, shared_sizes
from tilewright.ir.tensor import GraphBuilder, Tensor


@dataclass(frozen=True)
class TensorList:
    """A sequence whose items are known when compiling."""

    dtype: DType
    items: tuple[Tensor, ...]

    def ragged(self, builder: GraphBuilder, sizes: ItemSizes | None = None) -> RaggedList:
        sizes = shared_sizes([item.shape for item in self.items]) if sizes is None else sizes
        return RaggedList.of(builder, self.dtype, self.items, sizes)


@dataclass(frozen=True)
class Nothing:
    """An empty optional. One that holds something is that thing itself."""


@dataclass(frozen=True)
class Strings:
    """A tensor of strings, each as its position among `names`."""

    positions: Tensor
    names: tuple[str, ...]


@dataclass(frozen=True)
class AnyRank:
    """An output of the model whose rank is found in the run. The tensor has leading axes of 1 to spare."""

    tensor: Tensor
    rank: Tensor


AnyList: TypeAlias = TensorList | RaggedList
Value: TypeAlias = Tensor | TensorList | RaggedList | Nothing | Strings
Result: TypeAlias = Value | AnyRank | None
"""None is what the call of a function left out."""


@dataclass(frozen=True)
class Form:
    kind: type
    dtype: DType | None = None
    ranks: tuple[int, ...] = ()
    sizes: ItemSizes = ()
    """Of the items of a `RaggedList`."""

    def tensors(self, builder: GraphBuilder, value: Result) -> list[Tensor]:
        """For a value of this form, or of a narrower one."""
        if isinstance(value, TensorList) and self.kind is RaggedList:
            value = value.ragged(builder, self.sizes)
        match value:
            case Tensor() if self.kind is AnyRank:
                return [value.with_rank(*self.ranks), builder.scalar(value.rank, DType.i64)]
            case AnyRank(tensor, rank):
                return [tensor.with_rank(*self.ranks), rank]
            case RaggedList(_, data, table):
                return [data, table]
            case TensorList(_, items):
                return list(items)
            case Strings():
                raise Error("strings cannot leave a branch or a loop")
        return [value] if isinstance(value, Tensor) else []

    def value(self, tensors: Iterator[Tensor]) -> Result:
        if self.kind is Tensor:
            return next(tensors)
        if self.kind is AnyRank:
            return AnyRank(next(tensors), next(tensors))
        if self.kind is RaggedList:
            return RaggedList(self.sizes, next(tensors), next(tensors))
        if self.dtype:
            return TensorList(self.dtype, tuple(next(tensors) for _ in self.ranks))
        return Nothing() if self.kind is Nothing else None


def form_of(value: Result) -> Form:
    match value:
        case Tensor() as tensor:
            return Form(Tensor, ranks=(tensor.rank,))
        case AnyRank(tensor):
            return Form(AnyRank, ranks=(tensor.rank,))
        case TensorList(dtype, items):
            return Form(TensorList, dtype, tuple(item.rank for item in items))
        case RaggedList(sizes):
            return Form(RaggedList, value.dtype, (len(sizes),), sizes)
    return Form(type(value))


def common_form(values: Sequence[Result], hidden: Container[str]) -> Form | None:
    """The narrowest that holds them all. The symbols in `hidden` mean nothing outside their region."""
    forms = list(map(form_of, values))
    kinds, ranks = {form.kind for form in forms}, {rank for form in forms for rank in form.ranks}
    if len(set(forms)) == 1 and RaggedList not in kinds:
        return forms[0]
    if kinds <= {Tensor, AnyRank}:
        return Form(AnyRank, ranks=(max(ranks),))
    if not kinds <= {TensorList, RaggedList} or len(ranks) != 1 or len({form.dtype for form in forms}) != 1:
        return None
    shapes = [item.shape for value in values if isinstance(value, TensorList) for item in value.items]
    shared = shared_sizes([*shapes, *(form.sizes for form in forms if form.kind is RaggedList)])
    sizes = tuple(None if any(each.name in hidden for each in variables(n or 0)) else n for n in shared)
    return replace(forms[0], kind=RaggedList, ranks=tuple(ranks), sizes=sizes)
