"""The matrix instructions of NVIDIA's warps."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim
from tilewright.kernels.gpu.machine import MatrixInstruction


def _mma(name: str, operand: DType, right_operand: DType | None = None, steps: int = 1) -> MatrixInstruction:
    """As many of the named instruction as make 16 by 16 results, of a depth of 32 bytes.

    A fragment is four words, each from its own 8-row matrix.
    """
    in_word = 4 // operand.size

    def words(thread: Dim, order: Sequence[tuple[int, int]]) -> list[tuple[Dim, Dim]]:
        return [
            (8 * half + thread // 4, (4 * deep + thread % 4) * in_word + n)
            for half, deep in order
            for n in range(in_word)
        ]

    return MatrixInstruction(
        name,
        operand,
        DType.f32 if operand.is_float else DType.i32,
        threads=32,
        rows=16,
        columns=16,
        depth=8 * in_word,
        left=lambda thread: words(thread, [(0, 0), (1, 0), (0, 1), (1, 1)]),
        right=lambda thread: words(thread, [(0, 0), (0, 1), (1, 0), (1, 1)]),
        result=lambda thread: [
            (n // 2 % 2 * 8 + thread // 4, n // 4 * 8 + thread % 4 * 2 + n % 2) for n in range(8)
        ],
        loads_matrices=True,
        right_operand=right_operand,
        additions=steps,
    )


def _on_bytes(shape: str, steps: int = 1) -> list[MatrixInstruction]:
    """The sums wrap, as those of an i32 do anywhere else."""
    signs = {
        "s8": (DType.i8, None),
        "u8": (DType.u8, None),
        "s8.u8": (DType.i8, DType.u8),
        "u8.s8": (DType.u8, DType.i8),
    }
    return [_mma(f"mma.{shape}.row.col.{name}", *types, steps) for name, types in signs.items()]


_TURING = (_mma("mma.m16n8k8.row.col.f32.f32", DType.f16, steps=2), *_on_bytes("m8n8k16", steps=2))
_AMPERE = (
    _mma("mma.m16n8k16.row.col.f32.f32", DType.f16),
    _mma("mma.m16n8k16.row.col.bf16", DType.bf16),
    _mma("mma.m16n8k8.row.col.tf32", DType.f32),
    *_on_bytes("m16n8k32"),
)


def tensor_cores(generation: int) -> tuple[MatrixInstruction, ...]:
    """For `sm_80`, the generation is 80."""
    return _AMPERE if generation >= 80 else _TURING
