"""What a borrowed move pays, where the log has rewards."""

from typing import NamedTuple

import numpy as np

from sparseshift.chains.priors.positions.moves import PRIVATE, Moves
from sparseshift.chains.priors.positions.pyramid import Pyramid
from sparseshift.chains.samples import Samples
from sparseshift.counts import LoggedRewards


class Pay(NamedTuple):
    """An ending pays what the nearest endings paid. A move pays its row's level, plus what goes with its outcome.

    No reward leaves the range of the logged ones of its kind, so a chance of winning stays a chance.
    """

    table: np.ndarray  # (n, actions, moves)
    private: np.ndarray  # (rows,): the part of each row's mean reward that its private transitions earn
    doubt: float  # the variance of a level that is guessed from the neighbours, taken to be at most that of all

    @classmethod
    def of(cls, samples: Samples, logged: LoggedRewards, moves: Moves, pyramid: Pyramid) -> "Pay":
        counts, shape, common = samples.counts, moves.counts.shape, moves.of_entries != PRIVATE
        rows, size = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr)), counts.shape[0]
        private = np.bincount(rows[~common], (counts.data * logged.means)[~common], size) * samples.inverse_totals
        rows, weights, paid, move = rows[common], counts.data[common], logged.means[common], moves.of_entries[common]

        # The reward goes with the row, with the state entered or with the move: whichever leaves least unexplained.
        kinds = rows, counts.indices[common], rows % samples.actions * shape[2] + move
        usual = weights @ paid / weights.sum()
        fits = [
            _group_means(groups, weights, paid - usual, count)
            for groups, count in zip(kinds, (size, samples.size, shape[1] * shape[2]), strict=True)
        ]
        unexplained = [
            weights @ np.square(paid - usual - means[groups]) / max(len(groups) - np.count_nonzero(totals), 1)
            for groups, (means, totals) in zip(kinds, fits, strict=True)
        ]
        kind = int(np.argmin(np.add(unexplained, np.array([0, 1e-20, 1e-20]) * np.square(paid).max())))
        table, extra = np.zeros(shape), fits[kind][0]
        if kind:
            table += extra[moves.landing.targets][:, None] if kind == 1 else extra.reshape(shape[1:])
        levels, totals = _group_means(rows, weights, paid - extra[kinds[kind]] if kind else paid, size)
        table += pyramid.nearest(levels.reshape(shape[:2]), totals.reshape(shape[:2]))[..., None]
        np.clip(table, paid.min(), paid.max(), out=table)
        table[..., -1] = pyramid.nearest(logged.end_means.reshape(shape[:2]), samples.ends.reshape(shape[:2]))
        return cls(table, private, float(unexplained[2]))


def _group_means(groups: np.ndarray, weights: np.ndarray, x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean in each group, or 0, and its total weight."""
    totals = np.bincount(groups, weights, count)
    return np.bincount(groups, weights * x, count) / np.where(totals > 0, totals, 1), totals
