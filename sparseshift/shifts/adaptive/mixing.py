"""The adaptive shift of a system that offers smoother equations."""

from functools import reduce

import numpy as np

from sparseshift.operators import as_block
from sparseshift.shifts.adaptive.rivalry import Probes, Rivalry
from sparseshift.shifts.adaptive.stein import Risk
from sparseshift.shifts.problem import Fit, Problem


class RivalMix(Fit):
    estimator = "analytic"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        smoother, b, plugin = problem.system.smoother, problem.b, problem.plugin
        self._steps = None
        if not smoother.free.any():
            return
        if problem.prior != "rhs":
            b = problem.generator(1).choice([-1.0, 1.0], (problem.system.size, 8))
            plugin = problem.solve(b)[0]
        probes = Probes.draw(~smoother.fixed, problem.options.samples, problem.generator(0))
        self._rivalry = rivalry = Rivalry(smoother.rivals(plugin), problem.inverse, probes)
        found = [rivalry.directions(as_block(b[:, k]), as_block(plugin[:, k])) for k in range(b.shape[1])]
        self._steps = steps = reduce(Risk.plus, (rivalry.risk(*each) for each in found)).best_steps()
        self._x = np.column_stack([start + steps @ directions for start, directions in found])
        self.details["steps"] = dict(zip(rivalry.names, steps.tolist(), strict=True))

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        plugin = self.problem.solve(b)[0]
        found = [self._rivalry.directions(as_block(b[:, k]), as_block(plugin[:, k])) for k in range(b.shape[1])]
        return np.column_stack([start + self._steps @ directions for start, directions in found])

    def solution(self) -> np.ndarray:
        if self._steps is None:
            return self.problem.plugin.copy()
        return self._x if self.problem.prior == "rhs" else self.apply(self.problem.b)
