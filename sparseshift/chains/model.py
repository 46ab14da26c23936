"""From the arguments of `estimate_values` to a system and its right-hand side."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparseshift.chains.arguments import (
    is_crosstab,
    proportions,
    read_absorbing,
    read_crosstab,
    read_policy,
    read_rewards,
)
from sparseshift.counts import LoggedRewards, TransitionCounts
from sparseshift.errors import name_some
from sparseshift.systems.markov import MarkovSystem, Samples


@dataclass(frozen=True, eq=False)
class Model:
    """What is evaluated.

    Attributes
    ----------
    rewards : (n,) or (n, k) ndarray
        Each state's expected reward under the policy.
    actions : (a,) ndarray or None
        The labels of the log's actions. The rest is ``None`` without them.
    pairs : Samples or None
        The samples of each state and action, even if the system pools them.
    pair_rewards, policy : (n, a) ndarray or None
    """

    system: MarkovSystem
    rewards: np.ndarray
    actions: np.ndarray | None = None
    pairs: Samples | None = None
    pair_rewards: np.ndarray | None = None
    policy: np.ndarray | None = None


def build_model(counts: Any, rewards: Any, gamma: float, ends: Any, absorbing: Any, policy: Any) -> Model:
    """Check the arguments of `estimate_values`, and put them in the order of the states."""
    if is_crosstab(counts):
        counts, ends = read_crosstab(counts, ends), None
    labelled = counts if isinstance(counts, TransitionCounts) else None
    if policy is not None:
        if labelled is None or labelled.actions is None:
            raise ValueError("policy= needs counts with actions: make them with count_transitions(..., action=...)")
        policy, labelled = read_policy(policy, labelled)
    samples = pairs = Samples.read(labelled or counts, ends)
    states = np.arange(samples.counts.shape[1]) if labelled is None else labelled.states
    if rewards is not None:
        rewards, samples = read_rewards(rewards, states, labelled), replace(samples, logged=None)
    elif samples.logged is None:
        raise ValueError(
            "there are no rewards: pass rewards=, or count the log with count_transitions(..., reward=...)"
        )
    actions, shares = None if labelled is None else labelled.actions, None if policy is None else policy.ravel()
    if labelled is not None and actions is not None and policy is None:
        # The logging policy, whose choice of action is part of each state's noise.
        samples = Samples.read(_with_rewards(labelled, rewards).without_actions())
        policy = proportions(pairs.totals.reshape(len(states), -1))
    traps = None if absorbing is None else read_absorbing(absorbing, states)
    system = MarkovSystem.from_samples(samples, gamma, labelled, shares, traps)

    if rewards is None:
        assert system.rhs is not None
        by_state, by_pair = system.rhs[:, 0], pairs.mean_rewards.reshape(len(states), -1)
    else:
        rewards[system.terminal] = 0
        by_pair = rewards.reshape(len(states), -1)
        by_state = rewards if actions is None or rewards.ndim == 1 else (policy * rewards).sum(axis=1)
    _require_finite_traps(system, by_state)
    return Model(system, by_state) if actions is None else Model(system, by_state, actions, pairs, by_pair, policy)


def describe_gaps(model: Model) -> tuple[str, dict[str, Any]]:
    """A sentence on what the samples leave open, or an empty one, and the same facts in full."""
    system = model.system
    if system.samples.inverse_totals.all() or not system.unsampled.any():
        return "", {}
    unseen = system.states[(system.unsampled > 0) & (system.visits == 0)]
    sentences = [f"no sample leaves states {name_some(unseen)}"] if len(unseen) else []
    facts: dict[str, Any] = {"unsampled_states": unseen.tolist()}
    if system.shares is not None and model.actions is not None and model.policy is not None:
        open_pairs = (model.policy > 0) & (system.samples.totals.reshape(model.policy.shape) == 0)
        state, action = np.nonzero(open_pairs & ((system.unsampled > 0) & (system.visits > 0))[:, None])
        pairs = list(zip(system.states[state].tolist(), model.actions[action].tolist(), strict=True))
        mass = model.policy[state, action]
        facts["unlogged_actions"] = [[*pair, share] for pair, share in zip(pairs, mass.tolist(), strict=True)]
        if pairs:
            sentences.append(
                f"the policy puts up to {system.unsampled[state].max():.3g} of a state's probability on actions never "
                f"logged there: (state, action) {name_some(pairs)}"
            )
    marks = "ends= or absorbing=" if system.labels is None else "terminated= or absorbing="
    remedy = f" Mark final states with {marks}." if len(unseen) else ""
    return "; ".join([*sentences, f"such steps continue like the average sample.{remedy}"]), facts


def _with_rewards(counts: TransitionCounts, rewards: np.ndarray | None) -> TransitionCounts:
    """The counts as if these rewards had been logged, where they vary with the action and so are noisy."""
    if rewards is None:
        return counts
    if rewards.ndim == 1:
        return replace(counts, rewards=None)
    by_row = rewards.ravel()
    means = np.repeat(by_row, np.diff(counts.counts.indptr))
    return replace(counts, rewards=LoggedRewards(means, by_row * (counts.ends > 0), np.zeros(len(by_row))))


def _require_finite_traps(system: MarkovSystem, rewards: np.ndarray) -> None:
    if system.gamma == 1 and system.absorbing.any():
        forever = system.absorbing & (np.diff(system.transitions.indptr) == 0) & (system.mix(system.ends) == 0)
        if (paid := forever & rewards.reshape(system.size, -1).any(axis=1)).any():
            raise ValueError(
                f"with gamma = 1, absorbing states {name_some(system.states[paid])} are trapped with a reward other "
                "than 0, so their values are infinite; use gamma < 1, or record their endings with ends="
            )
