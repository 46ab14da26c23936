"""Splitting a log, so that a policy learned on one part can be judged on the other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.control.constants import FOLDS
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.preparing import declaring
from sparseshift.chains.samples import Samples
from sparseshift.counts import LoggedRewards


def folds(problem: DecisionProblem, rng: np.random.Generator) -> Iterator[tuple[DecisionProblem, Samples]]:
    """For each fold, the problem known from the other folds, and the fold's own samples.

    Whole episodes are dealt where the log knows enough of them, and single transitions otherwise.
    """
    log, absorbing = problem.log, problem.samples.absorbing
    parts: Iterator[list[Samples]]
    if log is not None and log.episodes is not None and log.episodes.groups >= 2 * FOLDS:
        dealt = rng.permutation(log.episodes.groups) % FOLDS
        parts = ([problem.samples_of(log.of_groups(side)) for side in (dealt != k, dealt == k)] for k in range(FOLDS))
    else:
        parts = _dealt(problem.samples, rng)
    for rest, held in parts:
        if held.totals.any() and rest.totals.any():
            rest = declaring(rest, absorbing, problem.states) if absorbing.any() else rest
            yield replace(problem, samples=rest, log=None), held


def _dealt(samples: Samples, rng: np.random.Generator) -> Iterator[list[Samples]]:
    """An outcome of weight w is as many whole samples as are nearest w, and at least one."""
    logged, weights = samples.logged, np.concatenate([samples.counts.data, samples.ends])
    left = np.where(weights > 0, weights.round().clip(1, 2.0**62), 0).astype(np.int64)
    whole, means, variances = np.maximum(left, 1), np.zeros(0), np.zeros(0)
    if logged is not None:
        # Only the scatter of an outcome's rewards is known, so a fold's share of it is drawn as Gaussian.
        means, variances = np.concatenate([logged.means, logged.end_means]), logged.scatter / _freedom(samples).clip(1)
        by_outcome = np.concatenate([variances.repeat(np.diff(samples.counts.indptr)), variances])
    owed = np.zeros(len(means))  # how far the rewards of the samples still `left` are from their means, in sum
    for fold in range(FOLDS):
        drawn = rng.binomial(left, 1 / (FOLDS - fold))
        held, excess = weights * (drawn / whole), np.zeros(len(means))
        if logged is not None and variances.any():
            share = drawn / np.maximum(left, 1)
            excess = share * owed + np.sqrt(by_outcome * held * (1 - share)) * rng.standard_normal(len(owed))
            owed -= excess
        left -= drawn
        yield [
            _part(samples, weights - held, means, -excess, variances),
            _part(samples, held, means, excess, variances),
        ]


def _part(
    samples: Samples, weights: np.ndarray, means: np.ndarray, excess: np.ndarray, variances: np.ndarray
) -> Samples:
    """The samples with new `weights` for their entries and endings, whose rewards exceed the `means` by these sums."""
    counts = samples.counts
    kept = np.flatnonzero(weights[: counts.nnz])
    pointers = np.searchsorted(kept, counts.indptr).astype(np.int32)
    matrix = sp.csr_array((weights[kept], counts.indices[kept], pointers), shape=counts.shape)
    part = replace(samples, counts=matrix, ends=weights[counts.nnz :].copy(), logged=None)
    if samples.logged is None:
        return part
    means = means + excess / np.where(weights > 0, weights, 1)
    return replace(part, logged=LoggedRewards(means[kept], means[counts.nnz :].copy(), variances * _freedom(part)))


def _freedom(samples: Samples) -> np.ndarray:
    """(pairs,) The samples that repeat an outcome."""
    return samples.row_sums((samples.counts.data - 1).clip(0), (samples.ends - 1).clip(0))
