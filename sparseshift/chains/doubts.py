"""How far each row of a sampled chain may be from the truth, for error bars.

The shift's own estimate of the noise holds only what the samples show. An interval must also hold what they do not.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.fit import Anchored
from sparseshift.chains.fitted import pool_means, pool_weights, state_means


class Doubts(NamedTuple):
    """The errors of the anchor's equations, for k columns of values.

    Attributes
    ----------
    seen : (rows, k) ndarray
        The variance of each row's mean return that its samples show.
    own : (rows, k) ndarray
        That and the rest which is independent from row to row.
    shared : (rows, k) ndarray
        Each row's part in one error that all have in common, as when one guess stands for many missing rows.
    anywhere : (k,) ndarray
        The variance of the return of a step that could lead to any state.
    """

    seen: np.ndarray
    own: np.ndarray
    shared: np.ndarray
    anywhere: np.ndarray


def find_doubts(start: Anchored) -> Doubts:
    """The rows are those of the question's policy: weigh them by its `shares`, not by those of the anchor."""
    question, samples, anchor = start.question, start.question.samples, start.anchor
    totals, variety = samples.totals, samples.variety
    seen, anywhere = start.noise(), _anywhere(start)

    # An outcome that a row has not shown is taken to be as far off as the rare ones that the rows of its part have.
    repeated = (totals > 1) & ~samples.known & samples.of_rows(anchor.opening == 0)
    weights = pool_weights(samples, repeated * variety.rare, anchor.parts)
    surprise = np.square(totals)[:, None] * seen / np.maximum(variety.outcomes, 1)[:, None]
    rare = pool_means(samples, weights, anchor.parts, surprise)
    rare = np.minimum(np.where(rare > 1e-12 * anywhere, rare, anywhere), anywhere + seen * totals[:, None])
    # The way out of a closed class is unlike any step seen. In a small chain it could lead to any state.
    if samples.partition.any(anchor.closed):
        nearby = min(constants.NEARBY / samples.partition.total, 1)
        aside = question.gamma * (start.values - samples.partition.mean(start.values))
        rare = np.maximum(rare, samples.of_rows(anchor.closed[:, None] * nearby * (anywhere + aside**2)))
    open_ = (~samples.known * (1 if question.shares is None else question.shares))[:, None]  # once for each state
    own = seen + open_ * constants.UNSEEN * rare / np.square(np.maximum(totals, 1))[:, None]

    # A state with no sample could lead anywhere. An action with none is like the others of its state.
    missing = samples.unsampled[:, None]
    apart, lean = _between_actions(start, own, anywhere)
    visited = samples.of_rows(samples.visits > 0)
    doubt = np.where(visited[:, None], apart, anywhere)
    own = np.where(missing, doubt, own)
    # One guess stands for all such steps, so they err together. If the logger may have missed an action by chance, it
    # errs only as the actions do that the logger nearly missed.
    by_chance = 0.0 if question.shares is None else np.exp(-question.shares * samples.of_rows(samples.visits))
    together = constants.UNSEEN * doubt * (1 - by_chance * visited)[:, None] ** 4
    shared = missing * np.sqrt(together + visited[:, None] * lean**2)
    return Doubts(seen, own, shared, anywhere)


def _anywhere(start: Anchored) -> np.ndarray:
    question, samples, partition = start.question, start.question.samples, start.question.samples.partition
    values = question.gamma * start.values
    mean, square = partition.mean(values), partition.mean(values**2)
    spread = partition.mean(np.square(values - mean))
    if samples.logged is not None and samples.mean_rewards is not None:
        logged, count = samples.logged, partition.sum(samples.totals.sum())
        usual = partition.sum(samples.totals @ samples.mean_rewards) / count
        scatter = samples.counts.data @ (logged.means - usual) ** 2 + samples.ends @ (logged.end_means - usual) ** 2
        spread += partition.sum(scatter + logged.scatter.sum()) / count
    # Where nothing varies, an ending still could; and where nothing was ever paid, so could a reward.
    return np.where(spread > 1e-14 * square, spread, square + (square == 0) * (samples.logged is not None))


def _between_actions(
    start: Anchored, own: np.ndarray, anywhere: np.ndarray
) -> tuple[np.ndarray | float, np.ndarray | float]:
    """(rows, k) How an unlogged action's mean return may differ from that of its state's samples: variance and mean."""
    question, samples, chain = start.question, start.question.samples, start.anchor.chain
    if samples.actions == 1:
        return 0.0, 0.0
    returns, rewards = question.gamma * chain.expected(start.values), chain.expected_rewards()
    returns = returns if rewards is None else returns + rewards
    advantages = returns - state_means(samples, returns)
    compared = (samples.totals > 0) & (samples.frequencies < 1)
    if not samples.partition.any(compared):
        return anywhere, 0.0
    weights = pool_weights(samples, compared * np.minimum(samples.totals, constants.POOLED), start.anchor.parts)
    excess = advantages**2 - (1 - samples.frequencies)[:, None] * own
    typical = np.maximum(pool_means(samples, weights, start.anchor.parts, excess), 0)
    # Without its one sample an action would be unlogged, and its state's mean that of the others.
    lone = compared & (samples.totals <= 1)
    left_out = advantages / np.where(lone, 1 - samples.frequencies, 1)[:, None]
    lean = pool_means(samples, pool_weights(samples, lone * 1.0, start.anchor.parts), start.anchor.parts, left_out)
    return typical + state_means(samples, samples.frequencies[:, None] * own), lean
