"""Estimators of β that draw the matrix anew: the bootstrap (eq. 64) and Taylor's series (eq. 68).

Each takes a draw and some right-hand sides, and gives β's terms for every column.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparseshift.errors import ConvergenceError, NotPositiveDefiniteError, SingularMatrixError, option
from sparseshift.linalg.operators import Operator, as_block, column_dots, column_norms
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
    inverse = objective.problem.inverse.nearby(draw.operator, draw.definite)

    def solve(b: np.ndarray) -> np.ndarray:
        try:
            return inverse.solve(b, rtol=objective.draw_rtol)
        except (SingularMatrixError, NotPositiveDefiniteError, ConvergenceError) as error:
            remedy = option("estimator", "accelerated" if objective.norm == "energy" else "taylor")
            raise SingularDrawError(
                "a bootstrap draw of the matrix is singular, or too nearly so to solve, and leaving it out would bias "
                f"the shift. Use {remedy}, which solves only with the observed matrix."
            ) from error

    return bootstrap_terms(objective, sides, draw.operator, solve, _rhs_change(objective, draw))


def bootstrap_terms(
    objective: Objective,
    sides: Sides[Solved],
    drawn: Operator,
    solve: Callable[[np.ndarray], np.ndarray],
    rhs_change: np.ndarray | None = None,
) -> Terms:
    """The terms for a `drawn` matrix S, whose inverse `solve` applies loosely.

    Solving for the change S⁻¹b - Gb = -S⁻¹ZGb keeps a loose solve accurate however small the noise.
    """
    system = objective.problem.system

    def move(side: Solved) -> _Moved:
        first = noise_residual(objective, drawn, side.x, rhs_change)
        change = solve(first)
        if system.definite and objective.norm == "energy":
            change = _rescaled(drawn, side, first, change)
        second = noise_residual(objective, drawn, change)
        image = first + second
        return _Moved(
            Solved(side.image + image, side.x + change),
            Solved(image, change),
            Solved(second, objective.solve),
        )

    q, u, v = sides.map(move)
    error = objective.inner(u.change, q.change, NUMERATOR)
    # Without a bias, the term linear in Z has mean zero, and most of the variance.
    drift = objective.inner(sides.u, q.curved if system.unbiased else q.change, NUMERATOR)
    return Terms(error + drift, objective.inner(u.total, v.total, DENOMINATOR), error)


def _rescaled(drawn: Operator, side: Solved, first: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The change that gives the best multiple of the draw's solution, in its energy norm.

    Noise softens a matrix evenly, so S⁻¹b is near a multiple of Gb. That part of the change has almost no residual,
    and is what a loose solve misses.
    """
    total, left = side.x + change, drawn.residual(first, change)
    missed = column_dots(total, left)
    energy = column_dots(total, side.image) - missed
    total *= missed / np.where(energy > 0, energy, np.inf)
    return change + total


def taylor(objective: Objective, draw: NoisySystem, sides: Sides[Solved]) -> Terms:
    """S⁻¹ = Σ (-GZ)ᵏG, with every product cut off at the same order in Z. Only Â is solved with."""
    options = objective.problem.options
    order, published = options.order or 2, options.estimator == "taylor-published"
    skipped = 1 if published or objective.problem.system.unbiased else -1  # linear terms have mean zero
    rhs_change = _rhs_change(objective, draw)

    def series(side: Solved) -> list[Solved]:
        terms = [side]
        for k in range(1, order + 1):
            image = noise_residual(objective, draw.operator, terms[-1].x, rhs_change if k == 1 else None)
            if published and k == 2:  # the stray factor in eq. 67
                image *= 2
            terms.append(next_term(objective, image, side, k))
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
    return Solved(image, objective.solve)


def noise_residual(
    objective: Objective, drawn: Operator, x: np.ndarray, rhs_change: np.ndarray | None = None
) -> np.ndarray:
    """What a draw adds to the residual of x: -Zx, and δ if x solves for a noisy right-hand side."""
    x = as_block(x)
    added = drawn.residual(objective.problem.system.operator @ x, x)
    if rhs_change is not None:
        added += rhs_change
    return added


def _rhs_change(objective: Objective, draw: NoisySystem) -> np.ndarray | None:
    """δ, if the right-hand side is estimated from the same data as the matrix."""
    observed = objective.problem.system.rhs
    return draw.rhs - observed if objective.noisy_rhs and draw.rhs is not None and observed is not None else None
