"""From the arguments of `estimate_values` to a system and its right-hand side."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import positions_of
from sparseshift.errors import name_some
from sparseshift.inputs import real_array, right_hand_sides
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
    labelled = counts if isinstance(counts, TransitionCounts) else None
    actions = None if labelled is None else labelled.actions
    if policy is not None and actions is None:
        raise ValueError("policy= needs counts with actions: make them with count_transitions(..., action=...)")
    samples = pairs = Samples.read(counts, ends)
    if rewards is None and samples.logged is None:
        raise ValueError(
            "there are no rewards: pass rewards=, or count the log with count_transitions(..., reward=...)"
        )
    size = samples.counts.shape[1]
    states = None if labelled is None else labelled.states
    shares = None
    if labelled is not None and actions is not None:
        totals = pairs.totals.reshape(size, -1)
        if policy is None:  # the logging policy, whose choice of action is part of each state's noise
            samples, policy = Samples.read(labelled.without_actions()), _proportions(totals)
        else:
            policy = _checked_policy(policy, labelled, totals)
            shares = policy.ravel()
    if rewards is not None and samples.logged is not None:
        samples = replace(samples, logged=None)
    system = MarkovSystem.from_samples(samples, gamma, labelled, shares, _named(absorbing, states, size))

    if rewards is None:
        assert system.rhs is not None
        by_state, by_pair = system.rhs[:, 0], pairs.mean_rewards.reshape(size, -1)
    else:
        by_state = _checked_rewards(rewards, system)
        by_pair = by_state.reshape(size, -1)
        if actions is not None and by_state.ndim == 2:
            if by_state.shape != policy.shape:
                raise ValueError(f"with actions, rewards has shape {(size,)} or {policy.shape}; got {by_state.shape}")
            by_state = (policy * by_pair).sum(axis=1)
        by_state[system.terminal] = 0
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
    remedy = "such steps continue like the average sample. Mark final states with terminated=, ends= or absorbing=."
    return "; ".join([*sentences, remedy]), facts


def _proportions(weights: np.ndarray) -> np.ndarray:
    """Rows scaled to add up to 1; an empty one is uniform."""
    sums = weights.sum(axis=1, keepdims=True)
    return np.where(sums > 0, weights / np.where(sums > 0, sums, 1), 1 / weights.shape[1])


def _checked_policy(policy: Any, counts: TransitionCounts, totals: np.ndarray) -> np.ndarray:
    assert counts.actions is not None
    if hasattr(policy, "columns"):  # a data frame says which row and column is which
        policy = _by_label(policy.to_numpy(), policy.index, counts.states, "policy", "state")[
            :, _by_label(np.arange(policy.shape[1]), policy.columns, counts.actions, "policy", "action")
        ]
    table = real_array(policy, "policy", item="state", nonnegative=True)
    if table.shape != totals.shape:
        raise ValueError(
            f"policy must have shape {totals.shape}, for the counts' states and actions in order; got {table.shape}. "
            "If the log misses some, count it with n_states= or n_actions=."
        )
    sums = table.sum(axis=1)
    wrong = (np.abs(sums - 1) > 1e-5) & ((sums > 0) | totals.any(axis=1))
    if wrong.any():
        raise ValueError(
            f"each row of policy must sum to 1, but those of states {name_some(counts.states[wrong])} do not "
            f"(the first sums to {sums[wrong][0]:g})"
        )
    return _proportions(table)


def _checked_rewards(rewards: Any, system: MarkovSystem) -> np.ndarray:
    if isinstance(rewards, Mapping):
        rewards = _by_label(
            np.array(list(rewards.values())), list(rewards), system.states, "rewards", "state", system.terminal
        )
    elif hasattr(rewards, "iloc") and system.labels is not None:
        rewards = _by_label(rewards.to_numpy(), rewards.index, system.states, "rewards", "state", system.terminal)
    return right_hand_sides(rewards, "rewards", system.size, item="state")


def _by_label(
    values: np.ndarray, keys: Any, labels: np.ndarray, name: str, kind: str, optional: np.ndarray | None = None
) -> np.ndarray:
    """`values` in the order of `labels`. Keys that are no label are ignored; `optional` labels may have no key."""
    place = {key: position for position, key in enumerate(keys)}
    if len(place) < len(values):
        raise ValueError(f"{name} names some {kind} twice; keep one entry for each")
    found = np.array([place.get(label, -1) for label in labels.tolist()])
    missing = (found < 0) if optional is None else (found < 0) & ~optional
    if missing.any() or not place:
        raise ValueError(f"{name} has no entry for {kind}s {name_some(labels[missing])}; give one for each")
    return values[found]


def _named(absorbing: Any, states: np.ndarray | None, size: int) -> np.ndarray | None:
    """A mask from labels, or from a mask."""
    if absorbing is None:
        return None
    named = [absorbing] if np.isscalar(absorbing) else absorbing if hasattr(absorbing, "dtype") else list(absorbing)
    if len(named) == size and all(isinstance(each, bool | np.bool_) for each in named):
        return np.array(named, bool)
    mask = np.zeros(size, bool)
    if len(named):
        mask[positions_of(named, np.arange(size) if states is None else states, "absorbing state")] = True
    return mask


def _require_finite_traps(system: MarkovSystem, rewards: np.ndarray) -> None:
    if system.gamma == 1 and system.absorbing.any():
        forever = system.absorbing & (np.diff(system.transitions.indptr) == 0) & (system.mix(system.ends) == 0)
        if (paid := forever & rewards.reshape(system.size, -1).any(axis=1)).any():
            raise ValueError(
                f"with gamma = 1, absorbing states {name_some(system.states[paid])} are trapped with a reward other "
                "than 0, so their values are infinite; use gamma < 1, or record their endings with ends="
            )
