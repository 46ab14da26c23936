"""Tables that give something for each state: rewards and a policy."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import MISSING
from sparseshift.errors import name_some
from sparseshift.io import fields
from sparseshift.io.columns import LabelColumns, Wanted, open_columns
from sparseshift.io.matrices import matrix_format, read_numbers
from sparseshift.io.spelling import as_text, find_labels, parse_labels, tidy
from sparseshift.io.tables import Table

# Probabilities in a file are rounded, as in 0.333.
ROUNDING = 0.005


def find_states(names: Sequence[str], counts: TransitionCounts, flag: str) -> list[Any]:
    """The states that a user wrote down after a flag."""
    positions = find_labels(parse_labels(list(map(tidy, names))), counts.states)
    if unknown := [name for name, position in zip(names, positions, strict=True) if position < 0]:
        raise ValueError(f"{flag} {name_some(unknown)}: no such state among {name_some(counts.states)}")
    return counts.states[positions].tolist()


def read_rewards(path: str, counts: TransitionCounts, default: float | None) -> np.ndarray:
    """(n,) rewards from a ``state,reward`` table, or from a vector."""
    rewards = _reward_table(path, counts.states) if matrix_format(path) is None else _reward_vector(path, counts.states)
    if (unearned := counts.terminal & (np.nan_to_num(rewards) != 0)).any():
        warnings.warn(
            f"{path}: the rewards of {name_some(counts.states[unearned])} are never earned, since episodes end on "
            "entering these states; to pay on arrival, log that reward with the step",
            stacklevel=1,
        )
    absent = np.isnan(rewards) & ~counts.terminal
    if absent.any() and default is None:
        raise ValueError(
            f"{path} has no reward for the states {name_some(counts.states[absent])}; "
            "add them, or give --default-reward"
        )
    return np.nan_to_num(rewards, nan=default or 0.0)


def read_policy(path: str, counts: TransitionCounts) -> tuple[np.ndarray, TransitionCounts]:
    """(n, a) probabilities from a ``state,action,probability`` table, and the counts with any actions that it adds."""
    assert counts.actions is not None
    remedy = "a policy starts with the line state,action,probability"
    wanted = {name: Wanted(name, name != "probability", remedy) for name in ("state", "action", "probability")}
    with open_columns(path, wanted) as table:
        state = _states(table, counts.states)
        named, action = _labels(table, "action")
        # An action that was never logged gets rows without samples, so that the estimate reports its mass.
        new = named[find_labels(named, counts.actions) == MISSING]
        if len(new) and new.dtype != counts.actions.dtype:
            new, counts = as_text(new), replace(counts, actions=as_text(counts.actions))
        counts = counts.with_actions(new)
        assert counts.actions is not None
        shape = len(counts.states), len(counts.actions)
        places = np.where(state == MISSING, MISSING, state * shape[1] + find_labels(named, counts.actions)[action])
        value = fields.number(table, "probability", least=0) if "probability" in table.positions else "1::DOUBLE"
        policy = np.nan_to_num(_spread(table, list(table.positions)[-1], places, shape[0] * shape[1], value))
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


def _reward_table(path: str, states: np.ndarray) -> np.ndarray:
    remedy = "a table of rewards starts with the line state,reward"
    with open_columns(path, {name: Wanted(name, remedy=remedy) for name in ("state", "reward")}) as table:
        return _spread(table, "reward", _states(table, states), len(states), fields.number(table, "reward"))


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


def _labels(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels of a column, and each row's position among them."""
    table.check(column, f"NOT {fields.is_filled(table, column)}", "")
    given = LabelColumns(table, [column])
    return given.labels, given.positions("cells", given.cell(column), range(table.length))


def _states(table: Table, states: np.ndarray) -> np.ndarray:
    named, rows = _labels(table, "state")
    known = find_labels(named, states)
    if (known == MISSING).any():
        unknown = name_some(named[known == MISSING])
        warnings.warn(f"{table.path} names states that the log does not have: {unknown}", stacklevel=1)
    return known[rows]


def _spread(table: Table, column: str, places: np.ndarray, size: int, value: str) -> np.ndarray:
    """The numbers of a column at their places, and NaN elsewhere."""
    numbers = table.arrays(f"SELECT {value} AS number FROM cells")["number"]
    spread = np.full(size + 1, np.nan)  # the last place takes the rows of unknown states
    spread[places[::-1]] = numbers[::-1]
    clashes = (spread[places] != numbers) & (places != MISSING)
    if clashes.any():
        table.refuse(int(clashes.argmax()), column, "differs from what an earlier row gives for the same state")
    return spread[:-1]
