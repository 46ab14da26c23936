"""From a problem to a policy: solve the observed process, and then its blends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparseshift.chains.control.iteration import Plan, PolicyIteration
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.control.process import Process
from sparseshift.chains.control.shrinkage import FITS, fit_blend

_DRAFT_RTOL = 1e-4  # of values that only serve to fit a blend


class Step(NamedTuple):
    """One step of a finite horizon. Its `process` takes the values that come `later` to its own."""

    process: Process
    choice: np.ndarray
    values: np.ndarray
    later: np.ndarray


def learn(
    problem: DecisionProblem, process: Process, shifted: bool, solver: PolicyIteration, rtol: float, guess: np.ndarray
) -> Plan:
    """The policy for an unbounded number of steps."""
    plan, draft = Plan(process, _favourites(problem), guess, np.inf), max(rtol, _DRAFT_RTOL)
    for _ in range(FITS * shifted):
        plan = solver.solve(process, plan.values, plan.choice, draft)
        process = process.blended(fit_blend(problem, process, plan.values))
    return solver.solve(process, plan.values, plan.choice, rtol)


def count_down(problem: DecisionProblem, process: Process, shifted: bool, horizon: int) -> Iterator[Step]:
    """Backward induction, from the last step to the first. Values change ever less, and so blends last ever longer."""
    values, choice, due = np.zeros(problem.shape[0]), _favourites(problem), 0
    for done in range(horizon):
        if shifted and done >= due:
            process, due = process.blended(fit_blend(problem, process, values)), 1.5 * done
        later, (values, choice, _) = values, process.back_up(values, choice)
        yield Step(process, choice, values, later)


def _favourites(problem: DecisionProblem) -> np.ndarray:
    """(n,) The action that ties go to: the one with most samples."""
    if problem.exact:
        return np.zeros(problem.shape[0], np.int32)
    return problem.totals.reshape(problem.shape).argmax(axis=1).astype(np.int32)
