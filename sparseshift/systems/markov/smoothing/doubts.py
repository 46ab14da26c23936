"""How far each equation of a sampled chain may be from the truth, for error bars."""

import numpy as np

from sparseshift.systems.markov.smoothing.chains import SmoothedChains
from sparseshift.systems.markov.smoothing.rows import Prior

# The pseudo-count that stands for outcomes which a row has not shown.
_UNSEEN = 0.5


def doubts(chains: SmoothedChains, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At the values `x`: each equation's own variance, and its part in the one error that all guesses share."""
    rows, logged = chains.rows, chains.logged
    open_ = rows.of_rows(~(rows.stops | rows.absorbing))
    unseen = _UNSEEN * chains.free * (rows.outcomes.max() > 1)
    spread = rows.spread(x, x, chains.opening.plus(Prior(near=unseen, far=chains.reach * unseen)), logged)
    variances = np.maximum(spread.values + spread.rewards, 0)

    # What one sample, or none, leaves open is judged by the whole log: a step could lead anywhere.
    anywhere = rows.gamma**2 * _scatter(x[~rows.stops], np.append(x, 0) if rows.ends.any() else x)
    if logged:
        repeats = np.maximum(rows.visits - 1, 0)
        within = np.sum(rows.visits * rows.spread(0 * x, 0 * x, Prior(), logged).rewards) / max(repeats.sum(), 1)
        variances += unseen / (rows.visits + 1) * within
        anywhere += within + _scatter(rows.samples.mean_rewards[rows.sampled])
    anywhere = anywhere or float(x @ x) / len(x) or float(logged)  # where nothing varies, an ending still could
    lone = open_ * np.clip(2 - rows.visits, 0, 1)
    variances += lone * np.where(rows.sampled, max(chains.reach, 0.05), 1) * anywhere
    shares = np.where(rows.sampled, chains.shares, rows.shares)
    noise = rows.of_states(shares**2 / np.maximum(rows.visits - 1, 1) * variances)
    return noise, rows.of_states(rows.shares * open_ * ~rows.sampled) * (0.5 * np.sqrt(anywhere))


def _scatter(*candidates: np.ndarray) -> float:
    """The first of the variances that is more than rounding, or 0."""
    return next((float(each.var()) for each in candidates if len(each) and each.var() > 1e-14 * each.mean() ** 2), 0.0)
