"""Values with T steps to go: v₀ = 0 and vₜ = r + γPvₜ₋₁, one product a step.

The chain is fitted to the values under a discount that looks as far ahead, γ(1 - 1/T).
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, cast

import numpy as np

from sparseshift.chains.action_values import action_values
from sparseshift.chains.doubts import Doubts, find_doubts
from sparseshift.chains.error_bars import ErrorBars, squared_rows
from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model
from sparseshift.chains.outside import Outside
from sparseshift.chains.question import Question
from sparseshift.chains.questions.asking import chain_of, fitted, holding, require_valid_chain, with_gaps
from sparseshift.chains.questions.flows import stepped
from sparseshift.chains.shifting import ChainShift, anchor_problem
from sparseshift.chains.system import MarkovSystem
from sparseshift.errors import option
from sparseshift.inputs import real_number
from sparseshift.linalg.operators import as_block, column_dots
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.progress import stage
from sparseshift.shifts import Solution
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import Fit

MOST_STEPS = 10_000_000
_STAND_IN_RTOL = 1e-4
_CHECKPOINTS = 10  # the rows' noise is found at so many steps, and interpolated between them
_PROBES = ((256, 0), (300_000, 64), (np.inf, 16))  # none: the identity
_MOST_ENTRIES = 8_000_000


def evaluate_to_horizon(
    model_at: Callable[[float], Model], gamma: float, horizon: Any, options: Options
) -> ValueEstimate:
    """`model_at` builds the model at a discount."""
    if isinstance(horizon, bool) or not isinstance(horizon, Integral) or not 1 <= int(horizon) <= MOST_STEPS:
        raise ValueError(f"{option('horizon')} must be a whole number from 1 to {MOST_STEPS:,}; got {horizon!r}")
    require_valid_chain(options)
    gamma, horizon = real_number(gamma, "gamma", 0, 1), int(horizon)
    stand_in = model_at(gamma * (1 - 1 / max(horizon, 2)))
    shifted = options.shift != "none"
    fit = fitted(stand_in, replace(options, rtol=_STAND_IN_RTOL), solved=shifted)
    model = replace(stand_in, question=holding(stand_in.question, gamma))
    question, units = holding(_question_of(fit), gamma), fit.problem.units
    if question.rewards is not None:
        question = replace(question, rewards=question.rewards / units)
    shape = (-1,) if model.rewards is None else (-1, *model.rewards.shape[1:])
    plugin = _last_two(question, question.observed, horizon)
    values = _last_two(question, chain_of(fit), horizon) if shifted else [x.copy() for x in plugin]
    beta = column_dots(plugin[1] - values[1], plugin[1]) / np.maximum(column_dots(plugin[1], plugin[1]), 1e-300)
    plugin, values = ([fit.problem.restored(x).reshape(shape) for x in pair] for pair in (plugin, values))
    report = with_gaps(replace(fit.problem.report(fit), residual=0.0), stand_in, stacklevel=4)
    beta = beta.item() if len(beta) == 1 else beta
    solution = Solution(
        values[1], plugin[1], beta, 0 * beta, replace(report, details=report.details | {"horizon": horizon})
    )
    return _HorizonEstimate(model, fit, solution, question, horizon, (values[0], plugin[0]))


class _HorizonEstimate(ValueEstimate):
    """It also holds the values and the plug-in values with one step less to go."""

    def __init__(
        self,
        model: Model,
        fit: Fit,
        solution: Solution,
        question: Question,
        horizon: int,
        earlier: tuple[np.ndarray, np.ndarray],
    ) -> None:
        super().__init__(model, fit, solution)
        self._question, self._horizon, self._earlier = question, horizon, earlier[0]
        if model.used is not None:
            self.values = model.widened(solution.x, self._outside.extended(earlier[0]))
            self.plugin = model.widened(solution.plugin, Outside.of(model, typical=False).extended(earlier[1]))

    @cached_property
    def action_values(self) -> np.ndarray | None:
        model = self._model
        return None if model.pairs is None else action_values(model, model.pairs, self.values, self._earlier)

    @cached_property
    def _bars(self) -> ErrorBars:
        fit, problem = self._fit, self._fit.problem
        problem.system.require_noise()
        if not isinstance(fit, ChainShift):
            problem = fitted(
                replace(self._model, question=_question_of(fit)), replace(problem.options, rtol=_STAND_IN_RTOL)
            ).problem
        start = fit.start if isinstance(fit, ChainShift) else anchor_problem(problem, _question_of(fit), own=True)
        values = self._model.narrowed(as_block(self.values)) / fit.problem.units
        start = replace(start, question=replace(self._question, samples=start.question.samples))
        return _HorizonBars(start, values, fit.problem, self._question, self._horizon)

    @cached_property
    def _episodes(self) -> None:
        return None


@dataclass(frozen=True, eq=False)
class _HorizonBars(ErrorBars):
    """A row errs once, and that error counts at every step. It is taken to keep its sign, which is the worst case."""

    question: Question
    horizon: int

    @cached_property
    def doubts(self) -> Doubts:
        return find_doubts(replace(self.start, values=self.values))

    def of_states(self) -> np.ndarray:
        size, width = self.values.shape
        probes = next(count for most, count in _PROBES if size <= most)
        steps, partition = self.question.transitions(self.start.anchor.chain), self.question.samples.partition
        signs = partition.signs(probes, self.problem.seed) / np.sqrt(probes - 2) if probes else np.eye(size)
        variances = np.square(self.values - self._survey[0])
        for some in np.array_split(signs, -(-signs.size // _MOST_ENTRIES), axis=1):
            for column in range(width):
                errors = np.zeros(some.shape)
                for step in self._steps("error bars"):
                    errors = steps @ errors
                    errors *= self.question.gamma
                    errors += self._deviations(step)[0, :, column, None] * some
                variances[:, column] += squared_rows(errors)
        if self._survey[1][:, 1].any():
            shared = np.zeros((size, width))
            for step in self._steps("error bars"):
                shared = self._deviations(step)[1] + self.question.gamma * (steps @ shared)
            variances += shared**2
        return variances

    def occupancy(self, weights: np.ndarray) -> np.ndarray:
        """An error counts by when it is met, so `of_mean` follows the weights itself."""
        return weights

    def of_mean(self, weights: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        met, chain = np.zeros((2, *self.values.shape)), self.start.anchor.chain
        for step in self._steps("error bars"):
            met += occupancy[:, None] * self._deviations(self.horizon - 1 - step)
            occupancy = self.question.gamma * stepped(self.question, chain, occupancy)
        moved = weights @ (self.values - self._survey[0])
        return np.square(met[0]).sum(axis=0) + met[1].sum(axis=0) ** 2 + moved**2

    def _steps(self, name: str) -> Iterator[int]:
        with stage(name, self.horizon) as advance:
            for step in range(self.horizon):
                yield step
                advance(1)

    @cached_property
    def _checkpoints(self) -> np.ndarray:
        return np.unique(np.rint(np.geomspace(1, self.horizon, _CHECKPOINTS)).astype(int)) - 1

    @cached_property
    def _survey(self) -> tuple[np.ndarray, np.ndarray]:
        """The anchor's values, and (checkpoints, 2, n, k) its equations' own and shared deviations."""
        found, wanted = [], set(self._checkpoints.tolist())
        for step, values in enumerate(_values_by_step(self.question, self.start.anchor.chain, self.horizon)):
            if step in wanted:
                doubts = find_doubts(replace(self.start, values=values))
                found.append([np.sqrt(self._by_state(doubts.own)), self.question.mix(doubts.shared)])
        return values, np.array(found)

    def _deviations(self, step: int) -> np.ndarray:
        points, found = self._checkpoints, self._survey[1]
        after = np.searchsorted(points, step)
        if points[after] == step:
            return found[after]
        share = (points[after] - step) / (points[after] - points[after - 1])
        return found[after] + share * (found[after - 1] - found[after])


def _question_of(fit: Fit) -> Question:
    return cast(MarkovSystem, fit.problem.system).question


def _values_by_step(question: Question, chain: FittedChain, horizon: int) -> Iterator[np.ndarray]:
    """(n, k) With 0 to `horizon` steps to go. A terminal state pays on the step that enters it."""
    rewards, steps = as_block(question.right_hand_side(chain)), question.combination(chain, 0.0, -question.gamma)
    yield (values := rewards * question.samples.terminal[:, None])
    with stage("steps", horizon) as advance:
        for _ in range(horizon):
            yield (values := steps.residual(rewards, values))
            advance(1)


def _last_two(question: Question, chain: FittedChain, horizon: int) -> list[np.ndarray]:
    """Steps that a discount has made smaller than rounding are left out."""
    if 0 < question.gamma < 1:
        horizon = min(horizon, 2 + int(np.log(1e-17 * (1 - question.gamma)) / np.log(question.gamma)))
    return list(deque(_values_by_step(question, chain, horizon), 2))
