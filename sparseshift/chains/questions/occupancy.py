"""Expected visits from a start μ: the solution of the transposed equations, (I - γP)ᵀx = μ."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model
from sparseshift.chains.question import Question
from sparseshift.chains.questions.answer import Answer
from sparseshift.chains.questions.asking import (
    chain_of,
    noted,
    read_chain,
    read_options,
    require_start,
    with_gaps,
    within_rounding,
)
from sparseshift.chains.questions.flows import (
    PROBE_RTOL,
    anchor_of,
    episode_variances,
    fit_for_flows,
    flow_variances,
    inverse_of,
    unnamed_error,
    unseen_variances,
)
from sparseshift.chains.questions.targets import only_looping
from sparseshift.chains.questions.traps import Settled, leading_to, settle
from sparseshift.errors import name_some, option
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Inverse
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import Fit
from sparseshift.shifts.solve import running


def estimate_occupancy(
    counts: Any,
    start: Any = None,
    *,
    gamma: float = 1,
    ends: Any = None,
    absorbing: Any = None,
    policy: Any = None,
    positions: Any = None,
    impossible: Any = None,
    **options: Any,
) -> "Occupancy":
    """Estimate the expected number of visits to each state in one episode.

    Parameters
    ----------
    counts, ends, absorbing, policy, positions, impossible, **options
        As in `estimate_values`. The shift is "adaptive" or "none".
    start : label, list of labels, mapping from labels to weights, or (n,) array of weights
        By default, the log's own starts, whose noise is then in the standard errors.
    gamma : float
        A visit after t steps counts as ``gamma ** t``.

    Returns
    -------
    Occupancy
        The start counts as a visit, and a final state has none. At γ = 1, a trap that can be reached has infinitely
        many, unless it is one state that is declared `absorbing`, which counts once.

    Examples
    --------
    >>> estimate_occupancy([[75, 25], [0, 50]], 0, ends=[0, 50], rng=0).plugin
    array([4., 2.])
    """
    chosen = read_options(options)
    with running(chosen):
        model = read_chain(counts, ends, absorbing, policy, positions, impossible, gamma)
        weights, question = require_start(model, start), model.question
        plugin = shifted = Settled(model, np.zeros(len(weights), bool))
        if question.gamma == 1:
            ending = question.stops.any() or question.samples.ends.any()
            plugin, shifted = settle(model, chosen.shift != "none", None if ending else only_looping(question))
        fit = fit_for_flows(shifted.model, chosen, weights, shifted.opened)
        unshifted = Visits.of(plugin.model.question, plugin.model.question.observed, weights, chosen, fit)
        visits = Visits.of(shifted.model.question, chain_of(fit), weights, chosen, fit, unshifted)
        values = _with_traps(visits, shifted, question)
        report = with_gaps(replace(fit.problem.report(fit), residual=unshifted.residual), model)
        if len(trapped := model.states[np.isinf(values)]):
            note = (
                f"no sampled path leaves states {name_some(trapped)}, so their visits are infinite; "
                f"give {option('gamma')} below 1, or name final states in {option('absorbing')}"
            )
            report = noted(report, note, trapped_states=trapped.tolist())
        began = episodes_behind(model, start)
        return Occupancy(model, chosen, values, _with_traps(unshifted, plugin, question), report, visits, fit, began)


@dataclass(frozen=True, eq=False)
class Visits:
    """The expected visits, (n,), under one chain."""

    question: Question
    chain: FittedChain
    start: np.ndarray
    inverse: Inverse
    values: np.ndarray
    residual: float

    @classmethod
    def of(
        cls,
        question: Question,
        chain: FittedChain,
        start: np.ndarray,
        options: Options,
        fit: Fit,
        near: "Visits | None" = None,
    ) -> "Visits":
        """Solved with what the `fit` has set up, and from those `near` them."""
        if near is not None and near.chain is chain:
            return near
        inverse, guess = inverse_of(fit, question, chain), None if near is None else as_block(near.values)
        solve = partial(
            inverse.solve_and_measure, as_block(start), transpose=True, guess=guess, entrywise=question.gamma == 1
        )
        x, residual = within_rounding(lambda rtol: solve(rtol=rtol), options.rtol, lambda found: found[0])
        return cls(question, chain, start, inverse, np.maximum(x[:, 0], 0), residual)

    def variances(self, fit: Fit, options: Options, began: float, model: Model | None = None) -> np.ndarray:
        """(n,) With the noise of the start, if it is that of so many episodes; and by those of the `model`."""
        question = self.question
        anchor = anchor_of(fit, question)
        about = Visits.of(question, anchor.chain, self.start, options, fit, self)
        rng = fit.problem.generator(4)

        def solve(strays: np.ndarray) -> np.ndarray:
            return about.inverse.solve(strays, rtol=PROBE_RTOL, transpose=True)

        def respond(strays: np.ndarray) -> np.ndarray:
            strays *= question.gamma
            if np.isfinite(began):
                drawn = np.sqrt(self.start / max(began - 1, 1))[:, None] * rng.choice([-1.0, 1.0], strays.shape)
                strays += drawn - np.outer(self.start, drawn.sum(axis=0))
            return solve(strays)

        flow = np.maximum(about.values, self.values)  # states that few samples cut off have no flow in the anchor
        variances = flow_variances(fit, question, anchor, [flow], respond)
        if model is not None:
            by_episode = episode_variances(replace(model, question=question), anchor, [flow], solve, began < np.inf)
            variances = np.maximum(variances, by_episode)
        unseen = question.gamma**2 * unseen_variances(question, anchor, flow)
        return variances + unseen + np.square(self.values - about.values)


@dataclass(eq=False, repr=False)
class Occupancy(Answer):
    """The result of `estimate_occupancy`. ``values @ rewards`` is the value of the start."""

    _visits: Visits
    _fit: Fit
    _began: float

    def _errors(self) -> np.ndarray:
        errors = np.sqrt(self._visits.variances(self._fit, self._options, self._began, self._model))
        return self._model.widened(errors, unnamed_error(self._visits.question, self._visits.values))


def episodes_behind(model: Model, start: Any) -> float:
    """How many episodes the start was found from. One that was given is exact."""
    began = model.question.starts
    return began.sum() if start is None and began is not None else np.inf


def _with_traps(visits: Visits, settled: Settled, question: Question) -> np.ndarray:
    """A lost state takes no step in the equations, so its `visits` are the chance of entering its trap there."""
    values = visits.values.copy()
    if (entered := settled.lost & (values > 0)).any():
        values[leading_to(question.transitions(question.sampled).T, entered)] = np.inf
    return settled.model.widened(values)
