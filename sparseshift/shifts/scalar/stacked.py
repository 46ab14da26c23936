"""The bootstrap on stacked draws: one run of conjugate gradients, preconditioned with Â, solves with all of them."""

import numpy as np

from sparseshift.errors import ConvergenceError, NotPositiveDefiniteError
from sparseshift.linalg.solvers.cg import conjugate_gradients
from sparseshift.shifts.scalar import resampled
from sparseshift.shifts.scalar.objective import Objective, Sides, Solved
from sparseshift.systems.stacked import STACKED_DRAWS, StackableSystem, StackedDraws

# Of one draw's right-hand sides. Past this, arithmetic outweighs overhead, and draws do better on a thread each.
_MOST_ENTRIES = 10_000
_MOST_ITERATIONS = 100


def suits(objective: Objective) -> bool:
    problem = objective.problem
    columns = 1 if objective.own is None else objective.own.width
    return (
        isinstance(problem.system, StackableSystem)
        and problem.system.size * columns <= _MOST_ENTRIES
        and problem.inverse.set_up().precondition is not None
    )


def bootstrap(objective: Objective, draws: StackedDraws, sides: Sides[Solved]) -> np.ndarray:
    """Terms of shape (3, draws, columns of a draw)."""
    precondition, rtol = objective.problem.inverse.set_up().precondition, objective.draw_rtol

    def solve(b: np.ndarray) -> np.ndarray:
        found = conjugate_gradients(draws.__matmul__, b, rtol=rtol, most=_MOST_ITERATIONS, precondition=precondition)
        if found.stalled:
            raise ConvergenceError("conjugate gradients stalled on a draw")
        return found.x

    try:
        terms = resampled.bootstrap_terms(objective, sides, draws, solve)
    except (ConvergenceError, NotPositiveDefiniteError):  # alone, a draw may try other solvers, or be found singular
        return np.stack([_alone(objective, draws, sides, number) for number in range(STACKED_DRAWS)], axis=1)
    return np.reshape(terms, (3, -1, STACKED_DRAWS)).swapaxes(1, 2)


def _alone(objective: Objective, draws: StackedDraws, sides: Sides[Solved], number: int) -> np.ndarray:
    own = sides.map(lambda side: side.columns(np.arange(number, side.width, STACKED_DRAWS)))
    return np.array(resampled.bootstrap(objective, draws.draw(number), own))
