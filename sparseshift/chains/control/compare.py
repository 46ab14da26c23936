"""The difference of two policies' values, from the noise that they share."""

import warnings
from typing import Any

import numpy as np

from sparseshift.chains.arguments import proportions, read_policy
from sparseshift.chains.control.estimate import PolicyEstimate
from sparseshift.chains.control.influence import (
    Influence,
    variance_by_episode,
    variance_of_difference,
    variance_of_habits,
    variance_of_starts,
)
from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.model import build_model
from sparseshift.chains.starts import Starts, StartValue
from sparseshift.chains.values import evaluate
from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import positions_of
from sparseshift.errors import option
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running


def compare_policies(
    counts: TransitionCounts,
    first: Any,
    second: Any = None,
    *,
    gamma: float,
    start: Any = None,
    rewards: Any = None,
    absorbing: Any = None,
    level: float = 0.95,
    **options: Any,
) -> StartValue:
    """Estimate how much more one policy earns than another, with a confidence interval.

    Both values come from the same samples, so most of their errors cancel, and the interval is much narrower than
    two separate ones suggest. The policies must not have been chosen by looking at this log; for one that
    `improve_policy` learned from it, use that result's ``gain``.

    Parameters
    ----------
    counts : TransitionCounts with actions
    first, second : policy, or None
        In any form that `estimate_values` takes, or a result of `improve_policy`. ``None`` is the logging policy.
    gamma : float
    start : label, list of labels, mapping from labels to weights, or (n,) array of weights
        By default the log's own starts or, if it does not know them, its states as often as it visited them.
    rewards, absorbing, **options
        Those of `estimate_values`.
    level : float
        The share of such intervals that should hold the true difference.

    Examples
    --------
    >>> from sparseshift import count_transitions
    >>> log = count_transitions(
    ...     ["cart"] * 4, ["paid", "left"] * 2, action=["wait", "wait", "remind", "remind"],
    ...     reward=[1, 0] * 2, terminated=[True] * 4, weight=[200, 800, 300, 700],
    ... )
    >>> gap = compare_policies(log, {"cart": "remind"}, {"cart": "wait"}, gamma=1, start="cart", shift="none")
    >>> print(f"{gap.value:.2f}, from {gap.low:.2f} to {gap.high:.2f}")
    0.10, from 0.06 to 0.14
    """
    chosen = Options.from_keywords(options)
    if not isinstance(counts, TransitionCounts) or counts.actions is None:
        raise ValueError(f"comparing policies needs counts with actions; count the log with {option('action')}")
    if start is None and (counts.starts is None or not counts.starts.any()):
        start = counts.visits / counts.visits.sum()
    policies = [_by_label(each, counts) for each in (first, second)]
    with running(chosen):
        tables, counts = _on_common_actions(policies, counts)
        estimates = [evaluate(build_model(counts, rewards, gamma, None, absorbing, each), chosen) for each in tables]
        starts, (ours, theirs) = estimates[0]._starts(start), estimates
        difference = ours.values - theirs.values
        value = starts.weights @ difference
        if starts.unknown:
            value = ours.value_of(start).value - theirs.value_of(start).value
        variance, moved = _variance(ours, theirs, starts, [each is None for each in policies])
    # Each policy has a shift of its own, whose noise would not cancel. So the default compares their anchors.
    value, variance = (value - moved, variance) if chosen.shift == "adaptive" else (value, variance + moved**2)
    if start is None and counts.starts is not None:
        variance += variance_of_starts(counts.starts, difference)
    return StartValue.around(float(value), float(np.sqrt(variance)), level)


def _by_label(policy: Any, counts: TransitionCounts) -> Any:
    """A learned policy as a table for these counts, which may have other states than the log it came from."""
    if not isinstance(policy, PolicyEstimate):
        return policy
    if policy.schedule is not None:
        raise ValueError("a policy with a horizon changes from step to step; use its value_of or its gain")
    if policy._problem.log is counts:
        warnings.warn(
            "this policy was learned from the same log, which flatters it; use its gain(), or compare on a new log",
            stacklevel=4,
        )
    if np.array_equal(policy.states, counts.states) and np.array_equal(policy.actions, np.asarray(counts.actions)):
        return policy.policy
    actions, rows = policy.actions.tolist(), policy.policy.tolist()
    return {
        state: dict(zip(actions, row, strict=True)) for state, row in zip(policy.states.tolist(), rows, strict=True)
    }


def _on_common_actions(policies: list[Any], counts: TransitionCounts) -> tuple[list[np.ndarray], TransitionCounts]:
    """(n, a) tables, and the counts with every action that either policy takes."""
    read = [None if each is None else read_policy(each, counts) for each in policies]
    for _, log in filter(None, read):
        counts = counts.with_actions(log.actions)
    tables = []
    for each in read:
        table = counts.row_totals.reshape(len(counts.states), -1)
        if each is not None:
            table[:] = 0
            table[:, positions_of(each[1].actions, np.asarray(counts.actions), "action")] = each[0]
        tables.append(proportions(table))
    return tables, counts


def _variance(ours: ValueEstimate, theirs: ValueEstimate, starts: Starts, logging: list[bool]) -> tuple[float, float]:
    """That of the anchors' difference, and how far the estimates' difference is from it."""
    model = ours._model
    question, samples = model.question, model.question.samples
    (first, moved), (second, other_moved) = (_influence(each, starts) for each in (ours, theirs))
    terms = [
        (each.values, model.widened((sign * part.occupancy * samples.inverse_totals).reshape(samples.size, -1)).ravel())
        for each, part, sign in ((ours, first, 1), (theirs, second, -1))
    ]
    by_episode = variance_by_episode(model.log, question, model.widened(samples.terminal, False), terms)
    variance = max(variance_of_difference(question, first, second), by_episode)
    if sum(logging) == 1:
        logger, paid = first if logging[0] else second, model.pair_rewards
        variance += variance_of_habits(question, logger, None if paid is None else model.narrowed(paid).ravel())
    return variance, moved - other_moved


def _influence(estimate: ValueEstimate, starts: Starts) -> tuple[Influence, float]:
    """Also how far the start value is from the anchor's."""
    bars, weights = estimate._bars, estimate._outside.folded(starts)[0]
    question, unit, values = bars.start.question, bars.problem.units.item(), bars.start.values[:, 0]
    shares = np.where(
        question.samples.unsampled, *map(np.asarray, (question.shares, question.row_shares(bars.start.anchor.chain)))
    )
    occupancy = question.samples.of_rows(bars.occupancy(weights)) * shares
    return Influence.of(unit * values, occupancy, bars.doubts, unit), unit * weights @ (bars.values[:, 0] - values)
