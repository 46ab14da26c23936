"""Random right-hand sides, and what their solutions tell of the noise."""

import numpy as np

from sparseshift.shifts.problem import Problem


def random_solutions(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Right-hand sides that stand for all, and their plug-in solutions."""
    b = problem.generator(1).standard_normal((problem.system.size, 8 if problem.system.size < 100_000 else 1))
    return b, problem.inverse.solve(b, rtol=max(problem.options.rtol, 1e-5))


def count_modes(products: np.ndarray, exact: bool) -> float:
    """From the responses' inner products. A random probe's product with itself is biased, so only pairs count."""
    if not (trace := np.trace(products)) > 0:
        return 1.0
    squares = np.square(products / trace)
    if exact:
        return 1 / squares.sum()
    own = products.diagonal() / trace
    return max((1 - own @ own) / max(squares.sum() - own @ own, 1e-12), 1.0)
