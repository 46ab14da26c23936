"""Tests of whether a stack of matrices follows W_p(ν, I).

Bartlett's decomposition, run backward, turns each true draw into independent standard normal scores. The tests below
are on those scores, and are arranged to be nearly independent of each other and of the trace's test.
"""

import math

import numpy as np
from scipy.special import chdtr, chdtrc, kolmogorov, ndtri, stdtr


def distribution_pvalues(whitened: np.ndarray, dof: float, factor: np.ndarray, noise: float) -> dict[str, float]:
    """The p-values of the mean, the spread and the form of (N, p, p) draws L⁻¹WL⁻ᵀ, where Σ = LLᵀ.

    `factor` is L, and `noise` is the rounding error of an entry.
    """
    count, p, _ = whitened.shape
    pvalues = {}
    if p > 1:
        # The sum of the draws is a draw with Nν degrees of freedom. One direction of its scores is the trace's.
        scores, rows, columns = bartlett_scores(whitened.sum(axis=0, keepdims=True), count * dof, count * noise)
        direction = (factor.T @ factor)[rows, columns] * np.where(rows == columns, 1, math.sqrt(2))
        rest = scores[0] - direction * (scores[0] @ direction) / (direction @ direction)
        pvalues["mean"] = float(chdtrc(len(rest) - 1, rest @ rest))

    # Helmert's contrasts are again independent standard normals, and are independent of the scores' means.
    scores, _, _ = bartlett_scores(whitened, dof, noise)
    earlier = np.arange(1, count)[:, None]
    contrasts = ((scores[1:] - scores[:-1].cumsum(axis=0) / earlier) * np.sqrt(earlier / (earlier + 1))).ravel()
    squares = np.square(contrasts).cumsum()
    if len(contrasts) > 0:
        pvalues["spread"] = 2 * float(min(chdtr(len(squares), squares[-1]), chdtrc(len(squares), squares[-1])))
    if len(contrasts) > 1:
        # Each contrast over the spread of those before it: independent t variables, which say nothing of the spread.
        before = np.arange(1, len(contrasts))
        spreads = np.sqrt(np.maximum(squares[:-1] / before, 1e-300))
        pvalues["form"] = _uniformity_pvalue(stdtr(before, contrasts[1:] / spreads))
    return pvalues


def bartlett_scores(whitened: np.ndarray, dof: float, noise: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (N, q) normal scores of the entries of each draw's Cholesky factor, and those entries' rows and columns.

    A pivot with under one degree of freedom is left out: it is often smaller than rounding.
    """
    count, p, _ = whitened.shape
    width = min(p, math.floor(dof))
    factor = np.zeros((count, p, width))
    variances = np.maximum(whitened.diagonal(axis1=1, axis2=2), noise)
    for j in range(width):  # not LAPACK's Cholesky, which refuses singular draws
        column = whitened[:, j:, j] - (factor[:, j:, :j] @ factor[:, j, :j, None])[..., 0]
        # A pivot lost to rounding is raised to the least that a semidefinite matrix allows, so no score blows up.
        column[:, 0] = np.maximum(column[:, 0], (np.square(column) / variances[:, j:]).max(axis=1, initial=noise))
        factor[:, j:, j] = column / np.sqrt(column[:, :1])
    diagonal = np.arange(width)
    chance = chdtr(dof - diagonal, np.square(factor[:, diagonal, diagonal]))
    factor[:, diagonal, diagonal] = ndtri(np.clip(chance, 1e-16, 1 - 1e-16))
    rows, columns = np.tril_indices(p, m=width)
    return factor[:, rows, columns], rows, columns


def _uniformity_pvalue(values: np.ndarray) -> float:
    """The Kolmogorov–Smirnov test, with Stephens's correction for the sample size."""
    count = len(values)
    distance = abs(np.sort(values) - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    return float(kolmogorov(distance * (math.sqrt(count) + 0.12 + 0.11 / math.sqrt(count))))
