"""Count a log that has one transition a row."""

from itertools import starmap
from numbers import Integral
from typing import Any

import numpy as np

from sparseshift.counts.columns import LONG_COLUMN, as_column, read_column
from sparseshift.counts.labels import MISSING, check_size, keep_numbering, refuse_continuous
from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts, count_steps
from sparseshift.runtime.threads import run_all

# Integer labels below these always keep their numbering; the gaps cost at most a few megabytes.
NUMBERED_STATES = 2**20
NUMBERED_ACTIONS = 2**10


def count_transitions(
    state: Any,
    next_state: Any,
    *,
    reward: Any = None,
    action: Any = None,
    terminated: Any = None,
    weight: Any = None,
    n_states: int | None = None,
    n_actions: int | None = None,
) -> TransitionCounts:
    """Count a log that has one transition a row.

    Parameters
    ----------
    state, next_state : (m,) array_like
        Integers, strings or tuples, in lists, arrays or data-frame columns. The rows of an (m, k) array are tuples.
        `next_state` may be missing (None or NaN) where `terminated` is true.
    reward : (m,) array_like, optional
        The reward of each transition.
    action : (m,) array_like, optional
        The label of the action taken, for evaluating another policy later.
    terminated : (m,) array_like of bool, optional
        Whether the transition ended its episode. A time limit (Gymnasium's ``truncated``) is not an ending.
    weight : (m,) array_like, optional
        How many times each row was seen.
    n_states, n_actions : int, optional
        The number of integer states or actions, those never seen included.

    Returns
    -------
    TransitionCounts
        Integer state i has position i. Only where ids are negative, or reach past both 2**20 and four times the
        log's length, and `n_states` is not given, are they treated like other labels: those seen, sorted.

    Examples
    --------
    >>> counts = count_transitions([0, 0, 1, 1], [1, 1, 0, 2], terminated=[False, False, False, True])
    >>> counts.counts.toarray()
    array([[0., 2., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    >>> counts.ends
    array([0., 1., 0.])
    """
    check_numbering(n_states, n_actions, action)
    given = [(state, "state"), (next_state, "next_state")] + ([] if action is None else [(action, "action")])
    if getattr(state, "size", 0) >= LONG_COLUMN:  # an array, which is searched without the GIL
        source, target, *taken = run_all(lambda pair: read_column(*pair), given)
    else:
        source, target, *taken = starmap(read_column, given)
    length = source.length
    for column, (_, name) in zip([target, *taken], given[1:], strict=True):
        _check_length(column.length, name, length)
    reward = None if reward is None else read_numbers(reward, "reward", length)
    weight = None if weight is None else read_weights(weight, length)
    if terminated is not None:
        terminated = read_flags(terminated, length)

    states, (rows, columns) = keep_numbering([source, target], "state", n_states, NUMBERED_STATES)
    refuse_continuous(states, length)
    if source.values.dtype.kind not in "iu":
        refuse(rows == MISSING, "state", "is missing; drop the row or give it a label")
    if target.values.dtype.kind not in "iu":
        unexplained = (columns == MISSING) & (True if terminated is None else ~terminated)
        refuse(unexplained, "next_state", "is missing; drop the row, or mark it with terminated if the episode ended")
    actions = None
    if taken:
        actions, (choices,) = keep_numbering(taken, "action", n_actions, NUMBERED_ACTIONS)
        refuse(choices == MISSING, "action", "is missing; drop the row or give it a label")
        rows = rows.astype(np.int64) * len(actions) + choices.astype(np.int64, copy=False)
    return count_steps(states, actions, Steps(rows, columns, terminated, weight, reward))


def check_numbering(n_states: Any, n_actions: Any, action: Any) -> None:
    for name, size in (("n_states", n_states), ("n_actions", n_actions)):
        if size is not None and (not isinstance(size, Integral) or size < 1):
            raise ValueError(f"{name} must be a positive integer; got {size!r}")
    check_size(int(n_states or 1), n_actions and int(n_actions))
    if action is None and n_actions is not None:
        raise ValueError("n_actions was given without action; pass the action of each transition too")


def _check_length(found: int, name: str, length: int, unit: str = "transition") -> None:
    if found != length:
        raise ValueError(f"{name} must have one element for each {unit}, {length:,} in all, but has {found:,}")


def read_numbers(values: Any, name: str, length: int, unit: str = "transition") -> np.ndarray:
    column = as_column(values, name)
    _check_length(len(column), name, length, unit)
    try:
        if column.dtype.kind in "cmM":  # NumPy would convert these, wrongly
            raise TypeError(f"got {column.dtype}")
        numbers = column.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers or booleans: {error}") from None
    refuse(~np.isfinite(numbers), name, "is missing or infinite; drop the row or correct it")
    return numbers


def read_weights(values: Any, length: int, unit: str = "transition") -> np.ndarray:
    weight = read_numbers(values, "weight", length, unit)
    refuse(weight < 0, "weight", f"is negative; it counts how many times the {unit} was seen")
    return weight


def read_flags(values: Any, length: int, unit: str = "transition") -> np.ndarray:
    if type(values) is np.ndarray and values.dtype == bool and values.shape == (length,):
        return values
    numbers = read_numbers(values, "terminated", length, unit)
    refuse((numbers != 0) & (numbers != 1), "terminated", "is neither true nor false")
    return numbers == 1


def refuse(wrong: np.ndarray, name: str, problem: str) -> None:
    if wrong.any():
        others = int(wrong.sum()) - 1
        raise ValueError(f"{name}[{int(wrong.argmax())}]{f' (like {others:,} more)' if others else ''} {problem}")
