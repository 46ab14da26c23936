"""Fields over the positions, such as the chance of each move, at every bandwidth.

From the widest bandwidth to the narrowest, each level smooths what the level before left unexplained, and adds that.
So a drift is not flattened, and where samples are scarce the wider estimate stands.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.pyramid import Pyramid

_WIDEST = 2**13  # votes in a cell; a wider bandwidth has next to no noise left to remove


@dataclass(frozen=True, eq=False)
class Layers:
    """A field as its `base` plus the detail that each level adds. Fields are (n, actions, width) and float32."""

    pyramid: Pyramid
    base: np.ndarray  # (width,)
    details: dict[int, np.ndarray]

    def mixed(self, weights: Mapping[int, float], out: np.ndarray | None = None) -> np.ndarray:
        """The mean of the fields at some levels, under these weights."""
        field, coarser = self.base, 0
        for level, detail in self.details.items():
            detail = np.float32(sum(weight for finer, weight in weights.items() if finer <= level)) * detail
            if coarser:
                self.pyramid.spread(field, coarser, detail, level)
            field, coarser = detail if coarser else detail + field, level
            if level <= min(weights):
                break
        out = np.empty((self.pyramid.states, *field.shape[1:]), np.float32) if out is None else out
        self.pyramid.spread(field, coarser, out, add=False)
        return out


class Smoother:
    """Smooths fields whose rows hold `totals`, (n, actions), samples each."""

    def __init__(self, pyramid: Pyramid, totals: np.ndarray) -> None:
        self.pyramid, sampled = pyramid, totals[totals > 0]
        # Or one busy row that differs would speak for all around it.
        self.votes = np.minimum(totals, max(constants.VOTES, 4 * np.median(sampled[:: len(sampled) // 4096 | 1])))
        self.votes = self.votes.astype(np.float32, copy=False)
        self._gains, gathered, wide = {}, self.votes, False
        for level in range(1, pyramid.levels + 1):
            gathered = pyramid.gather(gathered, level, level - 1)
            if not wide or level == pyramid.levels:
                self._gains[level] = 1 / (gathered[..., None] + np.float32(constants.INERTIA))
            wide = wide or gathered.mean() >= _WIDEST
        self.levels = sorted(self._gains, reverse=True)

    def level_with(self, votes: float) -> int:
        """The narrowest level whose cells hold so many `votes`, where they hold any."""
        return next((level for level in reversed(self.levels) if self._typical_votes(level) >= votes), self.levels[0])

    def leverage(self, weights: Mapping[int, float]) -> float:
        """About the part that a row has in its own smoothed value, under a mixture of levels."""
        typical = self.votes.sum() / np.count_nonzero(self.votes)
        return min(sum(weight * typical / self._typical_votes(level) for level, weight in weights.items()), 0.5)

    def support(self, weights: Mapping[int, float]) -> np.ndarray:
        """(rows,) The votes that lie within the bandwidth of each row."""
        doubt = np.zeros((*self.votes.shape, 1), np.float32)
        for level, weight in weights.items():
            self.pyramid.spread(np.float32(weight) * self._gains[level], level, doubt)
        return np.maximum(1 / np.maximum(doubt.ravel(), 1 / self.votes.sum()) - constants.INERTIA, 0)

    def _typical_votes(self, level: int) -> float:
        votes = 1 / self._gains[level] - np.float32(constants.INERTIA)
        return float(votes.sum() / max(np.count_nonzero(votes > 1e-3), 1))

    def fit(self, base: np.ndarray, residuals: Callable[[np.ndarray], np.ndarray]) -> Layers:
        """`residuals` gives each row's votes times what its samples show beyond a field."""
        field = np.tile(base.astype(np.float32), (*self.votes.shape, 1))
        details = dict(self._descend(field, residuals))
        return Layers(self.pyramid, base.astype(np.float32), details)

    def fields(self, means: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each level, and the smoothed `means` there. The same array is filled each time."""
        field, residuals = np.zeros_like(means), np.empty_like(means)

        def unexplained(field: np.ndarray) -> np.ndarray:
            return np.multiply(np.subtract(means, field, out=residuals), self.votes[..., None], out=residuals)

        return ((level, field) for level, _ in self._descend(field, unexplained))

    def _descend(
        self, field: np.ndarray, residuals: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[int, np.ndarray]]:
        for level in self.levels:
            detail = self.pyramid.gather(residuals(field), level) * self._gains[level]
            self.pyramid.spread(detail, level, field)
            yield level, detail
