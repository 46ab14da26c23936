"""Count a log of transitions, or a list of episodes."""

from collections.abc import Iterable, Sequence
from itertools import chain, starmap
from numbers import Integral
from typing import Any

import numpy as np

from sparseshift.counts.columns import LONG_COLUMN, as_column, read_column
from sparseshift.counts.labels import MISSING, keep_numbering
from sparseshift.counts.tally import Steps, tally
from sparseshift.counts.transition_counts import TransitionCounts, check_size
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
    for name, size in (("n_states", n_states), ("n_actions", n_actions)):
        if size is not None and (not isinstance(size, Integral) or size < 1):
            raise ValueError(f"{name} must be a positive integer; got {size!r}")
    check_size(int(n_states or 1), n_actions and int(n_actions))
    if action is None and n_actions is not None:
        raise ValueError("n_actions was given without action; pass the action of each transition too")

    given = [(state, "state"), (next_state, "next_state")] + ([] if action is None else [(action, "action")])
    if getattr(state, "size", 0) >= LONG_COLUMN:  # an array, which is searched without the GIL
        source, target, *taken = run_all(lambda pair: read_column(*pair), given)
    else:
        source, target, *taken = starmap(read_column, given)
    length = source.length
    for column, (_, name) in zip([target, *taken], given[1:], strict=True):
        _check_length(column.length, name, length)
    reward = None if reward is None else _numbers(reward, "reward", length)
    if weight is not None:
        weight = _numbers(weight, "weight", length)
        _refuse(weight < 0, "weight", "is negative; it counts how many times the row was seen")
    if terminated is not None:
        terminated = _flags(terminated, length)

    states, (rows, columns) = keep_numbering([source, target], "state", n_states, NUMBERED_STATES)
    if source.values.dtype.kind not in "iu":
        _refuse(rows == MISSING, "state", "is missing; drop the row or give it a label")
    if target.values.dtype.kind not in "iu":
        unexplained = (columns == MISSING) & (True if terminated is None else ~terminated)
        _refuse(unexplained, "next_state", "is missing; drop the row, or mark it with terminated if the episode ended")
    actions = None
    if taken:
        actions, (choices,) = keep_numbering(taken, "action", n_actions, NUMBERED_ACTIONS)
        _refuse(choices == MISSING, "action", "is missing; drop the row or give it a label")
        rows = rows.astype(np.int64) * len(actions) + choices.astype(np.int64, copy=False)
    return count_steps(states, actions, Steps(rows, columns, terminated, weight, reward))


def count_steps(states: np.ndarray, actions: np.ndarray | None, steps: Steps) -> TransitionCounts:
    """Count checked transitions whose labels are already positions."""
    height = check_size(len(states), None if actions is None else len(actions))
    if steps.weight is not None and not steps.weight.all():
        steps = steps.where(steps.weight > 0)
    ended_in = np.zeros(len(states), bool)
    if steps.ended is not None:
        last = steps.columns[steps.ended]
        ended_in[last[last != MISSING]] = True
    counts, ends, rewards = tally(steps, (height, len(states)))
    return TransitionCounts(states, actions, counts, ends, ended_in, rewards)


def count_episodes(
    episodes: Iterable[Any],
    *,
    rewards: Iterable[Any] | None = None,
    actions: Iterable[Any] | None = None,
    terminated: Any = False,
    n_states: int | None = None,
    n_actions: int | None = None,
) -> TransitionCounts:
    """Count episodes of any lengths. No transition joins one episode to the next.

    Parameters
    ----------
    episodes : sequence of sequences
        The states of each episode in order, its last state included: T + 1 labels for T steps.
    rewards, actions : sequence of sequences, optional
        For each episode, the reward and the action of each of its T steps.
    terminated : bool or (episodes,) array_like of bool
        Whether the last step of each episode ended it. False means that the record was merely cut off there.
    n_states, n_actions : int, optional
        As in `count_transitions`.

    Returns
    -------
    TransitionCounts
        An episode of a single state has no step and adds nothing.

    Examples
    --------
    >>> counts = count_episodes([["a", "b", "won"], ["b", "a"]], rewards=[[0, 1], [0]], terminated=[True, False])
    >>> counts
    <TransitionCounts: 3 states, 3 transitions, 1 of them endings, logged rewards>
    """
    joined, lengths = _flatten(episodes, "episodes", shortest=2)
    visited = read_column(joined, "state")
    steps = np.maximum(lengths - 1, 0)
    per_step = {}
    for name, given in (("reward", rewards), ("action", actions)):
        if given is None:
            continue
        per_step[name], found = _flatten(given, f"{name}s")
        if len(found) != len(steps):
            raise ValueError(f"{name}s has {len(found):,} episodes, but episodes has {len(steps):,}")
        if (found != steps).any():
            k = int(np.argmax(found != steps))
            raise ValueError(
                f"episode {k} has {lengths[k]} states, so it needs {steps[k]} {name}s, not {found[k]}; "
                "list each episode's last state too"
            )
    finished = _flags(
        np.full(len(steps), terminated) if np.ndim(terminated) == 0 else terminated, len(steps), "episode"
    )
    ended = np.zeros(steps.sum(), bool)
    ended[np.cumsum(steps)[finished & (steps > 0)] - 1] = True
    is_last = np.zeros(visited.length, bool)
    is_last[np.cumsum(lengths[steps > 0]) - 1] = True
    state, next_state = visited.where(~is_last), visited.where(~np.roll(is_last, 1))
    return count_transitions(state, next_state, terminated=ended, n_states=n_states, n_actions=n_actions, **per_step)


def _flatten(episodes: Iterable[Any], name: str, shortest: int = 1) -> tuple[Any, np.ndarray]:
    """The episodes of at least the `shortest` length end to end, and the length of every episode."""
    parts: Sequence[Any] = list(episodes)
    for k, part in enumerate(parts):
        if isinstance(part, str | bytes | dict | set) or not hasattr(part, "__len__"):
            raise TypeError(f"{name}[{k}] must be a sequence, not {part!r}; wrap a single episode in a list")
    lengths = np.fromiter(map(len, parts), np.int64, len(parts))
    filled = [np.asarray(part) if hasattr(part, "__array__") else part for part in parts if len(part) >= shortest]
    kinds = {(part.dtype, part.shape[1:]) if isinstance(part, np.ndarray) else None for part in filled}
    alike = len(kinds) == 1 and None not in kinds  # otherwise NumPy would promote integers to floats or text
    return np.concatenate(filled) if alike else list(chain.from_iterable(filled)), lengths


def _check_length(found: int, name: str, length: int, unit: str = "transition") -> None:
    if found != length:
        raise ValueError(f"{name} must have one element for each {unit}, {length:,} in all, but has {found:,}")


def _numbers(values: Any, name: str, length: int, unit: str = "transition") -> np.ndarray:
    column = as_column(values, name)
    _check_length(len(column), name, length, unit)
    try:
        if column.dtype.kind in "cmM":  # NumPy would convert these, wrongly
            raise TypeError(f"got {column.dtype}")
        numbers = column.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers or booleans: {error}") from None
    _refuse(~np.isfinite(numbers), name, "is missing or infinite; drop the row or correct it")
    return numbers


def _flags(values: Any, length: int, unit: str = "transition") -> np.ndarray:
    if type(values) is np.ndarray and values.dtype == bool and values.shape == (length,):
        return values
    numbers = _numbers(values, "terminated", length, unit)
    _refuse((numbers != 0) & (numbers != 1), "terminated", "is neither true nor false")
    return numbers == 1


def _refuse(wrong: np.ndarray, name: str, problem: str) -> None:
    if wrong.any():
        others = int(wrong.sum()) - 1
        raise ValueError(f"{name}[{int(wrong.argmax())}]{f' (like {others:,} more)' if others else ''} {problem}")
