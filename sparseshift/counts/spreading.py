"""From each rank's share of a log to the counts of the states that each rank owns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from sparseshift.counts.episode_sums import GROUPS, MOST_STATES, EpisodeSums, _grouped, _summed, scramble
from sparseshift.counts.labels import MISSING, check_size, encode
from sparseshift.counts.spread_labels import Numbering, number_labels
from sparseshift.counts.tally import Steps, Tally, tally
from sparseshift.counts.transition_counts import TransitionCounts, count_steps
from sparseshift.linalg.ranks import Ranks, SplitPartition
from sparseshift.linalg.ranks.ownership import distinct


@dataclass(frozen=True, eq=False)
class SpreadCounts:
    """One rank's part of the sum of all shares.

    Attributes
    ----------
    local : TransitionCounts
        Its states are the columns of the `partition`, by position. The ghosts have no samples, starts or marks here.
    """

    partition: SplitPartition
    numbering: Numbering
    local: TransitionCounts

    @property
    def states(self) -> np.ndarray:
        """(owned,) The labels."""
        return self.numbering.owned

    @property
    def terminal(self) -> np.ndarray:
        """(owned,) As `TransitionCounts.terminal`. Collective."""
        entered = self.partition.add_to_owners(np.bincount(self.local.counts.indices, minlength=self.partition.width))
        return self.local.terminal[: self.partition.owned] & (entered == 0)


def spread_counts(ranks: Ranks, share: TransitionCounts) -> SpreadCounts:
    """Send each transition to the rank that owns the state that it leaves. Collective."""
    share = _like_the_others(ranks, share)
    numbering = number_labels(ranks, share.states)
    post = _Post(numbering, 1 if share.actions is None else len(share.actions))
    ownership = numbering.ownership
    check_size(ownership.owned, post.actions)

    steps = post.send(share._tally.steps())[0]
    endings, episodes = share._ending_tally, share.episodes
    final = post.send(endings.steps())[0] if _all(ranks, endings is not None) and endings else None
    ghosts = post.ghosts(steps, final)
    partition = SplitPartition(ownership, ghosts)
    shape = check_size(partition.width, post.actions), partition.width

    def summed(given: Steps) -> Tally:
        return tally(post.localized(given, ghosts), shape)

    sums = summed(steps)
    del steps
    if sums.rewards is not None and share.rewards is not None:
        sums.rewards.scatter[:] += post.add(share.rewards.scatter, shape[0], post.actions)
    ended_in = post.add(share.ended_in, partition.width) > 0
    starts = None if not _all(ranks, share.starts is not None) else post.add(share.starts, partition.width)
    local = TransitionCounts(np.arange(partition.width), share.actions, sums.counts, sums.ends, ended_in, None, starts)
    if _all(ranks, episodes is not None and max(ownership.total, partition.width) <= MOST_STATES) and episodes:
        local = replace(local, episodes=_spread_episodes(post, episodes, ghosts, shape))
    return SpreadCounts(partition, numbering, local._with_sums(sums, final and summed(final)))


class _Post:
    """Takes what a share says about its states and rows to their owners."""

    def __init__(self, numbering: Numbering, actions: int) -> None:
        self.ownership, self.actions = numbering.ownership, actions
        self.ranks = self.ownership.ranks
        narrow = self.ownership.total * actions < 2**31
        self.numbers = np.append(numbering.numbers, MISSING).astype(np.int32 if narrow else np.int64)
        self._homes = self.ownership.owners(numbering.numbers).astype(np.min_scalar_type(self.ranks.size))
        places = numbering.numbers - self.ownership.starts[self._homes]
        self._places = places.astype(np.int32)

    def deliver(self, rows: np.ndarray, per_state: int, *arrays: np.ndarray) -> list[np.ndarray]:
        """The positions of these rows on their owners, and there, the arrays that go with them."""
        states, within = (rows, 0) if per_state == 1 else np.divmod(rows, per_state)
        places = (self._places[states] * per_state + within).astype(np.int32, copy=False)
        return self.ranks.deliver(self._homes[states], places, *arrays)

    def send(self, steps: Steps, *others: np.ndarray) -> tuple[Steps, list[np.ndarray]]:
        """Steps from owned rows to global numbers."""
        given = [self.numbers[steps.columns], *(part for part in steps[2:] if part is not None), *others]
        received = iter(self.deliver(steps.rows, self.actions, *given))
        return Steps._make(None if part is None else next(received) for part in steps), list(received)

    def add(self, amounts: Any, length: int, per_state: int = 1) -> np.ndarray:
        rows = np.flatnonzero(amounts)
        places, amounts = self.deliver(rows, per_state, amounts[rows].astype(np.float64))
        return np.bincount(places, amounts, length).astype(np.float64, copy=False)

    def ghosts(self, steps: Steps, final: Steps | None) -> np.ndarray:
        """The other ranks' states that these steps enter or end in, and those whose steps come here."""
        crossing = self._foreign(steps.columns) & ~np.asarray(steps.ended)
        targets = steps.columns[crossing]
        sources = steps.rows[crossing].astype(np.int64) // self.actions + self.ownership.first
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
    keys, rank = share.keys, post.ranks.rank
    earlier = float(sum(post.ranks.everyones(share.sizes.sum())[:rank]))
    if earlier and not share.named:  # each share numbers its episodes from 0, and yet they are not the same episodes
        offset = scramble(np.array([earlier]).view(np.uint64))
        keys = (keys + offset) % GROUPS if (keys < GROUPS).any() else keys + offset
    everyones = post.ranks.everyones(keys)
    keys, place = _grouped(np.concatenate(everyones))
    place, began = place[sum(map(len, everyones[:rank])) :], coo_array(share.starts)
    steps, (group,) = post.send(share.steps(), place[share.group])
    first, starting, sizes = post.deliver(began.col, 1, place[began.row], began.data.astype(np.float64))
    starts = coo_array((sizes, (starting, first)), shape=(len(keys), shape[1]))
    return _summed(post.localized(steps, ghosts), group, starts, keys, share.named, shape[0])


def _like_the_others(ranks: Ranks, share: TransitionCounts) -> TransitionCounts:
    """The share with the actions of all shares. An empty one need not say what its log has."""
    kinds = [each for each in ranks.everyones(len(share.states) and (share.actions, share.rewards is not None)) if each]
    actions, rewarded = [each for each, _ in kinds if each is not None], [each for _, each in kinds if each]
    for name, having in (("actions", actions), ("rewards", rewarded)):
        if 0 < len(having) < len(kinds):
            raise ValueError(f"the counts of some ranks have {name} and others have none; count all shares alike")
    labels = encode(actions, "action")[0] if actions else None
    if not len(share.states):
        nothing = np.zeros(0, np.int64)
        steps = Steps(nothing, nothing, np.zeros(0, bool), np.zeros(0), np.zeros(0) if rewarded else None)
        episodes = _summed(steps, nothing, coo_array((0, 0)), np.zeros(0, np.uint64), True, 0)
        return replace(count_steps(nothing, labels, steps), starts=np.zeros(0), episodes=episodes)
    if labels is None or share.actions is None:
        return share
    positions, places = np.arange(len(share.states)), encode([labels, share.actions], "action")[1][1]
    return share._moved(share.states, labels, np.add.outer(positions * len(labels), places).ravel(), positions)


def _all(ranks: Ranks, true: bool) -> bool:
    return bool(ranks.reduce(true, "MIN"))
