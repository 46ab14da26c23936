"""Tables that give something for each state: rewards, a policy and impossible moves."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import MISSING
from sparseshift.errors import name_some
from sparseshift.io import fields
from sparseshift.io.columns import Wanted, open_columns
from sparseshift.io.labels import find_labels, read_labels
from sparseshift.io.matrices import matrix_format, read_numbers
from sparseshift.io.spelling import as_text
from sparseshift.io.tables import Table

# Probabilities in a file are rounded, as in 0.333.
ROUNDING = 0.005


def find_states(names: Sequence[str], counts: TransitionCounts, flag: str) -> list[Any]:
    """The states that a user wrote down after a flag."""
    positions = find_labels(names, counts.states)
    if unknown := [name for name, position in zip(names, positions, strict=True) if position < 0]:
        raise ValueError(f"{flag} {name_some(unknown)}: no such state among {name_some(counts.states)}")
    return counts.states[positions].tolist()


def read_rewards(path: str, counts: TransitionCounts, default: float | None) -> np.ndarray:
    """(n,) rewards from a ``state,reward`` table, or from a vector."""
    rewards = _reward_table(path, counts.states) if matrix_format(path) is None else _reward_vector(path, counts.states)
    absent = np.isnan(rewards) & ~counts.terminal
    if absent.any() and default is None:
        raise ValueError(
            f"{path} has no reward for the states {name_some(counts.states[absent])}; "
            "add them, or give --default-reward"
        )
    return np.where(absent, default or 0.0, np.nan_to_num(rewards))  # a final state pays only what the table says


def read_policy(path: str, counts: TransitionCounts) -> tuple[np.ndarray, TransitionCounts]:
    """(n, a) probabilities from a ``state,action,probability`` table, and the counts with any actions that it adds."""
    remedy = "a policy starts with the line state,action,probability"
    wanted = {name: Wanted(name, name != "probability", remedy) for name in ("state", "action", "probability")}
    with open_columns(path, wanted) as table:
        state = _states(table, counts.states)
        named, action = read_labels(table, "action")
        # An action that was never logged gets rows without samples, so that the estimate reports its mass.
        logged = np.zeros(0, object) if counts.actions is None else counts.actions
        new = named[find_labels(named, logged) == MISSING]
        if len(new) and new.dtype != logged.dtype:
            new, counts = as_text(new), replace(counts, actions=as_text(logged))
        counts = counts.with_actions(new)
        actions = logged if counts.actions is None else counts.actions
        shape = len(counts.states), len(actions)
        places = np.where(state == MISSING, MISSING, state * shape[1] + find_labels(named, actions)[action])
        policy = np.nan_to_num(_spread(table, "probability", places, shape[0] * shape[1], least=0))
    policy = policy.reshape(shape)
    totals = policy.sum(axis=1)
    wrong = (np.abs(totals - 1) > ROUNDING) & (counts.visits > 0)
    if wrong.any():
        raise ValueError(
            f"{path}: the probabilities of the states {name_some(counts.states[wrong])} do not add up to 1 "
            f"(the first to {totals[wrong][0]:g})"
        )
    policy[totals == 0] = 1  # no action of such a state has a sample, so any policy will do
    return policy / policy.sum(axis=1, keepdims=True), counts


def read_moves(path: str, counts: TransitionCounts) -> csr_array:
    """An (n, n) mask from a ``state,next_state`` table."""
    remedy, names = "a table of moves starts with the line state,next_state", ("state", "next_state")
    with open_columns(path, {name: Wanted(name, remedy=remedy) for name in names}) as table:
        sides = np.array([_states(table, counts.states, name) for name in names])
    sides = sides[:, (sides != MISSING).all(axis=0)]
    return csr_array((np.ones(sides.shape[1], bool), tuple(sides)), shape=(len(counts.states),) * 2)


def _reward_table(path: str, states: np.ndarray) -> np.ndarray:
    remedy = "a table of rewards starts with the line state,reward"
    with open_columns(path, {name: Wanted(name, remedy=remedy) for name in ("state", "reward")}) as table:
        return _spread(table, "reward", _states(table, states), len(states))


def _reward_vector(path: str, states: np.ndarray) -> np.ndarray:
    """Entry i belongs to integer state i. Other labels have no order that the user could count on."""
    vector = read_numbers(path)[0]
    if states.dtype == object or states.min() < 0:
        raise ValueError(f"{path} is a vector, for states 0, 1, ...; give {name_some(states, 3)} a state,reward table")
    if 1 not in vector.shape or vector.size <= states.max():
        raise ValueError(f"{path} has shape {vector.shape}, but needs a reward for each state from 0 to {states.max()}")
    if vector.size > states.max() + 1:
        warnings.warn(f"{path} has {vector.size:,} rewards, but the last state is {states.max()}", stacklevel=1)
    return vector.ravel()[states]


def _states(table: Table, states: np.ndarray, column: str = "state") -> np.ndarray:
    named, rows = read_labels(table, column)
    known = find_labels(named, states)
    if (known == MISSING).any():
        unknown = name_some(named[known == MISSING])
        warnings.warn(f"{table.parts[0].name} names states that the log does not have: {unknown}", stacklevel=1)
    return known[rows]


def _spread(table: Table, column: str, places: np.ndarray, size: int, least: float = -np.inf) -> np.ndarray:
    """The numbers of a column at their places (1 if there is no such column), and NaN elsewhere."""
    numbers = table.fetch({column: fields.number(table, column) if column in table.types else "1.0::DOUBLE"})[column]
    fields.check_numbers(table, numbers, column, least=least)
    spread = np.full(size + 1, np.nan)  # the last place takes the rows of unknown states
    spread[places[::-1]] = numbers[::-1]
    clashes = (spread[places] != numbers) & (places != MISSING)
    table.check(clashes, column, "differs from what an earlier row gives for the same state")
    return spread[:-1]
