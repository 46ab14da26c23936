"""Labelled transition counts: all that value estimation needs from a log."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from sparseshift.counts.archive import read_counts, write_counts
from sparseshift.counts.columns import as_column
from sparseshift.counts.episode_sums import EpisodeSums, add_within_limit
from sparseshift.counts.labels import check_size, encode, positions_of, unite
from sparseshift.counts.tally import LoggedRewards, Steps, Tally, add, moved, tally

if TYPE_CHECKING:
    import pandas

__all__ = ["TransitionCounts", "check_size", "count_steps", "merge"]


@dataclass(frozen=True, eq=False, repr=False)
class TransitionCounts:
    """How often each transition was seen. Made by the ``count_`` functions; ``a + b`` merges two.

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
    starts : (n,) ndarray or None
        How many episodes began in each state, if the log says where episodes begin.
    endings : (rows, n) csr_array or None
        The transitions of `ends`, by the final state that they entered. The rest of `ends` entered no named state.
        None where this is not known, as in a file of format version 1.
    episodes : EpisodeSums or None
        The transitions by group of episodes, if the log says which belong together.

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
    starts: np.ndarray | None = None
    endings: csr_array | None = None
    episodes: EpisodeSums | None = None

    @property
    def visits(self) -> np.ndarray:
        """(n,) The outgoing samples of each state, endings included."""
        return self.row_totals.reshape(len(self.states), self._rows_per_state).sum(axis=1)

    @property
    def terminal(self) -> np.ndarray:
        """(n,) Whether each state was only ever entered with `terminated` and never left, so that its value is 0."""
        terminal = self.ended_in.copy()
        if terminal.any():
            terminal &= self.visits == 0
            terminal[self.counts.indices] = False
        return terminal

    @property
    def occurs(self) -> np.ndarray:
        """(n,) Whether the log names each state at all. Integer states keep a place for the numbers that it skips."""
        occurs = self.ended_in | (self.visits > 0) | (False if self.starts is None else self.starts > 0)
        occurs[self.counts.indices] = True
        return occurs

    def index_of(self, states: Any) -> np.ndarray:
        """The positions in `states` of a sequence of labels. An unknown label is a ``ValueError``."""
        return positions_of(states, self.states, "state")

    def without_actions(self) -> "TransitionCounts":
        """The same log with the actions of each state pooled, as the logging policy mixed them."""
        if self.actions is None:
            return self
        positions = np.arange(len(self.states))
        return self._moved(self.states, None, positions.repeat(len(self.actions)), positions)

    def with_actions(self, actions: Any) -> "TransitionCounts":
        """The same log with rows, empty if need be, for these actions too."""
        if self.actions is None:
            raise ValueError("these counts have no actions; count the log with action=")
        labels = encode([as_column(actions, "action")], "action")[0]
        if set(labels.tolist()) <= set(self.actions.tolist()):
            return self
        actions, (action_map, _) = unite([self.actions, labels], "action")
        positions = np.arange(len(self.states))
        return self._moved(self.states, actions, _row_map(positions, action_map, len(actions)), positions)

    def with_rewards(self, by_row: np.ndarray | None) -> "TransitionCounts":
        """The same log as if each row had always paid this reward; with None, as if it had logged no rewards."""
        if by_row is None:
            return replace(self, rewards=None, episodes=self.episodes and replace(self.episodes, reward=None))
        means, end_means = by_row.repeat(np.diff(self.counts.indptr)), by_row * (self.ends > 0)
        ending_means = None if self.endings is None else by_row.repeat(np.diff(self.endings.indptr))
        episodes = self.episodes and replace(self.episodes, reward=by_row[self.episodes.row])
        return replace(
            self, rewards=LoggedRewards(means, end_means, np.zeros(len(by_row)), ending_means), episodes=episodes
        )

    def of_groups(self, chosen: np.ndarray) -> "TransitionCounts":
        """The counts of the groups of `episodes` that a mask chooses, such as one fold, with all states and actions.

        The scatter of rewards within a group is not kept by group, so each part gets its share of the row's.
        """
        if self.episodes is None:
            raise ValueError("these counts do not know their episodes; count the log with count_episodes")
        sums = self.episodes.of_groups(chosen)
        part = count_steps(self.states, self.actions, sums.steps())
        if self.rewards is not None and part.rewards is not None:
            between = count_steps(self.states, self.actions, self.episodes.steps()).rewards or self.rewards
            totals = self.row_totals
            share = np.divide(part.row_totals, totals, out=np.zeros(len(totals)), where=totals > 0)
            part.rewards.scatter[:] += share * np.maximum(self.rewards.scatter - between.scatter, 0)
        return replace(part, starts=sums.starts.sum(axis=0), episodes=sums)

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each distinct transition. An ending has no ``next_state``; ``reward`` is the mean."""
        import pandas

        rows, _, ended, weight, reward = self._tally.steps()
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
        write_counts(path, self, note)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TransitionCounts":
        """Read what `save` or ``sparseshift count`` wrote, in this release or an earlier one."""
        return cls(**read_counts(path))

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

    @property
    def row_totals(self) -> np.ndarray:
        """(rows,) The samples of each row, endings included."""
        return self.counts @ np.ones(len(self.states)) + self.ends

    @property
    def _tally(self) -> Tally:
        return Tally(self.counts, self.ends, self.rewards)

    @property
    def _ending_tally(self) -> Tally | None:
        """The endings as transitions of their own, so that they are moved and added like the others."""
        if self.endings is None and self.ends.any():
            return None
        endings, zeros = (
            csr_array(self.counts.shape) if self.endings is None else self.endings,
            np.zeros(len(self.ends)),
        )
        if self.rewards is None:
            return Tally(endings, zeros, None)
        means = self.rewards.ending_means
        means = self.rewards.end_means.repeat(np.diff(endings.indptr)) if means is None else means
        return Tally(endings, zeros, LoggedRewards(means, zeros, zeros))

    def _with_sums(self, sums: Tally, endings: Tally | None) -> "TransitionCounts":
        rewards = sums.rewards and replace(sums.rewards, ending_means=None)
        if rewards is not None and endings is not None and endings.rewards is not None:
            rewards = replace(rewards, ending_means=endings.rewards.means)
        named = None if endings is None else endings.counts
        return replace(self, counts=sums.counts, ends=sums.ends, rewards=rewards, endings=named)

    def _moved(
        self, states: np.ndarray, actions: np.ndarray | None, row_map: np.ndarray, state_map: np.ndarray
    ) -> "TransitionCounts":
        """The counts under other labels, with each row and each state at its new position."""
        shape = check_size(len(states), None if actions is None else len(actions)), len(states)

        def by_state(values: np.ndarray) -> np.ndarray:
            spread = np.zeros(len(states), values.dtype)
            spread[state_map] = values
            return spread

        endings = self._ending_tally
        return replace(
            self,
            states=states,
            actions=actions,
            ended_in=by_state(self.ended_in),
            starts=None if self.starts is None else by_state(self.starts),
            episodes=self.episodes and self.episodes.moved(row_map, state_map, shape),
        )._with_sums(
            moved(self._tally, row_map, state_map, shape), endings and moved(endings, row_map, state_map, shape)
        )


def count_steps(states: np.ndarray, actions: np.ndarray | None, steps: Steps) -> TransitionCounts:
    """Count checked transitions whose labels are already positions."""
    shape = check_size(len(states), None if actions is None else len(actions)), len(states)
    if steps.weight is not None and not steps.weight.all():
        steps = steps.where(steps.weight > 0)
    last = steps.where(np.zeros(0, int) if steps.ended is None else np.flatnonzero(steps.ended))
    endings = tally(last.where(last.columns >= 0)._replace(ended=None), shape)
    ended_in = np.zeros(len(states), bool)
    ended_in[endings.counts.indices] = True
    sums = tally(steps, shape)
    return TransitionCounts(states, actions, sums.counts, sums.ends, ended_in)._with_sums(sums, endings)


def _row_map(state_map: np.ndarray, action_map: np.ndarray, actions: int) -> np.ndarray:
    return np.add.outer(state_map * actions, action_map).ravel()


def _merge(first: TransitionCounts, second: TransitionCounts) -> TransitionCounts:
    if not len(first.states) or not len(second.states):  # an empty batch need not say what its log has
        return first if len(first.states) else second
    for name in ("actions", "rewards"):
        if (getattr(first, name) is None) != (getattr(second, name) is None):
            raise ValueError(f"cannot merge counts that have {name} with counts that have none; count both logs alike")
    states, state_maps = unite([first.states, second.states], "state")
    actions, row_maps = None, state_maps
    if first.actions is not None and second.actions is not None:
        actions, action_maps = unite([first.actions, second.actions], "action")
        check_size(len(states), len(actions))
        row_maps = [_row_map(*maps, len(actions)) for maps in zip(state_maps, action_maps, strict=True)]
    first, second = (part._moved(states, actions, row_maps[k], state_maps[k]) for k, part in enumerate((first, second)))
    ours, theirs = first._ending_tally, second._ending_tally
    return replace(
        first,
        ended_in=first.ended_in | second.ended_in,
        starts=None if first.starts is None or second.starts is None else first.starts + second.starts,
        episodes=add_within_limit(first.episodes, second.episodes),
    )._with_sums(add(first._tally, second._tally), ours and theirs and add(ours, theirs))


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
