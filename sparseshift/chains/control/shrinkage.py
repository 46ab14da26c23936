"""How far to trust each action's own samples, and how far the logger. A maximum over noisy values picks the noise.

In units of the spread of a state's returns r + γV(next), the model of an action's value less its state's mean is

    observed = true + noise,    true = lean · favour + signal,

where the *favour* is how much more often than its rivals the logger took the action. The lean and the variance of
the signal are fitted on the whole log. Each action's posterior mean is then a `Blend` of rows of its state.
"""

import numpy as np

from sparseshift.chains.control import constants
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.control.process import Blend, Process
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

_NOTHING = np.zeros(0)


def fit_blend(problem: DecisionProblem, process: Process, values: np.ndarray) -> Blend | None:
    """The blend for these values of the next states, or None if the log shows no noise."""
    (size, _), logged, work = problem.shape, problem.samples.logged, process.counts.nnz // 4
    unit = max(abs(values).max(), abs(process.rewards).max(where=process.offered, initial=0.0)) or 1.0
    paid = (_NOTHING,) * 3 if logged is None else (logged.means, logged.end_means, logged.scatter)
    rows = *kernel_arrays(process.counts), problem.samples.ends, problem.samples.totals, process.scale, process.rewards
    gaps, scatter, share = (np.empty(len(process.scale)) for _ in range(3))
    sums = np.empty((8, size))
    over_rows(_measure, size, work, *rows, *paid, process.gamma * values, 1 / unit, gaps, scatter, share, sums)
    visits, spare, rivals, reach, within, between, along, favoured = sums
    if not within.any():
        return None

    freedom = np.maximum(visits - 1, 0)
    typical = (within.sum() + between.sum()) / (freedom.sum() or 1.0)
    spread = (within + between + typical) / (freedom + 1)
    noise = (within / spread).sum() / (spare.sum() or 1.0)
    along, lean = along / np.sqrt(spread), 0.0
    if along.any() and (total := favoured.sum()) and (slope := along.sum() / total):
        doubt = ((along - slope * favoured) ** 2).sum() / total**2  # by state, since a state's actions share a mean
        lean = slope * max(1 - constants.LEAN_EVIDENCE * doubt / slope**2, 0.0)
    excess = (between / spread - 2 * lean * along + lean**2 * favoured).sum() - noise * rivals.sum()
    signal = max(excess / (reach.sum() or 1.0), constants.LEAST_SIGNAL * noise)

    best, worst = np.zeros(size, np.int32), np.zeros(size, np.int32)
    fitted = spread, noise, signal, lean, max(constants.POOLING * noise / signal, 1.0), constants.MOST_SHIFT
    over_rows(_weigh, size, work, visits, share, *fitted, gaps, scatter, best, worst)
    return Blend(scatter, gaps, share, best, worst)


@kernel
def _favour(share: float, squares: float, visits: float, actions: int) -> float:
    """The logger's chance of an action by Laplace's rule, less its mean over the state's samples."""
    return (share - squares) * visits / (visits + actions)


@kernel
def _measure(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, ends: np.ndarray,
    totals: np.ndarray, scale: np.ndarray, rewards: np.ndarray, means: np.ndarray, end_means: np.ndarray,
    reward_scatter: np.ndarray, later: np.ndarray, factor: float, gaps: np.ndarray, scatter: np.ndarray,
    share: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    """For each pair, its mean return less its state's, their scatter, and its share of the samples. Then state sums."""
    actions, logged = len(totals) // len(later), len(end_means) > 0
    for state in range(start, stop):
        pairs = range(np.uint64(state * actions), np.uint64((state + 1) * actions))
        visits = mean = squares = spare = rivals = within = between = along = favoured = 0.0
        for pair in pairs:
            gaps[pair] = scatter[pair] = share[pair] = 0.0
            if scale[pair] == 0 or rewards[pair] == -np.inf:
                continue
            # Sums about one of the row's own returns lose no digits, and are exactly 0 if it has no other.
            first, last = pointers[pair], pointers[pair + np.uint64(1)]
            origin = ending = end_means[pair] if logged else 0.0
            if first < last:
                origin = later[columns[first]] + (means[first] if logged else 0.0)
            offset = (ending - origin) * factor
            linear, square = ends[pair] * offset, ends[pair] * offset * offset
            for k in range(first, last):
                offset = (later[columns[k]] + (means[k] if logged else 0.0) - origin) * factor
                linear += entries[k] * offset
                square += entries[k] * offset * offset
            count = totals[pair]
            gaps[pair] = (origin + (0.0 if logged else rewards[pair])) * factor + linear / count
            scatter[pair] = max(square - linear * linear / count, 0.0)
            scatter[pair] += reward_scatter[pair] * factor * factor if logged else 0.0
            share[pair] = count
            visits, mean, squares = visits + count, mean + count * gaps[pair], squares + count * count
            spare, rivals, within = spare + max(count - 1, 0.0), rivals + 1, within + scatter[pair]
        inverse = 1 / visits if visits > 0 else 0.0
        mean, squares = mean * inverse, squares * inverse * inverse
        for pair in pairs:
            count = share[pair]
            gaps[pair], share[pair] = gaps[pair] - mean, count * inverse
            favour = _favour(share[pair], squares, visits, actions)
            between += count * gaps[pair] * gaps[pair]
            along, favoured = along + count * favour * gaps[pair], favoured + count * favour * favour
        sums[0, state], sums[1, state], sums[2, state] = visits, spare, max(rivals - 1, 0.0)
        sums[3, state], sums[4, state], sums[5, state] = visits * (1 - squares), within, between
        sums[6, state], sums[7, state] = along, favoured


@kernel
def _weigh(
    start: int, stop: int, visits: np.ndarray, share: np.ndarray, spread: np.ndarray, noise: float, signal: float,
    lean: float, pooled: float, most: float, gaps: np.ndarray, scatter: np.ndarray, best: np.ndarray, worst: np.ndarray,
) -> None:  # fmt: skip
    """Replace each pair's scatter with its own weight, and its gap with its tilt."""
    actions = len(share) // len(visits)
    for state in range(start, stop):
        first, highest, lowest, squares = state * actions, -np.inf, np.inf, 0.0
        for action in range(actions):
            if share[first + action] > 0:
                squares += share[first + action] ** 2
                if gaps[first + action] > highest:
                    highest, best[state] = gaps[first + action], action
                if gaps[first + action] < lowest:
                    lowest, worst[state] = gaps[first + action], action
        slope = lean * np.sqrt(spread[state])
        for pair in range(np.uint64(first), np.uint64(first + actions)):
            own, tilt, count = 1.0, 0.0, share[pair] * visits[state]
            if count > 0:
                freedom = max(count - 1, 0.0) + pooled
                error = (scatter[pair] + pooled * noise * spread[state]) / (freedom * count)
                expected = min(max(slope * _favour(share[pair], squares, visits[state], actions), lowest), highest)
                own, distance = signal * spread[state] / (signal * spread[state] + error), abs(gaps[pair] - expected)
                if ((1 - own) * distance) ** 2 > most**2 * error:
                    own = 1 - most * np.sqrt(error) / distance
                if lowest < 0 < highest:
                    tilt = (1 - own) * expected / (highest if expected > 0 else -lowest)
            scatter[pair], gaps[pair] = own, tilt
