"""What a row can borrow from the other actions of its state, and from the rewards of the whole log."""

import numpy as np

from sparseshift.systems.markov.smoothing.rows import Amount, Prior, Rows

# A row weighs as much as its samples up to this number, so that a few busy rows do not decide for all.
_MOST_WEIGHT = 8


def stand_ins(rows: Rows, exact: np.ndarray) -> Amount:
    """The policy's shares, with those of unlogged actions moved to the actions that were logged in the same state.

    One pseudo-sample stays behind, and continues like the whole log's average.
    """
    if rows.actions == 1:
        return rows.shares
    visits = rows.of_rows(rows.of_states(rows.visits) * ~exact)
    moved = rows.shares * ~rows.sampled * visits / (visits + 1)
    return _moved(rows, rows.shares, moved) if moved.any() else rows.shares


def pooled_actions(rows: Rows, shares: Amount, free: np.ndarray, values: np.ndarray, logged: bool) -> np.ndarray | None:
    """The shares that move each row toward all of its state's samples, as far as actions seem to be alike."""
    x, visits = np.ascontiguousarray(values[:, 0]), rows.visits
    returns = rows.gamma * (rows.counts @ x) * rows.samples.inverse_totals + (
        rows.samples.mean_rewards if logged else 0
    )
    of_state = np.maximum(rows.of_rows(rows.of_states(visits)), 1e-300)
    excess = returns - rows.of_rows(rows.of_states(visits * returns)) / of_state
    spread = rows.spread(x, x, Prior(), logged)
    others = 1 - visits / of_state
    moved = _noise_share(rows, free & (others > 1e-9), spread.values + spread.rewards, excess, others)
    return None if moved is None else _moved(rows, shares, shares * moved)


def pooled_rewards(rows: Rows, free: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Move each row's mean reward toward the mean of all by its share of noise: the change, and the share kept."""
    means, nothing = rows.samples.mean_rewards, np.zeros(rows.size)
    weights = free * np.minimum(rows.visits, _MOST_WEIGHT)
    excess = means - weights @ means / weights.sum()
    variances = rows.spread(nothing, nothing, Prior(), logged=True).rewards
    moved = _noise_share(rows, free, variances * (variances > 1e-24 * means**2), excess, 1.0)
    return None if moved is None else (-moved * excess, 1 - moved)


def _moved(rows: Rows, shares: Amount, moved: np.ndarray) -> np.ndarray:
    """Hand the `moved` shares to the rows of the same state, in proportion to their samples."""
    visits = rows.of_states(rows.visits)
    return shares - moved + rows.visits * rows.of_rows(rows.of_states(moved) / np.where(visits > 0, visits, 1))


def _noise_share(
    rows: Rows, free: np.ndarray, variances: Amount, excess: np.ndarray, others: Amount
) -> np.ndarray | None:
    """(rows,) The share of each row's `excess` over its group's mean that is noise, by the method of moments.

    `variances` are those of single samples, and `others` is the part of the group that lies outside the row.
    """
    repeats = free @ np.maximum(rows.visits - 1, 0)
    if not (repeats > 0 and (within := np.sum(free * rows.visits * variances) / repeats) > 0):
        return None
    weights = free * np.minimum(rows.visits, _MOST_WEIGHT)
    noise = free * within * rows.samples.inverse_totals
    chance = weights @ (noise * others)
    between = max(weights @ excess**2 - chance, 0.1 * chance) / np.sum(weights * others**2)
    return noise / (noise + between)
