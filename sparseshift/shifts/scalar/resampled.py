"""Estimators of β that draw the matrix anew: the bootstrap (eq. 64) and Taylor's series (eq. 68).

Each takes a draw and some right-hand sides, and gives β's terms for every column.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.errors import ConvergenceError, NotPositiveDefiniteError, SingularMatrixError
from sparseshift.linalg.operators import as_block, column_dots, column_norms
from sparseshift.shifts.scalar.objective import DENOMINATOR, NUMERATOR, Objective, Sides, Solved, Terms
from sparseshift.systems import NoisySystem

_NEGLIGIBLE = 1e-40


class SingularDrawError(SingularMatrixError):
    """A bootstrap draw has no inverse, though the observed matrix has one."""


class _Moved(NamedTuple):
    """How a draw moves a solution: S⁻¹b, its `change` from Gb, and the part of that beyond the first order in Z."""

    total: Solved
    change: Solved
    curved: Solved


def bootstrap(objective: Objective, draw: NoisySystem, sides: Sides[Solved]) -> Terms:
    """Solving for the change S⁻¹b - Gb = -S⁻¹ZGb keeps a loose solve accurate however small the noise."""
    problem = objective.problem
    inverse = problem.inverse.nearby(draw.operator, draw.definite)

    def move(side: Solved) -> _Moved:
        first = kick(objective, draw, side.x, objective.noisy_rhs)
        try:
            change = inverse.solve(first, rtol=objective.draw_rtol)
        except (SingularMatrixError, NotPositiveDefiniteError, ConvergenceError) as error:
            remedy = '"accelerated"' if objective.norm == "energy" else '"taylor"'
            raise SingularDrawError(
                "a bootstrap draw of the matrix is singular, or too nearly so to solve, and leaving it out would bias "
                f"the shift. Use estimator={remedy}, which solves only with the observed matrix."
            ) from error
        if draw.definite and objective.norm == "energy":
            change = _rescaled(draw, side, first, change)
        second = kick(objective, draw, change)
        return _Moved(
            Solved(objective, x=side.x + change, image=side.image + first + second),
            Solved(objective, x=change, image=first + second),
            Solved(objective, image=second),
        )

    q, u, v = sides.map(move)
    error = objective.inner(u.change, q.change, NUMERATOR)
    # Without a bias, the term linear in Z has mean zero, and most of the variance.
    drift = objective.inner(sides.u, q.curved if problem.system.unbiased else q.change, NUMERATOR)
    return Terms(error + drift, objective.inner(u.total, v.total, DENOMINATOR), error)


def _rescaled(draw: NoisySystem, side: Solved, first: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The change that gives the best multiple of the draw's solution, in its energy norm.

    Noise softens a matrix evenly, so S⁻¹b is near a multiple of Gb. That part of the change has almost no residual,
    and is what a loose solve misses.
    """
    total, left = side.x + change, draw.operator.residual(first, change)
    missed = column_dots(total, left)
    energy = column_dots(total, side.image) - missed
    total *= missed / np.where(energy > 0, energy, np.inf)
    return change + total


def taylor(objective: Objective, draw: NoisySystem, sides: Sides[Solved]) -> Terms:
    """S⁻¹ = Σ (-GZ)ᵏG, with every product cut off at the same order in Z. Only Â is solved with."""
    options = objective.problem.options
    order, published = options.order or 2, options.estimator == "taylor-published"
    skipped = 1 if published or objective.problem.system.unbiased else -1  # linear terms have mean zero

    def series(side: Solved) -> list[Solved]:
        terms = [side]
        for k in range(1, order + 1):
            image = kick(objective, draw, terms[-1].x, objective.noisy_rhs and k == 1)
            terms.append(
                next_term(objective, 2 * image if published and k == 2 else image, side, k)
            )  # eq. 67's stray 2
        return terms

    def product(first: list[Solved], second: list[Solved], lowest: int, power: int) -> np.ndarray:
        degrees = [(i, j) for j in range(lowest, order + 1) for i in range(order + 1 - j) if i + j != skipped]
        return np.sum([objective.inner(first[i], second[j], power) for i, j in degrees], axis=0)

    q, u, v = sides.map(series)
    return Terms(product(u, q, 1, NUMERATOR), product(u, v, 0, DENOMINATOR), objective.inner(u[1], q[1], NUMERATOR))


def next_term(objective: Objective, image: np.ndarray, first: Solved, degree: int) -> Solved:
    """A term of a series. A column that has died away becomes zero, before it can underflow and stall a solve."""
    if degree > 2:
        image *= column_norms(image) > _NEGLIGIBLE * column_norms(first.image)
    return Solved(objective, image=image)


def kick(objective: Objective, draw: NoisySystem, x: np.ndarray, with_rhs: bool = False) -> np.ndarray:
    """What the draw adds to the residual of x: -Zx, and δ if x solves for a noisy right-hand side."""
    system, x = objective.problem.system, as_block(x)
    added = draw.operator.residual(system.operator @ x, x)
    if with_rhs and draw.rhs is not None and system.rhs is not None:
        added += draw.rhs - system.rhs
    return added
