"""The truncated energy shifts of Etter and Ying's *Operator Shifting for Noisy Elliptic Systems*.

With Y = I - SG/α, both halves of the energy factor are power series in the moments m_k = α⁻²(Gu)ᵀYᵏq, which need
solves with Â alone. They converge if S ≺ 2αÂ. Each method is a choice of α and of a window on the first K + 1 terms.
"""

import numpy as np
from scipy.linalg import eigvalsh

from sparseshift.errors import NotPositiveDefiniteError, option
from sparseshift.linalg.operators import column_dots
from sparseshift.linalg.solvers import DENSE_SIZE, asymmetry
from sparseshift.shifts.scalar.objective import Objective, Sides, Solved, Terms
from sparseshift.shifts.scalar.resampled import next_term, noise_residual
from sparseshift.systems import NoisySystem

_DEFAULT_ORDER = 6
_MOST_POWER_STEPS = 50


def truncated(objective: Objective, draw: NoisySystem, sides: Sides[Solved]) -> Terms:
    options = objective.problem.options
    method, order = options.estimator, options.order or _DEFAULT_ORDER
    if not draw.definite and (flaw := asymmetry(draw.operator)):
        raise NotPositiveDefiniteError(
            f'{option("estimator", method)} needs symmetric noise, but in a draw {flaw}; use "analytic" or "bootstrap"'
        )
    alpha = _base(objective, draw, method)

    def moments(first: Solved) -> tuple[np.ndarray, np.ndarray]:
        """Every m_k, and the term of the series that is linear in Z."""
        side, rows, linear = first, [column_dots(sides.u.x, first.image)], []
        for k in range(1, order + 1):
            # Y = (1 - 1/α)I - ZG/α. In this form a loose solve errs only in proportion to the noise.
            added = noise_residual(objective, draw.operator, side.x)
            side = next_term(objective, (1 - 1 / alpha) * side.image + added / alpha, first, k)
            rows.append(column_dots(sides.u.x, side.image))
            linear.append(column_dots(sides.u.x, added))
        return np.array(rows) / alpha**2, linear[0]

    upper, lower = _window(method, order, alpha)
    of_q, linear = moments(sides.q)
    # Without a bias, the linear term has mean zero, and most of the variance.
    above = upper @ of_q - (linear if objective.problem.system.unbiased else 0)
    below = lower @ (of_q if sides.v is sides.q else moments(sides.v)[0])
    return Terms(above, below, above / 2)  # to second order, the error in the energy norm is half the numerator


def _window(method: str, order: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    k = np.arange(order + 1.0)
    above, below = k + 1 - alpha, k + 1
    if method == "soft":
        above[-1], below[-1] = (order - 1) / 2, order / 2
    elif method in ("rebased-soft", "accelerated"):
        above += alpha * (1 - 1 / alpha) ** (order - k + 1)
    return above, below


def _base(objective: Objective, draw: NoisySystem, method: str) -> float:
    """α. Below 1 the soft window can fail, so that is the floor."""
    system = objective.problem.system
    if method in ("soft", "hard"):
        return 1.0
    if method == "accelerated":
        return max(1.0, _largest_ratio(objective, draw))
    if system.largest_ratio is None and system.atoms is None:
        raise ValueError(
            f'{option("estimator", method)} needs bounded noise; "accelerated" finds a bound for each draw'
        )
    if objective.bound is None:
        objective.bound = system.largest_ratio or max(_largest_ratio(objective, atom) for atom in system.atoms or ())
    return max(1.0, objective.bound)


def _largest_ratio(objective: Objective, draw: NoisySystem) -> float:
    """The largest eigenvalue of Â⁻¹S. Power iteration falls short of it, but never by the factor 2 that matters."""
    observed = objective.problem.system.operator
    if observed.size <= DENSE_SIZE:
        return float(eigvalsh(draw.operator.toarray(), observed.toarray())[-1])
    x, ratio = np.random.default_rng(0).standard_normal((observed.size, 1)), 0.0
    for _ in range(_MOST_POWER_STEPS):
        image = draw.operator @ x
        previous, ratio = ratio, (column_dots(x, image) / column_dots(x, observed @ x)).item()
        if abs(ratio - previous) <= 0.01 * ratio:
            break
        x = objective.solve(image) / ratio
    return ratio
