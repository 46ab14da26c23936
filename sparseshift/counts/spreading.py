"""From each rank's share of a log to the counts of the states that each rank owns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from sparseshift.counts.episode_sums import MOST_STATES, EpisodeSums, _grouped, _summed
from sparseshift.counts.labels import MISSING, check_size
from sparseshift.counts.spread_labels import Numbering, number_labels
from sparseshift.counts.tally import Steps, tally
from sparseshift.counts.transition_counts import TransitionCounts, count_steps
from sparseshift.linalg.ranks import Ranks, SplitPartition
from sparseshift.linalg.ranks.ownership import distinct


@dataclass(frozen=True, eq=False)
class SpreadCounts:
    """One rank's part of the sum of all shares, with the actions of each state pooled.

    Attributes
    ----------
    local : TransitionCounts
        Of the owned states. Its matrices have the columns of the `partition`, so it is a record: call no method of it.
    terminal : (owned,) ndarray of bool
    """

    partition: SplitPartition
    numbering: Numbering
    local: TransitionCounts
    terminal: np.ndarray

    @property
    def states(self) -> np.ndarray:
        """(owned,) The labels."""
        return self.local.states


def spread_counts(ranks: Ranks, share: TransitionCounts) -> SpreadCounts:
    """Send each transition to the rank that owns the state that it leaves. Collective."""
    share = _like_the_others(ranks, share.without_actions())
    numbering = number_labels(ranks, share.states)
    post, endings, episodes = _Post(numbering), share._ending_tally, share.episodes
    steps = post.send(share._tally.steps())[0]
    final = post.send(endings.steps())[0] if _all(ranks, endings is not None) and endings else None
    partition = SplitPartition(numbering.ownership, ghosts := post.ghosts(steps, final))
    shape = partition.owned, check_size(partition.width)

    steps = post.localized(steps, ghosts)
    sums = tally(steps, shape)
    del steps
    if sums.rewards is not None and share.rewards is not None:
        sums.rewards.scatter[:] += post.add(share.rewards.scatter)
    starts = post.add(share.starts) if _all(ranks, share.starts is not None) else None
    local = TransitionCounts(numbering.owned, None, sums.counts, sums.ends, post.add(share.ended_in) > 0, None, starts)
    local = local._with_sums(sums, final and tally(post.localized(final, ghosts), shape))
    if _all(ranks, episodes is not None and partition.total <= MOST_STATES) and episodes:
        local = replace(local, episodes=_spread_episodes(post, episodes, ghosts, shape))

    terminal = local.ended_in & (np.diff(sums.counts.indptr) == 0) & (sums.ends == 0)
    if partition.any(terminal):
        terminal &= partition.add_to_owners(np.bincount(sums.counts.indices, minlength=partition.width)) == 0
    return SpreadCounts(partition, numbering, local, terminal)


class _Post:
    """Takes what a share says about its states to their owners."""

    def __init__(self, numbering: Numbering) -> None:
        self.ownership, self.ranks = numbering.ownership, numbering.ownership.ranks
        self._numbers = np.append(numbering.numbers, MISSING).astype(self.ranks.petsc.IntType)
        self._homes = self.ownership.owners(numbering.numbers).astype(np.min_scalar_type(self.ranks.size))
        self._places = (numbering.numbers - self.ownership.starts[self._homes]).astype(np.int32)

    def deliver(self, states: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """On the owners of these states: their positions, and the arrays that go with them."""
        return self.ranks.deliver(self._homes[states], self._places[states], *arrays)

    def send(self, steps: Steps, *others: np.ndarray) -> tuple[Steps, list[np.ndarray]]:
        """Steps from owned states to global numbers."""
        given = [self._numbers[steps.columns], *(part for part in steps[2:] if part is not None), *others]
        received = iter(self.deliver(steps.rows, *given))
        return Steps._make(None if part is None else next(received) for part in steps), list(received)

    def add(self, amounts: Any) -> np.ndarray:
        states = np.flatnonzero(amounts)
        places, amounts = self.deliver(states, amounts[states].astype(np.float64))
        return np.bincount(places, amounts, self.ownership.owned).astype(np.float64, copy=False)

    def ghosts(self, steps: Steps, final: Steps | None) -> np.ndarray:
        """The other ranks' states that these steps enter or end in, and those whose steps come here."""
        crossing = self._foreign(steps.columns) & ~np.asarray(steps.ended)
        targets, sources = steps.columns[crossing], steps.rows[crossing].astype(np.int64) + self.ownership.first
        (entering,) = self.ranks.deliver(self.ownership.owners(targets), sources)
        ended_in = targets[:0] if final is None else final.columns[self._foreign(final.columns)]
        return distinct(np.concatenate([targets, entering, ended_in]))[0]

    def localized(self, steps: Steps, ghosts: np.ndarray) -> Steps:
        crossing = self._foreign(steps.columns)
        columns = np.where(steps.columns == MISSING, MISSING, steps.columns - self.ownership.first).astype(np.int32)
        named, places = distinct(steps.columns[crossing])
        columns[crossing] = (self.ownership.owned + np.searchsorted(ghosts, named))[places]
        return steps._replace(columns=columns)

    def _foreign(self, numbers: np.ndarray) -> np.ndarray:
        first = self.ownership.first
        return (numbers != MISSING) & ((numbers < first) | (numbers >= first + self.ownership.owned))


def _spread_episodes(post: _Post, share: EpisodeSums, ghosts: np.ndarray, shape: tuple[int, int]) -> EpisodeSums:
    """Every rank gets the same groups, and holds what they did in its own rows."""
    rank = post.ranks.rank
    earlier = float(sum(post.ranks.everyones(share.sizes.sum())[:rank]))
    keys = share.keys_after(earlier) if earlier else share.keys
    everyones = post.ranks.everyones(keys)
    keys, place = _grouped(np.concatenate(everyones))
    place, began = place[sum(map(len, everyones[:rank])) :], coo_array(share.starts)
    steps, (group,) = post.send(share.steps(), place[share.group])
    first, starting, sizes = post.deliver(began.col, place[began.row], began.data.astype(np.float64))
    starts = coo_array((sizes, (starting, first)), shape=(len(keys), shape[1]))
    return _summed(post.localized(steps, ghosts), group, starts, keys, share.named, shape[0])


def _like_the_others(ranks: Ranks, share: TransitionCounts) -> TransitionCounts:
    """An empty share need not say what its log has."""
    rewarded = set(ranks.everyones(share.rewards is not None if len(share.states) else None))
    if {True, False} <= rewarded:
        raise ValueError("the counts of some ranks have rewards and others have none; count all shares alike")
    if len(share.states):
        return share
    nothing = np.zeros(0, np.int64)
    steps = Steps(nothing, nothing, np.zeros(0, bool), np.zeros(0), np.zeros(0) if True in rewarded else None)
    episodes = _summed(steps, nothing, coo_array((0, 0)), np.zeros(0, np.uint64), True, 0)
    return replace(count_steps(nothing, None, steps), starts=np.zeros(0), episodes=episodes)


def _all(ranks: Ranks, true: bool) -> bool:
    return bool(ranks.reduce(true, "MIN"))
