"""The adaptive shift of a system that offers smoother equations, in the l2 norm."""

from collections.abc import Iterable

import numpy as np

from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.progress import stage
from sparseshift.shifts.adaptive.probes import random_solutions
from sparseshift.shifts.adaptive.rivalry import MEAN, PLUGIN, Rivalry
from sparseshift.shifts.adaptive.stein import Risk
from sparseshift.shifts.problem import Earlier, Fit, Problem, solve_columns

_SET_UP_COST = 0.05  # as a share of the gain


class RivalMix(Fit):
    """Each right-hand side gets its own chains and steps, as if it had come alone.

    Attributes
    ----------
    findings : Earlier
        For a later call on nearly the same data. Its steps leave out the rivals that hardly pay for their set-up.
    """

    estimator = "analytic"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert problem.b is not None
        assert problem.plugin is not None
        columns, self.details["steps"] = [], []
        self.findings = Earlier([], np.zeros(problem.system.size, bool))
        with stage("adaptive shift") as advance:
            for column in range(problem.b.shape[1]):
                b, plugin = (as_block(block[:, column]) for block in (problem.b, problem.plugin))
                columns.append(self._fit(b, plugin, column))
                advance(1)
        self._solution = columns[0] if len(columns) == 1 else np.hstack(columns)

    def _fit(self, b: np.ndarray, plugin: np.ndarray, column: int) -> np.ndarray:
        earlier = self.problem.earlier
        offer = self.problem.system.offer(b[:, 0], plugin, earlier.suspects if earlier else None)
        self.notes += [note for note in offer.notes if note not in self.notes]
        self.details |= offer.details
        rivalry = Rivalry(self.problem, offer, b, plugin)
        if earlier is None:
            directions, risk, samples = rivalry.assess()
            steps, worthwhile = _named_steps(directions, risk), _named_steps(directions, risk, _SET_UP_COST)
            self.samples = max(self.samples, samples)
        else:
            steps = worthwhile = earlier.steps[column]
            directions = rivalry.directions([name for name, step in steps.items() if step > 0])
        self.details["steps"].append(steps)
        self.findings.steps.append(dict(worthwhile))
        self.findings.suspects[offer.mended] = True
        x = rivalry.start + sum(steps[name] * direction for name, direction in directions.items())
        # Every chain's values are within the bounds, so this only removes the error of loose solves.
        np.clip(x, *offer.bounds, out=x)
        np.copyto(x, plugin, where=offer.exact[:, None])
        return x

    def solution(self) -> np.ndarray:
        return self._solution

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        raise TypeError('a shift that was fitted with prior="rhs" holds for its own right-hand sides alone')


class IsotropicRivalMix(Fit):
    """One mean of inverses for every right-hand side, with the steps that suit random ones."""

    estimator = "analytic"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        b, plugin = random_solutions(problem)
        offer = problem.system.offer(None, plugin)
        rivalry = Rivalry(problem, offer, b, plugin)
        directions, risk, self.samples = rivalry.assess()
        steps = _named_steps(directions, risk)
        self.notes, self.details = offer.notes, offer.details | {"steps": [steps]}
        taken = rivalry.inverses([name for name, step in steps.items() if step > 0])
        self._rivals = [(steps[rival.name], inverse) for rival, inverse in taken]
        if steps.get(PLUGIN):
            self._rivals.append((steps[PLUGIN], problem.inverse))
        self._anchor, self._exact = rivalry.anchor, offer.exact[:, None]
        self._to_mean, self._to_anchor = steps.get(MEAN, 0.0), 1 - sum(steps.values())

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        problem, exact = self.problem, self._exact

        def solve(inverse: Inverse, block: np.ndarray) -> np.ndarray:
            return solve_columns(inverse, block, problem.options.rtol, problem.executor, transpose)[0]

        def levelled(block: np.ndarray) -> np.ndarray:
            mean = (block * ~exact).sum(axis=0) / max((~exact).sum(), 1)
            return (self._to_anchor * block + self._to_mean * mean) * ~exact

        if transpose:
            x = solve(self._anchor, levelled(b)) + sum(step * solve(each, b * ~exact) for step, each in self._rivals)
            return x + solve(problem.inverse, b * exact) if exact.any() else x
        x = levelled(solve(self._anchor, b)) + sum(step * solve(each, b) for step, each in self._rivals)
        return np.where(exact, solve(problem.inverse, b), x) if exact.any() else x

    def solution(self) -> np.ndarray:
        assert self.problem.b is not None
        return self.apply(self.problem.b)


def _named_steps(names: Iterable[str], risk: Risk | None, cost: float = 0.0) -> dict[str, float]:
    return {} if risk is None else dict(zip(names, risk.best_steps(cost).tolist(), strict=True))
