"""Write functions of the `llvm` dialect that call MLIR's runtime wrappers. See docs/formats.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    UnitAttr,
    i8,
    i16,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator

from tilewright.base.errors import Error
from tilewright.base.symbolic import Atom, Compound, Dim, Variable, terms

POINTER = llvm.LLVMPointerType()
EXTERNAL = llvm.LinkageAttr("external")

WRAPPERS: dict[str, tuple[Sequence[Attribute], Attribute | None]] = {
    "mgpuStreamCreate": ([], POINTER),
    "mgpuStreamSynchronize": ([POINTER], None),
    "mgpuStreamDestroy": ([POINTER], None),
    "mgpuStreamWaitEvent": ([POINTER, POINTER], None),
    "mgpuEventCreate": ([], POINTER),
    "mgpuEventRecord": ([POINTER, POINTER], None),
    "mgpuEventDestroy": ([POINTER], None),
    "mgpuMemAlloc": ([i64, POINTER, i8], POINTER),
    "mgpuMemFree": ([POINTER, POINTER], None),
    "mgpuMemcpy": ([POINTER, POINTER, i64, POINTER], None),
    **{f"mgpuMemset{t.bitwidth}": ([POINTER, t, i64, POINTER], None) for t in (i8, i16, i32, i64)},
    "mgpuModuleGetFunction": ([POINTER, POINTER], POINTER),
    "mgpuLaunchKernel": ([POINTER, *[i64] * 6, i32, POINTER, POINTER, POINTER, i64], None),
    "tilewrightAdd": ([i64, i64], i64),
    "tilewrightMultiply": ([i64, i64], i64),
    "tilewrightCheck": ([i64, i64, i64, POINTER], i64),
    "tilewrightRead": ([POINTER, i64], i64),
    "tilewrightProvide": ([i64, POINTER], POINTER),
}
"""The parameters and the result of each."""


def _declaration(name: str) -> llvm.FuncOp:
    """C compilers may rely on the caller to have widened an argument of under 32 bits."""
    parameters, result = WRAPPERS[name]
    flags = [DictionaryAttr({"llvm.zeroext": UnitAttr()} if t in (i8, i16) else {}) for t in parameters]
    widened = ArrayAttr(flags) if any(flag.data for flag in flags) else None
    type = llvm.LLVMFunctionType(parameters, result)
    return llvm.FuncOp(name, type, EXTERNAL, other_props={"arg_attrs": widened})


class FunctionBuilder:
    """Appends to its last block. What it refers to is declared in `declarations`, by name.

    If it `checks_overflow`, sizes are added and multiplied by calls that can fail the run.
    """

    def __init__(self, declarations: dict[str, Operation], checks_overflow: bool = False) -> None:
        self.declarations, self.checks_overflow = declarations, checks_overflow
        self.entry = self.block = Block()
        self.body = Region(self.entry)
        self.symbols: dict[str, SSAValue] = {}
        self._late_symbols: dict[str, SSAValue] = {}
        """The address of each symbol that is bound during the run."""
        self._constants: dict[tuple[int, IntegerType], SSAValue] = {}
        self._sizes: dict[Dim, SSAValue] = {}
        self._kernels: dict[tuple[str, str], SSAValue] = {}
        self._cells: list[SSAValue] = []
        self._cell_tables: dict[int, SSAValue] = {}

    def parameter(self, type: Attribute) -> SSAValue:
        return self.entry.insert_arg(type, len(self.entry.args))

    def finish(self, name: str, result: SSAValue | None, attributes: Mapping[str, Attribute]) -> llvm.FuncOp:
        self.append(llvm.ReturnOp(result))
        type = llvm.LLVMFunctionType(self.entry.arg_types, result.type if result else None)
        return llvm.FuncOp(name, type, EXTERNAL, body=self.body, extra_attrs=attributes)

    def continue_in(self, block: Block) -> None:
        """Start a block. The last one may not dominate it, so nothing that it computed is used again."""
        self.body.add_block(block)
        self.block, self._sizes, self._kernels = block, {}, {}

    @contextmanager
    def _in_entry(self) -> Iterator[None]:
        """For what all blocks share, and for stack space, which a loop must not take again and again."""
        block, self.block = self.block, self.entry
        yield
        self.block = block

    def append(self, op: Operation) -> None:
        last = self.block.last_op
        if last and last.has_trait(IsTerminator):
            self.block.insert_op_before(op, last)
        else:
            self.block.add_op(op)

    def add(self, op: Operation) -> SSAValue:
        self.append(op)
        return op.results[0]

    def constant(self, number: int, type: IntegerType = i64) -> SSAValue:
        if (number, type) not in self._constants:
            value = IntegerAttr(number, type, truncate_bits=True)
            with self._in_entry():
                self._constants[number, type] = self.add(llvm.ConstantOp(value, type))
        return self._constants[number, type]

    def call(self, name: str, *arguments: SSAValue | int) -> llvm.CallOp:
        parameters, result = WRAPPERS[name]
        if name not in self.declarations:
            self.declarations[name] = _declaration(name)
        values = [self._typed(value, type) for value, type in zip(arguments, parameters, strict=True)]
        self.append(call := llvm.CallOp(name, *values, return_type=result))
        return call

    def _typed(self, value: SSAValue | int, type: Attribute) -> SSAValue:
        if not isinstance(value, int):
            return value
        if isinstance(type, IntegerType):
            return self.constant(value, type)
        return self.add(llvm.ZeroOp(result_types=[type]))

    def product(self, factors: Iterable[SSAValue | int]) -> SSAValue:
        number, values = 1, []
        for factor in factors:
            if isinstance(factor, int):
                number *= factor
            else:
                values.append(factor)
        if number != 1 or not values:
            values.append(self.constant(number))
        return reduce(self._multiply, values)

    def _multiply(self, left: SSAValue, right: SSAValue) -> SSAValue:
        if self.checks_overflow:
            return self.call("tilewrightMultiply", left, right).results[0]
        return self.add(llvm.MulOp(left, right))

    def _sum(self, left: SSAValue, right: SSAValue) -> SSAValue:
        if self.checks_overflow:
            return self.call("tilewrightAdd", left, right).results[0]
        return self.add(llvm.AddOp(left, right))

    def advance(self, pointer: SSAValue, offset: SSAValue, element: Attribute = i8) -> SSAValue:
        return self.add(llvm.GEPOp(pointer, [llvm.GEP_USE_SSA_VAL], element, [offset]))

    def _stack(self, count: int, type: Attribute) -> SSAValue:
        with self._in_entry():
            return self.add(llvm.AllocaOp(self.constant(count), type, alignment=8))

    def array(self, values: Sequence[SSAValue], type: Attribute) -> SSAValue:
        """The address of a copy of the values on the stack."""
        start = self._stack(len(values), type)
        for position, value in enumerate(values):
            address = self.advance(start, self.constant(position), type) if position else start
            self.append(llvm.StoreOp(value, address))
        return start

    def arguments(self, values: Sequence[SSAValue]) -> SSAValue:
        """An array of the addresses of copies of the values, which last until this is next called."""
        count = len(values)
        self._cells += [self._stack(1, i64) for _ in values[len(self._cells) :]]
        if count not in self._cell_tables:
            with self._in_entry():
                self._cell_tables[count] = self.array(self._cells[:count], POINTER)
        for value, cell in zip(values, self._cells, strict=False):
            if value.type != i64:  # On a little-endian machine, a narrower integer is at the same address.
                value = self.add(llvm.PtrToIntOp(value) if value.type == POINTER else llvm.ZExtOp(value, i64))
            self.append(llvm.StoreOp(value, cell))
        return self._cell_tables[count]

    def text(self, label: str, text: str) -> SSAValue:
        """The address of a C string."""
        type = llvm.LLVMArrayType(IntAttr(len(text.encode()) + 1), i8)
        self.declarations[label] = llvm.GlobalOp(
            type, label, "internal", constant=True, value=StringAttr(f"{text}\0")
        )
        return self.add(llvm.AddressOfOp(label, POINTER))

    def kernel(self, module: str, name: str) -> SSAValue:
        """Whoever links the code defines the pointer `<module>_module`, and loads the kernels into it."""
        if (module, name) not in self._kernels:
            handle = f"{module}_module"
            self.declarations[handle] = llvm.GlobalOp(POINTER, handle, "external")
            loaded = self.add(llvm.LoadOp(self.add(llvm.AddressOfOp(handle, POINTER)), POINTER))
            lookup = self.call("mgpuModuleGetFunction", loaded, self.text(f"{module}::{name}", name))
            self._kernels[module, name] = lookup.results[0]
        return self._kernels[module, name]

    def bind(self, name: str, value: SSAValue) -> None:
        if name not in self._late_symbols:
            self._late_symbols[name] = self._stack(1, i64)
        self.append(llvm.StoreOp(value, self._late_symbols[name]))
        self._sizes = {}

    def size(self, value: Dim) -> SSAValue:
        """The value of an expression over `symbols`."""
        if value not in self._sizes:
            parts = [self.product([scale, *map(self._atom, atoms)]) for atoms, scale in terms(value).items()]
            self._sizes[value] = reduce(self._sum, parts or [self.constant(0)])
        return self._sizes[value]

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, Variable):
            if atom.name in self._late_symbols:
                return self.add(llvm.LoadOp(self._late_symbols[atom.name], i64))
            if atom.name not in self.symbols:
                raise Error(f"uses the symbol {atom.label}, which no input binds")
            return self.symbols[atom.name]
        assert isinstance(atom, Compound)
        if atom.expr not in self._sizes:
            self._sizes[atom.expr] = self._compound(atom)
        return self._sizes[atom.expr]

    def _compound(self, atom: Compound) -> SSAValue:
        """As in `base.symbolic`, division rounds down, and a divisor of zero gives zero.

        Bounds do not rule that out: a run that has failed goes on to its end, with sizes that mean nothing.
        """
        left, right, zero = self.size(atom.left), self.size(atom.right), self.constant(0)
        if atom.operator in ("min", "max"):
            low, high = (left, right) if atom.operator == "min" else (right, left)
            return self._if_less(left, right, low, high)
        if not isinstance(atom.right, int):
            left = self._if_less(zero, right, left, zero)
            right = self._if_less(zero, right, right, self.constant(1))
        remainder = self.add(llvm.SRemOp(left, right))
        remainder = self._if_less(remainder, zero, self.add(llvm.AddOp(remainder, right)), remainder)
        if atom.operator == "%":
            return remainder
        return self.add(llvm.SDivOp(self.add(llvm.SubOp(left, remainder)), right))

    def less(self, left: SSAValue, right: SSAValue) -> SSAValue:
        return self.add(llvm.ICmpOp(left, right, IntegerAttr(llvm.ICmpPredicateFlag.SLT.to_int(), i64)))

    def _if_less(self, left: SSAValue, right: SSAValue, then: SSAValue, otherwise: SSAValue) -> SSAValue:
        return self.add(llvm.SelectOp(self.less(left, right), then, otherwise))
