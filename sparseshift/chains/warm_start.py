"""What an estimate hands on to the next one, when a log grows batch by batch."""

from typing import NamedTuple

import numpy as np

from sparseshift.chains.model import Model
from sparseshift.counts.labels import unite
from sparseshift.linalg.operators import as_block
from sparseshift.shifts.adaptive import RivalMix
from sparseshift.shifts.problem import Earlier, Fit

# Below this size the steps vary from log to log, and cost little to fit again.
_LARGE = 10_000
_MOST_GROWTH = 1.25
_MOST_CHANGE = 0.1  # of the rewards and of the policy, as a share of their spread


class Tuning(NamedTuple):
    """The model that the adaptive shift's steps were fitted to."""

    samples: float
    gamma: float
    rewards: np.ndarray | None  # None if they are logged
    shares: np.ndarray | None

    @classmethod
    def of(cls, model: Model) -> "Tuning":
        system = model.system
        return cls(system.visits.sum(), system.gamma, model.rewards if system.rhs is None else None, system.shares)

    def suits(self, other: "Tuning") -> bool:
        return (
            other.gamma == self.gamma
            and 1 <= other.samples / self.samples <= _MOST_GROWTH
            and _alike(self.rewards, other.rewards)
            and _alike(self.shares, other.shares)
        )


class HeadStart(NamedTuple):
    guess: np.ndarray | None = None  # of the plug-in values
    earlier: Earlier | None = None
    tuning: Tuning | None = None  # what the steps of `earlier` were fitted to


def head_start(old: Model, fit: Fit, plugin: np.ndarray, tuning: Tuning | None, new: Model) -> HeadStart:
    """From an estimate's model, fit, plug-in values and the `tuning` that it took over, if any."""
    if plugin.shape[1:] != new.rewards.shape[1:]:
        raise ValueError("warm_start was estimated for another number of reward columns; leave it out")
    place = _places(old.system.states, new.system.states)
    guess, known = as_block(plugin)[place], True if isinstance(place, slice) else place >= 0
    if known is not True:
        guess[~known] = plugin.mean(axis=0)
    tuning = tuning or Tuning.of(old)
    if not (isinstance(fit, RivalMix) and all(fit.findings.steps) and len(guess) >= _LARGE):
        return HeadStart(guess)
    if not tuning.suits(Tuning.of(new)):
        return HeadStart(guess)
    settled = known & ~fit.findings.suspects[place] & (old.system.visits[place] == new.system.visits)
    return HeadStart(guess, Earlier(fit.findings.steps, ~settled), tuning)


def _places(old: np.ndarray, new: np.ndarray) -> np.ndarray | slice:
    """Where each new state stood among the old ones, or -1."""
    if np.array_equal(old, new):
        return slice(None)
    union, (before, after) = unite([old, new], "state")
    place = np.full(len(union), -1)
    place[before] = np.arange(len(old))
    return place[after]


def _alike(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    if old is None or new is None:
        return old is new
    if old is new:
        return True
    if old.shape != new.shape:  # new states move the others, so only the distributions can be compared
        change = abs(old.mean(axis=0) - new.mean(axis=0)) + abs(old.std(axis=0) - new.std(axis=0))
    else:
        change = np.abs(new - old).mean(axis=0)
    return bool(np.all(change <= _MOST_CHANGE * np.abs(old - old.mean(axis=0)).mean(axis=0)))
