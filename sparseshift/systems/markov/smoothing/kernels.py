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
def add_singletons(start: int, stop: int, pointers: Array, counts: Array, out: Array) -> None:
    for row in range(start, stop):
        for k in range(pointers[row], pointers[row + 1]):
            out[row] += counts[k] <= 1


@kernel
def covariances(
    start: int, stop: int, pointers: Array, columns: Array, counts: Array, ends: Array,
    rewards: Array, end_rewards: Array, mean_rewards: Array,
    link_pointers: Array, link_columns: Array, neighbours: Array, with_near: bool,
    near_counts: Array, far_counts: Array, far: Array, gamma: float, x: Array, y: Array,
    out: Array, out_rewards: Array, out_near: Array,
) -> None:  # fmt: skip
    """See `Rows.spread`. Values are measured from the state's own, so that a large common part costs no digits."""
    actions, logged = len(ends) // len(x), len(end_rewards) > 0
    for state in range(start, stop):
        here, there, wanted = x[state], y[state], with_near
        for row in range(state * actions, (state + 1) * actions):
            wanted |= near_counts[row] > 0
        near_first = near_other = near_both = 0.0
        if wanted:
            ending = neighbours[state] - np.int64(link_pointers[state + 1] - link_pointers[state])
            near_first, near_other, near_both = -ending * here, -ending * there, ending * here * there
            for k in range(link_pointers[state], link_pointers[state + 1]):
                first, other = x[link_columns[k]] - here, y[link_columns[k]] - there
                near_first, near_other, near_both = near_first + first, near_other + other, near_both + first * other
            scale = gamma / neighbours[state]
            near_first, near_other, near_both = scale * near_first, scale * near_other, gamma * scale * near_both
            out_near[state] = near_both - near_first * near_other
        far_first, far_other = gamma * (far[0] - here), gamma * (far[1] - there)
        far_both = gamma * gamma * far[2] + far_first * far_other

        for row in range(state * actions, (state + 1) * actions):
            near_count, far_count, mean = near_counts[row], far_counts[row], mean_rewards[row] if logged else 0.0
            reward, other = end_rewards[row] - mean if logged else 0.0, -gamma * there
            total, weighted = ends[row] + near_count + far_count, ends[row] * (reward - gamma * here)
            firsts = weighted + near_count * near_first + far_count * far_first
            others = ends[row] * other + near_count * near_other + far_count * far_other
            both, with_reward = weighted * other + near_count * near_both + far_count * far_both, weighted * reward
            for k in range(pointers[row], pointers[row + 1]):
                reward, other = rewards[k] - mean if logged else 0.0, gamma * (y[columns[k]] - there)
                weighted = counts[k] * (reward + gamma * (x[columns[k]] - here))
                total, firsts, others = total + counts[k], firsts + weighted, others + counts[k] * other
                both, with_reward = both + weighted * other, with_reward + weighted * reward
            if total > 0:
                covariance = both - firsts * others / total
                # A row with one outcome has no spread at all, and rounding must not lend it any.
                out[row] = covariance / total if abs(covariance) > 1e-13 * abs(both) else 0.0
                if logged:
                    out_rewards[row] = with_reward / total
