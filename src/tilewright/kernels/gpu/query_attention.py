"""Attention with a workgroup for each query, for when a tile of queries would hold only one."""

import math
from functools import partial

from tilewright.base.symbolic import Dim, maximum, minimum
from tilewright.kernels.attention import Attention
from tilewright.kernels.gpu.key_teams import F32, PADDING, KeyTeams, TeamSchedule
from tilewright.kernels.gpu.long_sums import is_long
from tilewright.kernels.gpu.machine import power_of_two_above
from tilewright.kernels.group import Group

THREADS, KEYS = 256, 8


def schedule_queries(group: Group) -> TeamSchedule:
    attention = Attention(group)
    lanes = PADDING * (2 if attention.scores.right.dtype.size == attention.mix.right.dtype.size == 2 else 1)
    size = max(lanes * 8, *map(power_of_two_above, (attention.scores.depth, attention.mix.columns)))
    return TeamSchedule(1, THREADS, size // lanes, 1, lanes, KEYS * PADDING // lanes)


def generate_queries(group: Group, schedule: TeamSchedule) -> None:
    kernel, attention = group.kernel, Attention(group)
    scores, mix, how = attention.scores, attention.mix, attention.how
    batch, query = kernel.grid(mix.batches, mix.rows)
    teams = KeyTeams(group, schedule, is_long(mix.depth // schedule.teams, F32))
    start: Dim = 0
    end = mix.depth
    if how.band and how.ceiling == -math.inf:
        ends = (minimum(maximum(query + each, 0), mix.depth) for each in (how.band[0], how.band[1] + 1))
        start, end = (kernel.bind(kernel.index(each), 0, mix.depth) for each in ends)
    own = teams.row(scores.left, partial(scores.left_index, batch, query), scores.depth)
    for turn in teams.turns(start, end):
        found, values = [], []
        for key, exists in turn:
            place = partial(scores.right_index, batch, column=key)
            found.append((key, exists, teams.row(scores.right, place, scores.depth, exists)))
            values.append(teams.row(mix.right, partial(mix.right_index, batch, key), mix.columns, exists))
        weighed = [(attention.score(batch, query, key, teams.dot(own, k), g), g) for key, g, k in found]
        teams.take(0, weighed, values)
    for _, column, value, _, weights in teams.joined(mix.columns):
        index = mix.result_index(batch, query, column)
        group.provide(mix.result, index, attention.normalised(value, weights + attention.initial_sum()))
        group.finish({mix.result: index})
