"""Transitions summed by group of episodes: what a standard error or a split by episode needs of a log.

Episodes are independent even where the states hide something, and so are groups of them that were formed without
regard to their content. Each episode has a 64-bit *key*, a hash of its id or of its place in the log. Up to `GROUPS`
episodes are a group each. More are dealt by ``key % GROUPS``, which is the same however the log was split.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from sparseshift.counts.labels import MISSING
from sparseshift.counts.tally import Steps, tally

GROUPS = 128
# A group and an outcome must fit one 32-bit column. Past this, the sums would be as large as the log anyway.
MOST_STATES = 2**30 // GROUPS - 1
# Half a gigabyte. Without a bound, the sums of a log that is longer than memory could grow with it.
MOST_ENTRIES = 2**24
_STEPS_AT_ONCE = 2**22


class Episodes(NamedTuple):
    """The episodes of a log whose steps stand episode after episode. Each array has one element an episode."""

    keys: np.ndarray
    steps: np.ndarray
    first: np.ndarray  # the position of its first state, or MISSING if it began elsewhere
    weight: np.ndarray | None = None  # how many episodes it stands for; the steps carry this weight too
    named: bool = True


@dataclass(frozen=True, eq=False)
class EpisodeSums:
    """The distinct transitions of each group of episodes, as parallel arrays in the order of `row`.

    Attributes
    ----------
    group, row : (entries,) ndarray
    column : (entries,) ndarray
        The next state, or -1 for an ending.
    final : (entries,) ndarray
        The state that an ending entered; -1 if it named none, and for every other transition.
    weight : (entries,) ndarray
        How often the group made the transition.
    reward : (entries,) ndarray or None
        Its mean reward there.
    starts : (groups, n) csr_array
        How many episodes of each group began in each state.
    keys : (groups,) ndarray
        What a merge knows each group by.
    named : bool
        Whether the keys come from ids, so that in a merge the episodes of one id meet in one group.
    height : int
        The number of rows.
    """

    group: np.ndarray
    row: np.ndarray
    column: np.ndarray
    final: np.ndarray
    weight: np.ndarray
    reward: np.ndarray | None
    starts: csr_array
    keys: np.ndarray
    named: bool
    height: int

    @property
    def groups(self) -> int:
        return len(self.keys)

    @property
    def sizes(self) -> np.ndarray:
        """(groups,) The number of episodes in each group."""
        return self.starts.sum(axis=1)

    def residuals(
        self, values: np.ndarray, gamma: float, *, logged: bool = True, final_values: np.ndarray | None = None
    ) -> csr_array:
        """(groups, rows) Each group's sum of ``reward + gamma * values[next]``, less the row's mean of that.

        Without `logged`, rewards are taken to be known for each row, and so drop out. An ending is worth its reward,
        plus the `final_values` of the state that it entered.

        A group pulls the row's mean toward itself. Each sum is divided by the root of the row's share that lies in
        other groups, which makes its square unbiased (Bell and McCaffrey's correction).
        """
        target = gamma * np.append(values, 0.0)[self.column]
        if final_values is not None:
            target += np.append(final_values, 0.0)[self.final]
        if logged and self.reward is not None:
            target += self.reward
        totals = np.bincount(self.row, self.weight, self.height)[self.row]
        target -= np.bincount(self.row, self.weight * target, self.height)[self.row] / totals
        cell = np.cumsum(np.diff(self.row.astype(np.int64) * self.groups + self.group, prepend=-1) != 0) - 1
        elsewhere = 1 - np.bincount(cell, self.weight)[cell] / totals
        scale = np.where(elsewhere > 1e-9, self.weight / np.sqrt(np.maximum(elsewhere, 1e-9)), 0)
        return csr_array((scale * target, (self.group, self.row)), shape=(self.groups, self.height))

    def variance(
        self,
        row_weights: np.ndarray,
        values: np.ndarray,
        gamma: float,
        *,
        logged: bool = True,
        final_values: np.ndarray | None = None,
        own_starts: bool = False,
        total: Callable[[Any], Any] = np.asarray,
    ) -> tuple[float, float]:
        """The variance of a figure by episode, which needs no Markov property, and its degrees of freedom.

        `row_weights` is what one sample of each row moves the figure by: the row's occupancy over its samples.
        With `own_starts` the figure is the mean of `values` over the log's starts, and their noise counts too.
        The degrees of freedom are Satterthwaite's, so they fall where a few groups hold most of the variance.
        They are 0 where there is no second group to compare with. `total` adds up sums over the rows of many ranks.
        """
        influence = total(self.residuals(values, gamma, logged=logged, final_values=final_values) @ row_weights)
        if own_starts and self.groups > 1 and (episodes := (sizes := total(self.sizes)).sum()):
            began = total(self.starts @ values)
            influence += (began - sizes * began.sum() / episodes) / episodes / np.sqrt(1 - 1 / self.groups)
        variance, groups = (
            float(influence @ influence),
            np.count_nonzero(total(np.bincount(self.group, None, self.groups))),
        )
        excess = ((influence**2 / variance) ** 2).sum() - 1 / groups if variance else 0.0
        return variance, min(max(float(groups) - 1, 0.0), 2 / float(excess) if excess > 0 else np.inf)

    def steps(self) -> Steps:
        return Steps(self.row, np.maximum(self.column, self.final), self.column == MISSING, self.weight, self.reward)

    def of_groups(self, chosen: np.ndarray) -> "EpisodeSums":
        """The groups that a mask chooses."""
        kept = chosen[self.group]
        group, starts = (np.cumsum(chosen) - 1)[self.group[kept]], coo_array(self.starts[np.flatnonzero(chosen)])
        return _summed(self.steps().where(kept), group, starts, self.keys[chosen], self.named, self.height)

    def moved(self, row_map: np.ndarray, state_map: np.ndarray, shape: tuple[int, int]) -> "EpisodeSums | None":
        """The sums with each row and each state at its new position."""
        if shape[1] > MOST_STATES:
            return None
        if shape == (len(row_map), len(state_map)) and all((m[1:] > m[:-1]).all() for m in (row_map, state_map)):
            return self
        steps, starts = self.steps(), coo_array(self.starts)
        steps = steps._replace(rows=row_map[steps.rows], columns=np.append(state_map, MISSING)[steps.columns])
        starts = coo_array((starts.data, (starts.row, state_map[starts.col])), shape=(self.groups, shape[1]))
        return _summed(steps, self.group, starts, self.keys, self.named, shape[0])

    def keys_after(self, episodes: float) -> np.ndarray:
        """The keys in a merge behind so many episodes. Batches without ids all count from 0, and must not meet."""
        keys = self.keys if self.named else self.keys + scramble(np.array([episodes], float).view(np.uint64))
        return keys % GROUPS if (self.keys < GROUPS).any() else keys

    def __add__(self, other: "EpisodeSums") -> "EpisodeSums":
        """The sums of two logs with the same rows and states."""
        keys, place = _grouped(np.concatenate([self.keys, other.keys_after(self.sizes.sum())]))
        ours, theirs = coo_array(self.starts), coo_array(other.starts)
        began = place[np.r_[ours.row, theirs.row + self.groups]], np.r_[ours.col, theirs.col]
        starts = coo_array((np.r_[ours.data, theirs.data], began), shape=(len(keys), ours.shape[1]))
        pairs = zip(self.steps(), other.steps(), strict=True)
        steps = Steps._make(None if a is None or b is None else np.concatenate([a, b]) for a, b in pairs)
        group = np.concatenate([place[self.group], place[self.groups :][other.group]])
        return _summed(steps, group, starts, keys, self.named and other.named, self.height)


def sum_by_episode(steps: Steps, episodes: Episodes, shape: tuple[int, int]) -> EpisodeSums | None:
    """Sum the steps by group of episodes, unless there are more than `MOST_STATES`."""
    if shape[1] > MOST_STATES:
        return None
    parts = [(steps, episodes)] if episodes.weight is None else _copies(steps, episodes, episodes.weight)
    return replace(reduce(add, (_sum_part(*part, shape) for part in parts)), named=episodes.named)


def add_within_limit(first: EpisodeSums | None, second: EpisodeSums | None) -> EpisodeSums | None:
    """The sum, if both are known and it has at most `MOST_ENTRIES`."""
    if first is None or second is None:
        return None
    if len((total := first + second).row) <= MOST_ENTRIES:
        return total
    message = f"the sums by episode are past {MOST_ENTRIES:,} entries and are dropped, so intervals will not allow for"
    warnings.warn(f"{message} episodes that differ; use fewer states, or a sample of the episodes", stacklevel=4)
    return None


def scramble(numbers: np.ndarray) -> np.ndarray:
    """A hash of 64-bit integers that is the same on every machine (SplitMix64)."""
    mixed = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def _sum_part(steps: Steps, episodes: Episodes, shape: tuple[int, int]) -> EpisodeSums:
    keys, group = _grouped(episodes.keys)
    weight, began = np.ones(len(group)) if episodes.weight is None else episodes.weight, episodes.first != MISSING
    starts = coo_array((weight[began], (group[began], episodes.first[began])), shape=(len(keys), shape[1]))
    return _summed(steps, group.repeat(episodes.steps), starts, keys, True, shape[0])


def _grouped(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the groups, and the group of each key. A key below `GROUPS` is that of episodes already dealt."""
    if not (keys < GROUPS).any() and len(np.unique(keys[: 64 * GROUPS])) <= GROUPS:
        distinct, group = np.unique(keys, return_inverse=True)
        if len(distinct) <= GROUPS:
            return distinct, group.astype(np.int32)
    dealt = (keys % GROUPS).astype(np.int32)
    used = np.bincount(dealt, minlength=GROUPS) > 0
    return np.flatnonzero(used).astype(np.uint64), (np.cumsum(used, dtype=np.int32) - 1)[dealt]


def _copies(steps: Steps, episodes: Episodes, weight: np.ndarray) -> Iterator[tuple[Steps, Episodes]]:
    """An episode of weight w as w episodes, a few million steps at a time.

    They fall into the groups at random. In one group they would overstate the variance w times, and spread evenly
    they would show none.
    """
    copies = np.where(weight > 0, np.clip(weight.round(), 1, 2.0**62), 0).astype(np.int64)
    parts, begins = np.minimum(copies, GROUPS), np.cumsum(episodes.steps) - episodes.steps
    batch = np.cumsum(parts * (episodes.steps + 1)) // _STEPS_AT_ONCE
    for chosen in np.split(np.arange(len(parts)), np.flatnonzero(np.diff(batch)) + 1):
        source, number = chosen.repeat(parts[chosen]), _places_within(parts[chosen])
        keys, share = scramble(episodes.keys[source] + number.astype(np.uint64)), 1 / copies[source]
        for k in np.flatnonzero((number == 0) & (copies[source] > GROUPS)):
            drawn = np.random.default_rng(keys[k]).multinomial(copies[source[k]], np.full(GROUPS, 1 / GROUPS))
            keys[k : k + GROUPS], share[k : k + GROUPS] = np.arange(GROUPS), drawn / copies[source[k]]
        source, keys, share = source[share > 0], keys[share > 0], share[share > 0]
        lengths = episodes.steps[source]
        taken = steps.where(begins[source].repeat(lengths) + _places_within(lengths))
        taken = taken._replace(weight=share.repeat(lengths) * (1 if taken.weight is None else taken.weight))
        yield taken, Episodes(keys, lengths, episodes.first[source], share * weight[source])


def _places_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of some runs that stand end to end."""
    return np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths).repeat(lengths)


def _summed(
    steps: Steps, group: np.ndarray, starts: coo_array, keys: np.ndarray, named: bool, height: int
) -> EpisodeSums:
    """One tally does it, with a column for each group and outcome: a next state, an ending, or an ending in a state."""
    size = starts.shape[1]
    outcomes = 2 * size + 1
    columns = group.astype(np.int32) * np.int32(outcomes)
    np.add(columns, steps.columns, out=columns, casting="unsafe")
    if steps.ended is not None:
        np.add(columns, size + 1, out=columns, where=steps.ended)
    steps = steps._replace(columns=columns, ended=None)
    if steps.weight is not None and not steps.weight.all():
        steps = steps.where(steps.weight > 0)
    counts, _, rewards = tally(steps, (height, max(len(keys), 1) * outcomes))
    row = np.arange(height, dtype=np.int32).repeat(np.diff(counts.indptr))
    group, outcome = np.divmod(counts.indices, np.int32(outcomes))
    column, final = np.where(outcome < size, outcome, MISSING), np.maximum(outcome - (size + 1), MISSING)
    reward = None if rewards is None else rewards.means
    return EpisodeSums(group, row, column, final, counts.data, reward, csr_array(starts), keys, named, height)
