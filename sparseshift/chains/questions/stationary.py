"""Where a chain settles: the share of time that it spends in each state, in the long run."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from sparseshift.chains.anchor import Anchor
from sparseshift.chains.episodes import EpisodeBars
from sparseshift.chains.error_bars import ErrorBars
from sparseshift.chains.fit import Anchored
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model, _given_rewards, build_model
from sparseshift.chains.questions.answer import Answer
from sparseshift.chains.questions.asking import (
    chain_of,
    holding,
    noted,
    paying,
    read_chain,
    read_options,
    read_start,
    with_gaps,
)
from sparseshift.chains.questions.classes import Classes
from sparseshift.chains.questions.flows import (
    anchor_of,
    episode_variances,
    fit_for_flows,
    flow_variances,
    unnamed_error,
    unseen_variances,
)
from sparseshift.chains.questions.long_run import LongRun
from sparseshift.chains.starts import StartValue
from sparseshift.counts import TransitionCounts
from sparseshift.errors import name_some, option
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts import Report
from sparseshift.shifts.problem import Fit
from sparseshift.shifts.solve import running

_STAND_IN_GAMMA = 0.99


def estimate_stationary(
    counts: Any,
    start: Any = None,
    *,
    ends: Any = None,
    absorbing: Any = None,
    policy: Any = None,
    positions: Any = None,
    impossible: Any = None,
    **options: Any,
) -> "Stationary":
    """Estimate the share of steps that the chain spends in each state, in the long run.

    The chain may be periodic, and states that it leaves for good get 0.

    Parameters
    ----------
    counts, ends, absorbing, policy, positions, impossible, **options
        As in `estimate_values`. The shift is "adaptive" or "none".
    start : label, list of labels, mapping from labels to weights, or (n,) array of weights
        Needed if there are several closed classes, to weigh them. If episodes end, the next one begins here; by
        default, as the log's did.

    Examples
    --------
    >>> shares = estimate_stationary([[90, 10], [30, 70]], rng=0)
    >>> shares.plugin, round(shares.mean([0, 100]).value)
    (array([0.75, 0.25]), 25)
    """
    chosen = read_options(options)
    with running(chosen):
        model = read_chain(counts, ends, absorbing, policy, positions, impossible, _STAND_IN_GAMMA)
        weights, question = read_start(model, start), holding(model.question)
        classes = Classes.of(question, question.observed)
        if classes.count:
            fit = fit_for_flows(model, chosen, None)
        else:  # every episode ends, and a discount would hide the states that hold it for long
            fit = fit_for_flows(replace(model, question=replace(question, settled=True)), chosen, weights)
        anywhere = question.samples.visits / question.samples.visits.sum()
        plugin = LongRun(question, question.observed, classes, anywhere if weights is None else weights, chosen)
        run = plugin if chosen.shift == "none" else _under(plugin, chain_of(fit), anchor_of(fit, model.question))
        findings = _findings(run, model, start is not None, weights is not None)
        values, unshifted = model.widened(run.shares), model.widened(plugin.shares).copy()
        report = with_gaps(_solver_report(fit, plugin), model)
        for note, details in findings:
            report = noted(report, note, **details)
        log = counts if isinstance(counts, TransitionCounts) else model.log
        return Stationary(model, chosen, values, unshifted, report, run, plugin, fit, log, (positions, impossible))


@dataclass(eq=False, repr=False)
class Stationary(Answer):
    """The result of `estimate_stationary`. Its `values` add up to 1."""

    bounds = (0.0, 1.0)
    _run: LongRun
    _plugin: LongRun
    _fit: Fit
    _log: TransitionCounts | None
    _known: tuple[Any, Any]  # the positions and the impossible moves, as they were given

    def mean(self, rewards: Any = None, level: float = 0.95) -> StartValue:
        """The average reward a step, with a confidence interval. `rewards` are as in `estimate_values`."""
        with running(self._options):
            model, about = self._paying(rewards), self._about
            question = replace(model.question, gamma=1.0)
            paid, final = question.right_hand_side(question.observed), question.samples.terminal[:, None]
            earned = np.where(final, 0, paid) + question.mix(question.observed.expected(paid * final))
            value = self._run.shares @ earned
            variance = np.square(value - about.shares @ earned)
            for k, (flow, values) in enumerate(zip(about.flows, about.sensitivities(earned), strict=True)):
                asked = (
                    replace(self._model.question, gamma=1.0) if k else question
                )  # rewards on the way to a class do not last
                start = Anchored(asked, self._anchor, about.inverse, np.where(final, paid, values))
                variance += _variance(
                    replace(model, question=asked), ErrorBars(start, start.values, self._fit.problem), flow
                )
        if model.rewards is None or model.rewards.ndim == 1:
            return StartValue.around(value.item(), np.sqrt(variance).item(), level)
        return StartValue.around(value, np.sqrt(variance), level)

    def _errors(self) -> np.ndarray:
        about, question = self._about, self._run.question
        flow = np.maximum(about.shares, self._run.shares)  # as for occupancy
        flows, model = [flow, *about.flows[1:]], replace(self._model, question=replace(self._model.question, gamma=1.0))
        by_step = flow_variances(self._fit, model.question, self._anchor, flows, about.response)
        variances = np.maximum(by_step, episode_variances(model, self._anchor, flows, about.response))
        variances += unseen_variances(question, self._anchor, flow) + np.square(self._run.shares - about.shares)
        return np.minimum(self._model.widened(np.sqrt(variances), unnamed_error(question, about.shares)), 0.5)

    @cached_property
    def _anchor(self) -> Anchor:
        return anchor_of(self._fit, self._model.question)

    @cached_property
    def _about(self) -> LongRun:
        """The anchor's."""
        if self._anchor.chain is self._run.chain:
            return self._run
        if self._anchor.opening.any() or self._model.question.samples.unsampled.any():
            return _under(self._plugin, self._anchor.chain, self._anchor)
        return self._plugin

    def _paying(self, rewards: Any) -> Model:
        model, samples = self._model, self._model.question.samples
        if self._log is None:  # the counts came as a matrix
            if rewards is None:
                raise ValueError("there are no rewards: pass them, or count the log with reward=")
            given = _given_rewards(rewards, model.states, None)
            return replace(paying(model, model.narrowed(given).reshape(samples.size, -1)), rewards=given)
        absorbing = model.widened(samples.absorbing, False)
        log = model.pairs or self._log
        return build_model(log, rewards, _STAND_IN_GAMMA, None, absorbing, model.policy, *self._known)


def _under(plugin: LongRun, chain: FittedChain, anchor: Anchor) -> LongRun:
    """Priors lend within closed classes, so only the anchor, other actions or neighbours can change those."""
    question = plugin.question
    added = anchor.opening.any() or question.samples.unsampled.any() or question.shares is not None
    classes = plugin.classes if not added and question.samples.lattice is None else Classes.of(question, chain)
    return LongRun(question, chain, classes, plugin.start, plugin.options, plugin)


def _findings(run: LongRun, model: Model, start_given: bool, start_known: bool) -> list[tuple[str, dict[str, Any]]]:
    """Notes with their details. What depends on a start that is not known is an error."""
    classes, states = run.classes, model.narrowed(model.states)
    if run.renews:
        if not start_known:
            raise ValueError(
                f"episodes end, so the shares depend on where the next one begins; name that with {option('start')}"
            )
        return [("episodes end, so each is followed by a new one from the start", {})]
    if classes.count == 1 and (classes.labels == 0).all():
        return []
    order = np.argsort(classes.labels, kind="stable")
    transient, *closed = np.split(states[order], np.searchsorted(classes.labels[order], np.arange(classes.count)))
    findings: list[tuple[str, dict[str, Any]]] = []
    if classes.count > 1:
        named = "; ".join(name_some(each, 4) for each in closed[:4]) + ("; and more" if len(closed) > 4 else "")
        found = f"the chain has {classes.count:,} closed classes, which it never leaves ({named})"
        if not start_given:
            raise ValueError(f"{found}, so the shares depend on where it begins; name that with {option('start')}")
        facts = {"closed_classes": [each.tolist() for each in closed], "class_weights": run.weights.tolist()}
        findings.append((f"{found}; each is weighed by the chance of settling there from the start", facts))
    if len(transient):
        note = f"the chain leaves states {name_some(transient)} for good, so their shares are 0"
        findings.append((note, {"transient_states": transient.tolist()}))
    return findings


def _solver_report(fit: Fit, plugin: LongRun) -> Report:
    log = (plugin.inverse if plugin.renews else plugin.leaking).log
    return replace(fit.problem.report(fit), **asdict(log), residual=plugin.residual)


def _variance(model: Model, bars: ErrorBars, flow: np.ndarray) -> np.ndarray:
    """(k,) Of the flow's strays times the values: by step, or by episode if that is more."""
    by_step, episodes = bars.of_mean(flow, flow), EpisodeBars.of(model, bars, model.widened(bars.values))
    return by_step if episodes is None else np.maximum(by_step, episodes.of_mean(flow))
