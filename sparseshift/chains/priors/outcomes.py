"""A row's own outcomes are alike: each that it has shown gets an equal part of the pseudo-samples."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.fitted import FittedChain, row_products
from sparseshift.chains.priors.loan import Evidence, Loan
from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows


def own_outcomes(evidence: Evidence) -> Iterator[Loan]:
    if evidence.episodic:  # it would change their flows
        return
    samples = evidence.samples
    free = evidence.free & (samples.variety.outcomes > 1) & samples.of_rows(evidence.anchor.opening == 0)
    loan = OwnOutcomes(samples, free * constants.EVEN / (samples.totals + constants.EVEN))
    loan.share = evidence.limited(loan)
    yield loan


class OwnOutcomes(Loan):
    name = "own outcomes"

    def __init__(self, samples: Samples, share: np.ndarray) -> None:
        self._samples, self.share, self.rewards = samples, share, None
        self._each = 1 / np.maximum(samples.variety.outcomes, 1)
        if (logged := samples.logged) is not None:
            paid = np.minimum(samples.counts.data, 1) * logged.means, np.minimum(samples.ends, 1) * logged.end_means
            self.rewards = samples.row_sums(*paid) * self._each

    def expected(self, x: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        return row_products(self._samples.counts, self._each, self._samples.partition.with_ghosts(x), most=1.0)

    def inherited(self, errors: np.ndarray) -> np.ndarray:
        return self._samples.variety.lone_noise[:, None] * errors

    def lend(self, chain: FittedChain, share: np.ndarray) -> FittedChain:
        thinned, counts, seen = chain.thinned(share, self.rewards), copy(chain.counts), self._samples.counts
        counts.data = np.empty(counts.nnz)
        rows = kernel_arrays(chain.counts)[0], chain.counts.data, thinned.scale
        lent = kernel_arrays(seen)[0], seen.data, share * self._each
        over_rows(_add_evenly, len(share), counts.nnz, *rows, *lent, counts.data)
        return replace(thinned, counts=counts, scale=np.ones(len(share)))


@kernel
def _add_evenly(
    start: int, stop: int, pointers: np.ndarray, entries: np.ndarray, scale: np.ndarray, seen_pointers: np.ndarray,
    seen: np.ndarray, each: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """A row that takes pseudo-samples has the pattern of its samples. Opened traps, which do not, take none."""
    for row in range(start, stop):
        for k in range(pointers[row], pointers[row + 1]):
            out[k] = scale[row] * entries[k]
            if each[row] > 0:
                out[k] += each[row] * min(seen[k - pointers[row] + seen_pointers[row]], 1.0)
