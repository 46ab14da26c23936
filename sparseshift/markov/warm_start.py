"""What an estimate hands on to the next one, when a log grows batch by batch."""

from typing import NamedTuple

import numpy as np

from sparseshift.counts.labels import unite
from sparseshift.markov.model import Model
from sparseshift.operators import as_block
from sparseshift.shifts.adaptive import RivalMix
from sparseshift.shifts.problem import Fit

# Below this size the steps vary from log to log, and cost little to fit again.
_LARGE = 10_000
_MOST_GROWTH = 1.25
_MOST_CHANGE = 0.1  # of the rewards and of the policy, as a share of their spread


class Tuning(NamedTuple):
    """The adaptive shift's steps for each column, and what they were fitted to."""

    steps: list[dict[str, float]]
    samples: float
    gamma: float
    rewards: np.ndarray | None  # None if they are logged
    shares: np.ndarray | None

    @classmethod
    def of(cls, model: Model, fit: Fit) -> "Tuning | None":
        system = model.system
        if not isinstance(fit, RivalMix) or system.size < _LARGE or not all(steps := fit.details["steps"]):
            return None
        rewards = model.rewards if system.rhs is None else None
        return cls([dict(each) for each in steps], system.visits.sum(), system.gamma, rewards, system.shares)

    def suits(self, model: Model) -> bool:
        system = model.system
        return (
            system.gamma == self.gamma
            and 1 <= system.visits.sum() / self.samples <= _MOST_GROWTH
            and _alike(self.rewards, model.rewards if system.rhs is None else None)
            and _alike(self.shares, system.shares)
        )


def first_guess(values: np.ndarray, states: np.ndarray, model: Model) -> np.ndarray:
    """Earlier `values` of some `states`, as a block for the model's states. A new state starts from their mean."""
    if values.shape[1:] != model.rewards.shape[1:]:
        raise ValueError("warm_start was estimated for another number of reward columns; leave it out")
    old, now = as_block(values), model.system.states
    if np.array_equal(states, now):
        return old
    guess = np.tile(old.mean(axis=0), (len(now), 1))
    union, (before, after) = unite([states, now], "state")
    place = np.full(len(union), -1)
    place[before] = np.arange(len(old))
    known = place[after] >= 0
    guess[known] = old[place[after][known]]
    return guess


def _alike(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    if old is None or new is None:
        return old is new
    if old.shape != new.shape:  # new states move the others, so only the distributions can be compared
        change = abs(old.mean(axis=0) - new.mean(axis=0)) + abs(old.std(axis=0) - new.std(axis=0))
    else:
        change = np.abs(new - old).mean(axis=0)
    return bool(np.all(change <= _MOST_CHANGE * np.abs(old - old.mean(axis=0)).mean(axis=0)))
