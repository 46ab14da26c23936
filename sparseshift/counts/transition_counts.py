"""Labelled transition counts: all that value estimation needs from a log."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from sparseshift.counts.archive import read_archive, reading, write_archive
from sparseshift.counts.labels import encode, positions_of, unite
from sparseshift.counts.tally import ENDED, LoggedRewards, tally
from sparseshift.errors import TooLargeError

if TYPE_CHECKING:
    import pandas

MAX_ROWS = 2**28


def check_size(states: int, actions: int | None = None) -> int:
    """The number of rows, once it is known to be within the limit."""
    rows = states * (1 if actions is None else actions)
    if rows > MAX_ROWS:
        size = f"{states:,} states" if actions is None else f"{states:,} states times {actions:,} actions"
        raise TooLargeError(f"{size} are past the limit of {MAX_ROWS:,}; group them, or leave out those never seen")
    return rows


@dataclass(frozen=True, eq=False, repr=False)
class TransitionCounts:
    """How often each transition was seen. Made by `count_transitions` and `count_episodes`; ``a + b`` merges two.

    A *row* is a state or, in a log with actions, the pair ``state * len(actions) + action``.

    Attributes
    ----------
    states : (n,) ndarray
        The labels: int64, or objects such as strings and tuples.
    actions : (a,) ndarray or None
        The labels of the actions, if the log had any.
    counts : (rows, n) csr_array
        The transitions that did not end their episode.
    ends : (rows,) ndarray
        The transitions that did.
    ended_in : (n,) ndarray of bool
        Whether an episode ended on entering each state.
    rewards : LoggedRewards or None
        The means and the scatter of the rewards, if the log had any.

    Examples
    --------
    >>> from sparseshift.counts import count_transitions
    >>> monday = count_transitions(["home", "work"], ["work", "home"])
    >>> tuesday = count_transitions(["home"], ["beach"], terminated=[True])
    >>> week = monday + tuesday
    >>> week.states.tolist(), week.visits.tolist(), week.terminal.tolist()
    (['beach', 'home', 'work'], [0.0, 2.0, 1.0], [True, False, False])
    """

    states: np.ndarray
    actions: np.ndarray | None
    counts: csr_array
    ends: np.ndarray
    ended_in: np.ndarray
    rewards: LoggedRewards | None = None

    @property
    def visits(self) -> np.ndarray:
        """(n,) The outgoing samples of each state, endings included."""
        by_row = self.counts @ np.ones(len(self.states)) + self.ends
        return by_row.reshape(len(self.states), self._rows_per_state).sum(axis=1)

    @property
    def terminal(self) -> np.ndarray:
        """(n,) Whether each state was only ever entered with `terminated` and never left, so that its value is 0."""
        terminal = self.ended_in.copy()
        if terminal.any():
            terminal &= self.visits == 0
            terminal[self.counts.indices] = False
        return terminal

    def index_of(self, states: Any) -> np.ndarray:
        """The positions in `states` of a sequence of labels. An unknown label is a ``ValueError``."""
        return positions_of(states, self.states, "state")

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each distinct transition. An ending has no ``next_state``; ``reward`` is the mean."""
        import pandas

        rows, columns, weight, reward = self._entries()
        table = {"state": self.states[rows // self._rows_per_state]}
        if self.actions is not None:
            table["action"] = self.actions[rows % self._rows_per_state]
        ended = columns == ENDED
        table["next_state"] = (
            np.where(ended, np.array(None), self.states[columns]) if ended.any() else self.states[columns]
        )
        table |= {"terminated": ended, "count": weight} | ({} if reward is None else {"reward": reward})
        return pandas.DataFrame(table)

    def save(self, path: str | os.PathLike[str], *, note: Any = None) -> None:
        """Write a versioned ``.npz`` file, whole or not at all. `note` is any JSON value to keep in its header."""
        arrays = {"states": self.states, "ends": self.ends, "ended_in": self.ended_in}
        arrays |= {name: getattr(self.counts, name) for name in ("data", "indices", "indptr")}
        arrays |= {} if self.actions is None else {"actions": self.actions}
        arrays |= {} if self.rewards is None else vars(self.rewards)
        write_archive(path, arrays, note)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TransitionCounts":
        """Read what `save` or ``sparseshift count`` wrote, in this release or an earlier one."""
        return load_with_note(path)[0]

    def __add__(self, other: "TransitionCounts") -> "TransitionCounts":
        return merge([self, other]) if isinstance(other, TransitionCounts) else NotImplemented

    def __radd__(self, other: int) -> "TransitionCounts":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # sum() starts from 0

    def __repr__(self) -> str:
        parts = [f"{len(self.states):,} states", f"{self.counts.sum() + self.ends.sum():,.12g} transitions"]
        parts += [f"{self.ends.sum():,.12g} of them endings"] if self.ends.any() else []
        parts += [] if self.actions is None else [f"{len(self.actions):,} actions"]
        parts += [] if self.rewards is None else ["logged rewards"]
        return f"<TransitionCounts: {', '.join(parts)}>"

    @property
    def _rows_per_state(self) -> int:
        return 1 if self.actions is None else len(self.actions)

    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """The row, column, weight and mean reward of each distinct transition."""
        ending = np.flatnonzero(self.ends)
        rows = np.concatenate([np.repeat(np.arange(len(self.ends)), np.diff(self.counts.indptr)), ending])
        columns = np.concatenate([self.counts.indices, np.full(len(ending), ENDED)])
        weight = np.concatenate([self.counts.data, self.ends[ending]])
        if self.rewards is None:
            return rows, columns, weight, None
        return rows, columns, weight, np.concatenate([self.rewards.means, self.rewards.end_means[ending]])


def merge(parts: Sequence[TransitionCounts]) -> TransitionCounts:
    """The counts of several logs together. Each distinct transition is tallied again, as one of its weight."""
    # An empty batch cannot tell whether its log has actions or rewards.
    parts = [part for part in parts if len(part.states)] or parts[:1]
    for name in ("actions", "rewards"):
        if len({getattr(part, name) is None for part in parts}) > 1:
            raise ValueError(f"cannot merge counts that have {name} with counts that have none; count both logs alike")
    if len(parts) == 1:
        return parts[0]
    states, state_maps = unite([part.states for part in parts], "state")
    actions, row_maps = None, state_maps
    if action_sets := [part.actions for part in parts if part.actions is not None]:
        actions, action_maps = unite(action_sets, "action")
    height = check_size(len(states), None if actions is None else len(actions))
    if actions is not None:
        row_maps = [np.add.outer(s * len(actions), a).ravel() for s, a in zip(state_maps, action_maps, strict=True)]

    ended_in, scatter, entries = np.zeros(len(states), bool), np.zeros(height), []
    for part, state_map, row_map in zip(parts, state_maps, row_maps, strict=True):
        rows, columns, weight, reward = part._entries()
        entries.append((row_map[rows], np.append(state_map, ENDED)[columns], weight, reward))
        ended_in[state_map[part.ended_in]] = True
        if part.rewards is not None:
            scatter[row_map] += part.rewards.scatter
    rows, columns, weight, reward = (None if c[0] is None else np.concatenate(c) for c in zip(*entries, strict=True))
    del entries
    counts, ends, rewards = tally(rows, columns, (height, len(states)), weight, reward)
    rewards = None if rewards is None else replace(rewards, scatter=rewards.scatter + scatter)
    return TransitionCounts(states, actions, counts, ends, ended_in, rewards)


def load_with_note(path: str | os.PathLike[str]) -> tuple[TransitionCounts, Any]:
    """Saved counts and their note. Everything is checked, since compiled loops will trust the indices."""
    arrays, note = read_archive(path)

    def labels(name: str) -> np.ndarray:
        found = arrays[name]
        if found.ndim != 1 or found.dtype not in (np.int64, object) or len(encode([found], name)[0]) != len(found):
            raise ValueError(f"its {name} are not distinct labels")
        return found

    def numbers(name: str, length: int, kind: str = "f", least: float = 0.0) -> np.ndarray:
        found = arrays[name]
        if found.shape != (length,) or found.dtype.kind != kind or not (np.isfinite(found) & (found >= least)).all():
            raise ValueError(f"its array {name!r} is damaged")
        return found.astype(np.float64, copy=False) if kind == "f" else found

    with reading(path, "saved counts"):
        states, actions = labels("states"), labels("actions") if "actions" in arrays else None
        rows, nnz = check_size(len(states), None if actions is None else len(actions)), len(arrays["data"])
        parts = numbers("data", nnz, least=5e-324), numbers("indices", nnz, "i"), numbers("indptr", rows + 1, "i")
        counts = csr_array(parts, shape=(rows, len(states)))
        counts.check_format(full_check=True)
        if counts.nnz != nnz or (np.diff(counts.indptr) < 0).any() or not counts.has_canonical_format:
            raise ValueError("its indices are out of order")
        rewards = None
        if "means" in arrays:
            means = numbers("means", nnz, least=-np.inf), numbers("end_means", rows, least=-np.inf)
            rewards = LoggedRewards(*means, numbers("scatter", rows))
        ends, ended_in = numbers("ends", rows), numbers("ended_in", len(states), "b")
    return TransitionCounts(states, actions, counts, ends, ended_in, rewards), note
