"""Finds false traps: states that the sampled chain revisits more often than they were sampled.

A few samples that all stay inside a small group make it look closed, and its value becomes r / (1 - γ). The expected
returns to a state v, G_vv - 1, are large only in such groups, so they are computed on the group alone.
"""

import numpy as np

from sparseshift.operators import kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows
from sparseshift.systems.smoothing.rows import Rows

# Below this many returns a sample, nothing is opened.
_HARMLESS = 0.32
# In a log where no row has shown two outcomes, this many samples prove a state deterministic.
_AMPLE = 10
# A group grows by the states that take this share of the flow which has not returned, up to these sizes.
_LEAST_FLOW, _MOST_MEMBERS, _MOST_REACHED = 0.1503, 16, 64


def openings(rows: Rows) -> np.ndarray:
    """(rows,) The pseudo-count, at most 1 a state, that opens each trap. It is 1/2 at one return a sample."""
    weights = rows.shares / np.where(rows.sampled, rows.visits, np.inf)
    variances = rows.shares * weights
    inverse_samples = rows.of_states(variances)
    doubtful = rows.gamma * inverse_samples > _HARMLESS * (1 - rows.gamma)
    if rows.outcomes.max() == 1:
        doubtful &= rows.of_states(rows.visits) < _AMPLE
    if not doubtful.any():
        return np.zeros(len(weights))
    moves, returns = rows.merged(rows.gamma * weights), np.zeros(rows.size)
    over_rows(_count_returns, rows.size, 8 * moves.nnz, *kernel_arrays(moves), doubtful, returns)
    steep = np.square(np.square(returns * inverse_samples))
    opened = np.maximum(steep - _HARMLESS**4, 0) / (1 + steep)
    if rows.actions == 1:
        return opened
    return variances * rows.of_rows(opened / np.where(doubtful, inverse_samples, 1))


@kernel
def _count_returns(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, chances: np.ndarray,
    doubtful: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Follow the flow out of each state, eliminating the states that take much of it as Gauss would.

    `reached` numbers the states met so far, the origin first; `flow` is the chance of getting to each through members
    alone. A round takes every state above the threshold, or none, so the result does not depend on the numbering.
    """
    reached, members = np.zeros(_MOST_REACHED, np.int64), np.zeros(_MOST_MEMBERS + _MOST_REACHED, np.int64)
    flow, exits = np.zeros(_MOST_REACHED), np.zeros((_MOST_MEMBERS + 1, _MOST_REACHED))
    widths = np.zeros(_MOST_MEMBERS + 1, np.int64)
    for origin in range(start, stop):
        if not doubtful[origin]:
            continue
        reached[0], flow[0], known, done, queued, back = origin, 0.0, 1, 0, 1, 0.0
        while done < queued:
            member, crowded = members[done], False
            first, last = np.int64(pointers[reached[member]]), np.int64(pointers[reached[member] + 1])
            for slot in range(known):
                exits[done, slot] = 0.0
            for k in range(first, last if last - first < _MOST_REACHED else first):  # a hub scatters what it gets
                slot = 0
                while slot < known and reached[slot] != columns[k]:
                    slot += 1
                if slot == _MOST_REACHED:
                    crowded = True
                    break
                if slot == known:
                    reached[slot], flow[slot], known = columns[k], 0.0, known + 1
                exits[done, slot] = chances[k]
            if crowded:
                break
            for earlier in range(1, done):
                through = exits[done, members[earlier]]
                if through != 0:
                    exits[done, members[earlier]] = 0.0
                    for slot in range(widths[earlier]):
                        exits[done, slot] += through * exits[earlier, slot]
            inflow, leaving = 1.0, 1.0
            if done > 0:
                inflow, leaving = flow[member], max(1 - exits[done, member], 1e-12)
                flow[member], exits[done, member] = 0.0, 0.0
            for slot in range(known):
                exits[done, slot] *= 1 / leaving
                flow[slot] += inflow * exits[done, slot]
            widths[done], done = known, done + 1

            if done == queued:
                back = flow[0]
                for slot in range(1, known):
                    if flow[slot] > _LEAST_FLOW * max(1 - back, 1e-12):
                        members[queued], queued = slot, queued + 1
                if queued > _MOST_MEMBERS + 1:
                    break
        out[origin] = back / max(1 - back, 1e-12)
