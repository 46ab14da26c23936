"""A learned policy's start value, and its gain over the logger, with their standard errors."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from sparseshift.chains.anchor import find_anchor
from sparseshift.chains.control import constants
from sparseshift.chains.control.appraisal import Appraisal, appraise
from sparseshift.chains.control.crossfit import CrossFit, cross_fit
from sparseshift.chains.control.influence import (
    Influence,
    variance_by_episode,
    variance_of_difference,
    variance_of_habits,
    variance_of_starts,
)
from sparseshift.chains.control.learning import Learned
from sparseshift.chains.control.observed import observe, pair_rewards
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.doubts import Doubts, find_doubts
from sparseshift.chains.fit import Anchored
from sparseshift.chains.question import Question
from sparseshift.chains.starts import read_starts
from sparseshift.errors import UnsampledWarning, name_some
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts.options import Options


class HonestValues:
    """Each part is computed when first needed. The seed is drawn now, so that it does not matter when that is."""

    def __init__(self, problem: DecisionProblem, learned: Learned, options: Options) -> None:
        self._problem, self._learned, self._options = problem, learned, options
        self._seed = int(np.random.default_rng(options.rng).integers(2**63))

    def figure(self, start: Any, over_logger: bool) -> tuple[float, float]:
        """The value of a start, less the logger's if `over_logger`, and its standard error."""
        problem, samples = self._problem, self._problem.samples
        if problem.exact and over_logger:
            raise ValueError("probabilities come with no logging policy, so there is no gain over one; use value_of")
        weights, unknown, began = self._read(start)
        if problem.exact:
            return float(weights @ self._learned.plan.values + unknown.sum() * self._usual_reward), 0.0
        (ours, claimed, switching, _), doubts = self._cross_fit, self._doubts
        first = Influence.of(ours.later, ours.occupancy(weights), doubts)
        terms, values = [(ours.later, first.occupancy * samples.inverse_totals)], ours.values
        extra = (
            constants.SWITCHING
            * np.square(samples.of_rows(samples.of_states(first.occupancy)))
            @ (switching * first.own)
        )
        extra += constants.LEFTOVER * (weights @ (claimed - values)) ** 2
        question = self._question(ours)
        if over_logger:
            logger, logger_doubts = self._logger
            second = Influence.of(logger.later, logger.occupancy(weights), logger_doubts)
            terms.append((logger.later, -second.occupancy * samples.inverse_totals))
            by_row, values = variance_of_difference(question, first, second), values - logger.values
            extra += variance_of_habits(question, second, problem.rewards)
        else:
            by_row = first.variance + unknown @ unknown * doubts.anywhere[0]
        if began is not None:
            extra += variance_of_starts(began, values)
        variance = max(by_row, variance_by_episode(problem.log, question, samples.terminal, terms)) + extra
        return float(weights @ values + unknown.sum() * self._usual_reward * (not over_logger)), float(
            np.sqrt(variance)
        )

    def _read(self, start: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Weights on the states, the chances of unknown starts, and the log's own starts if those are meant.

        An unknown start takes one average step, and the weights hold where that leads.
        """
        problem, samples, began = self._problem, self._problem.samples, None
        if start is None:
            if problem.log is None or problem.log.starts is None or not problem.log.starts.any():
                raise ValueError(
                    "these counts do not say where episodes began; pass a start, or use count_episodes or count_events"
                )
            began = problem.log.starts
            start = began / began.sum()
        weights, named = read_starts(start, problem.states, problem.log is not None)
        unknown = np.array(list(named.values()))
        if named:
            message = (
                f"the log never names start states {name_some(list(named))}; they continue like the average sample"
            )
            warnings.warn(message, UnsampledWarning, stacklevel=4)
            share = problem.gamma * unknown.sum() / samples.totals.sum()
            weights = weights + samples.arrivals(np.full(len(samples.ends), share))
        return weights, unknown, began

    @cached_property
    def _usual_reward(self) -> float:
        return float(np.average(pair_rewards(self._problem), weights=self._problem.samples.totals))

    @cached_property
    def _cross_fit(self) -> CrossFit:
        return cross_fit(self._problem, self._learned, self._options, self._seed)

    @cached_property
    def _doubts(self) -> Doubts:
        """A row that was chosen may owe that to missing a bad outcome, so it shares in its state's variance."""
        samples, own = self._problem.samples, self._cross_fit.own[:, None]
        doubts = self._doubts_of(self._cross_fit.appraisal)
        pooled = samples.of_rows(samples.of_states((samples.frequencies * samples.totals)[:, None] * doubts.seen))
        blended = own * doubts.own + (1 - own) * pooled * samples.inverse_totals[:, None]
        return doubts._replace(own=np.maximum(doubts.own, blended))

    @cached_property
    def _logger(self) -> tuple[Appraisal, Doubts]:
        """It takes each action as often as the log shows, allowed or not."""
        problem, samples = self._problem, self._problem.samples
        observed = observe(replace(problem, allowed=np.ones_like(problem.allowed)), strict=False)
        rewards = np.where(observed.process.offered, observed.process.rewards, pair_rewards(problem))
        shares = np.where(samples.of_rows(samples.visits > 0), samples.frequencies, 1 / samples.actions)
        appraisal = appraise(replace(observed.process, rewards=rewards), shares, problem.horizon, self._options)
        return appraisal, self._doubts_of(appraisal)

    def _question(self, appraisal: Appraisal) -> Question:
        problem, shares = self._problem, appraisal.shares
        rewards = None if problem.rewards is None else as_block(problem.samples.of_states(shares * problem.rewards))
        return Question(problem.samples, problem.gamma, shares, rewards)

    def _doubts_of(self, appraisal: Appraisal) -> Doubts:
        question = self._question(appraisal)
        anchor = find_anchor(question, None)
        return find_doubts(
            Anchored(question, anchor, Inverse(question.operator(anchor.chain)), as_block(appraisal.later))
        )
