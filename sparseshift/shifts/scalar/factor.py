"""From samples of β's terms to β, its standard error, and whether more samples are worth taking.

Missing the optimal β by e adds e² times the denominator to the squared error, while the shift gains β² times it.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.shifts.scalar.objective import OUT_OF_RANGE, Objective

# What the error of β may cost: this share of the gain, or of the error that is left if that is smaller.
_SHARE_OF_GAIN = 0.01
# A gain below this share of the error counts as that much, or a worthless shift would be the dearest to find.
_LEAST_GAIN = 0.05

_SMALLEST_SUM = 1e-280


class Factor(NamedTuple):
    """β and what is known of it. Each array has shape (factors,).

    Attributes
    ----------
    defined : ndarray of bool
        False where the denominator is not positive, which only a truncated series can cause. β is then 0.
    shortfall : float
        By what factor the samples must grow to settle every β.
    """

    beta: np.ndarray
    stderr: np.ndarray
    samples: int
    defined: np.ndarray
    shortfall: float = 0.0


def exact_factor(objective: Objective, terms: np.ndarray) -> Factor:
    """From terms of shape (3, 1, 1, factors) that are sums over every outcome."""
    beta, _, defined = _ratio(objective, terms[:, 0, 0])
    return Factor(beta, np.zeros(len(beta)), 0, defined)


def sampled_factor(objective: Objective, terms: np.ndarray) -> Factor:
    """A ratio of means over terms of shape (3, samples, groups, factors), with the delta method's standard error."""
    count, sums = terms.shape[1], terms.sum(axis=(1, 2))
    beta, scale, defined = _ratio(objective, sums)
    if count == 1:
        return Factor(beta, np.full_like(beta, np.inf), count, defined)
    misses = (terms[0] - beta * terms[1]) / scale
    variance = (misses.sum(axis=1) ** 2).sum(axis=0) * (count / (count - 1))
    if terms.shape[2] > 1:  # groups give many degrees of freedom, but cannot see an error that they all share
        variance = np.maximum(variance, count * misses.var(axis=0, ddof=1).sum(axis=0))

    stake = gain = beta**2
    if objective.is_plain:
        left = np.maximum(sums[2] / scale - gain, _LEAST_GAIN * gain)
        stake = np.minimum(np.maximum(gain, _LEAST_GAIN * left), left)
    doubt = 1 + 3 / (count - 1) + 20 / (count - 1) ** 2  # few samples can understate their own scatter
    shortfall = (doubt * variance / (_SHARE_OF_GAIN * stake + 1e-300)).max() if defined.all() else np.inf
    return Factor(beta, np.sqrt(variance), count, defined, float(shortfall))


def _ratio(objective: Objective, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """β, its denominator, and where it is defined."""
    above, below, _ = sums
    if below.min() > _SMALLEST_SUM and np.isfinite(sums.sum()):
        return above / below, below, below > 0
    empty = np.False_ if objective.own is None else ~objective.own.image.any(axis=0)
    vanished = (below >= 0) & (below <= _SMALLEST_SUM) & ((below > 0) | (above == 0))
    if not np.isfinite(sums.sum()) or (vanished & ~empty).any():
        raise ValueError(OUT_OF_RANGE)
    scale = np.where((below > 0) & ~empty, below, np.inf)
    return above / scale, scale, (below > 0) | empty
