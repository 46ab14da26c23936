"""Labelled transition counts: all that value estimation needs from a log."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from sparseshift.counts.archive import read_archive, reading, write_archive
from sparseshift.counts.columns import as_column
from sparseshift.counts.labels import encode, positions_of, unite
from sparseshift.counts.tally import LoggedRewards, Steps, Tally, add, spaced, tally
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

    def without_actions(self) -> "TransitionCounts":
        """The same log with the actions of each state pooled, as the logging policy mixed them."""
        if self.actions is None:
            return self
        size, steps = len(self.states), self._steps()
        pooled = tally(steps._replace(rows=steps.rows // len(self.actions)), (size, size))
        if self.rewards is not None and pooled.rewards is not None:
            pooled.rewards.scatter[:] += self.rewards.scatter.reshape(size, len(self.actions)).sum(axis=1)
        return TransitionCounts(self.states, None, pooled.counts, pooled.ends, self.ended_in, pooled.rewards)

    def with_actions(self, actions: Any) -> "TransitionCounts":
        """The same log with rows, empty if need be, for these actions too."""
        if self.actions is None:
            raise ValueError("these counts have no actions; count the log with action=")
        labels = encode([as_column(actions, "action")], "action")[0]
        if set(labels.tolist()) <= set(self.actions.tolist()):
            return self
        nothing = np.zeros(0, np.int64)
        shape = check_size(len(self.states), len(labels)), len(self.states)
        empty = tally(Steps(nothing, nothing, reward=None if self.rewards is None else np.zeros(0)), shape)
        return self + TransitionCounts(self.states, labels, empty.counts, empty.ends, self.ended_in, empty.rewards)

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each distinct transition. An ending has no ``next_state``; ``reward`` is the mean."""
        import pandas

        rows, _, ended, weight, reward = self._steps()
        table: dict[str, Any] = {"state": self.states[rows // self._rows_per_state]}
        if self.actions is not None:
            table["action"] = self.actions[rows % self._rows_per_state]
        entered = self.states[self.counts.indices]
        table["next_state"] = (
            np.append(entered, np.full(len(rows) - len(entered), None)) if self.ends.any() else entered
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
        return _load(path)

    def __add__(self, other: "TransitionCounts") -> "TransitionCounts":
        return _merge(self, other) if isinstance(other, TransitionCounts) else NotImplemented

    def __radd__(self, other: int) -> "TransitionCounts":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # sum() starts from 0

    def __str__(self) -> str:
        parts = [f"{len(self.states):,} states", f"{self.counts.sum() + self.ends.sum():,.12g} transitions"]
        parts += [f"{self.ends.sum():,.12g} of them endings"] if self.ends.any() else []
        parts += [] if self.actions is None else [f"{len(self.actions):,} actions"]
        return ", ".join(parts + ([] if self.rewards is None else ["logged rewards"]))

    def __repr__(self) -> str:
        return f"<TransitionCounts: {self}>"

    @property
    def _rows_per_state(self) -> int:
        return 1 if self.actions is None else len(self.actions)

    def _steps(self) -> Steps:
        """Each distinct transition, with its weight and its mean reward."""
        ending = np.flatnonzero(self.ends)
        rows = np.concatenate([np.repeat(np.arange(len(self.ends)), np.diff(self.counts.indptr)), ending])
        columns = np.concatenate([self.counts.indices, np.zeros_like(ending)])
        weight = np.concatenate([self.counts.data, self.ends[ending]])
        reward = None if self.rewards is None else np.concatenate([self.rewards.means, self.rewards.end_means[ending]])
        return Steps(rows, columns, np.arange(len(rows)) >= self.counts.nnz, weight, reward)

    def _moved(self, row_map: np.ndarray, state_map: np.ndarray, shape: tuple[int, int]) -> Tally:
        """The sums, with each row and each state at its new position."""
        if (np.diff(row_map) > 0).all() and (np.diff(state_map) > 0).all():
            return spaced(Tally(self.counts, self.ends, self.rewards), row_map, state_map, shape)
        steps = self._steps()
        moved = tally(steps._replace(rows=row_map[steps.rows], columns=state_map[steps.columns]), shape)
        if self.rewards is not None and moved.rewards is not None:
            moved.rewards.scatter[row_map] = self.rewards.scatter
        return moved


def _merge(first: TransitionCounts, second: TransitionCounts) -> TransitionCounts:
    parts = first, second
    for name in ("actions", "rewards"):
        if (getattr(first, name) is None) != (getattr(second, name) is None):
            if not len(first.states) or not len(second.states):  # an empty batch need not say what its log has
                return first if len(first.states) else second
            raise ValueError(f"cannot merge counts that have {name} with counts that have none; count both logs alike")
    states, state_maps = unite([first.states, second.states], "state")
    actions, row_maps = None, state_maps
    if first.actions is not None and second.actions is not None:
        actions, action_maps = unite([first.actions, second.actions], "action")
    shape = check_size(len(states), None if actions is None else len(actions)), len(states)
    if actions is not None:
        row_maps = [np.add.outer(s * len(actions), a).ravel() for s, a in zip(state_maps, action_maps, strict=True)]
    ended_in = np.zeros(len(states), bool)
    for part, state_map in zip(parts, state_maps, strict=True):
        ended_in[state_map[part.ended_in]] = True
    counts, ends, rewards = add(*(parts[k]._moved(row_maps[k], state_maps[k], shape) for k in (0, 1)))
    return TransitionCounts(states, actions, counts, ends, ended_in, rewards)


def merge(parts: Iterable[TransitionCounts], add_two: Callable[..., TransitionCounts] = _merge) -> TransitionCounts:
    """The sum of one or more parts, drawn one at a time. Parts of like size meet, so the time is not quadratic."""
    pending: list[TransitionCounts] = []
    for part in parts:
        pending.append(part)
        while len(pending) > 1 and 2 * pending[-1].counts.nnz >= pending[-2].counts.nnz:
            pending[-2:] = [add_two(*pending[-2:])]
    while len(pending) > 1:
        pending[-2:] = [add_two(*pending[-2:])]
    return pending[0]


def _load(path: str | os.PathLike[str]) -> TransitionCounts:
    """Everything is checked, since compiled loops will trust the indices."""
    arrays = read_archive(path)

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
        if counts.nnz != nnz or (counts.indptr[1:] < counts.indptr[:-1]).any() or not counts.has_canonical_format:
            raise ValueError("its indices are out of order")
        rewards = None
        if "means" in arrays:
            means = numbers("means", nnz, least=-np.inf), numbers("end_means", rows, least=-np.inf)
            rewards = LoggedRewards(*means, numbers("scatter", rows))
        ends, ended_in = numbers("ends", rows), numbers("ended_in", len(states), "b")
    return TransitionCounts(states, actions, counts, ends, ended_in, rewards)
