"""From the arguments of `estimate_values` to a question, and from its answer back to the user's states."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.arguments import (
    is_crosstab,
    proportions,
    read_absorbing,
    read_crosstab,
    read_policy,
    read_rewards,
)
from sparseshift.chains.impossible import Impossible
from sparseshift.chains.lattice import read_positions
from sparseshift.chains.preparing import declaring, entering, restricted
from sparseshift.chains.question import Question
from sparseshift.chains.samples import Samples
from sparseshift.counts import TransitionCounts
from sparseshift.errors import IN_FLAGS, name_some, option
from sparseshift.inputs import real_number
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.partition import Partition


@dataclass(frozen=True, eq=False)
class Model:
    """What is evaluated. The question is about the states that the log uses; all else here is for every state.

    Attributes
    ----------
    partition : Partition
    labels : (n,) ndarray or None
    visits : (n,) ndarray
    used : ndarray or None
        The positions of the question's states, unless it has all.
    rewards : (n,) or (n, k) ndarray or None
        Each state's given reward under the policy.
    log : TransitionCounts or None
        The counts whose rows are the question's.
    pairs : TransitionCounts or None
        The counts by state and action, if the log has actions.
    policy, pair_rewards : (n, a) ndarray or None
        Those that were given.
    """

    question: Question
    partition: Partition
    labels: np.ndarray | None
    visits: np.ndarray
    used: np.ndarray | None
    rewards: np.ndarray | None
    log: TransitionCounts | None
    pairs: TransitionCounts | None = None
    policy: np.ndarray | None = None
    pair_rewards: np.ndarray | None = None

    @property
    def states(self) -> np.ndarray:
        return self.partition.first + np.arange(len(self.visits)) if self.labels is None else self.labels

    @property
    def used_labels(self) -> np.ndarray | None:
        return self.labels if self.used is None else self.states[self.used]

    def narrowed(self, by_state: np.ndarray) -> np.ndarray:
        """The entries of the question's states."""
        return by_state if self.used is None else by_state[self.used]

    def widened(self, by_used: np.ndarray, elsewhere: Any = 0) -> np.ndarray:
        """An entry for every state."""
        if self.used is None:
            return by_used
        by_state = np.empty((len(self.visits), *by_used.shape[1:]), by_used.dtype)
        by_state[:] = elsewhere
        by_state[self.used] = by_used
        return by_state


def build_model(
    counts: Any,
    rewards: Any,
    gamma: float,
    ends: Any,
    absorbing: Any,
    policy: Any,
    positions: Any = None,
    impossible: Any = None,
) -> Model:
    """Check the arguments of `estimate_values`, and put them in the order of the states."""
    gamma = real_number(gamma, "gamma", 0, 1)
    if is_crosstab(counts):
        counts, ends = read_crosstab(counts, ends), None
    log = counts if isinstance(counts, TransitionCounts) else None
    if policy is not None:
        if log is None or log.actions is None:
            raise ValueError("policy= needs counts with actions: make them with count_transitions(..., action=...)")
        policy, log = read_policy(policy, log)
    pairs = log if log is not None and log.actions is not None else None
    unlabelled = Samples.read(counts, ends) if log is None else None
    states = counts.states if unlabelled is None else np.arange(unlabelled.size)

    pair_rewards = None
    if rewards is not None:
        rewards = _given_rewards(rewards, states, log)
        if pairs is not None and rewards.ndim == 2:
            pair_rewards = rewards
            shares = proportions(pairs.row_totals.reshape(len(states), -1)) if policy is None else policy
            rewards = (shares * rewards).sum(axis=1)
    elif log is None or log.rewards is None:
        raise ValueError(
            "there are no rewards: pass rewards=, or count the log with count_transitions(..., reward=...)"
        )
    # The logging policy's choice of action is part of each state's noise, and so are rewards that vary with it.
    noisy = rewards is None or (pair_rewards is not None and policy is None and not rewards[counts.terminal].any())
    if log is not None:
        if rewards is not None:
            log = log.with_rewards(pair_rewards.ravel() if noisy and pair_rewards is not None else None)
        log = log.without_actions() if policy is None else log
    mask = None if absorbing is None else read_absorbing(absorbing, states)
    samples = unlabelled or Samples.read(log, ends)
    if (lattice := read_positions(positions, states)) is not None:
        samples = replace(samples, lattice=lattice)
    if impossible is not None:
        endings = None if log is None else log.endings
        samples = replace(samples, impossible=Impossible.read(impossible, states, samples.counts, endings))
    model = model_of(samples, gamma, log, rewards, mask)
    question = model.question
    if policy is not None or noisy:
        shares = None if policy is None else model.narrowed(policy).ravel()
        question = replace(question, shares=shares, rewards=None if noisy else question.rewards)
    return checked(replace(model, question=question, pairs=pairs, policy=policy, pair_rewards=pair_rewards))


def model_of(
    samples: Samples,
    gamma: float,
    log: TransitionCounts | None,
    rewards: np.ndarray | None,
    absorbing: np.ndarray | None,
) -> Model:
    """From arguments that are in the order of this process's states."""
    partition, visits = samples.partition, samples.visits
    if rewards is not None and log is not None and partition.any(rewards[samples.terminal]):
        samples = entering(samples, _endings(log, rewards, samples.terminal), samples.terminal)
    if absorbing is not None:
        samples = declaring(
            samples, absorbing, partition.first + np.arange(samples.size) if log is None else log.states
        )
    # With positions, even a state that the log never names has neighbours to borrow from; and it may be bound.
    samples, used = restricted(samples) if samples.lattice is None and samples.impossible is None else (samples, None)
    narrow = slice(None) if used is None else used
    block = None if rewards is None else as_block(rewards[narrow])
    question = Question(samples, gamma, None, block, None if log is None or log.starts is None else log.starts[narrow])
    return Model(question, partition, None if log is None else log.states, visits, used, rewards, log)


def checked(model: Model) -> Model:
    """The model, unless some value is infinite."""
    question, partition = model.question, model.question.samples.partition
    if partition.any(forever := question.stops & question.samples.absorbing):
        paid = forever & question.right_hand_side(question.observed).any(axis=1)
        if names := partition.name_some(model.narrowed(model.states)[paid]):
            raise ValueError(
                f"with gamma = 1, absorbing states {names} are trapped with a reward other "
                "than 0, so their values are infinite; use gamma < 1, or record their endings with ends="
            )
    return model


def describe_gaps(model: Model) -> tuple[str, dict[str, Any]]:
    """A sentence on what the samples leave open, or an empty one, and the same facts in full."""
    question, samples = model.question, model.question.samples
    if model.used is None and not model.partition.any(samples.unsampled.any() and question.mix(samples.unsampled)):
        return "", {}
    known = model.widened(samples.terminal | samples.absorbing, False)
    unseen = model.states[(model.visits == 0) & ~known]
    names = model.partition.name_some(unseen)
    sentences = [f"no sample leaves states {names}"] if names else []
    facts: dict[str, Any] = {"unsampled_states": unseen.tolist()}
    if question.shares is not None and model.pairs is not None and model.pairs.actions is not None:
        rows = np.flatnonzero(samples.unsampled & (question.shares > 0) & samples.of_rows(samples.visits > 0))
        state, action = np.divmod(rows, samples.actions)
        pairs = list(
            zip(model.narrowed(model.states)[state].tolist(), model.pairs.actions[action].tolist(), strict=True)
        )
        facts["unlogged_actions"] = [[*pair, p] for pair, p in zip(pairs, question.shares[rows].tolist(), strict=True)]
        if pairs:
            sentences.append(
                f"the policy puts up to {question.mix(samples.unsampled)[state].max():.3g} of a state's probability on "
                f"actions never logged there: (state, action) {name_some(pairs)}"
            )
    endings = "ends=" if model.log is None and not IN_FLAGS.get() else option("terminated")
    remedy = f" Mark final states with {endings} or {option('absorbing')}." if names else ""
    like = "the average sample" if samples.lattice is None else "their neighbours', or else like the average sample"
    return "; ".join([*sentences, f"such steps continue like {like}.{remedy}"]), facts


def _given_rewards(rewards: Any, states: np.ndarray, log: TransitionCounts | None) -> np.ndarray:
    table = read_rewards(np.full(len(states), rewards) if np.isscalar(rewards) else rewards, states, log)
    return table if log is None else by_step(table, log.terminal, Partition(len(table)))


def by_step(rewards: np.ndarray, terminal: np.ndarray, partition: Partition) -> np.ndarray:
    """A column with one reward for all states is a reward a step, and a terminal state takes none. In place."""
    if partition.any(terminal):
        most, least = rewards.max(axis=0, initial=-np.inf), rewards.min(axis=0, initial=np.inf)
        rewards[terminal] *= partition.max(most) != partition.min(least)
    return rewards


def _endings(log: TransitionCounts, rewards: np.ndarray, terminal: np.ndarray) -> sp.csr_array:
    if log.endings is None:
        paid = terminal & as_block(rewards).any(axis=1)
        raise ValueError(
            f"rewards pays the terminal states {name_some(log.states[paid])}, but these counts do not say "
            "which ending entered which state; count the log again, or give those states the reward 0"
        )
    return log.endings
