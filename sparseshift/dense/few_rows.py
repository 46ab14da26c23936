"""The self-tuning rules for n ≤ p + 1 degrees of freedom, where the sample covariance is singular or nearly so.

Given their eigenvectors, the n positive eigenvalues of a singular Wishart matrix have the law of those of n variables
observed p times. So Stein's identity and the nonlinear rule's candidates carry over, with n and p exchanged.
"""

import math

import numpy as np

from sparseshift.dense.divergence import divergence, trace_term
from sparseshift.dense.nonlinear import best_mixture, weighted_candidates
from sparseshift.dense.null_space import null_variance, typical_variance

# The least of several noisy risk estimates is optimistic. A pooled candidate must win by this over max(n, p).
_HANDICAP = 8.0


def nonlinear_for_few_rows(l: np.ndarray, n: float) -> np.ndarray:
    """Shrink p eigenvalues, ascending, of which the first p − n are zero."""
    p, positive = len(l), l[l > 0]
    unit = typical_variance(positive, n, p)
    shrunk = np.empty(p)
    shrunk[l > 0] = d = _shrink_positive(positive / unit, n, p)
    if len(positive) < p:  # the null space never has more variance than the other directions, but for noise
        shrunk[l == 0] = min(null_variance(positive / unit, p), d.min() * (1 + 0.7 / math.sqrt(n)))
    return unit * shrunk


def linear_for_few_rows(l: np.ndarray, n: float) -> np.ndarray:
    """The mixture of l and its mean that has the least loss if the nonlinear rule is right."""
    d = np.array([l, np.full(len(l), l.mean())])
    return best_mixture(d, (d / nonlinear_for_few_rows(l, n)).sum(axis=1), np.ones(len(l)), barrier=1e-9)


def _shrink_positive(l: np.ndarray, n: float, p: int) -> np.ndarray:
    """Mix a linear rule with the wide and the narrow pooling. `l` is in units of the typical variance."""
    dof = max(n, p)
    # Near n = p the smallest eigenvalues say almost nothing, so the offset is four times that of the usual rule.
    exchanged, offset = l * n / dof, 2 * len(l) / dof
    level, slope = _linear_rule(l, n, p)
    slope *= dof / n

    def candidates(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weighted, slopes, emphasis = weighted_candidates(x, dof, offset)
        weighted[0] = level * weighted[0] + slope * emphasis * x
        slopes[0] = level * slopes[0] + slope * emphasis * (2 - emphasis)
        return weighted, slopes, emphasis

    weighted, slopes, emphasis = candidates(exchanged)
    D = divergence(exchanged, weighted, slopes, lambda nearby: candidates(nearby)[0])
    traces = trace_term(exchanged, weighted, D, dof)
    traces[1:] += _HANDICAP / dof
    return best_mixture(weighted / emphasis, traces, emphasis, barrier=0.05 / dof)


def _linear_rule(l: np.ndarray, n: float, p: int) -> tuple[float, float]:
    """The weights of the mean eigenvalue and of l that are best when Σ is near a multiple of the identity."""
    # The squared relative spread of Σ's eigenvalues: its unbiased estimate, less half a standard error.
    spread = n**2 / ((n - 1) * (n + 2)) * p * (l @ l / l.sum() ** 2 - 1 / n) - 1
    spread = max(spread - p / n**2, 0)
    kept = spread / (spread + p / n)
    harmonic = 1 / (1 + spread * (1 - kept))  # Stein's loss wants a harmonic mean, not an arithmetic one
    return harmonic * (1 - kept), harmonic * kept
