"""Removal effects: the share of conversions that is lost if entering a state ends the episode in vain.

Those are the conversions that pass through the state. With G = (I - P)⁻¹, visits d and chances of converting h, an
episode reaches s with chance d[s] / G[s, s], and then converts with chance h[s]. So one chain answers for all states.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparseshift.chains.doubts import find_doubts
from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.multinomial import ROUNDING
from sparseshift.chains.priors import PRIORS
from sparseshift.chains.priors.pool import pooled_rows
from sparseshift.chains.questions.absorption import settle_chances
from sparseshift.chains.questions.answer import Answer
from sparseshift.chains.questions.asking import (
    chain_of,
    noted,
    paying,
    read_chain,
    read_options,
    require_start,
    solved_values,
    with_gaps,
)
from sparseshift.chains.questions.flows import arbitrary_rewards, unnamed_error
from sparseshift.chains.questions.occupancy import Visits, episodes_behind
from sparseshift.chains.questions.returns import solved_escapes, unit_blocks, walked_escapes
from sparseshift.chains.questions.targets import NONE, reaching, read_targets
from sparseshift.chains.questions.traps import Settled
from sparseshift.errors import name_some, option
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running

# A pooled step could pass by a state that every conversion goes through, and its effect would fall short of 1.
_PRIORS = tuple(prior for prior in PRIORS if prior is not pooled_rows)

EXACT_SIZE = 2000
"""With more states, only the largest effects take a solve each: as many as cost what this many states do."""


def removal_effects(
    counts: Any,
    target: Any,
    start: Any = None,
    *,
    ends: Any = None,
    absorbing: Any = None,
    policy: Any = None,
    positions: Any = None,
    impossible: Any = None,
    **options: Any,
) -> "RemovalEffects":
    """Estimate, for each state, the share of conversions that would be lost if entering it ended the episode.

    Parameters
    ----------
    counts, ends, absorbing, policy, positions, impossible, **options
        As in `estimate_values`. The shift is "adaptive" or "none".
    target : label or list of labels
        An episode converts when it enters one of these.
    start : label, list of labels, mapping from labels to weights, or (n,) array of weights
        By default, the log's own starts, whose noise is then in the standard errors.

    Returns
    -------
    RemovalEffects
        Past 2,000 states, the smaller effects come from random walks, whose error is in `.stderr`.

    Examples
    --------
    >>> from sparseshift import count_episodes
    >>> paths = [["ad", "mail", "buy"], ["ad", "buy"], ["mail", "quit"], ["mail", "buy"]]
    >>> effects = removal_effects(count_episodes(paths, terminated=True), "buy", rng=0)
    >>> effects.states.tolist(), effects.plugin.round(3)
    (['ad', 'buy', 'mail', 'quit'], array([0.556, 1.   , 0.667, 0.   ]))
    """
    chosen = read_options(options)
    with running(chosen):
        model = read_chain(counts, ends, absorbing, policy, positions, impossible)
        goals = read_targets(target, model, "target")
        model, weights = reaching(model, goals), require_start(model, start)
        plugin, shifted = settle_chances(model, goals._replace(names=[target]), chosen)
        converts = model.narrowed(goals.which) != NONE
        estimate = _solve(shifted, converts, weights, chosen)
        solved = estimate if shifted is plugin else _solve(plugin, converts, weights, replace(chosen, shift="none"))
        question = plugin.model.question
        visits = Visits.of(question, question.observed, weights, chosen, solved._fit)
        if not visits.values[converts].any():
            raise ValueError(
                f"no sampled path leads from the start to {name_some(goals.names)}, so there is nothing to lose; "
                f"check {option('target')} and {option('start')}"
            )
        unshifted = effects = _Effects.of(visits, model.narrowed(solved.plugin)[:, 0], solved)
        if chosen.shift != "none":
            visits = Visits.of(shifted.model.question, chain_of(estimate._fit), weights, chosen, estimate._fit, visits)
            effects = _Effects.of(visits, model.narrowed(estimate.values)[:, 0], estimate)
        report = with_gaps(estimate._report, model)
        if len(effects.walked):
            note = f"the {len(effects.walked):,} smallest effects come from random walks; their errors allow for that"
            report = noted(report, note, walked_states=len(effects.walked))
        found = model.widened(effects.values), model.widened(unshifted.values).copy()
        began = episodes_behind(model, start)
        return RemovalEffects(model, chosen, *found, report, effects, unshifted, estimate, converts, began)


@dataclass(frozen=True, eq=False)
class _Effects:
    """Those under one chain. The states that convert and are visited are either `solved` for or `walked` from."""

    visits: Visits
    chances: np.ndarray
    values: np.ndarray
    solved: np.ndarray
    walked: np.ndarray
    walk_variances: np.ndarray  # (walked,), relative

    @classmethod
    def of(cls, visits: Visits, chances: np.ndarray, estimate: ValueEstimate) -> "_Effects":
        problem, size = estimate._fit.problem, len(chances)
        values = visits.values * chances / (visits.start @ chances)
        solved, walked, variances = np.flatnonzero((values > 0) & ~visits.question.stops), np.zeros(0, int), np.zeros(0)
        if len(solved) > (most := max(EXACT_SIZE**2 // size, 4)):
            order = np.argpartition(-values[solved], most)
            solved, walked = solved[order[:most]], np.sort(solved[order[most:]])
            escapes, variances = walked_escapes(visits.inverse, walked, problem.seed)
            values[walked] *= escapes
        values[solved] *= solved_escapes(visits.inverse, solved, problem.options.rtol)
        values[values > 1 - ROUNDING] = 1
        return cls(visits, chances, values, solved, walked, variances)


@dataclass(eq=False, repr=False)
class RemovalEffects(Answer):
    """The result of `removal_effects`. A target's own effect is its share of the conversions."""

    bounds = (0.0, 1.0)
    _effects: _Effects
    _plugin: _Effects
    _estimate: ValueEstimate
    _converts: np.ndarray
    _began: float

    @property
    def credit(self) -> np.ndarray:
        """(n,) The effects of all states but the targets, scaled to add up to 1: each one's share of the credit."""
        effects = self.values * ~self._model.widened(self._converts, False)
        return effects / (effects.sum() or 1)

    def columns(self) -> dict[str, np.ndarray]:
        """With the `credit`."""
        return super().columns() | {"credit": self.credit}

    def _errors(self) -> np.ndarray:
        effects, model, bars = self._effects, self._model, self._estimate._bars
        visits, conversions = effects.visits, effects.visits.start @ effects.chances
        # An effect of 0 may be one sample short of another.
        missed = unnamed_error(visits.question, visits.values)
        variances = np.square((effects.values == 0) * ~visits.question.stops * missed)
        for some, block in unit_blocks(np.append(effects.solved, np.flatnonzero(self._converts)), len(variances)):
            variances[some] = self._solved_variances(some, block)
        if len(walked := effects.walked):
            of_visits = visits.variances(self._estimate._fit, self._options, self._began)[walked]
            of_chances = np.square(model.narrowed(self._estimate.stderr)[walked, 0])
            relative = of_visits / visits.values[walked] ** 2 + of_chances / effects.chances[walked] ** 2
            relative += bars.of_mean(visits.start, visits.values)[0] / conversions**2 + effects.walk_variances
            variances[walked] = effects.values[walked] ** 2 * relative
        return np.minimum(model.widened(np.sqrt(variances), missed), 0.5)

    def _solved_variances(self, states: np.ndarray, block: np.ndarray) -> np.ndarray:
        """What is kept is a ratio of two chances, so it errs by the difference of their relative errors."""
        visits, anchored, h = self._effects.visits, self._estimate._bars.start, self._effects.chances[:, None]
        columns, rows = (visits.inverse.solve(block, rtol=1e-6, transpose=flag) for flag in (False, True))
        stays, d, kept = columns[states].diagonal(), visits.values[:, None], 1 - self._effects.values[states]
        through = columns * (h[states, 0] / stays)  # the chance of converting by way of the state
        before = d - rows * (d[states, 0] / stays)  # the visits until it is reached
        question, samples = anchored.question, anchored.question.samples
        own = find_doubts(replace(anchored, values=np.hstack([h, through, h - through]))).own
        of_all, (of_through, of_others) = own[:, :1], np.split(own[:, 1:], 2, axis=1)
        shares = question.row_shares(anchored.anchor.chain)
        a, b = (samples.of_rows(x) * (1 if shares is None else shares[:, None]) for x in (before, kept * d))
        by_row = a * a * of_others + b * b * of_all - a * b * (of_all + of_others - of_through)
        by_start = visits.start @ np.square(h - through - kept * h) / max(self._began - 1, 1)
        variances = (np.maximum(by_row, 0).sum(axis=0) + by_start) / (visits.start @ h) ** 2
        if anchored.anchor.chain is question.observed:
            variances += np.square(self._effects.values - self._plugin.values)[states]
        return variances


def _solve(settled: Settled, converts: np.ndarray, start: np.ndarray, options: Options) -> ValueEstimate:
    model = replace(settled.model, question=replace(settled.model.question, starts=start))
    rewards = 1.0 * converts[:, None]
    if options.shift != "none":  # the chain must suit the visits too
        rewards = np.hstack([rewards, arbitrary_rewards(model.question)[:, :3]])
    return solved_values(paying(model, rewards), options, settled.opened, _PRIORS)
