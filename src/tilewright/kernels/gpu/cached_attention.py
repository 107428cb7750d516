"""One token's attention to a decoder's cache. A workgroup takes a piece of the keys that some heads share."""

from tilewright.base.symbolic import Dim, maximum, minimum
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor
from tilewright.kernels.gpu.key_teams import LARGEST_TEAM, KeyTeams, Row, TeamSchedule
from tilewright.kernels.gpu.machine import GpuMachine, power_of_two_above
from tilewright.kernels.group import Group
from tilewright.kernels.indexing import Guard, below
from tilewright.kernels.knobs import Knobs

THREADS, LANES = 128, 4
MOST_VECTORS = 8
"""Of a thread's sums, and likewise of its queries."""


def schedule_token(group: Group, machine: GpuMachine, knobs: Knobs) -> TeamSchedule:
    queries, keys, *_ = group.tensors[-1].operands
    sharing, size = p.static([queries.shape[2] // keys.shape[1], queries.shape[3]])
    team = min(power_of_two_above(size // LANES), LARGEST_TEAM)
    vectors = -(-size // (team * LANES))
    fitting = [n for n in range(1, MOST_VECTORS // vectors + 1) if sharing % n == 0]
    heads, at_once = knobs.choose("heads", max(fitting), fitting), knobs.choose("keys", 4 // vectors, [1, 2])
    return TeamSchedule(heads, THREADS, team, vectors, LANES, at_once)


def generate_token(group: Group, schedule: TeamSchedule) -> None:
    kernel, result = group.kernel, group.tensors[-1]
    (queries, keys, values, firsts), how = result.operands, result.op.record
    (batches, count, heads, size), (_, shared_heads, total, _) = queries.shape, keys.shape
    batch, _, piece, part = kernel.grid(batches, count, how.pieces, heads // schedule.queries)
    first_head, shared = part * schedule.queries, part // (heads // shared_heads // schedule.queries)
    teams = KeyTeams(group, schedule, is_long=False)

    def row(tensor: Tensor, *index: Dim, guard: Guard = ()) -> Row:
        return teams.row(tensor, lambda column: (batch, *index, column), size, guard)

    first = kernel.bind(group.read(firsts, (batch,)).apply("max", 0))
    low = minimum(maximum(first, total - how.window) if how.window else first, total)
    start, end = (
        kernel.bind(kernel.index(low + (total - low) * (piece + edge) // how.pieces), 0, total)
        for edge in (0, 1)
    )
    own = [row(queries, 0, first_head + number) for number in range(schedule.queries)]
    for turn in teams.turns(start, end):
        k, v = ([row(cache, shared, key, guard=exists) for key, exists in turn] for cache in (keys, values))
        for number, query in enumerate(own):
            scores = [(teams.dot(query, key), exists) for key, (_, exists) in zip(k, turn, strict=True)]
            teams.take(number, scores, v)
    for head, column, value, peak, weights in teams.joined(size):
        index = batch, 0, first_head + head, piece
        group.store(result, (*index, column), value)
        with kernel.when(below(column, 1)):
            group.store(result, (*index, size), peak)
            group.store(result, (*index, size + 1), weights)
