"""Finds false traps: states that the sampled chain revisits more often than they were sampled.

A few samples that all stay inside a small group make it look closed, and its value becomes r / (1 - γ). The expected
returns to a state v, G_vv - 1, are large only in such groups, so they are computed on the group alone.
"""

import numpy as np

from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows
from sparseshift.systems.markov.smoothing.rows import Amount, Rows

# Below this many returns a sample, nothing is opened.
_HARMLESS = 0.32
# A state counts as having this many more samples, since a return or two is common in any chain.
_GRACE = 2
# In a log where no row has shown two outcomes, this many samples prove a state deterministic.
_AMPLE = 10
# Any chain may have a state that stays with this chance, and a true trap is as likely as a run this rare.
_STICKY, _TRUE_TRAP_ODDS = 0.85, 0.003
# A group grows by the states that take this share of the flow which has not returned, up to these sizes.
_LEAST_FLOW, _MOST_MEMBERS, _MOST_REACHED = 0.1503, 16, 64
_READ_AHEAD = 64


def openings(rows: Rows, shares: Amount, suspects: np.ndarray | None) -> np.ndarray:
    """(rows,) The pseudo-count, at most 1 a state, that opens each trap. It is 1/2 at one return a sample."""
    weights = shares * rows.samples.inverse_totals
    variances = shares * weights
    inverse_samples = rows.of_states(variances).copy()
    if suspects is not None:
        inverse_samples *= suspects
    if rows.outcomes.max() == 1:
        inverse_samples *= rows.of_states(rows.visits) < _AMPLE
    if rows.actions == 1:
        moves = (*kernel_arrays(rows.counts), weights)
    else:
        moves = (*kernel_arrays(rows.merged(weights)), np.ones(rows.size))
    opened, per_return = np.zeros(rows.size), inverse_samples / (1 + _GRACE * inverse_samples)
    over_rows(_find_traps, rows.size, 8 * rows.counts.nnz, *moves, rows.gamma, per_return, opened)
    if len(stuck := np.flatnonzero(rows.stuck & (opened > 0))):
        opened[stuck] *= _chance_of_luck(rows, 1 / inverse_samples[stuck])
    if rows.actions == 1:
        return opened
    return variances * rows.of_rows(opened / np.where(opened > 0, inverse_samples, 1))


def _chance_of_luck(rows: Rows, samples: np.ndarray) -> np.ndarray:
    """How likely it is that a state which stayed for all of so many `samples` can leave after all.

    The states that were seen to leave tell how many such runs to expect. Sixty-four stays in a row are no luck in a
    log whose other states leave every second step.
    """
    sticky = np.flatnonzero(rows.loops & ~rows.stuck)
    staying = rows.successors.diagonal()[sticky] / rows.of_states(rows.visits)[sticky]
    # Leaving rates in steps of a quarter octave, so that the table stays small.
    rates, states = np.unique(np.rint(4 * np.log2(np.maximum(1 - staying, 1e-12))), return_counts=True)
    lengths, which = np.unique(np.rint(8 * np.log2(samples)), return_inverse=True)
    runs = np.r_[_STICKY, 1 - 2 ** (rates / 4)] ** 2 ** (lengths[:, None] / 8) @ np.r_[1, states]
    return (runs / (runs + _TRUE_TRAP_ODDS))[which]


@kernel
def _find_traps(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, counts: np.ndarray, scale: np.ndarray,
    gamma: float, inverse_samples: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Follow the flow out of each state, eliminating the states that take much of it as Gauss would.

    `reached` numbers the states met so far, the origin first; `flow` is the chance of getting to each through members
    alone. A round takes every state above the threshold, or none, so the result does not depend on the numbering.
    """
    reached, members = np.zeros(_MOST_REACHED, np.int64), np.zeros(_MOST_MEMBERS + _MOST_REACHED, np.int64)
    flow, exits = np.zeros(_MOST_REACHED), np.zeros((_MOST_MEMBERS + 1, _MOST_REACHED))
    widths = np.zeros(_MOST_MEMBERS + 1, np.int64)
    for origin in range(start, stop):
        if (origin - start) % _READ_AHEAD == 0:  # one tight loop fetches the next rows many times faster than a search
            for state in range(origin, min(origin + _READ_AHEAD, stop)):
                for k in range(pointers[state], pointers[state + 1] if inverse_samples[state] else pointers[state]):
                    ahead = min(int(pointers[columns[k]]), len(columns) - 1)
                    flow[0] += counts[ahead] + columns[ahead] + scale[columns[k]]
        harmless = _HARMLESS / (_HARMLESS + inverse_samples[origin])  # as a chance of returning
        if gamma <= harmless:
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
                exits[done, slot] = gamma * scale[reached[member]] * counts[k]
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
                back = hopeful = flow[0]
                for slot in range(1, known):
                    if flow[slot] > _LEAST_FLOW * max(1 - back, 1e-12):
                        members[queued], queued, hopeful = slot, queued + 1, hopeful + flow[slot]
                if queued > _MOST_MEMBERS + 1 or hopeful < 0.8501 * harmless:
                    break
        if back > harmless:
            steep = back / max(1 - back, 1e-12) * inverse_samples[origin]
            steep *= steep
            out[origin] = (steep * steep - _HARMLESS**4) / (1 + steep * steep)
