"""The loops over a log's entries. Each fills its range of the arrays that it is handed."""

import numpy as np
from numpy import ndarray as Array

from sparseshift.runtime.jit import kernel


@kernel
def blend(
    start: int, stop: int, pointers: Array, columns: Array, counts: Array,
    link_pointers: Array, link_columns: Array, next_pointers: Array, next_columns: Array,
    per_count: Array, per_outcome: Array, per_neighbour: Array, stay: Array,
    out_pointers: Array, out_columns: Array, out: Array,
) -> None:  # fmt: skip
    """Write each state's smoothed probabilities, in the order of their columns."""
    actions = len(per_count) // len(stay)
    for state in range(start, stop):
        wide, waiting, at = per_neighbour[state] > 0, stay[state] > 0, np.int64(out_pointers[state])
        first = link_pointers[state] if wide else next_pointers[state]
        last = link_pointers[state + 1] if wide else next_pointers[state + 1]
        for k in range(first, last):
            column, amount = link_columns[k] if wide else next_columns[k], per_neighbour[state]
            if waiting and column >= state:
                waiting = False
                if column == state:
                    amount += stay[state]
                else:
                    out_columns[at], out[at] = state, stay[state]
                    at += 1
            out_columns[at], out[at] = column, amount
            at += 1
        if waiting:
            out_columns[at], out[at] = state, stay[state]
        for row in range(state * actions, (state + 1) * actions):
            at = np.int64(out_pointers[state])
            for k in range(pointers[row], pointers[row + 1]):
                while out_columns[at] != columns[k]:
                    at += 1
                out[at] += per_count[row] * counts[k] + per_outcome[row]


@kernel
def covariances(
    start: int, stop: int, pointers: Array, columns: Array, counts: Array, ends: Array,
    rewards: Array, end_rewards: Array, link_pointers: Array, link_columns: Array, neighbours: Array,
    near_counts: Array, far_counts: Array, far: Array, x: Array, out: Array, out_near: Array,
) -> None:  # fmt: skip
    """See `Rows.spread`. Values are measured from the state's own, so that a large common part costs no digits."""
    actions, width, logged = len(ends) // len(x), x.shape[1], len(end_rewards) > 0
    for state in range(start, stop):
        for column in range(width):
            here, there = x[state, 0], x[state, column]
            ending = neighbours[state] - (link_pointers[state + 1] - link_pointers[state])
            near_first, near_other, near_both = -ending * here, -ending * there, ending * here * there
            for k in range(link_pointers[state], link_pointers[state + 1]):
                first, other = x[link_columns[k], 0] - here, x[link_columns[k], column] - there
                near_first, near_other, near_both = near_first + first, near_other + other, near_both + first * other
            scale = 1 / neighbours[state]
            near_first, near_other, near_both = scale * near_first, scale * near_other, scale * near_both
            out_near[column, state] = near_both - near_first * near_other
            far_first, far_other = far[0, 0] - here, far[0, column] - there

            for row in range(state * actions, (state + 1) * actions):
                near_count, far_count, reward = near_counts[row], far_counts[row], end_rewards[row] if logged else 0.0
                total, weighted = ends[row] + near_count + far_count, ends[row] * (reward - here)
                firsts = weighted + near_count * near_first + far_count * far_first
                others = near_count * near_other + far_count * far_other - ends[row] * there
                both = near_count * near_both + far_count * (far[1, column] + far_first * far_other) - weighted * there
                with_reward = weighted * reward
                for k in range(pointers[row], pointers[row + 1]):
                    reward, other = rewards[k] if logged else 0.0, x[columns[k], column] - there
                    weighted = counts[k] * (reward + x[columns[k], 0] - here)
                    total, firsts, others = total + counts[k], firsts + weighted, others + counts[k] * other
                    both, with_reward = both + weighted * other, with_reward + weighted * reward
                if total > 0:
                    out[column, row] = (both - firsts * others / total) / total
                    if column == 0:
                        out[width, row] = with_reward / total


@kernel
def feedback(
    start: int, stop: int, pointers: Array, columns: Array, counts: Array, ends: Array,
    rewards: Array, end_rewards: Array, x: Array, probes: Array, responses: Array, out: Array,
) -> None:  # fmt: skip
    """Each row's covariance between a sample's return and its expected later visits to the row's state."""
    actions, logged = len(ends) // len(x), len(end_rewards) > 0
    for row in range(start, stop):
        state = row // actions
        total, returns, comebacks, both = ends[row], -ends[row] * x[state], 0.0, 0.0
        if logged:
            returns += ends[row] * end_rewards[row]
        for k in range(pointers[row], pointers[row + 1]):
            comeback = 0.0
            for probe in range(probes.shape[1]):
                comeback += probes[columns[k], probe] * responses[state, probe]
            weighted = counts[k] * ((rewards[k] if logged else 0.0) + x[columns[k]] - x[state])
            total, returns = total + counts[k], returns + weighted
            comebacks, both = comebacks + counts[k] * comeback, both + weighted * comeback
        if total > 0:
            out[row] = (both - returns * comebacks / total) / total
