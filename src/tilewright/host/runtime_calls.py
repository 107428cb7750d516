"""Write functions of the `llvm` dialect that call MLIR's runtime wrappers. See docs/runtime-calls.md."""

from collections.abc import Iterable, Mapping, Sequence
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

from tilewright.base.errors import Error
from tilewright.base.symbolic import Atom, Compound, Dim, Variable, bounds, terms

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
    """Appends to one block. What it refers to is declared in `declarations`, by name."""

    def __init__(self, declarations: dict[str, Operation]) -> None:
        self.declarations = declarations
        self.block = Block()
        self.symbols: dict[str, SSAValue] = {}
        self._constants: dict[tuple[int, IntegerType], SSAValue] = {}
        self._sizes: dict[Dim, SSAValue] = {}
        self._kernels: dict[tuple[str, str], SSAValue] = {}

    def parameter(self, type: Attribute) -> SSAValue:
        return self.block.insert_arg(type, len(self.block.args))

    def finish(self, name: str, result: SSAValue | None, attributes: Mapping[str, Attribute]) -> llvm.FuncOp:
        self.block.add_op(llvm.ReturnOp(result))
        type = llvm.LLVMFunctionType(self.block.arg_types, result.type if result else None)
        return llvm.FuncOp(name, type, EXTERNAL, body=Region(self.block), extra_attrs=attributes)

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def constant(self, number: int, type: IntegerType = i64) -> SSAValue:
        if (number, type) not in self._constants:
            value = IntegerAttr(number, type, truncate_bits=True)
            self._constants[number, type] = self.add(llvm.ConstantOp(value, type))
        return self._constants[number, type]

    def call(self, name: str, *arguments: SSAValue | int) -> llvm.CallOp:
        parameters, result = WRAPPERS[name]
        if name not in self.declarations:
            self.declarations[name] = _declaration(name)
        values = [self._typed(value, type) for value, type in zip(arguments, parameters, strict=True)]
        self.block.add_op(call := llvm.CallOp(name, *values, return_type=result))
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
        return reduce(lambda left, right: self.add(llvm.MulOp(left, right)), values)

    def advance(self, pointer: SSAValue, offset: SSAValue, element: Attribute = i8) -> SSAValue:
        return self.add(llvm.GEPOp(pointer, [llvm.GEP_USE_SSA_VAL], element, [offset]))

    def array(self, values: Sequence[SSAValue], type: Attribute) -> SSAValue:
        """The address of a copy of the values on the stack."""
        start = self.add(llvm.AllocaOp(self.constant(len(values)), type, alignment=8))
        for position, value in enumerate(values):
            address = self.advance(start, self.constant(position), type) if position else start
            self.block.add_op(llvm.StoreOp(value, address))
        return start

    def kernel(self, module: str, name: str) -> SSAValue:
        """Whoever links the code defines the pointer `<module>_module`, and loads the kernels into it."""
        if (module, name) not in self._kernels:
            handle, label, text = f"{module}_module", f"{module}::{name}", f"{name}\0"
            text_type = llvm.LLVMArrayType(IntAttr(len(text.encode())), i8)
            self.declarations[handle] = llvm.GlobalOp(POINTER, handle, "external")
            self.declarations[label] = llvm.GlobalOp(
                text_type, label, "internal", constant=True, value=StringAttr(text)
            )
            loaded = self.add(llvm.LoadOp(self.add(llvm.AddressOfOp(handle, POINTER)), POINTER))
            lookup = self.call("mgpuModuleGetFunction", loaded, self.add(llvm.AddressOfOp(label, POINTER)))
            self._kernels[module, name] = lookup.results[0]
        return self._kernels[module, name]

    def size(self, value: Dim) -> SSAValue:
        """The value of an expression over `symbols`."""
        if value not in self._sizes:
            parts = [self.product([scale, *map(self._atom, atoms)]) for atoms, scale in terms(value).items()]
            self._sizes[value] = reduce(lambda a, b: self.add(llvm.AddOp(a, b)), parts or [self.constant(0)])
        return self._sizes[value]

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, Variable):
            if atom.name not in self.symbols:
                raise Error(f"uses the symbol {atom.label}, which no input binds")
            return self.symbols[atom.name]
        assert isinstance(atom, Compound)
        if atom.expr not in self._sizes:
            self._sizes[atom.expr] = self._compound(atom)
        return self._sizes[atom.expr]

    def _compound(self, atom: Compound) -> SSAValue:
        """As in `base.symbolic`, division rounds down, and a divisor of zero gives zero."""
        left, right, zero = self.size(atom.left), self.size(atom.right), self.constant(0)
        if atom.operator in ("min", "max"):
            low, high = (left, right) if atom.operator == "min" else (right, left)
            return self._if_less(left, right, low, high)
        if bounds(atom.right)[0] < 1:
            left = self._if_less(zero, right, left, zero)
            right = self._if_less(zero, right, right, self.constant(1))
        remainder = self.add(llvm.SRemOp(left, right))
        remainder = self._if_less(remainder, zero, self.add(llvm.AddOp(remainder, right)), remainder)
        if atom.operator == "%":
            return remainder
        return self.add(llvm.SDivOp(self.add(llvm.SubOp(left, remainder)), right))

    def _if_less(self, left: SSAValue, right: SSAValue, then: SSAValue, otherwise: SSAValue) -> SSAValue:
        less = self.add(llvm.ICmpOp(left, right, IntegerAttr(llvm.ICmpPredicateFlag.SLT.to_int(), i64)))
        return self.add(llvm.SelectOp(less, then, otherwise))
