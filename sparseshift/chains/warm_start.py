"""What an estimate hands on to the next one, when a log grows batch by batch."""

from typing import NamedTuple

import numpy as np

from sparseshift.chains.model import Model
from sparseshift.chains.question import Question
from sparseshift.counts.labels import unite
from sparseshift.linalg.operators import as_block

# Below this size the steps vary from log to log, and cost little to fit again.
_LARGE = 10_000
_MOST_GROWTH = 1.25
_MOST_CHANGE = 0.1  # of the rewards and of the policy, as a share of their spread


class Tuning(NamedTuple):
    """The adaptive shift's steps, and the question that they were fitted to."""

    steps: dict[str, float]
    samples: float
    gamma: float
    rewards: np.ndarray | None  # None if they are logged
    shares: np.ndarray | None

    @classmethod
    def of(cls, steps: dict[str, float], question: Question) -> "Tuning":
        return cls(steps, question.samples.totals.sum(), question.gamma, question.rewards, question.shares)

    def suits(self, question: Question) -> bool:
        return (
            bool(self.steps)
            and question.samples.size >= _LARGE
            and question.gamma == self.gamma
            and 1 <= question.samples.totals.sum() / self.samples <= _MOST_GROWTH
            and _alike(self.rewards, question.rewards)
            and _alike(self.shares, question.shares)
        )


def carried_over(values: np.ndarray, states: np.ndarray, model: Model) -> np.ndarray:
    """A block for the model's question, from the `values` of earlier `states`. A new state gets their mean."""
    if values.shape[1:] != (() if model.rewards is None else model.rewards.shape[1:]):
        raise ValueError("warm_start was estimated for another number of reward columns; leave it out")
    if np.array_equal(states, model.states):
        return model.narrowed(as_block(values))
    union, (before, after) = unite([states, model.states], "state")
    known = np.tile(as_block(values).mean(axis=0), (len(union), 1))
    known[before] = as_block(values)
    return model.narrowed(known[after])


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
