"""The arguments of `improve_policy`, checked and put in the order of the states and actions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from sparseshift.chains.arguments import read_absorbing
from sparseshift.chains.lattice import read_positions
from sparseshift.chains.model import _endings, _given_rewards
from sparseshift.chains.preparing import declaring, entering
from sparseshift.chains.priors.positions.lending import with_neighbours
from sparseshift.chains.sample_sizes import describe_shares
from sparseshift.chains.samples import Samples
from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import positions_of
from sparseshift.errors import TooLargeError, name_some, option
from sparseshift.inputs import real_array, real_number, sparse_matrix
from sparseshift.runtime.caching import cached_property

MOST_STEPS, MOST_DECISIONS = 10**6, 2**31
"""Limits on the horizon, and on the horizon times the states: the schedule holds an action for each."""

_ROUNDED, _SINGLE = 0.02, 1e-5  # how far from 1 probabilities may add up: when printed, and in single precision


@dataclass(frozen=True, eq=False)
class DecisionProblem:
    """What is known.

    Attributes
    ----------
    samples : Samples
        One row a pair. It has logged rewards unless they are given.
    states, actions : (n,) and (a,) ndarray
        The labels.
    rewards : (pairs,) ndarray or None
        The given ones.
    allowed : (pairs,) ndarray of bool
    exact : bool
        Whether the rows are probabilities, and so have no noise.
    log : TransitionCounts or None
        Where the samples came from, with its starts and episodes.
    """

    samples: Samples
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    allowed: np.ndarray
    gamma: float
    horizon: int | None
    exact: bool
    log: TransitionCounts | None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        return len(self.states), len(self.actions)

    def samples_of(self, part: TransitionCounts) -> Samples:
        """Those of a part of the log."""
        return replace(_samples_of(part, self.rewards, self.samples.terminal), lattice=self.samples.lattice)

    def placed(self, positions: Any) -> "DecisionProblem":
        """The problem with the argument ``positions=``."""
        lattice = read_positions(positions, self.states)
        return self if lattice is None else replace(self, samples=replace(self.samples, lattice=lattice))

    @property
    def informed(self) -> "DecisionProblem":
        """What policies are learned from: given positions, each pair borrows from the same action nearby."""
        return self if self.samples.lattice is None else self._with_neighbours

    @cached_property
    def _with_neighbours(self) -> "DecisionProblem":
        gamma = self.gamma if self.horizon is None else min(self.gamma, 1 - 1 / max(self.horizon, 2))
        return replace(self, samples=replace(with_neighbours(self.samples, gamma, self.rewards), lattice=None))


def read_problem(
    counts: Any, rewards: Any, gamma: float, allowed: Any, horizon: Any, ends: Any, absorbing: Any, shifted: bool
) -> DecisionProblem:
    gamma, log = real_number(gamma, "gamma", 0, 1), counts if isinstance(counts, TransitionCounts) else None
    if log is None:
        samples, exact = _read_matrix(counts, ends, shifted)
        labelled = TransitionCounts(
            np.arange(samples.size), np.arange(samples.actions), samples.counts, samples.ends, samples.terminal
        )
    elif ends is not None:
        raise ValueError("a TransitionCounts has its own ends; leave ends= out, and count with terminated=")
    else:
        labelled, exact = log, False
    if labelled.actions is None:
        raise ValueError(f"a policy needs counts with actions; count the log with {option('action')}")
    states, actions = labelled.states, labelled.actions
    if not (labelled.counts.nnz or labelled.ends.any()):
        raise ValueError("counts hold no transition at all; at least one state needs a sample")
    if rewards is not None:
        plain = log is None and isinstance(rewards, np.ndarray) and rewards.shape == (len(states), len(actions))
        table = _given_rewards(rewards, states, None if plain else labelled)
        rewards = table.ravel() if table.ndim == 2 else table.repeat(len(actions))
    elif labelled.rewards is None:
        raise ValueError(f"there are no rewards: pass {option('rewards')}, or count the log with {option('reward')}")
    if log is not None:
        samples = _samples_of(log, rewards, log.terminal)
    if not exact and (shares := describe_shares(samples)):
        if shifted:
            raise ValueError(
                f"counts look like probabilities: {shares}. For exact probabilities pass {option('shift', 'none')}; "
                "otherwise multiply each row by the number of samples behind it."
            )
        exact = True
    offers = np.ones(len(samples.ends), bool)
    if allowed is not None:
        offers = _read_allowed(allowed, states, actions, samples.visits).ravel()
    if absorbing is not None:
        samples = declaring(samples, read_absorbing(absorbing, states), states)
    steps = _read_horizon(horizon, len(states))
    return DecisionProblem(samples, states, actions, rewards, offers, gamma, steps, exact, log)


def _samples_of(log: TransitionCounts, rewards: np.ndarray | None, terminal: np.ndarray) -> Samples:
    """A terminal state's given reward is paid for ending there, so such endings become moves."""
    samples = replace(Samples.read(log), terminal=terminal)
    if rewards is None:
        return samples
    if (table := rewards.reshape(len(terminal), -1))[terminal].any():
        return entering(samples, _endings(log, table, terminal), terminal)
    return replace(samples, logged=None)


def _read_matrix(counts: Any, ends: Any, shifted: bool) -> tuple[Samples, bool]:
    """The samples, and whether they are probabilities. What a row of those lacks of 1 ends the episode."""
    if isinstance(counts, np.ndarray) and counts.ndim == 3:
        if counts.shape[0] != counts.shape[2]:
            raise ValueError(f"counts with three axes must have shape (states, actions, states); got {counts.shape}")
        counts = counts.reshape(-1, counts.shape[2])
    matrix = sparse_matrix(counts, "counts", nonnegative=True, square=False)
    pairs, size = matrix.shape
    if pairs % size:
        raise ValueError(
            f"counts must have shape (states * actions, states), with the row state * actions + action; got shape "
            f"{matrix.shape}"
        )
    endings = np.zeros(pairs) if ends is None else real_array(ends, "ends", nonnegative=True)
    if endings.shape not in ((pairs,), shape := (size, pairs // size)):
        raise ValueError(f"ends must have shape {shape}, one for each state and action; got {endings.shape}")
    samples = Samples.of(matrix, endings.ravel())
    largest = samples.totals.max()
    exact = not shifted and largest <= 1 + _ROUNDED
    # A row above 1 shows that the table was rounded, and then so little below 1 is no ending either.
    if (
        exact
        and ends is None
        and (short := samples.totals < 1 - (_SINGLE if largest < 1 + _SINGLE else _ROUNDED)).any()
    ):
        samples = Samples.of(matrix, short * (1 - samples.totals))
    return samples, bool(exact)


def _read_allowed(allowed: Any, states: np.ndarray, actions: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """(n, a) from a mask, a data frame of one, or a mapping from states to their actions.

    A state that is not named offers every action. Labels that the log does not have are passed over.
    """
    if hasattr(allowed, "columns"):
        marks = _as_mask(allowed.to_numpy())
        allowed = {state: allowed.columns[row] for state, row in zip(allowed.index, marks, strict=True)}
    if isinstance(allowed, Mapping) or hasattr(allowed, "iloc"):
        row_of, column_of = ({label: k for k, label in enumerate(each.tolist())} for each in (states, actions))
        named = {state: offers for state, offers in allowed.items() if state in row_of}
        if len(allowed) and not named:
            positions_of(list(allowed.keys()), states, "allowed state")
        mask = np.ones((len(states), len(actions)), bool)
        for state, offers in named.items():
            one = not isinstance(offers, Iterable) or (isinstance(offers, str | tuple) and offers in column_of)
            mask[row_of[state]] = False
            mask[row_of[state], [column_of[each] for each in ([offers] if one else offers) if each in column_of]] = True
    elif (mask := _as_mask(allowed)).shape != (len(states), len(actions)):
        raise ValueError(
            f"allowed must have shape {(len(states), len(actions))}, for the counts' states and actions in order, or "
            f"map states to their actions; got shape {mask.shape}"
        )
    if (stuck := ~mask.any(axis=1) & (visits > 0)).any():
        raise ValueError(
            f"{option('allowed')} leaves states {name_some(states[stuck])} none of the actions {name_some(actions)}; "
            "allow at least one in each"
        )
    return mask


def _as_mask(allowed: Any) -> np.ndarray:
    numbers = real_array(allowed, "allowed", item="state")
    if ((numbers != 0) & (numbers != 1)).any():
        raise ValueError("allowed must hold True or False for each state and action, or map states to their actions")
    return numbers > 0


def _read_horizon(horizon: Any, size: int) -> int | None:
    if horizon is None:
        return None
    if not isinstance(horizon, Integral) or isinstance(horizon, bool) or int(horizon) < 1:
        raise ValueError(f"horizon must be a whole number of steps, at least 1, or None; got {horizon!r}")
    if int(horizon) > MOST_STEPS or int(horizon) * size > MOST_DECISIONS:
        raise TooLargeError(
            f"a horizon of {horizon:,} steps for {size:,} states is past the limits of {MOST_STEPS:,} steps and "
            f"{MOST_DECISIONS:,} steps times states; leave {option('horizon')} out, and discount by 1 - 1/{horizon}"
        )
    return int(horizon)
