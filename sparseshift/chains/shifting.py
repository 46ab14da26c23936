"""The adaptive shift of a chain, as `solve`, `ShiftedInverse` and `estimate_values` call for it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparseshift.chains.fit import Anchored, ChainFit, anchored, fit_chain
from sparseshift.chains.moments import RowMoments
from sparseshift.chains.priors import Prior
from sparseshift.chains.priors.outcomes import OwnOutcomes
from sparseshift.chains.priors.positions import Solved, borrow_moves
from sparseshift.chains.question import Question
from sparseshift.errors import option
from sparseshift.linalg.operators import as_block
from sparseshift.shifts.adaptive.probes import random_solutions
from sparseshift.shifts.matrix import Damping, sparing_small_entries
from sparseshift.shifts.problem import Fit, Problem, solve_columns


def anchor_problem(problem: Problem, question: Question, own: bool = False) -> Anchored:
    """The anchor for random right-hand sides or, with `own` or under that prior, for the problem's own."""
    if problem.plugin is None or not (own or problem.prior == "rhs"):
        b, plugin = random_solutions(problem)
        unpaid = replace(question, samples=replace(question.samples, logged=None), rewards=b)
        return anchored(unpaid, problem.inverse, plugin)
    if question.samples.logged is None and question.rewards is not problem.b:
        question = replace(question, rewards=problem.b)
    return anchored(question, problem.inverse, problem.plugin)


class ChainShift(Fit):
    """One fitted chain for all right-hand sides.

    Attributes
    ----------
    start : Anchored
    chain : FittedChain
    borrowing : Borrowing or None
        What rows took from their neighbours, if the states have positions and those were of use.
    rewards : (n, k) ndarray or None
        The right-hand sides that go with the chain. They differ from the problem's where rewards were logged.
    """

    estimator = "analytic"

    def __init__(
        self,
        problem: Problem,
        question: Question,
        labels: np.ndarray | None,
        priors: Sequence[Prior],
        steps: dict[str, float] | None,
    ) -> None:
        super().__init__(problem)
        lattice, self.borrowing = question.samples.lattice, None
        self.start = start = anchor_problem(problem, question, own=lattice is not None)
        self.notes, self.details = _findings(start, labels)
        if lattice is not None and problem.plugin is not None:
            observed = Solved(start.question.observed, problem.inverse, problem.plugin)
            self.borrowing = borrow_moves(start.question, lattice, start.anchor, start.values, observed, problem.seed)
        if (found := self.borrowing) is not None:
            fit = ChainFit(found.solved.chain, found.solved.values, {"positions": found.step}, found.probes)
            self._inverse, self.notes, self.details = found.solved.inverse, [], {"bandwidth": found.bandwidth}
        else:
            if lattice is not None:
                self.notes.append("the positions say little of how states move, and were set aside")
            fit = fit_chain(start, problem.options, lambda: problem.seed, priors, steps if lattice is None else None)
            unchanged = fit.chain is start.anchor.chain
            self._inverse = (
                start.inverse if unchanged else fit.inverse or start.inverse.nearby(question.operator(fit.chain))
            )
        self.chain, self.samples, self.details["steps"] = fit.chain, fit.probes, [fit.steps]
        self._guess = fit.guess if problem.prior == "rhs" else None
        self.rewards = problem.b if fit.chain.rewards is None else as_block(question.right_hand_side(fit.chain))

    def apply(self, b: np.ndarray, transpose: bool = False, guess: np.ndarray | None = None) -> np.ndarray:
        problem = self.problem
        rtol, entrywise = problem.options.rtol, problem.system.keeps_digits
        return solve_columns(self._inverse, b, rtol, problem.executor, transpose, guess, entrywise)[0]

    def solution(self) -> np.ndarray:
        if self.rewards is None or self.problem.plugin is None:
            raise TypeError("this shift was fitted without a right-hand side")
        if self._inverse is self.problem.inverse:
            return self.problem.plugin.copy()
        if self._inverse is not self.start.inverse and self.start.inverse.log.solver == "krylov":
            self.start.inverse.release()  # it is as large as the counts, and takes the error bars one pass to rebuild
        x = self.apply(self.rewards, guess=self._guess)
        self._guess, partition = None, self.chain.samples.partition
        # The solver's last digits must not make a chance negative.
        for extreme, bounded in ((np.minimum, np.maximum), (np.maximum, np.minimum)):
            if not (other_sign := partition.sum(extreme.reduce(self.rewards, initial=0))).all():
                bounded(x, 0, out=x, where=other_sign == 0)
        if self._inverse is not self.start.inverse:  # only the anchor's set-up is of use to the error bars
            self._inverse.release()
        return x


class ResidualShift(Fit):
    """The matrix shift of the chain to expect given the data, which minimises the residual to expect.

    That chain is the anchor, with each row's outcomes evened out as far as all rows' counts look even.
    """

    estimator = "analytic"

    def __init__(self, problem: Problem, question: Question, labels: np.ndarray | None) -> None:
        super().__init__(problem)
        start, samples = anchor_problem(problem, question), question.samples
        self.notes, self.details = _findings(start, labels)
        outcomes, _, agreement, _ = samples.variety
        free = (outcomes > 1) & ~samples.known & samples.of_rows(start.anchor.opening == 0)
        # Under a Dirichlet prior of strength α, two samples agree 1 / (α + 1) of the way from chance to certainty.
        noise, excess = free @ (1 - agreement), free @ (agreement - 1 / np.maximum(outcomes, 1))
        strength = noise / max(excess, 1e-3 * noise, 1e-300)
        share = free * strength / np.maximum(samples.totals + strength, 1e-300)
        loan = OwnOutcomes(start.question.samples, share)
        chain = loan.lend(start.anchor.chain, share)
        moments = RowMoments(samples, question.shares, question.gamma)
        moments.weights *= 1 - share * np.maximum(1 - samples.variety.lone_noise, 0)
        self._damping = Damping(problem.inverse.nearby(question.operator(chain)), moments.gram, problem.options.rtol)
        self._rewards = problem.b if chain.rewards is None else as_block(question.right_hand_side(chain))
        self._exact = (samples.terminal | samples.absorbing | start.anchor.sinks)[:, None]

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        exact = self._exact
        if not exact.any():
            return self._damping.apply(b, transpose)
        if transpose:
            return self._damping.apply(b * ~exact, True) + self.problem.solve(b * exact, True)[0]
        return np.where(exact, self.problem.solve(b)[0], self._damping.apply(b))

    def solution(self) -> np.ndarray:
        if self._rewards is None:
            raise TypeError("this shift was fitted without a right-hand side")
        return sparing_small_entries(self.problem, self.apply(self._rewards))


def _findings(start: Anchored, labels: np.ndarray | None) -> tuple[list[str], dict[str, Any]]:
    """Notes and details on the traps that were opened."""
    partition, opened = start.question.samples.partition, np.flatnonzero(start.anchor.opening)
    if not partition.any(len(opened)):
        return [], {}
    names = partition.first + opened if labels is None else labels[opened]
    note = (
        f"states {partition.name_some(names)} look trapped, but on so few samples that they were given a way "
        f"out; {option('absorbing')} declares a true one"
    )
    return [note], {"opened_states": names.tolist()}
