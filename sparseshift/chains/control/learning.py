"""From a problem to a policy: solve the observed process, and then its blends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparseshift.chains.control.constants import FITS
from sparseshift.chains.control.iteration import Plan, PolicyIteration
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.control.process import Process
from sparseshift.chains.control.shrinkage import fit_blend
from sparseshift.runtime.progress import stage

_DRAFT_RTOL = 1e-4  # of values that only serve to fit a blend


class Learned(NamedTuple):
    """A policy. With a horizon, `plan` is its first step, which takes the values that come `later` to its own."""

    plan: Plan
    later: np.ndarray
    schedule: np.ndarray | None = None


def learn(
    problem: DecisionProblem, process: Process, shifted: bool, solver: PolicyIteration, rtol: float,
    guess: np.ndarray | None = None,
) -> Learned:  # fmt: skip
    """The best policy for the observed `process` or, if `shifted`, for its blend."""
    size, actions = problem.shape
    if problem.horizon is not None:
        schedule = np.empty((problem.horizon, size), np.min_scalar_type(actions - 1))
        with stage("improving the policy", problem.horizon, "steps") as advance:
            for left, step in enumerate(count_down(problem, process, shifted), 1):
                schedule[-left] = step.plan.choice
                advance(1)
        if not np.isfinite(step.plan.values).all():
            raise ValueError("the values overflow; scale the rewards down")
        return step._replace(schedule=schedule)
    plan = Plan(process, _favourites(problem), np.zeros(size) if guess is None else guess, np.inf)
    for _ in range(FITS * shifted):
        plan = solver.solve(process, plan.values, plan.choice, max(rtol, _DRAFT_RTOL))
        process = process.blended(fit_blend(problem, process, plan.values))
    plan = solver.solve(process, plan.values, plan.choice, rtol)
    return Learned(plan, plan.values)


def count_down(problem: DecisionProblem, process: Process, shifted: bool) -> Iterator[Learned]:
    """Backward induction, from the last step to the first. Values change ever less, and so blends last ever longer."""
    values, choice, due = np.zeros(problem.shape[0]), _favourites(problem), 0.0
    for done in range(problem.horizon or 0):
        if shifted and done >= due:
            process, due = process.blended(fit_blend(problem, process, values)), 1.5 * done
        later, (values, choice, _) = values, process.back_up(values, choice)
        yield Learned(Plan(process, choice, values, 0.0), later)


def _favourites(problem: DecisionProblem) -> np.ndarray:
    """(n,) The action that ties go to: the one with most samples."""
    if problem.exact:
        return np.zeros(problem.shape[0], np.int32)
    return problem.samples.totals.reshape(problem.shape).argmax(axis=1).astype(np.int32)
