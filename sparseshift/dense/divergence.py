"""The spectral divergence D = Σ_i ∂d_i/∂l_i + Σ_{i<j} (d_i − d_j)/(l_i − l_j) of a rule l ↦ d.

Eigenvalues are ascending throughout. A rule may return a stack (k, p), for k rules at once.
"""

from collections.abc import Callable

import numpy as np

Rule = Callable[[np.ndarray], np.ndarray]

# The relative step that balances rounding against truncation in a second-order difference: about eps^(1/3).
STEP = 6e-6
# Closer than this, in relative terms, a divided difference is mostly rounding.
TIED = 1e-7


def numerical_slopes(l: np.ndarray, rule: Rule) -> np.ndarray:
    """Each ∂d_i/∂l_i by a central difference: 2p calls of the rule."""
    slopes = np.empty(len(l))
    for i in range(len(l)):
        above, below = l.copy(), l.copy()
        above[i] *= 1 + STEP
        below[i] *= 1 - STEP
        slopes[i] = (rule(above)[i] - rule(below)[i]) / (above[i] - below[i])
    return slopes


def divergence(l: np.ndarray, d: np.ndarray, slopes: np.ndarray, rule: Rule) -> np.ndarray:
    """D, given d = rule(l) and the slopes ∂d_i/∂l_i. The rule is called again only if eigenvalues are tied."""
    gaps = l[:, None] - l
    apart = gaps > TIED * l
    inverse_gaps = np.divide(1, gaps / l[:, None], out=np.zeros_like(gaps), where=apart)  # times l_i: cannot overflow
    quotients = np.einsum("...ij,ij->...i", d[..., None] - d[..., None, :], inverse_gaps) / l
    total = slopes.sum(axis=-1) + quotients.sum(axis=-1)
    p = len(l)
    if np.count_nonzero(apart) < p * (p - 1) // 2:
        i, j = np.nonzero(np.tril(~apart, -1))
        total += _tied_quotients(l, i, j, rule).sum(axis=-1)
    return total


def _tied_quotients(l: np.ndarray, i: np.ndarray, j: np.ndarray, rule: Rule) -> np.ndarray:
    """Divided differences of tied pairs, by continuity: fan the spectrum out by two amounts and extrapolate to none."""
    p = len(l)
    quotients = []
    for step in np.array([1, 2]) * STEP / p ** (2 / 3):
        fanned = l * (1 + step * (np.arange(p) - (p - 1) / 2))
        d = rule(fanned)
        quotients.append((d[..., i] - d[..., j]) / (fanned[i] - fanned[j]))
    near, far = quotients
    if (abs(near - far) > 0.1 * (abs(far) + d[..., i] / l[i])).any():
        raise ValueError(
            "rule gives different values to repeated eigenvalues, so it is not smooth there; "
            "it must treat the eigenvalues alike, whatever their order"
        )
    return 2 * near - far


def trace_term(l: np.ndarray, d: np.ndarray, D: np.ndarray, n: float) -> np.ndarray:
    """The Stein–Haff estimate of tr(Σ⁻¹δ(S))."""
    return (n - len(l) - 1) / n * (d / l).sum(axis=-1) + 2 / n * D
