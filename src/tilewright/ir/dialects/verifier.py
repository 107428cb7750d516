"""Find the first malformed op. Beyond each op's own checks: traits, counts, and definition before use."""

import os
from collections.abc import Iterable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation
from xdsl.passes import ModulePass
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from tilewright.base.errors import Error
from tilewright.ir.dialects.graph import RecordOp


class MalformedOp(Error):
    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message if message.startswith(f"'{op.name}'") else f"'{op.name}' op {message}")
        self.op = op


def verify(op: Operation, defined: set[Operation] | None = None) -> None:
    """Raises `MalformedOp` for the innermost op at fault."""
    defined = set() if defined is None else defined
    if isinstance(op, RecordOp):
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


def _check_counts(op: RecordOp) -> None:
    for what, allowed in op.counts.items():
        if (found := len(getattr(op, what))) not in (allowed if isinstance(allowed, range) else [allowed]):
            raise MalformedOp(op, f"cannot have {found} {what}")
    if any(len(region.blocks) != 1 for region in op.regions):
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
