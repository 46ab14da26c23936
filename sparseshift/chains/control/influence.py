"""The error of a start value, or of the difference of two, from the rows of the log that they draw on.

To first order a start value errs by Σ occupancy · (the error of a row's mean return). Two values from one log share
those errors as far as they use the same rows and their returns there move together.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.chains.constants import UNSEEN
from sparseshift.chains.doubts import Doubts
from sparseshift.chains.episodes import _widening
from sparseshift.chains.noise import return_covariances
from sparseshift.chains.question import Question
from sparseshift.counts import TransitionCounts


class Influence(NamedTuple):
    """How one start value depends on the rows of some samples.

    Attributes
    ----------
    values : (n,) ndarray
        Those of the next states.
    occupancy : (rows,) ndarray
        What an error of 1 in each row's mean return moves the start value by.
    seen, own, shared : (rows,) ndarray
        As in `Doubts`.
    """

    values: np.ndarray
    occupancy: np.ndarray
    seen: np.ndarray
    own: np.ndarray
    shared: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, occupancy: np.ndarray, doubts: Doubts, unit: float = 1.0) -> "Influence":
        """From one column of `doubts`, which are in multiples of `unit`."""
        return cls(
            values, occupancy, unit**2 * doubts.seen[:, 0], unit**2 * doubts.own[:, 0], unit * doubts.shared[:, 0]
        )

    @property
    def variance(self) -> float:
        return float(self.occupancy**2 @ self.own + (self.occupancy @ self.shared) ** 2)


def variance_of_difference(question: Question, first: Influence, second: Influence) -> float:
    """By rows. The `question` gives the samples and the discount."""
    x, y = (
        np.column_stack([first.values, second.values, first.values]),
        np.column_stack([first.values, second.values, second.values]),
    )
    ours, theirs, both = return_covariances(question, x, y, (True, True)).T
    product, weights = np.sqrt(ours.clip(0) * theirs.clip(0)), abs(first.occupancy * second.occupancy)
    shown = product > 0
    correlation = (both / np.where(shown, product, 1)).clip(-1, 1)
    # A row that shows no spread is taken to be like those that do.
    correlation[~shown] = (weights * correlation)[shown].sum() / total if (total := weights[shown].sum()) else 1.0
    a, b = first.occupancy * np.sqrt(first.own), second.occupancy * np.sqrt(second.own)
    apart = first.occupancy @ first.shared - second.occupancy @ second.shared
    # Actions that the logger missed tend to be unlike those that it took in one and the same way.
    missed = UNSEEN * (a - b) @ question.samples.unsampled
    return float(np.square(a - b).sum() + 2 * (a * b) @ (1 - correlation) + apart**2 + missed**2)


def variance_of_habits(question: Question, logger: Influence, given: np.ndarray | None) -> float:
    """What the logger's value owes to the luck of its choices, since their frequencies stand in for its policy.

    `given` holds the reward of each row, unless the rewards are logged or do not depend on the action.
    """
    samples, shares = question.samples, question.samples.frequencies
    returns = question.gamma * samples.inverse_totals * (samples.counts @ logger.values)
    returns += sum(rewards for rewards in (given, samples.mean_rewards) if rewards is not None)
    apart = np.square(returns - samples.of_rows(samples.of_states(shares * returns))) - (1 - shares) * logger.seen
    weights = np.square(samples.of_states(logger.occupancy)) / samples.visits.clip(1)
    return max(float(weights @ samples.of_states(shares * apart)), 0.0)


def variance_of_starts(starts: np.ndarray, values: np.ndarray) -> float:
    """Of the mean of `values` over the log's own `starts`, which are a sample too."""
    return float(np.average(np.square(values - np.average(values, weights=starts)), weights=starts)) / max(
        starts.sum() - 1, 1
    )


def variance_by_episode(
    log: TransitionCounts | None, question: Question, terminal: np.ndarray, terms: list[tuple[np.ndarray, np.ndarray]]
) -> float:
    """Of a sum of terms, each with its values and the weight of a sample of each row; 0 without several episodes."""
    if log is None or (sums := log.episodes) is None or sums.groups <= 2:
        return 0.0
    gamma, logged = question.gamma, question.samples.logged is not None
    moves = sum(sums.residuals(x, gamma, logged=logged, final_values=gamma * terminal * x) @ w for x, w in terms)
    return float(np.square(moves).sum() * _widening(sums.groups - 1))
