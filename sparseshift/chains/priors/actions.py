"""A state's actions are alike: each borrows from all the samples of its state."""

from collections.abc import Iterator

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.fitted import FittedChain, state_means
from sparseshift.chains.priors.loan import Evidence, Loan
from sparseshift.chains.samples import Samples


def other_actions(evidence: Evidence) -> Iterator[Loan]:
    samples = evidence.samples
    if samples.actions == 1:
        return
    free = evidence.free & (samples.frequencies < 1)
    loan = _OtherActions(samples, free * constants.EVEN / (samples.totals + constants.EVEN))
    loan.share = evidence.limited(loan)
    yield loan


class _OtherActions(Loan):
    name = "other actions"

    def __init__(self, samples: Samples, share: np.ndarray) -> None:
        self._samples, self.share, means = samples, share, samples.mean_rewards
        self.rewards = None if means is None else state_means(samples, means[:, None])[:, 0]

    def expected(self, x: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        return state_means(self._samples, ahead)

    def inherited(self, errors: np.ndarray) -> np.ndarray:
        return state_means(self._samples, errors)

    def lend(self, chain: FittedChain, share: np.ndarray) -> FittedChain:
        return chain.borrowing(share)
