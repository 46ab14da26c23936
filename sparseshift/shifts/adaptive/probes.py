"""Traces of the solution's covariance, from the solutions of a few random equation errors.

Errors √noise · z with E[zzᵀ] = I have the equations' covariance. A small system takes z = I, which is exact.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from sparseshift.shifts.problem import Problem, solve_columns
from sparseshift.solvers import Inverse
from sparseshift.systems.rivals import Coupling

EXACT_SIZE = 128
# A trace averages over the noise's modes, and a larger system has more: the probes to begin with, up to each size.
_PROBES = ((3_000, 32), (20_000, 16), (100_000, 8), (400_000, 4), (np.inf, 2))
# The probes double until they times the modes reach this, which keeps a step's error near a tenth.
_ENOUGH, _MOST_PROBES, _MOST_ENTRIES = 200, 32, 20_000_000


class Probes:
    """The anchor's responses to random equation errors of variance `noise`, on the `movable` unknowns.

    Attributes
    ----------
    variance, uneven : float
        The solution's total variance, and the part of it that is left once the mean is taken out.
    modes : float
        Over how many independent directions the variance is spread: (tr Σ)² / tr Σ².
    samples : int
        The probes, or 0 if the traces are exact.
    """

    def __init__(self, problem: Problem, anchor: Inverse, noise: np.ndarray, movable: np.ndarray, rtol: float) -> None:
        self._executor, self._rtol, self._deviations = problem.executor, rtol, np.sqrt(noise)[:, None]
        size, asked, rng = len(noise), problem.options.samples, problem.generator(0)
        exact = size <= (EXACT_SIZE if asked is None else asked)

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            signs = np.eye(size, dtype=np.int8) if exact else random_signs(size, count, rng)
            responses = self._solve(anchor, self._deviations * signs)
            responses *= movable
            return signs, responses

        self._signs, self._responses = draw(max(asked or next(count for most, count in _PROBES if size <= most), 2))
        while True:
            count = self._signs.shape[1]
            products = self._responses.T @ self._responses
            self.modes = count_modes(products, exact)
            if exact or asked or count * self.modes >= _ENOUGH or 2 * count > min(_MOST_PROBES, _MOST_ENTRIES / size):
                break
            self._signs, self._responses = map(np.hstack, zip((self._signs, self._responses), draw(count), strict=True))
        if not asked and size > _PROBES[-2][0] and self.modes > 5 * _ENOUGH:  # the second probe only told the modes
            self._signs, self._responses = (block[:, :1].copy() for block in (self._signs, self._responses))
            count, products = 1, products[:1, :1]
        self.samples: int = 0 if exact else count
        self._weight: float = 1.0 if exact else 1 / count
        sums = np.ones(size) @ self._responses
        self.variance = self._weight * np.trace(products)
        self.uneven = max(self.variance - self._weight * sums @ sums / movable.sum(), 0.0)

    def removed(self, inverse: Inverse, couplings: Iterable[Coupling]) -> float:
        """The variance that a rival's solution does not share with the anchor's, given a coupling for each column."""
        return self.variance - self._weight * np.vdot(self._solve(inverse, self._shared(couplings)), self._responses)

    def fed_back(self, covariance: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(n,) For each equation, its `covariance` with the response to an error in that equation alone."""
        pairs = zip(self._responses.T, self._whitened().T, strict=True)
        return self._weight * reduce(np.add, (covariance(response.copy()) * signs for response, signs in pairs))

    def _shared(self, couplings: Iterable[Coupling]) -> np.ndarray:
        """What a rival's equation errors have in common with those of the probes."""
        owns, loans = zip(*couplings, strict=True)
        errors = self._whitened()
        lent = [(borrowers, lenders @ errors) for borrowers, lenders in filter(None, loans)]
        errors *= reduce(np.add, owns)[:, None]
        for borrowers, amounts in lent:
            errors += np.outer(borrowers, amounts)
        return errors

    def _whitened(self) -> np.ndarray:
        deviations = self._deviations
        return self._signs / np.where(deviations > 1e-12 * deviations.max(), deviations, np.inf)

    def _solve(self, inverse: Inverse, errors: np.ndarray) -> np.ndarray:
        return solve_columns(inverse, errors, self._rtol, self._executor)[0]


def random_signs(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """(size, count) One byte each."""
    return 2 * rng.integers(2, size=(size, count), dtype=np.int8) - 1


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
