"""The main job."""

import warnings
from dataclasses import replace
from typing import Any

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.model import build_model, describe_gaps
from sparseshift.chains.warm_start import HeadStart
from sparseshift.errors import UnsampledWarning
from sparseshift.linalg.operators import as_block
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import Problem
from sparseshift.shifts.solve import FITS, running, solution_of


def estimate_values(
    counts: Any,
    rewards: Any = None,
    *,
    gamma: float,
    ends: Any = None,
    absorbing: Any = None,
    policy: Any = None,
    warm_start: ValueEstimate | None = None,
    **options: Any,
) -> ValueEstimate:
    """Estimate the values (I - γP)⁻¹r of a Markov chain from sampled transitions.

    Parameters
    ----------
    counts : (n, n) sparse or dense array, or TransitionCounts
        How often each transition was seen.
    rewards : (n,) array, mapping from labels, or None
        The reward for leaving each state; ``None`` takes the log's own, with their noise. Shape (n, k) evaluates k
        reward functions or, if the log has actions, gives a reward for each state and action.
    gamma : float
        The discount, from 0 to 1. At 1, every state must be able to reach an ending.
    ends : (n,) array, optional
        How many transitions out of each state ended the episode.
    absorbing : sequence of labels, optional
        States known to be true traps. Their samples are taken as they are, and without any they stay put.
    policy : (n, a) array or data frame, optional
        The probability of each action in each state, for a policy other than the one that made the log.
    warm_start : ValueEstimate, optional
        The result for an earlier part of the same log. It saves work: solves start from its values and, from
        10,000 states up, the adaptive shift keeps its steps until the log has grown by a quarter.
    **options
        Those of `solve`.

    Warns
    -----
    UnsampledWarning
        If some state, or some action that the policy takes, has no sample.

    Examples
    --------
    >>> estimate = estimate_values([[8, 2], [0, 0]], [1.0, 5.0], gamma=0.9, ends=[0, 10], rng=0)
    >>> estimate.plugin.round(3)
    array([6.786, 5.   ])
    """
    chosen = Options.from_keywords(options)
    if not isinstance(warm_start, ValueEstimate | None):
        raise TypeError(f"warm_start must be an earlier result of estimate_values; got {type(warm_start).__name__}")
    with running(chosen):
        model = build_model(counts, rewards, gamma, ends, absorbing, policy)
        guess, earlier, tuning = HeadStart() if warm_start is None else warm_start._head_start(model)
        problem = Problem(model.system, as_block(model.rewards), chosen, guess, earlier)
        fit = FITS[chosen.shift](problem)
        solution = solution_of(fit, model.rewards.shape)
    report = solution.report
    gaps, facts = describe_gaps(model)
    if gaps:
        warnings.warn(gaps, UnsampledWarning, stacklevel=2)
        report = replace(report, notes=[*report.notes, gaps], details=report.details | facts)
    return ValueEstimate(model, fit, solution, report, tuning)
