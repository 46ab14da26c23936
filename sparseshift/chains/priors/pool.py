"""Rows are alike: each gives some of its samples to a pool, and draws as many back.

The pool holds just what was given up, so every state keeps its arrivals and the log its total reward, as in Kneser and
Ney's smoothing of language models. In a log of whole episodes the value of their starts then stays their mean return.
"""

from collections.abc import Iterator

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.fitted import FittedChain, Parts, pool_means, pool_weights
from sparseshift.chains.priors.loan import Evidence, Loan
from sparseshift.chains.samples import Samples
from sparseshift.counts import LoggedRewards


def pooled_rows(evidence: Evidence) -> Iterator[Loan]:
    """A row takes part by its rare outcomes, since those tell how much it has yet to show (Good and Turing)."""
    samples, anchor = evidence.samples, evidence.anchor
    taken = constants.POOLED * samples.variety.rare * (evidence.free & samples.of_rows(anchor.inside & ~anchor.sinks))
    if samples.impossible is not None:
        taken *= ~samples.bound
    voters = samples.totals * (samples.of_rows(anchor.voting & (anchor.opening == 0)) & evidence.question.taken)
    habit = 0.0 if samples.logged is None else _habit(samples, samples.logged)
    unlimited = _Pool(samples, anchor.parts, taken / (samples.totals + taken + 1e-300), voters, habit)
    yield _Pool(samples, anchor.parts, evidence.limited(unlimited), voters, habit)


class _Pool(Loan):
    name = "pooled rows"

    def __init__(self, samples: Samples, parts: Parts, share: np.ndarray, voters: np.ndarray, habit: float) -> None:
        self._samples, self._parts = samples, parts
        self._weights = pool_weights(samples, share * voters, parts)
        self.share = share * samples.of_rows(parts.sums(samples.of_states(self._weights)) > 0.5)  # none if it is empty
        self.rewards = None if samples.logged is None else self._rewards(samples.logged, habit)

    def expected(self, x: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        return self._mean(ahead)

    def inherited(self, errors: np.ndarray) -> np.ndarray:
        return self._mean(errors)

    def lend(self, chain: FittedChain, share: np.ndarray) -> FittedChain:
        return chain.jumping(share, self._weights, self._parts, self.rewards)

    def _mean(self, by_row: np.ndarray) -> np.ndarray:
        return pool_means(self._samples, self._weights, self._parts, by_row)

    def _rewards(self, logged: LoggedRewards, habit: float) -> np.ndarray:
        """A pooled ending pays what it paid. So does a pooled move, but for the `habit` of the row that takes it."""
        samples, partition = self._samples, self._samples.partition
        moves, paid = _moves_and_pay(samples, logged)
        ended = self._mean(samples.ends * logged.end_means * samples.inverse_totals)
        moving = self._mean(moves * samples.inverse_totals)
        usual = self._mean(paid * samples.inverse_totals) / np.maximum(moving, 1e-300)
        own = np.where(moves > 0, paid / np.maximum(moves, 1e-300), usual)
        least, most = partition.min(own.min(initial=np.inf)), partition.max(own.max(initial=-np.inf))
        return ended + moving * np.clip(usual + habit * (own - self._mean(own)), least, most)


def _moves_and_pay(samples: Samples, logged: LoggedRewards) -> tuple[np.ndarray, np.ndarray]:
    """(rows,) The samples of each row that did not end, and their total reward."""
    return samples.totals - samples.ends, samples.row_sums(samples.counts.data * logged.means, 0 * samples.ends)


def _habit(samples: Samples, logged: LoggedRewards) -> float:
    """How far the reward of a move goes with the row that it leaves, 1, or with the state that it enters, 0."""
    counts, partition = samples.counts, samples.partition
    moves, paid = _moves_and_pay(samples, logged)
    by_row = (paid / np.maximum(moves, 1e-300)).repeat(np.diff(counts.indptr))
    arrivals, received = (
        partition.add_to_owners(np.bincount(counts.indices, each, counts.shape[1]))
        for each in (counts.data, counts.data * logged.means)
    )
    by_target = partition.with_ghosts(received / np.maximum(arrivals, 1e-300))[counts.indices]
    unexplained = [counts.data @ np.square(logged.means - fit) for fit in (by_target, by_row, 0)]
    by_targets, by_rows, size = partition.sum(np.array(unexplained))
    return float(by_targets / (by_targets + by_rows + 1e-20 * size)) if by_targets > 0 else 0.0
