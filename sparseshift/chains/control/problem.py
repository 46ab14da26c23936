"""The arguments of `improve_policy`, checked and put in the order of the states and actions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from sparseshift.chains.arguments import read_absorbing, read_rewards
from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import positions_of
from sparseshift.errors import TooLargeError, name_some, option
from sparseshift.inputs import real_array, real_number, sparse_matrix
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, store, zeros
from sparseshift.runtime.threads import over_rows

MOST_STEPS, MOST_DECISIONS = 10**6, 2**31
"""Limits on the horizon, and on the horizon times the states: the schedule holds an action for each."""

_SUM_TOLERANCE = 1e-5  # wide enough for probabilities in single precision


@dataclass(frozen=True, eq=False)
class DecisionProblem:
    """What is known.

    Attributes
    ----------
    log : TransitionCounts
        It has actions, and rewards unless they are given.
    totals : (pairs,) ndarray
        The samples of each, endings included.
    rewards : (pairs,) ndarray or None
        The given ones.
    allowed : (pairs,) ndarray of bool
    absorbing : (n,) ndarray of bool
    exact : bool
        Whether the log holds probabilities, and so has no noise.
    """

    log: TransitionCounts
    totals: np.ndarray
    rewards: np.ndarray | None
    allowed: np.ndarray
    absorbing: np.ndarray
    gamma: float
    horizon: int | None
    exact: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        return len(self.log.states), len(self.allowed) // len(self.log.states)

    @property
    def actions(self) -> np.ndarray:
        """(a,) Their labels."""
        return np.arange(self.shape[1]) if self.log.actions is None else self.log.actions

    def with_log(self, log: TransitionCounts) -> "DecisionProblem":
        """The same problem, known from other samples."""
        return replace(self, log=log, totals=_totals(log.counts, log.ends))

    @cached_property
    def earned(self) -> np.ndarray:
        """(pairs,) The sum of each one's rewards over its samples."""
        if (logged := self.log.rewards) is None:
            return self.totals * self.rewards
        return _row_sums(self.log.counts, logged.means) + self.log.ends * logged.end_means


def read_problem(
    counts: Any, rewards: Any, gamma: float, allowed: Any, horizon: Any, ends: Any, absorbing: Any, shifted: bool
) -> DecisionProblem:
    gamma, exact = real_number(gamma, "gamma", 0, 1), False
    if isinstance(counts, TransitionCounts):
        log = _read_log(counts, ends, logged=rewards is None)
        totals = _totals(log.counts, log.ends)
    else:
        log, totals, exact = _read_matrix(counts, ends, shifted)
    size, pairs = len(log.states), len(log.ends)
    if not (log.counts.nnz or log.ends.any()):
        raise ValueError("counts hold no transition at all; at least one state needs a sample")
    if rewards is not None:
        table = read_rewards(rewards, log.states, log)
        rewards = table.ravel() if table.ndim == 2 else table.repeat(pairs // size)
    elif log.rewards is None:
        raise ValueError(f"there are no rewards: pass {option('rewards')}, or count the log with {option('reward')}")
    traps = np.zeros(size, bool) if absorbing is None else read_absorbing(absorbing, log.states)
    offers = np.ones(pairs, bool) if allowed is None else _read_allowed(allowed, log).ravel()
    return DecisionProblem(log, totals, rewards, offers, traps, gamma, _read_horizon(horizon, size), exact)


def _read_log(counts: TransitionCounts, ends: Any, logged: bool) -> TransitionCounts:
    if counts.actions is None:
        raise ValueError(f"a policy needs counts with actions; count the log with {option('action')}")
    if ends is not None:
        raise ValueError("a TransitionCounts has its own ends; leave ends= out, and count with terminated=")
    return counts if logged or counts.rewards is None else counts.with_rewards(None)


def _read_matrix(counts: Any, ends: Any, shifted: bool) -> tuple[TransitionCounts, np.ndarray, bool]:
    """The log, its totals, and whether it holds probabilities. What a row of those lacks of 1 ends the episode."""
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
    given = ends is not None
    ends = real_array(ends, "ends", nonnegative=True) if given else np.zeros(pairs)
    if ends.shape not in ((pairs,), (size, pairs // size)):
        raise ValueError(
            f"ends must have shape {(size, pairs // size)}, one for each state and action; got {ends.shape}"
        )
    ends = ends.ravel()
    totals = _totals(matrix, ends)
    if not np.isfinite(totals.sum()):
        raise ValueError("counts are so large that their sum is infinite; divide them by a constant")
    exact = bool(totals.max() < 1 + _SUM_TOLERANCE)
    if exact and shifted and (matrix.data % 1).any():
        raise ValueError(
            "counts look like probabilities: no row sums to more than 1, which would mean one sample a pair. For "
            f"exact probabilities pass {option('shift', 'none')}; otherwise multiply each row by its sample size."
        )
    exact &= not shifted
    if exact and not given and (short := totals < 1 - _SUM_TOLERANCE).any():
        ends[short], totals[short] = 1 - totals[short], 1
    log = TransitionCounts(np.arange(size), np.arange(pairs // size), matrix, ends, np.zeros(size, bool))
    return log, totals, exact


def _read_allowed(allowed: Any, log: TransitionCounts) -> np.ndarray:
    """(n, a) from a mask, a data frame of one, or a mapping from states to their actions.

    A state that is not named offers every action. Labels that the log does not have are passed over.
    """
    states = log.states
    actions = np.arange(len(log.ends) // len(states)) if log.actions is None else log.actions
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
    if (bare := ~mask.any(axis=1)).any() and (stuck := bare & (log.visits > 0)).any():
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


def _totals(matrix: Any, ends: np.ndarray) -> np.ndarray:
    sums = _row_sums(matrix, np.zeros(0))
    sums += ends
    return sums


def _row_sums(matrix: Any, factors: np.ndarray) -> np.ndarray:
    """The sum of each row's entries, times their `factors` unless those are empty."""
    sums = np.empty(matrix.shape[0])
    over_rows(_sum_rows, len(sums), matrix.nnz // 4, kernel_arrays(matrix)[0], matrix.data, factors, sums)
    return sums


@kernel
def _sum_rows(
    start: int, stop: int, pointers: np.ndarray, entries: np.ndarray, factors: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(start, stop):
        total = zeros(entries, 1)
        for k in range(pointers[row], pointers[row + 1]):
            total = total + (load(entries, k, 1) * load(factors, k, 1) if len(factors) else load(entries, k, 1))
        store(sums, row, total)
