"""The variance to give the directions in which p variables, with n < p degrees of freedom, did not vary at all.

Under Stein's loss it is the harmonic mean of Σ over the sample's null space. Stein's identity says nothing of that, so
Σ's eigenvalues τ are fitted to the sample's through the Marchenko–Pastur equation. With m = (1/n) Σ_i 1/(l_i + t),

    1 − t m = (1/n) Σ_k τ_k m / (1 + τ_k m)    for every t > 0.

This is linear in the share of eigenvalues at each τ, and the law of its noise is known. Few rows cannot rule out tiny
eigenvalues, so of the spectra that fit, the one is taken that is least spread out.
"""

import math

import numpy as np

# By how much the chosen spectrum's χ² may exceed the best one's.
_SLACK = 3.0
# The equations' noise is known to first order only, so no combination of them is trusted beyond this share of it.
_NOISE_FLOOR = 1e-4
# Candidates for τ over the typical variance: 0.1% apart near 1, and reaching from 0.3 to 20,000.
# Anything much smaller leaves no trace in the sample, and would let noise decide the harmonic mean.
_GRID = np.exp(np.sinh(np.linspace(-5.5, 7.6, 132)) / 100)
_EQUATIONS = 10
# The squared relative spread of τ has a standard error of 2p/n². This share of it is taken to have gone unseen.
_UNSEEN_SHARE, _MOST_UNSEEN = 0.11, 0.35


def typical_variance(l: np.ndarray, n: float, p: int) -> float:
    """The τ for which Σ = τI meets the equation at a small t. `l` holds the positive eigenvalues, ascending."""
    t = l[math.isqrt(len(l) // 2)]
    seen = (l / (l + t)).sum()
    return float(t * n / (n - seen) * seen / (p - seen))


def null_variance(l: np.ndarray, p: int) -> float:
    """From the n positive sample eigenvalues, ascending, in units of their `typical_variance`."""
    from scipy.optimize import brentq

    n = len(l)
    shares = _least_spread_spectrum(l, p)
    # At t = 0, the part of an eigenvector of Σ that lies in the null space is 1 / (1 + τ m).
    m = math.exp(brentq(lambda log_m: shares @ (1 / (1 + _GRID * math.exp(log_m))) - (1 - n / p), -50, 50))
    in_null = shares / (1 + _GRID * m)
    unseen = min(_UNSEEN_SHARE * 2 * p / n**2, _MOST_UNSEEN)
    return float(in_null.sum() / (in_null / _GRID).sum() / (1 + unseen))


def _least_spread_spectrum(l: np.ndarray, p: int) -> np.ndarray:
    """The share of Σ's eigenvalues at each point of the grid."""
    from scipy.optimize import nnls

    n, heavy = len(l), 1e3 * p
    m, left, whiten = _equations(l, np.geomspace(2 * l[math.isqrt(n) // 2], 30 * l[n // 2], _EQUATIONS))
    products = _GRID * m[:, None]
    system = np.vstack([whiten @ (p / n * products / (1 + products)), np.full(len(_GRID), heavy)])
    target = np.append(whiten @ left, heavy)  # the last row makes the shares add up to 1
    spread = (_GRID + 1 / _GRID - 2) / (1 + products[0])

    def fit(penalty: float) -> tuple[np.ndarray, float]:
        shares, _ = nnls(np.vstack([system, penalty * spread]), np.append(target, 0), maxiter=100 * len(_GRID))
        return shares, np.square(system @ shares - target).sum()

    low, high = 1e-2, heavy
    shares, least_misfit = fit(low)
    while high > 1.1 * low:
        middle = math.sqrt(low * high)
        trial, misfit = fit(middle)
        if misfit <= least_misfit + _SLACK:
            low, shares = middle, trial
        else:
            high = middle
    return shares / shares.sum()


def _equations(l: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each t, m and the left side less its bias; and a matrix that makes the noise of those sides white.

    The bias and the covariance are those of the central limit theorem for sums over a Wishart matrix's eigenvalues.
    """
    n, inverses = len(l), 1 / (l + t[:, None])
    squares = inverses**2
    m = inverses.mean(axis=1)
    gain = m / squares.mean(axis=1)
    left = 1 - t * m + (gain * (squares * inverses).sum(axis=1) / squares.sum(axis=1) - 1) / n

    total, first, second = ((squares * l**power) @ squares.T for power in range(3))
    covariance = 2 * (total * second - first**2) / (n * inverses @ inverses.T) ** 2 * gain * gain[:, None]
    deviations = np.sqrt(abs(covariance.diagonal()) + (_NOISE_FLOOR * left / n) ** 2)
    noise, directions = np.linalg.eigh(covariance / deviations / deviations[:, None])
    return m, left, (directions / np.sqrt(abs(noise) + _NOISE_FLOOR)).T / deviations
