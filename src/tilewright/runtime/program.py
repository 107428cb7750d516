"""A compiled model as plain data: what the compiler hands to the runtime, and a `.twm` stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tilewright.base.dtypes import Array
from tilewright.base.late_sizes import variable_of
from tilewright.base.panels import Panels
from tilewright.base.pipelines import (  # noqa: F401 (the manifest stores the records named here)
    PipelineArray,
    PipelinedLoop,
    PipelineEvent,
    PipelineStatement,
    PipelineUse,
)
from tilewright.base.signature import Boundary, Requirement, State, TensorType
from tilewright.base.signature import Labels as Labels
from tilewright.base.signature import TreeNode as TreeNode  # The manifest stores the classes named here.
from tilewright.base.symbolic import Dim, Variable, variables
from tilewright.base.tensor_maps import TensorMap

ALIGNMENT = 64
"""The weights, the arena and scratch start at multiples of this, as does each tensor planned in them."""

WEIGHTS_SLOT = 0
ARENA_SLOT = 1
FIRST_ARGUMENT_SLOT = 2
"""A run's binding table holds the weights, the arena, then each input and each output.

Later slots are filled during the run, by `Allocate` and `Move`.
"""

STATUS_BAD_INDEX = 1


@dataclass(frozen=True)
class Reference:
    """A place in one of the buffers of the binding table. The offset is in bytes."""

    slot: int
    offset: Dim = 0


@dataclass(frozen=True)
class Dispatch:
    """Run a kernel once for each workgroup, in any order, perhaps at the same time.

    A CPU kernel is `void kernel(void **bindings, int64 *dims, int64 workgroup, void *scratch,
    int32 *status)`. `scratch` is private to the worker and holds at least `scratch_bytes`. Its first
    eight bytes are zero when a worker starts on a dispatch, and it is kept between that worker's
    workgroups, so that they can share staged data. A kernel that fails stores a non-zero `status`.

    A GPU kernel takes each binding as a pointer (aligned to 16 bytes), each of `dims` as an int64,
    `status`, and each of `tensor_maps` as a 128-byte `CUtensorMap`. Grid and block have one dimension:
    `workgroups` of `threads`, each with `scratch_bytes` of dynamic shared memory. A CUDA kernel of dynamic
    sizes also reads the words after `status`: see `base/kernel_blocks.py`.
    """

    kernel: str
    bindings: tuple[Reference, ...]
    dims: tuple[Dim, ...]
    workgroups: Dim
    scratch_bytes: Dim = 0
    nodes: tuple[str, ...] = ()
    flops: Dim = 0
    bytes_moved: Dim = 0
    threads: int = 1
    extents: tuple[Dim, ...] = ()
    """The bytes of each binding, for a device that cannot address a whole buffer at once."""
    tensor_maps: tuple[TensorMap, ...] = ()


@dataclass(frozen=True)
class Fill:
    """Write `count` copies of the low `width` bytes (1, 2, 4 or 8) of `pattern`."""

    target: Reference
    pattern: int
    width: int
    count: Dim


@dataclass(frozen=True)
class Copy:
    source: Reference
    target: Reference
    bytes: Dim


@dataclass(frozen=True)
class Barrier:
    """What follows starts after all that precedes has ended. Without one, commands may overlap."""


Command: TypeAlias = Dispatch | Fill | Copy | Barrier
"""What a driver records. The other instructions are the host's, and start when all before them has ended."""


def references(command: Command) -> tuple[Reference, ...]:
    match command:
        case Dispatch():
            return command.bindings
        case Fill():
            return (command.target,)
        case Copy():
            return command.source, command.target
    return ()


def symbols_in(commands: Sequence[Command]) -> list[str]:
    sizes = [each.offset for command in commands for each in references(command)]
    for command in commands:
        match command:
            case Dispatch():
                sizes += [*command.extents, *command.dims, command.workgroups, command.scratch_bytes]
            case Fill(count=size) | Copy(bytes=size):
                sizes.append(size)
    return sorted({each.name for each in variables(*sizes)})


@dataclass(frozen=True)
class Allocate:
    """Put a buffer of unspecified contents in a slot."""

    slot: int
    bytes: Dim


@dataclass(frozen=True)
class Free:
    slot: int


@dataclass(frozen=True)
class Move:
    """Allocated buffers change slots, all at once."""

    sources: tuple[int, ...]
    targets: tuple[int, ...]


@dataclass(frozen=True)
class Provide:
    """Make the output of this number, whose size has just been bound."""

    output: int


@dataclass(frozen=True)
class Measure:
    """Give a symbol the value of an int64 on the device. One outside its bounds fails the run."""

    symbol: Dim
    source: Reference
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Bind:
    """Give symbols new values, all at once."""

    symbols: tuple[Dim, ...]
    values: tuple[Dim, ...]


@dataclass(frozen=True)
class If:
    """A condition is one byte on the device."""

    condition: Reference
    then: "tuple[Instruction, ...]"
    otherwise: "tuple[Instruction, ...]"


@dataclass(frozen=True)
class While:
    """Run `test`, and for as long as it leaves the condition true, `body` and `test` again."""

    test: "tuple[Instruction, ...]"
    condition: Reference
    body: "tuple[Instruction, ...]"


Instruction: TypeAlias = (
    Command | Allocate | Free | Move | Provide | Measure | Bind | Requirement | If | While
)


def walk(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """Each instruction once, in the order written, with those inside branches and loops."""
    for each in instructions:
        yield each
        if isinstance(each, If):
            yield from walk(each.then + each.otherwise)
        elif isinstance(each, While):
            yield from walk(each.test + each.body)


def slot_count(instructions: Sequence[Instruction], given_slots: int) -> int:
    """With those that the instructions fill."""
    filled = [given_slots - 1]
    for each in walk(instructions):
        if isinstance(each, Allocate | Move):
            filled += each.targets if isinstance(each, Move) else [each.slot]
    return max(filled) + 1


@dataclass(frozen=True)
class Binary:
    """The machine code of all kernels, and what a device needs in order to run it."""

    driver: str
    """The kind of device: `cpu`, `cuda`, `rocm` or `vulkan`."""
    architecture: str
    """For a CPU, the LLVM triple. For CUDA, a name such as `sm_80`."""
    features: tuple[str, ...]
    """For a CPU, LLVM's names of the features that the code may use. For CUDA, perhaps `no-unroll`.

    For Vulkan, which of `f64` and `i64` it needs.
    """
    images: tuple[bytes, ...]
    """For a CPU, relocatable objects that are linked together. For a GPU, PTX, code objects or WGSL."""


@dataclass(frozen=True)
class Kernel:
    """How a kernel was made, in words. `explain` shows every field; running needs none."""

    name: str
    operations: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    """A line for each operand that does not lie in plain row-major order, or is staged."""
    schedule: str = ""
    pipelines: tuple[PipelinedLoop, ...] = ()


@dataclass(frozen=True)
class Temporary:
    """A tensor in the arena, in use from step `first` to step `last`. Barriers do not count as steps."""

    offset: Dim
    bytes: Dim
    first: int
    last: int


@dataclass(frozen=True)
class Vocabulary:
    """What turns text into a language model's tokens, and back. Running the model needs none of it."""

    tokenizer: bytes = field(repr=False)
    """The JSON of a `tokenizers.Tokenizer`, in UTF-8."""
    end_ids: tuple[int, ...]
    special_tokens: dict[str, str]
    """By the names that a chat template knows them by, such as `bos_token`."""
    chat_template: str | None


@dataclass(frozen=True)
class Part:
    """One constant in a block of weights."""

    offset: int
    bytes: int
    panels: Panels | None
    digest: str = ""
    """Of its elements in row-major order, so it is the same in any panels."""

    @property
    def end(self) -> int:
        """Where the next may start."""
        return self.offset + self.bytes + -self.bytes % ALIGNMENT


@dataclass(frozen=True)
class Variant:
    """The fields of a `Program` that depend on the processor, and where its code expects each weight."""

    target: str
    outputs: tuple[tuple[str, TensorType], ...]
    requirements: tuple[Requirement, ...]
    commands: tuple[Instruction, ...]
    arena_bytes: Dim
    binary: Binary
    kernels: tuple[Kernel, ...]
    temporaries: tuple[Temporary, ...]
    state: tuple[State, ...]
    defaults: tuple[tuple[int, int], ...]
    parts: tuple[Part, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Every symbol is a whole dimension of some input, or is bound by a command. It holds its bounds."""

    target: str
    inputs: dict[str, TensorType]
    outputs: tuple[tuple[str, TensorType], ...]
    requirements: tuple[Requirement, ...]
    commands: tuple[Instruction, ...]
    arena_bytes: Dim
    binary: Binary
    weights: Array
    """All packed weights, as bytes."""
    kernels: tuple[Kernel, ...] = ()
    temporaries: tuple[Temporary, ...] = ()
    is_random: bool = False
    """Whether a random key follows the inputs in the binding table: the seed and the call's number."""
    seed: int | None = None
    state: tuple[State, ...] = ()
    defaults: tuple[tuple[int, int], ...] = ()
    """For each input that a call may leave out, its position and where its value lies in the weights."""
    boundary: Boundary = field(default_factory=Boundary)
    vocabulary: Vocabulary | None = None
    variants: tuple[Variant, ...] = ()
    """If it was compiled for several processors: all of them, best first. The fields above are one's."""
    parts: tuple[Part, ...] = ()
    """With `variants`, what lies where in `weights`."""

    @property
    def input_symbols(self) -> list[Variable]:
        found = variables(*(size for type in self.inputs.values() for size in type.shape))
        return sorted(found, key=lambda each: each.name)

    @property
    def given_symbols(self) -> list[str]:
        """Those that a run starts with: the inputs', and then the capacities of the state."""
        rooms = (variable_of(each.capacity) for each in self.state if each.axis >= 0)
        return list(dict.fromkeys(each.name for each in (*self.input_symbols, *rooms)))

    @property
    def given_slots(self) -> int:
        """Those that are filled when a run starts. The outputs are the last."""
        return FIRST_ARGUMENT_SLOT + len(self.inputs) + self.is_random + len(self.outputs)
