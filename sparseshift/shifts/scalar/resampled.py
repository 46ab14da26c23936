"""Estimators of β that draw the matrix anew: the bootstrap (eq. 64), Taylor's series (eq. 68), and truncations.

Each takes a draw and some right-hand sides, and gives β's numerator and denominator for every column.
"""

import numpy as np

from sparseshift.errors import ConvergenceError, NotPositiveDefiniteError, SingularMatrixError
from sparseshift.operators import as_block, column_dots
from sparseshift.shifts.scalar.objective import DENOMINATOR, NUMERATOR, Objective, Sides, Solved
from sparseshift.systems import NoisySystem

Ratio = tuple[np.ndarray, np.ndarray]


def bootstrap(objective: Objective, draw: NoisySystem, sides: Sides[Solved]) -> Ratio:
    """Solving for the change S⁻¹b - Gb = -S⁻¹ZGb keeps a loose solve accurate however small the noise."""
    problem = objective.problem
    inverse = problem.inverse.nearby(draw.operator, draw.definite)

    def moved(side: Solved) -> tuple[np.ndarray, Solved, Solved]:
        kick = _kick(objective, draw, side.x, objective.noisy_rhs)
        try:
            change = inverse.solve(kick, rtol=objective.rtol)
        except (SingularMatrixError, NotPositiveDefiniteError, ConvergenceError) as error:
            remedy = '"accelerated"' if objective.norm == "energy" else '"taylor"'
            kind = ConvergenceError if isinstance(error, ConvergenceError) else SingularMatrixError
            raise kind(
                "a bootstrap draw of the matrix is singular or cannot be solved, and leaving it out would bias the "
                f"shift. Use estimator={remedy}, which solves only with the observed matrix."
            ) from error
        return kick, Solved(objective, x=change), Solved(objective, x=side.x + change)

    (kick, change, _), (*_, u), (*_, v) = sides.map(moved)
    above = objective.inner(u, change, NUMERATOR)
    if problem.system.unbiased:  # the term linear in Z has mean zero, and most of the variance
        above = above - column_dots(objective.pull_back(sides.u, NUMERATOR), kick)
    return above, objective.inner(u, v, DENOMINATOR)


def taylor(objective: Objective, draw: NoisySystem, sides: Sides[Solved]) -> Ratio:
    """S⁻¹ = Σ (-GZ)ᵏG, with every product cut off at the same order in Z. Only Â is solved with."""
    options = objective.problem.options
    order, published = options.order or 2, options.estimator == "taylor-published"

    def series(side: Solved) -> list[Solved]:
        terms = [side]
        for k in range(1, order + 1):
            kick = _kick(objective, draw, terms[-1].x, objective.noisy_rhs and k == 1)
            terms.append(Solved(objective, image=2 * kick if published and k == 2 else kick))  # eq. 67's stray 2
        return terms

    def product(first: list[Solved], second: list[Solved], lowest: int, power: int) -> np.ndarray:
        skipped = 1 if published or objective.problem.system.unbiased else -1  # linear terms have mean zero
        degrees = [(i, j) for j in range(lowest, order + 1) for i in range(order + 1 - j) if i + j != skipped]
        return np.sum([objective.inner(first[i], second[j], power) for i, j in degrees], axis=0)

    q, u, v = sides.map(series)
    return product(u, q, 1, NUMERATOR), product(u, v, 0, DENOMINATOR)


def _kick(objective: Objective, draw: NoisySystem, x: np.ndarray, with_rhs: bool) -> np.ndarray:
    """What the draw adds to the residual of x: -Zx, and δ if x solves for a noisy right-hand side."""
    system, x = objective.problem.system, as_block(x)
    kick = draw.operator.residual(system.operator @ x, x)
    if with_rhs and draw.rhs is not None and system.rhs is not None:
        kick += draw.rhs - system.rhs
    return kick
