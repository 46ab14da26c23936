"""Count episodes: sequences of states, the rows of a wide table, paths written as text, or a Minari dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from sparseshift.counts.columns import Column, as_objects, column_names, is_table, read_column, table_columns
from sparseshift.counts.counting import (
    NUMBERED_ACTIONS,
    NUMBERED_STATES,
    check_numbering,
    read_flags,
    read_numbers,
    read_weights,
    refuse,
)
from sparseshift.counts.episode_sums import Episodes, scramble, sum_by_episode
from sparseshift.counts.labels import MISSING, as_label_list, keep_numbering, refuse_continuous
from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts, count_steps


def count_episodes(
    episodes: Iterable[Any],
    *,
    rewards: Iterable[Any] | None = None,
    actions: Iterable[Any] | None = None,
    terminated: Any = False,
    weight: Any = None,
    separator: str | None = None,
    missing: Any = (),
    n_states: int | None = None,
    n_actions: int | None = None,
) -> TransitionCounts:
    """Count episodes of any lengths. No transition joins one episode to the next.

    Parameters
    ----------
    episodes : sequence of sequences, table or Minari dataset
        The states of each episode in order, its last state included: T + 1 labels for T steps. A pandas, polars or
        Arrow table has one episode a row and one period a column; its empty cells are missed waves. A Minari dataset
        brings its own rewards, actions and endings.
    rewards, actions : sequence of sequences or table, optional
        For each episode, the reward and the action of each of its T steps.
    terminated : bool or (episodes,) array_like of bool
        Whether the last step of each episode ended it. False means that the record was merely cut off there.
    weight : (episodes,) array_like or mapping, optional
        How many independent episodes each one stands for. ``{"won": wins, "lost": losses}`` says how many of them
        went on to end in each of these final states.
    separator : str, optional
        Each episode is a text such as ``"ad > mail > shop"``, with this between its states.
    missing : label or sequence of labels
        Labels that mark a missed wave. No step is counted into, out of or across one.
    n_states, n_actions : int, optional
        As in `count_transitions`.

    Returns
    -------
    TransitionCounts
        With `starts` and `episodes`. An episode of a single state has no step and adds no state, though it counts as
        a start of a state that is there.

    Examples
    --------
    >>> counts = count_episodes([["a", "b", "won"], ["b", "a"]], rewards=[[0, 1], [0]], terminated=[True, False])
    >>> counts
    <TransitionCounts: 3 states, 3 transitions, 1 of them endings, logged rewards>
    >>> count_episodes(["ad > mail", "mail"], separator=">", weight={"sale": [2, 1], "gone": [5, 0]}).starts
    array([7., 0., 1., 0.])
    """
    given: Any = episodes if is_table(episodes) else list(episodes)
    if isinstance(given, list) and given and hasattr(given[0], "observations"):
        if rewards is not None or actions is not None or terminated is not False:
            raise ValueError("a Minari dataset has its own rewards, actions and endings; leave these arguments out")
        rewards, actions = [each.rewards for each in given], [_by_step(each.actions) for each in given]
        terminated = [np.any(each.terminations[-1:]) for each in given]
        given = [_by_step(each.observations) for each in given]
    check_numbering(n_states, n_actions, actions)
    if separator is not None:
        given = [_split(path, separator, k) for k, path in enumerate(given)]
    if isinstance(weight, Mapping):
        if rewards is not None or actions is not None or is_table(given) or not weight:
            raise ValueError("weights by final state need at least one state, and paths without rewards or actions")
        weights = [read_weights(each, len(given), "episode") for each in weight.values()]
        given, weight, terminated = [[*path, end] for end in weight for path in given], np.concatenate(weights), True

    per_step = {
        name: _flatten(each, name) for name, each in (("rewards", rewards), ("actions", actions)) if each is not None
    }
    joined, lengths = _flatten(given, "episodes", *[found + 1 for _, found in per_step.values()][:1])
    for name, (_, found) in per_step.items():
        _check_steps(name, found, lengths)
    finished = np.full(len(lengths), terminated) if np.ndim(terminated) == 0 else terminated
    finished = read_flags(finished, len(lengths), "episode")
    weight = None if weight is None else read_weights(weight, len(lengths), "episode")

    gaps = as_label_list(missing)
    states, visited = _number_states(read_column(joined, "state"), lengths, gaps, n_states)
    refuse_continuous(states, len(visited))
    moves, counted, ended, first = _find_steps(visited, lengths, finished, is_table(given) or bool(gaps))
    taken = lengths - np.diff(np.searchsorted(np.flatnonzero(~moves), np.cumsum(lengths)), prepend=0)
    steps = Steps(
        visited[moves], visited[1:][moves[:-1]], ended[moves], None if weight is None else weight.repeat(taken)
    )
    if rewards is not None:
        paid = per_step["rewards"][0] if counted.all() else as_objects(per_step["rewards"][0])[counted]
        steps = steps._replace(reward=read_numbers(paid, "reward", len(steps.rows)))
    labels = None
    if actions is not None:
        column = read_column(per_step["actions"][0], "action").where(counted)
        labels, (choices,) = keep_numbering([column], "action", n_actions, NUMBERED_ACTIONS)
        refuse(choices == MISSING, "action", "is missing; give it a label")
        steps = steps._replace(rows=steps.rows.astype(np.int64) * len(labels) + choices.astype(np.int64))
    used = np.flatnonzero((taken > 0) | (first != MISSING))
    spans = Episodes(scramble(used), taken[used], first[used], None if weight is None else weight[used], named=False)
    return count_with_episodes(states, labels, steps, spans)


def count_with_episodes(
    states: np.ndarray, actions: np.ndarray | None, steps: Steps, episodes: Episodes
) -> TransitionCounts:
    """`count_steps` for steps that stand episode after episode."""
    counts, began = count_steps(states, actions, steps), episodes.first != MISSING
    starts = np.bincount(
        episodes.first[began], None if episodes.weight is None else episodes.weight[began], len(states)
    )
    return replace(counts, starts=starts.astype(float), episodes=sum_by_episode(steps, episodes, counts.counts.shape))


def _find_steps(visited: np.ndarray, lengths: np.ndarray, finished: np.ndarray, has_gaps: bool) -> list[np.ndarray]:
    """Whether a step leaves each place, which of the steps as given these are, the endings, and the first states."""
    stops, seen = np.cumsum(lengths), visited != MISSING
    leaves, ended = np.ones(len(visited), bool), np.zeros(len(visited), bool)
    leaves[stops[lengths > 0] - 1] = False
    if has_gaps:  # an episode runs from its first sighting to its last
        sightings = np.append(np.flatnonzero(seen), len(seen))
        begins, ends = np.searchsorted(sightings, stops - lengths), np.searchsorted(sightings, stops)
        ended[sightings[ends[finished & (ends - begins > 1)] - 1] - 1] = True
        moves, opens, began = leaves & seen & np.roll(seen, -1), sightings[begins], begins < ends
    else:
        ended[stops[finished & (lengths > 1)] - 2] = True
        if not seen.all():
            wrong = ~seen & ~np.roll(ended, 1) & (lengths > 1).repeat(lengths)
            refuse(wrong, "state", "is missing; give it a label, or pass missing=[None] if a wave was missed")
        moves, opens, began = leaves, stops - lengths, lengths > 0
    first = np.full(len(lengths), MISSING)
    first[began] = visited[opens[began]]
    return [moves, moves[leaves], ended, first]


def _number_states(
    column: Column, lengths: np.ndarray, missing: list[Any], n_states: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The states, and the position of each label among them. Only episodes with a step bring states."""
    lone = (lengths == 1).repeat(lengths)
    kept, gaps = ~lone, set(missing)
    if gaps:
        kept &= column.spread(np.array([label not in gaps for label in column.values.tolist()], bool))
    if kept.all():
        states, (visited,) = keep_numbering([column], "state", n_states, NUMBERED_STATES, walk=True)
        return states, visited if visited.dtype.kind == "i" else visited.astype(np.int64)
    visited = np.full(column.length, MISSING)
    states, (visited[kept],) = keep_numbering(
        [column.where(kept).compact()], "state", n_states, NUMBERED_STATES, walk=True
    )
    alone = column.where(lone)
    if alone.length:
        position = {label: k for k, label in enumerate(states.tolist())}
        visited[lone] = [position.get(label, MISSING) for label in alone.spread(alone.values).tolist()]
    return states, visited


def _flatten(episodes: Any, name: str, expected: np.ndarray | None = None) -> tuple[Any, np.ndarray]:
    """The episodes end to end, and the length of each."""
    if is_table(episodes):
        columns = [read_column(column, name) for column in table_columns(episodes)]
        if name == "episodes":
            _refuse_ids(episodes, columns)
        values = np.concatenate([as_objects(column.values.tolist()) for column in columns])
        offsets = np.cumsum([0] + [len(column.values) for column in columns[:-1]])
        codes = [column.spread(np.arange(len(column.values))) + k for column, k in zip(columns, offsets, strict=True)]
        joined = Column(values, np.column_stack(codes).ravel())
        return joined.spread(values) if name == "rewards" else joined, np.full(len(episodes), len(columns))
    parts: Sequence[Any] = list(episodes)
    if name == "episodes" and _are_components(parts, expected):
        parts = list(map(_by_step, parts))
    types = set(map(type, parts))
    for k, part in () if types <= {list, tuple, np.ndarray} else enumerate(parts):
        if isinstance(part, str | bytes | dict | set) or not hasattr(part, "__len__"):
            remedy = "for paths such as 'a > b', pass separator='>'; " if isinstance(part, str) else ""
            raise TypeError(f"{name}[{k}] must be a sequence, not {part!r}; {remedy}wrap a single episode in a list")
    lengths, filled = np.fromiter(map(len, parts), np.int64, len(parts)), list(filter(len, parts))
    if types <= {list, tuple}:
        return list(chain.from_iterable(filled)), lengths
    if types != {np.ndarray}:
        filled = [np.asarray(part) if hasattr(part, "__array__") else part for part in filled]
    kinds = {(part.dtype, part.shape[1:]) if isinstance(part, np.ndarray) else None for part in filled}
    alike = len(kinds) == 1 and None not in kinds  # otherwise NumPy would promote integers to floats or text
    return np.concatenate(filled) if alike else list(chain.from_iterable(filled)), lengths


def _refuse_ids(table: Any, columns: list[Column]) -> None:
    """A column with a label of its own for each row, among others with few labels, is no period."""
    sizes = [len(set(column.values.tolist())) for column in columns]
    if len(table) >= 20 and len(table) == max(sizes) > 4 * np.median(
        np.delete(sizes, np.argmax(sizes)) if sizes[1:] else sizes
    ):
        name = column_names(table)[int(np.argmax(sizes))]
        raise ValueError(f"the column {name!r} of episodes looks like ids; pass only the columns that are periods")


def _are_components(parts: Sequence[Any], expected: np.ndarray | None) -> bool:
    """Whether each episode is a tuple of one array for each component of the observations, as Minari keeps them."""
    if not parts or not all(type(part) is tuple and part and isinstance(part[0], np.ndarray) for part in parts):
        return False
    outer, inner = [len(part) for part in parts], [len(np.atleast_1d(part[0])) for part in parts]
    if expected is not None:
        return inner == expected.tolist() != outer
    if len(set(outer)) == 1 == len(set(inner)) and inner[0] > outer[0]:
        raise ValueError(
            f"each episode is a tuple of {outer[0]} arrays of length {inner[0]}. If these are the components of its "
            "observations, pass np.column_stack(episode), or the Minari dataset itself; if its states, list(episode)"
        )
    return len(set(outer)) == 1 < len(set(inner))


def _by_step(observations: Any) -> np.ndarray:
    """One row a step, from the arrays in which Minari keeps the parts of a tuple or a dictionary."""
    if isinstance(observations, tuple | Mapping):
        parts = (
            [observations[key] for key in sorted(observations)] if isinstance(observations, Mapping) else observations
        )
        columns = [_by_step(part) for part in parts]
        return np.column_stack(
            columns if all(c.dtype.kind in "biu" for c in columns) else [c.astype(object) for c in columns]
        )
    array = np.asarray(observations)
    return array.reshape(len(array), -1) if array.ndim > 2 else array


def _split(path: Any, separator: str, number: int) -> list[str]:
    states = [state.strip() for state in path.split(separator.strip() or None)] if isinstance(path, str) else []
    if not states or not all(states):
        raise ValueError(f"episodes[{number}] must be states with {separator!r} between them; got {path!r}")
    return states


def _check_steps(name: str, found: np.ndarray, lengths: np.ndarray) -> None:
    steps = np.maximum(lengths - 1, 0)
    if len(found) != len(steps):
        raise ValueError(f"{name} has {len(found):,} episodes, but episodes has {len(steps):,}")
    if (found != steps).any():
        k = int(np.argmax(found != steps))
        raise ValueError(
            f"episode {k} has {lengths[k]} states, so it needs {steps[k]} {name}, not {found[k]}; "
            "list each episode's last state too"
        )
