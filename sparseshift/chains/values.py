"""The main job."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.model import Model, build_model, describe_gaps
from sparseshift.chains.shifting import ChainShift
from sparseshift.chains.system import MarkovSystem
from sparseshift.chains.warm_start import Tuning, carried_over
from sparseshift.errors import UnsampledWarning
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
    positions: Any = None,
    impossible: Any = None,
    horizon: int | None = None,
    warm_start: ValueEstimate | None = None,
    comm: Any = None,
    **options: Any,
) -> ValueEstimate:
    """Estimate the values (I - γP)⁻¹r of a Markov chain from sampled transitions.

    Parameters
    ----------
    counts : (n, n) sparse or dense array, or TransitionCounts
        How often each transition was seen.
    rewards : number, (n,) array, mapping from labels, or None
        The reward for leaving each state, or for ending in a terminal one; ``None`` takes the log's own, with their
        noise. Shape (n, k) evaluates k reward functions on one chain or, if the log has actions, gives a reward for
        each state and action. One number for all states is a reward for each step.
    gamma : float
        The discount, from 0 to 1. At 1, every state must be able to reach an ending.
    ends : (n,) array, optional
        How many transitions out of each state ended the episode.
    absorbing : sequence of labels, optional
        States known to be true traps. The log must not leave them, and without any sample they stay put.
    policy : (n, a) array, data frame, mapping or callable, optional
        The probability of each action in each state, for a policy other than the one that made the log.
    positions : (n, d) array or data frame, Grid, or True, optional
        Where each state lies, so that the adaptive shift lets rows borrow the moves of their neighbours. ``True`` takes
        the labels, which are numbers or tuples. An axis of text holds categories, which borrow nothing from each other.
    impossible : "unseen", list of (state, next state) pairs, or (n, n) boolean or sparse mask, optional
        Moves that cannot happen, to which the shift then lends nothing. "unseen" is every move that the log lacks.
    horizon : int, optional
        Count only so many steps. `gamma` may then be 1 on any chain.
    warm_start : ValueEstimate, optional
        The result for an earlier part of the same log. It saves work: solves start from its values and, from
        10,000 states up, the adaptive shift keeps its steps until the log has grown by a quarter.
    comm : mpi4py communicator, optional
        Split the chain over its ranks, which all make this call. Each passes an (m, n) block of consecutive rows with
        their rewards, or the counts of any share of the log, and gets the results of the `states` that it owns.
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
    if comm is not None:
        from sparseshift.chains.split_estimate import estimate_on_ranks

        arguments = counts, rewards, gamma, ends, absorbing
        unshared = {"policy": policy, "positions": positions, "impossible": impossible, "horizon": horizon}
        return estimate_on_ranks(evaluate, comm, arguments, options, **unshared, warm_start=warm_start)
    chosen = Options.from_keywords(options)
    if not isinstance(warm_start, ValueEstimate | None):
        raise TypeError(f"warm_start must be an earlier result of estimate_values; got {type(warm_start).__name__}")
    with running(chosen):
        model_at = partial(
            build_model,
            counts,
            rewards,
            ends=ends,
            absorbing=absorbing,
            policy=policy,
            positions=positions,
            impossible=impossible,
        )
        if horizon is None:
            return evaluate(model_at(gamma), chosen, warm_start)
        from sparseshift.chains.questions.horizon import evaluate_to_horizon

        return evaluate_to_horizon(model_at, gamma, horizon, chosen)


def evaluate(model: Model, options: Options, earlier: ValueEstimate | None = None) -> ValueEstimate:
    """Solve a model's question as it was observed, and then shifted."""
    question = model.question
    system, guess, tuning = MarkovSystem.asking(question, model.used_labels), None, None
    if earlier is not None:
        guess = carried_over(earlier.plugin, earlier.states, model)
        if earlier._tuning is not None and earlier._tuning.suits(question):
            tuning, system.earlier_steps = earlier._tuning, earlier._tuning.steps
    fit = FITS[options.shift](Problem(system, question.right_hand_side(question.observed), options, guess))
    solution = solution_of(fit, (-1,) if model.rewards is None else (-1, *model.rewards.shape[1:]))
    if tuning is None and isinstance(fit, ChainShift):
        tuning = Tuning.of(fit.details["steps"][0], question)
    gaps, facts = describe_gaps(model)
    if gaps:
        warnings.warn(gaps, UnsampledWarning, stacklevel=3)
        report = solution.report
        solution = replace(
            solution, report=replace(report, notes=[*report.notes, gaps], details=report.details | facts)
        )
    return ValueEstimate(model, fit, solution, tuning)
