"""The adaptive shift of a system that offers no smoother equations: a mix of the scalar and the matrix shift."""

from copy import copy
from dataclasses import replace
from functools import reduce

import numpy as np

from sparseshift.errors import ConvergenceError
from sparseshift.linalg.operators import as_block, column_dots, column_norms
from sparseshift.shifts.adaptive.probes import count_modes, random_solutions
from sparseshift.shifts.adaptive.stein import Risk
from sparseshift.shifts.matrix import Damping
from sparseshift.shifts.problem import Fit, Problem
from sparseshift.shifts.scalar import ScalarShift
from sparseshift.shifts.scalar.resampled import SingularDrawError
from sparseshift.shifts.signs import random_signs
from sparseshift.systems import NoiseMoments

# The matrix shift is a direction only where it is cheap. Where it is not, it damps the slow modes to nothing, and so
# points the same way as the scalar shift.
_MOST_ITERATIONS, _MOST_DAMPING, _SMALL = 60, 300, 200
_PROBES = ((3_000, 32), (100_000, 8), (np.inf, 4))
_LOOSE = 1e-3


class ShrinkageMix(Fit):
    """``steps``, of shape (2, factors), lead from the plug-in toward the scalar and the matrix shift."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._scalar = scalar = _scalar_shift(problem)
        self.estimator, self.samples, self.notes = scalar.estimator, scalar.samples, scalar.notes
        self.steps = np.outer([1.0, 0.0], np.ones(len(scalar.beta)))
        options, moments = problem.options, problem.system.moments
        if moments is not None and options.norm != "energy" and problem.prior != "matrix":
            self._damping = Damping(problem.inverse, moments.gram, max(options.rtol, 1e-6), 10 * _MOST_ITERATIONS)
            b, x = problem.solved if problem.prior == "rhs" else random_solutions(problem)
            try:
                with np.errstate(over="raise", invalid="raise"):
                    self._fit(moments, b, x)
            except (ConvergenceError, FloatingPointError):
                self.notes.append("the matrix shift was out of reach, so the scalar shift stands alone")
        self.details["steps"] = [{"scalar": scalar, "matrix": matrix} for scalar, matrix in self.steps.T.tolist()]

    def _fit(self, moments: NoiseMoments, b: np.ndarray, x: np.ndarray) -> None:
        problem, size = self.problem, len(b)
        if size > _SMALL:
            slow = problem.inverse.solve(x / np.maximum(column_norms(x), 1e-300), rtol=_LOOSE)
            if column_dots(slow, as_block(moments.gram(slow))).max() > _MOST_DAMPING:
                return
        rough = Damping(problem.inverse, moments.gram, _LOOSE, _MOST_ITERATIONS)
        damped = rough.apply(b)
        if problem.options.norm == "residual":  # the matrix shift minimises just this
            self.steps = self.steps[::-1]
            return

        count = next(count for most, count in _PROBES if size <= most)
        exact = size <= count
        probes = np.eye(size) if exact else random_signs(size, count, problem.generator(3)) / np.sqrt(count)
        responses, adjoints = (problem.inverse.solve(probes, rtol=_LOOSE, transpose=flag) for flag in (False, True))
        removed = adjoints - rough.apply(probes, transpose=True)
        feedback = [moments.covariance(responses, as_block(own), probes).sum(axis=1) for own in x.T]
        bias = problem.inverse.solve(np.column_stack(feedback), rtol=_LOOSE)

        risks = []
        # A factor of 0 is kept as a direction: it too tells how far the first order overstates.
        for k, beta in enumerate(np.broadcast_to(np.maximum(self._scalar.beta, 1e-6), b.shape[1])):
            noise = moments.covariance(as_block(x[:, k]), as_block(x[:, k]), adjoints)
            covariance = adjoints.T @ noise
            directions = np.stack([-beta * x[:, k], damped[:, k] - x[:, k]])
            gram = directions @ directions.T
            noise_removed = np.array([beta * np.trace(covariance), np.vdot(removed, noise)])
            trust = 1 - 0.9 / count_modes(covariance, exact)  # as in the rule of James and Stein
            gains = trust * noise_removed - directions @ bias[:, k]
            risks.append(Risk(gram, gains))
        if problem.prior != "rhs":
            risks = [reduce(Risk.plus, risks)]
        self.steps = np.column_stack([_cautious_steps(risk) for risk in risks])

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        if not self.steps[1].any():
            if (self.steps[0] == 1).all():
                return self._scalar.apply(b, transpose)
            return self._kept * self.problem.solve(b, transpose)[0]
        return self._kept * self.problem.solve(b, transpose)[0] + self.steps[1] * self._damping.apply(b, transpose)

    def solution(self) -> np.ndarray:
        b, plugin = self.problem.solved
        if self.problem.prior == "matrix":
            return self._scalar.solution()
        return self._kept * plugin + (self.steps[1] * self._damping.apply(b) if self.steps[1].any() else 0)

    def factor(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._scalar.factor(solution) if (self.steps[0] == 1).all() else super().factor(solution)

    @property
    def _kept(self) -> np.ndarray:
        """The weight of the plug-in solution."""
        return 1 - self.steps[0] * self._scalar.beta - self.steps[1]


def _scalar_shift(problem: Problem) -> ScalarShift:
    try:
        return ScalarShift(problem)
    except SingularDrawError:
        if problem.options.estimator != "auto" or problem.options.norm == "energy":
            raise
    by_series = copy(problem)
    by_series.options = replace(problem.options, estimator="taylor")
    return ScalarShift(by_series)


def _cautious_steps(risk: Risk) -> np.ndarray:
    """The risk is of first order, and the matrix shift is far from small, so it gets half of its estimated step.

    The scalar shift's own estimator knows the higher orders. It tells by how much the first one overstates.
    """
    size = risk.gram[0, 0]
    gains = risk.gains * (size / risk.gains[0] if risk.gains[0] > size else 1)
    alone = np.array([max(gains[0], 0) / size if size > 0 else 0.0, 0.0])
    return (alone + Risk(risk.gram, gains).best_steps()) / 2
