"""Shrinkage rules that tune themselves: each mixes a few candidates with the weights of least estimated risk.

The best d_i under Stein's loss is 1 / (v_iᵀΣ⁻¹v_i), for the sample eigenvector v_i. Stein's own estimate of it is
l_i / u_i, with u_i = 1 + (1/n) Σ_{j≠i} (l_i + l_j)/(l_i − l_j), which is wild where eigenvalues are close. So close
pairs are damped, and neighbours are pooled: d_i = Σ_j k_ij l_j / Σ_j k_ij u_j, for a Gaussian kernel k.

The kernel measures distance in log(l + s). As p/n nears 1 the smallest sample eigenvalues sink toward zero and spread
over decades, though their best d_i are nearly equal. The offset s, which grows with p/n, pools them all the same.

Those eigenvalues also make the risk estimate heavy-tailed, through its terms d_i / l_i. So the mixture is tuned on a
loss whose i-th term is weighted by l_i / (l_i + s). It has the same best d_i, and Stein's identity still applies.
"""

import numpy as np

from sparseshift.dense.divergence import divergence, trace_term
from sparseshift.errors import ConvergenceError

# Keeps u positive, and with it every candidate.
SOFT_FLOOR = 0.01
# exp(-700) is still a normal number. Subnormal ones would slow every later pass many times over.
LEAST_EXPONENT = -700.0
# However large n is, the rule stays smooth on the scale at which tied eigenvalues are fanned out.
NARROWEST = 3e-4


def tuned_nonlinear(l: np.ndarray, n: float) -> np.ndarray:
    """Mix the mean eigenvalue, a wide pooling and a narrow one. Eigenvalues may come in any order."""
    unit = np.sqrt(l.min()) * np.sqrt(l.max())
    order = np.argsort(l)
    ascending = l[order] / unit
    weighted, slopes, emphasis = weighted_candidates(ascending, n)
    D = divergence(ascending, weighted, slopes, lambda nearby: weighted_candidates(nearby, n)[0])
    traces = trace_term(ascending, weighted, D, n)
    shrunk = np.empty_like(l)
    shrunk[order] = unit * best_mixture(weighted / emphasis, traces, emphasis, barrier=1e-3)
    return shrunk


def tuned_linear(l: np.ndarray, n: float) -> np.ndarray:
    """Mix the mean eigenvalue with the eigenvalues themselves."""
    p = len(l)
    d = np.array([np.full(p, l.mean()), l])
    return best_mixture(d, trace_term(l, d, np.array([1, p * (p + 1) / 2]), n), np.ones(p), barrier=1e-9)


def weighted_candidates(l: np.ndarray, n: float, s: float | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (3, p) candidates, most shrunk first, times the loss's weights; the slopes of those products; the weights.

    Without an offset `s`, it is estimated from `l`, which needs n > p + 1.
    """
    p = len(l)
    u, jacobian = _stein_denominators(l, n)
    d, slopes = np.empty((2, 3, p))
    d[0], slopes[0] = l.mean(), 1 / p

    growth = np.zeros(p)  # ∂log s/∂l_i
    if s is None:  # p/2n times an estimate of the harmonic mean of Σ's eigenvalues
        inverse_sum = (1 / l).sum()
        s, growth = p**2 / (2 * (n - p - 1) * inverse_sum), 1 / (l**2 * inverse_sum)
    terms = np.column_stack([l, u])
    wide, narrow = max(np.sqrt(p / n), NARROWEST), max(n ** (-1 / 3), NARROWEST)
    for row, bandwidth, offset in [(1, wide, 4 * s), (2, narrow, s)]:
        position = np.log(l + offset) / bandwidth
        distance = position[:, None] - position
        kernel = _gaussian(distance)
        top, bottom = (kernel @ terms).T
        d[row] = top / bottom

        # Raising l_i moves its own position, and through the offset all the others.
        speed = 1 / (bandwidth * (l + offset))
        drift = offset * growth[:, None]
        distance *= kernel
        own, others = distance @ terms, distance @ (terms * speed[:, None])
        top_slope, bottom_slope = (drift * others - (1 + drift) * speed[:, None] * own).T
        bottom_slope += np.einsum("ij,ij->i", kernel, jacobian) / l
        slopes[row] = (top_slope + 1 - d[row] * bottom_slope) / bottom

    emphasis = l / (l + s)
    return emphasis * d, emphasis * slopes + d * s * (1 - l * growth) / (l + s) ** 2, emphasis


def _gaussian(distance: np.ndarray) -> np.ndarray:
    """exp(−distance²/2), exactly zero far out."""
    exponent = np.square(distance)
    exponent *= -0.5
    return np.exp(exponent, out=np.zeros_like(exponent), where=exponent > LEAST_EXPONENT)


def _stein_denominators(l: np.ndarray, n: float) -> tuple[np.ndarray, np.ndarray]:
    """Stein's u with close pairs damped, and the matrix of ∂u_j/∂log l_i."""
    width = max(n ** (-1 / 3) / 3, NARROWEST)
    position = np.log(l) / width
    distance = position[:, None] - position
    # A pair's term is smooth and odd in the distance, so a tiny distance stands in for none.
    distance[distance == 0] = 1e-100
    damping = -np.expm1(-0.5 * np.square(distance))
    coth = 1 / np.tanh(distance * (width / 2))
    u = 1 + np.einsum("ij,ij->i", coth, damping) / n

    jacobian = (np.square(coth) - 1) * damping / (2 * n) - coth * distance * (1 - damping) / (width * n)
    np.fill_diagonal(jacobian, 0)
    np.fill_diagonal(jacobian, -jacobian.sum(axis=1))
    radius = np.hypot(u, SOFT_FLOOR)
    floored = (u + radius) / 2
    jacobian *= floored / radius
    return floored, jacobian


def best_mixture(d: np.ndarray, traces: np.ndarray, emphasis: np.ndarray, barrier: float) -> np.ndarray:
    """The mixture w @ d of least estimated risk, w·traces − emphasis·log(w @ d), over the simplex: a convex problem.

    A logarithmic barrier keeps w inside, which makes the rule smooth, as Stein's identity needs. It adds at most
    `barrier` for each candidate to the estimated risk. Newton's steps are relative to w, as the mean eigenvalue's
    weight may have to be as small as the inverse of the condition number.
    """

    def objective(w: np.ndarray) -> float:
        return w @ traces - emphasis @ np.log(w @ d) - barrier * np.log(w).sum()

    k = len(d)
    d, unit = d / d[-1], d[-1]
    w = 1 / d.max(axis=1)
    w /= w.sum()
    system, right = np.zeros((k + 1, k + 1)), np.zeros(k + 1)
    for _ in range(200):
        shares = w[:, None] * d / (w @ d)
        system[:k, :k] = (shares * emphasis) @ shares.T + barrier * np.eye(k)
        system[k, :k] = system[:k, k] = w
        right[:k] = shares @ emphasis + barrier - w * traces
        step = np.linalg.solve(system, right)[:k]
        decrement = step @ system[:k, :k] @ step
        length = 0.95 / max(0.95, -step.min())
        if decrement > barrier / 16:  # below this, full steps converge quadratically
            current = objective(w)
            while length > 1e-9 and objective(w * (1 + length * step)) > current - length * decrement / 10:
                length /= 2
        w *= 1 + length * step
        if decrement < 1e-15:
            return unit * (w @ d)
    raise ConvergenceError("the weights of the shrinkage rule did not converge; pass rule=LinearShrinkage(...)")
