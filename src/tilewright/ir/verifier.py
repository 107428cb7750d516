"""Find the first malformed op. Beyond each op's own checks: traits, counts, and definition before use."""

import os
from collections.abc import Container, Iterable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation
from xdsl.passes import ModulePass
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from tilewright.base.errors import Error
from tilewright.ir import graph, hal, tile

_ANY = range(1 << 32)
_COUNTS: dict[type[Operation], tuple[Container[int], Container[int], Container[int]]] = {
    graph.ModelOp: ([0], [0], [1]),
    graph.FusedOp: (_ANY, _ANY, [1]),
    graph.YieldOp: (_ANY, [0], [0]),
    graph.IfOp: ([1], _ANY, [2]),
    graph.WhileOp: (_ANY, _ANY, [2]),
    graph.BindOp: ([1], [0], [0]),
    graph.RequireOp: ([0], [0], [0]),
    **dict.fromkeys([graph.PrimitiveOp, tile.ComputeOp, tile.ShuffleOp], (_ANY, [1], [0])),
    **dict.fromkeys([tile.KernelOp, tile.FunctionOp, hal.ProgramOp, hal.CommandBufferOp], ([0], [0], [1])),
    **dict.fromkeys([tile.ConstantOp, tile.SpecialOp, tile.LocalOp, tile.SharedOp], ([0], [1], [0])),
    **dict.fromkeys([tile.LoadMatricesOp, tile.ViewOp], ([2], [1], [0])),
    **dict.fromkeys([tile.BarrierOp, tile.AsyncCommitOp, tile.AsyncWaitOp], ([0], [0], [0])),
    tile.AsyncCopyOp: ([4, 5], [0], [0]),
    tile.ExchangeOp: ([1], [1], [0]),
    tile.DescribeOp: ([2], [1], [0]),
    tile.CopyBoxOp: (range(3, 9), [0], [0]),
    tile.SignalOp: ([1, 2], [0], [0]),
    tile.IntrinsicOp: (_ANY, [1], [0]),
    tile.CallOp: (_ANY, [0], [0]),
    **dict.fromkeys([tile.GroupMultiplyOp, tile.GroupOrderOp, graph.DispatchOp], (_ANY, _ANY, [0])),
    **dict.fromkeys([tile.FenceOp, tile.TeamBarrierOp, tile.RoleOp], ([0], [0], [0])),
    tile.MultiplyOp: ([3], [1], [0]),
    tile.PipelineOp: ([1], [0], [1]),
    tile.StatementOp: ([0], [0], [1]),
    tile.LoadOp: ([2, 3], [1], [0]),
    tile.StoreOp: ([3, 4], [0], [0]),
    **dict.fromkeys([tile.PrefetchOp, hal.CopyOp], ([2], [0], [0])),
    **dict.fromkeys([hal.WeightOp, hal.SizeOp, hal.ScalarOp], ([0], [1], [0])),
    **dict.fromkeys([hal.SlotOp, hal.ReadOp], ([1], [1], [0])),
    **dict.fromkeys([hal.DispatchOp, hal.BindOp], (_ANY, [0], [0])),
    **dict.fromkeys([hal.FillOp, hal.ProvideOp], ([1], [0], [0])),
    **dict.fromkeys([hal.BarrierOp, hal.RequireOp], ([0], [0], [0])),
}
"""How many operands, results and regions each kind of op may have."""


class MalformedOp(Error):
    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message if message.startswith(f"'{op.name}'") else f"'{op.name}' op {message}")
        self.op = op


def verify(op: Operation, defined: set[Operation] | None = None) -> None:
    """Raises `MalformedOp` for the innermost op at fault."""
    defined = set() if defined is None else defined
    _check_counts(op)
    _check_definitions(op, defined)
    for region in op.regions:
        for block in region.blocks:
            if not block.ops and not op.has_trait(NoTerminator):
                raise MalformedOp(op, "has a block without a terminator")
            for inner in block.ops:
                verify(inner, defined)
    try:
        op.verify(verify_nested_ops=False)
        if not isinstance(op, IRDLOperation):
            for trait in op.traits:
                trait.verify(op)
    except VerifyException as error:
        raise MalformedOp(op, str(error)) from None
    except Exception as error:  # Verifiers assume more than they check.
        raise MalformedOp(op, f"is malformed ({type(error).__name__}: {error})") from error
    defined.add(op)


def apply_passes(module: ModuleOp, passes: Iterable[ModulePass]) -> None:
    """With TILEWRIGHT_VERIFY set, as it is in the tests, the module is verified first and after each."""
    check = verify if os.environ.get("TILEWRIGHT_VERIFY") else lambda _: None
    check(module)
    for stage in passes:
        stage.apply(Context(), module)
        check(module)


def _check_counts(op: Operation) -> None:
    allowed = next((_COUNTS[kind] for kind in type(op).__mro__ if kind in _COUNTS), ())
    found = {"operands": op.operands, "results": op.results, "regions": op.regions}
    for counts, (what, items) in zip(allowed, found.items(), strict=False):
        if len(items) not in counts:
            raise MalformedOp(op, f"cannot have {len(items)} {what}")
    if allowed and any(len(region.blocks) != 1 for region in op.regions):
        raise MalformedOp(op, "must have one block")


def _check_definitions(op: Operation, defined: set[Operation]) -> None:
    """Dominance between the blocks of one region is not checked."""
    for number, operand in enumerate(op.operands):
        owner = operand.owner
        block = owner.parent if isinstance(owner, Operation) else owner
        in_scope = block is not None and block.parent is not None and block.parent.is_ancestor(op)
        is_later = isinstance(owner, Operation) and owner not in defined
        if not in_scope or (is_later and block is not None and block.is_ancestor(op)):
            raise MalformedOp(op, f"operand #{number} does not dominate this use")
