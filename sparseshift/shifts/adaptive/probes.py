"""Traces of the solution's covariance, from the solutions of a few random equation errors.

Errors √noise · z with Σ E[zzᵀ] = I have the equations' covariance. A small system takes z = I, which is exact.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from sparseshift.linalg.operators import as_block, column_norms
from sparseshift.linalg.solvers import Inverse
from sparseshift.shifts.problem import Problem, solve_columns
from sparseshift.shifts.signs import random_signs
from sparseshift.systems.rivals import Coupling

EXACT_SIZE = 128
# A trace averages over the noise's modes, and a larger system has more: the probes to begin with, up to each size.
# With the probe of the slowest mode, they fill the solver's lanes.
_PROBES = ((3_000, 15), (100_000, 7), (400_000, 3), (np.inf, 2))
# A trace is off by about √(2 / (probes · modes)), which this keeps near a tenth.
_ENOUGH, _MOST_PROBES = 200, 31
# Past this size a transposed solve can cost as much as all the rest, and a few probes keep most of the gain.
_LARGEST_REFINED = 150_000


class Probes:
    """The anchor's responses to random equation errors of variance `noise`, on the `movable` unknowns.

    Attributes
    ----------
    variance, uneven : float
        The solution's total variance, and the part of it that is left once the mean is taken out.
    modes : float
        Over how many independent directions the variance is spread: (tr Σ)² / tr Σ².
    samples : int
        The random probes, or 0 if the traces are exact.
    """

    def __init__(self, problem: Problem, anchor: Inverse, noise: np.ndarray, movable: np.ndarray, rtol: float) -> None:
        self._executor, self._rtol, self._deviations = problem.executor, rtol, np.sqrt(noise)[:, None]
        size, asked = len(noise), problem.options.samples

        def respond(probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            responses = self._solve(anchor, self._deviations * probes)
            responses *= movable
            return probes, responses

        def slowest() -> np.ndarray:
            """The probe that moves the solution's mean the most."""
            probe = self._deviations * anchor.solve(as_block(movable), rtol=rtol, transpose=True)
            return probe / column_norms(probe)

        if size <= (EXACT_SIZE if asked is None else asked):
            self.samples, self._weight, (self._probes, self._responses) = 0, 1.0, respond(np.eye(size))
            self.modes = count_modes(self._responses.T @ self._responses, exact=True)
        else:
            self._sample(respond, slowest, asked, problem.generator(0))
        sums = np.ones(size) @ self._responses
        self.variance = self._weight * np.vdot(self._responses, self._responses)
        self.uneven = max(self.variance - self._weight * sums @ sums / movable.sum(), 0.0)

    def _sample(
        self,
        respond: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        slowest: Callable[[], np.ndarray],
        asked: int | None,
        rng: np.random.Generator,
    ) -> None:
        """Where the noise has few modes, the slowest gets a probe of its own, and random ones see only the rest."""
        size = len(self._deviations)
        count = max(asked or next(count for most, count in _PROBES if size <= most), 2)
        probes, responses = respond(random_signs(size, count, rng))
        self.modes = count_modes(responses.T @ responses, exact=False)
        if count * self.modes < _ENOUGH and size <= _LARGEST_REFINED:
            slow, its_response = respond(slowest())
            while True:
                overlaps = slow.T @ probes
                probes, responses = probes - slow * overlaps, responses - its_response * overlaps
                products, own = responses.T @ responses, np.vdot(its_response, its_response)
                rest = np.trace(products) / (np.trace(products) + count * own)  # as a share of the variance
                rest_squared = rest**2 / count_modes(products, exact=False)
                self.modes = 1 / ((1 - rest) ** 2 + rest_squared)
                if asked or count >= _ENOUGH * rest_squared or count >= _MOST_PROBES:
                    break
                more = respond(random_signs(size, count + 1, rng))
                count, probes, responses = 2 * count + 1, np.hstack([probes, more[0]]), np.hstack([responses, more[1]])
            probes, responses = (
                np.hstack([probes, count**0.5 * slow]),
                np.hstack([responses, count**0.5 * its_response]),
            )
        elif not asked and count == 2 and self.modes > 5 * _ENOUGH:  # the second probe only told the modes
            count, probes, responses = 1, probes[:, :1].copy(), responses[:, :1].copy()
        self.samples, self._weight, self._probes, self._responses = count, 1 / count, probes, responses

    def removed(self, inverse: Inverse, couplings: Iterable[Coupling]) -> float:
        """The variance that a rival's solution does not share with the anchor's, given a coupling for each column."""
        return self.variance - self._weight * np.vdot(self._solve(inverse, self._shared(couplings)), self._responses)

    def sketch(self) -> tuple[np.ndarray, np.ndarray]:
        """Two blocks with ``first @ second.T`` near the anchor's inverse, in the columns that have noise."""
        return self._responses, self._weight * self._whitened()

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
        return self._probes / np.where(deviations > 1e-12 * deviations.max(), deviations, np.inf)

    def _solve(self, inverse: Inverse, errors: np.ndarray) -> np.ndarray:
        return solve_columns(inverse, errors, self._rtol, self._executor)[0]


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
