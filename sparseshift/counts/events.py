"""Count a log of one state a row, whose rows are in order.

A row's action, reward and flags describe the step that leaves it. An *owner*, such as a customer, has one episode, or
several where endings and time limits part its rows.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.counts.episode_sums import Episodes, scramble
from sparseshift.counts.episodes import count_with_episodes
from sparseshift.counts.labels import MISSING
from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts

# Calendar months, and the last working day of each, differ from 30 days by less than this share.
SLACK = 0.2


class Events(NamedTuple):
    """Columns of one length. States and actions are positions, and a missed wave has the state ``MISSING``."""

    owner: np.ndarray
    state: np.ndarray
    time: np.ndarray | None = None
    action: np.ndarray | None = None
    reward: np.ndarray | None = None
    weight: np.ndarray | None = None
    terminated: np.ndarray | None = None
    truncated: np.ndarray | None = None
    acts: np.ndarray | None = None  # False where the action or the reward is empty


class Links(NamedTuple):
    """What follows each row."""

    follows: np.ndarray  # the next row belongs to the same episode
    onward: np.ndarray  # a step leads to it
    moves: np.ndarray  # a step leaves this row, if only to end the episode
    ended: np.ndarray  # that step is an ending
    lingers: np.ndarray  # the row only repeats that its owner's episode is over


def link(events: Events, final: np.ndarray, last_ends: bool = False, step: float | None = None) -> Links:
    """Find the steps. `final` marks the rows whose state ends an episode on being entered.

    So does a terminated row whose action or reward is empty. With a `step`, rows further apart have a gap between them.
    """
    none = np.zeros(len(events.state), bool)
    same, seen = none.copy(), events.state != MISSING
    np.equal(events.owner[1:], events.owner[:-1], out=same[:-1])
    flagged, cut = (none if column is None else column for column in (events.terminated, events.truncated))
    if last_ends:
        rows, last = np.flatnonzero(seen), none.copy()
        owners = events.owner[rows]
        last[rows[:-1][owners[1:] != owners[:-1]]] = last[rows[-1:]] = True
        flagged = flagged | (last & ~cut)
    arrives = final if events.acts is None else final | (flagged & ~events.acts)
    over = flagged | final
    follows = same & ~over & ~cut
    onward = follows & seen & np.roll(seen, -1)
    if step is not None and events.time is not None:
        onward[:-1] &= np.diff(events.time) < (1 + SLACK) * step
    moves = onward | (flagged & seen & ~arrives)
    return Links(follows, onward, moves, flagged | np.roll(arrives, -1), arrives & np.roll(same & over, 1))


def skipped_period(waits: np.ndarray) -> float | None:
    """The period of a panel, if the waits between its rows are regular except that some skip whole periods."""
    waits = waits[(waits > 0) & np.isfinite(waits)]
    if not len(waits):
        return None
    short = np.quantile(waits, 0.25, method="lower")
    period = float(waits[np.abs(waits / short - 1) < SLACK].mean())
    periods = waits / period
    regular = (np.abs(periods - periods.round()) < SLACK).mean() >= 0.99 and (periods < 1 + SLACK).mean() >= 1 / 3
    return period if regular and periods.max() > 2 - SLACK else None


def count_linked(
    states: np.ndarray, actions: np.ndarray | None, events: Events, links: Links, rows: range, named: bool = True
) -> TransitionCounts:
    """Count the steps that leave some of the rows, and the episodes that begin there."""
    moves = np.zeros_like(links.moves)
    moves[rows.start : rows.stop] = links.moves[rows.start : rows.stop]
    source, target, ended = events.state[moves], np.roll(events.state, -1)[moves], None
    if actions is not None and events.action is not None:
        source = source * len(actions) + events.action[moves]
    if links.ended.any():
        ended = links.ended[moves]
        target[~links.onward[moves]] = MISSING
    steps = Steps(
        source, target, ended, *(None if each is None else each[moves] for each in (events.weight, events.reward))
    )

    begins = np.flatnonzero(~np.roll(links.follows, 1))
    stops, owner, number = np.append(begins[1:], len(links.follows)), events.owner[begins], np.arange(len(begins))
    earlier = number - np.maximum.accumulate(np.where(owner != np.roll(owner, 1), number, 0))  # of the same owner
    opens = begins
    if (events.state[begins] == MISSING).any():
        sightings = np.append(np.flatnonzero(events.state != MISSING), len(events.state))
        opens = sightings[np.searchsorted(sightings, begins)]
    counted = (opens < stops) & (rows.start <= opens) & (opens < rows.stop) & ~links.lingers[begins]
    first = np.where(counted, events.state.take(opens, mode="clip"), MISSING)
    taken = stops - begins - np.diff(np.searchsorted(np.flatnonzero(~moves), stops), prepend=0)
    used = counted | (taken > 0)
    times = None if events.weight is None else np.nan_to_num(np.fmax.reduceat(events.weight, begins)[used])
    keys = scramble(scramble(owner[used]) + earlier[used].astype(np.uint64))
    return count_with_episodes(states, actions, steps, Episodes(keys, taken[used], first[used], times, named))
