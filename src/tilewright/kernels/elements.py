"""Groups without an anchor, as independent pieces of work that any target can spread over its threads."""

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Atom, Dim, Shape, bounds, estimate, product, ravel
from tilewright.ir import primitives as p
from tilewright.kernels import arithmetic
from tilewright.kernels.builder import Register
from tilewright.kernels.evaluation import accumulated
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, within
from tilewright.kernels.strides import stride
from tilewright.kernels.sums import Totals
from tilewright.kernels.values import Value
from tilewright.kernels.views import stretched, strided


class Elements:
    """There is a piece for each index of `shape`. In the plain case, it is one element of the result."""

    vectorises = True

    def __init__(self, group: Group) -> None:
        self.group, self.kernel = group, group.kernel
        (self.result,) = group.outputs
        self.source = self.result
        """The tensor that the pieces read. `serial_axes` of it make up one piece."""
        self.serial_axes: tuple[int, ...] = ()

    @staticmethod
    def of(group: Group) -> "Elements":
        kinds = {p.Insert: _Insert, p.Scatter: _Scatter, p.Scan: _Scan, p.Sort: _Sort}
        return kinds.get(group.tensors[-1].op.record.__class__, Elements)(group)

    @property
    def shape(self) -> Shape:
        return tuple(1 if axis in self.serial_axes else size for axis, size in enumerate(self.source.shape))

    @property
    def work(self) -> int:
        """About how many elements a piece has."""
        return max(estimate(product(self.source.shape[axis] for axis in self.serial_axes)), 1)

    def scattered(self, index: Shape, position: Atom) -> int:
        """As `Group.scattered_reads`, with the store as well."""
        stores_apart = stride(ravel(self.place(index), self.result.shape), position) not in (0, 1)
        return self.group.scattered_reads(self.source, index, position) + stores_apart

    def place(self, index: Shape) -> Shape:
        return index

    def write(self, index: Shape, guard: Guard = ()) -> None:
        self.group.store(self.result, self.place(index), self.group.read(self.source, index, guard), guard)

    def along(self, index: Shape, serial: Shape) -> Shape:
        given = dict(zip(self.serial_axes, serial, strict=True))
        return tuple(given.get(axis, position) for axis, position in enumerate(index))


class _Insert(Elements):
    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self.source = self.result.operands[1]

    def place(self, index: Shape) -> Shape:
        insert: p.Insert = self.result.op.record
        return strided(index, insert.starts, insert.steps)


class _Scatter(Elements):
    """Updates that could meet belong to one piece, which applies them in order."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self.scatter: p.Scatter = self.result.op.record
        _, self.source, *self.indices = self.result.operands
        if not self.scatter.unique:
            self.serial_axes = tuple(a for a in range(self.source.rank) if a not in self.scatter.follows)

    def place(self, index: Shape) -> Shape:
        """A guess, for choosing the vector axis: each position moves in step with its own index."""
        guesses = iter(2 * sum(stretched(index, indices.shape)) for indices in self.indices)
        return tuple(next(guesses) if axis < 0 else index[axis] for axis in self.scatter.follows)

    def write(self, index: Shape, guard: Guard = ()) -> None:
        kernel, group, result = self.kernel, self.group, self.result
        for serial in kernel.loops([self.source.shape[axis] for axis in self.serial_axes]):
            element, indices = self.along(index, serial), iter(self.indices)
            followed = [element[axis] for axis in self.scatter.follows if axis >= 0]
            place: list[Dim] = []
            for axis, size in zip(self.scatter.follows, result.shape, strict=True):
                if axis < 0:
                    position = group.read(next(indices), element, guard).apply("max", -1)
                    position = position.apply("min", kernel.index(size, DType.i64))
                    if self.scatter.unique and kernel.lanes_of(*element) > 1 == kernel.lanes_of(*followed):
                        position = position.spread(kernel.lanes_of(*element))
                place.append(element[axis] if axis >= 0 else kernel.bind(position, -1, size))
            inside = guard + tuple(
                c for i, size in zip(place, result.shape, strict=True) for c in within(i, size)
            )
            value, offset = group.read(self.source, element, guard), ravel(place, result.shape)
            if self.scatter.kind != "replace":
                value = arithmetic.elementwise(
                    self.scatter.kind, group.outputs[result].load(offset, inside), value
                )
            group.outputs[result].store(offset, value, inside)


class _Scan(Elements):
    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self.scan: p.Scan = self.result.op.record
        (self.source,), self.serial_axes = self.result.operands, (self.scan.axis,)

    def write(self, index: Shape, guard: Guard = ()) -> None:
        kernel, dtype, kind = self.kernel, self.result.dtype, self.scan.kind
        identity = p.Reduce(kind, ()).identity(dtype)
        length = self.source.shape[self.scan.axis]
        start = kernel.constant(identity, dtype.computed_as, kernel.lanes_of(*index))
        totals = Totals(kernel, kind, start, 1, length)
        (total,) = totals.parts
        for position in kernel.loop(length):
            element = self.along(index, (position,))
            total.value = accumulated(self.group, kind, total.value, self.source, element, guard)
            self.group.store(self.result, element, totals.values()[0], guard)
            totals.step()


class _Sort(Elements):
    """Heapsort in the result's own row. The heap holds the least keys so far, with their largest on top."""

    vectorises = False

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        (self.source,), self.serial_axes = self.result.operands, (self.result.rank - 1,)
        self.length, self.count = self.source.shape[-1], self.result.shape[-1]

    def write(self, index: Shape, guard: Guard = ()) -> None:
        kernel, count, length = self.kernel, self.count, self.length
        self.index = index
        self.heap = self.group.outputs[self.result].view(ravel(index, self.result.shape))
        for position in kernel.loop(count):
            self.heap.store(position, kernel.index(position, DType.i64))
        with kernel.when(within(0, count)):
            for step in kernel.loop(count // 2):
                self.sink(self.heap.load(count // 2 - 1 - step), count // 2 - 1 - step, count)
            for position in kernel.loop(length, count):
                candidate = kernel.index(position, DType.i64)
                with kernel.when(self.precedes(candidate, self.heap.load(0))):
                    self.sink(candidate, 0, count)
            for step in kernel.loop(count - 1):
                last = count - 1 - step
                displaced = self.heap.load(last)
                self.heap.store(last, self.heap.load(0))
                self.sink(displaced, 0, last)

    def precedes(self, a: Value, b: Value) -> Value:
        """Of two positions in the row. Equal keys keep their order."""
        key_a, key_b = (
            self.group.read(self.source, self.along(self.index, (self.kernel.bind(x, 0, self.length - 1),)))
            for x in (a, b)
        )
        return (key_a < key_b) | (key_a.equals(key_b) & (a < b))

    def sink(self, item: Value, start: Dim, size: Dim) -> None:
        """Move larger children up into the hole at `start`, and put the item where that ends."""
        kernel, heap = self.kernel, self.heap
        end = kernel.index(size, DType.i64)
        hole = Register(kernel, kernel.index(start, DType.i64))
        child = Register(kernel, hole.value * 2 + 1)
        for _ in kernel.loop(int(min(bounds(self.count)[1], 1 << 40)).bit_length()):
            with kernel.when(child.value < end):
                left = child.value
                right = (left + 1).apply("min", end - 1)
                first, second = (heap.load(kernel.bind(place)) for place in (left, right))
                takes_right = self.precedes(first, second)
                place, larger = takes_right.select(right, left), takes_right.select(second, first)
                child.value = end
                with kernel.when(self.precedes(item, larger)):
                    heap.store(kernel.bind(hole.value), larger)
                    hole.value, child.value = place, place * 2 + 1
        heap.store(kernel.bind(hole.value), item)
