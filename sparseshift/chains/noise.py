"""How far a row's mean return, r + γv(s′), may be from the truth."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.anchor import Anchor
from sparseshift.chains.fitted import pool_means, pool_weights
from sparseshift.chains.moments import RowMoments
from sparseshift.chains.question import Question
from sparseshift.chains.samples import Samples


def return_covariances(question: Question, x: np.ndarray, y: np.ndarray, paid: tuple[bool, bool]) -> np.ndarray:
    """(rows, k) Each row's unbiased covariance of two returns, which hold the logged reward where `paid`."""
    samples = question.samples
    weights = (samples.totals > 1) * samples.totals / np.maximum(samples.totals - 1, 1)
    return RowMoments(samples, None, question.gamma).row_covariances(x, y, paid, weights)


def return_variances(question: Question, anchor: Anchor, values: np.ndarray) -> np.ndarray:
    """(rows, k) The variance of one sampled return of each row, at the anchor's `values`, (n, k).

    A row whose samples all agree shows none. It takes that of a typical row of its part, times the chance that so many
    samples agree by luck.
    """
    samples, variety = question.samples, question.samples.variety
    variances = np.maximum(return_covariances(question, values, values, (True, True)), 0)
    alike = (variety.agreement >= 1) | (samples.totals <= 1)
    if samples.partition.any(alike := alike & ~(samples.known | samples.unsampled | samples.of_rows(anchor.sinks))):
        typical = typical_rows(samples, anchor)
        by_luck = typical(variety.agreement)[alike] ** np.maximum(samples.totals[alike] - 1, 0)
        variances[alike] = typical(variances)[alike] * by_luck[:, None]
    return variances


def typical_rows(samples: Samples, anchor: Anchor) -> Callable[[np.ndarray], np.ndarray]:
    """The function that gives each row its part's mean of a figure by row. Busy rows count no more than modest ones."""
    votes = np.minimum(samples.totals, constants.POOLED) * (samples.totals > 1) * samples.of_rows(anchor.voting)
    return partial(pool_means, samples, pool_weights(samples, votes, anchor.parts), anchor.parts)
