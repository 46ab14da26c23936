"""Error bars by episode, which hold even where the states hide something that lasts through an episode."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparseshift.chains.error_bars import ErrorBars, squared_rows
from sparseshift.chains.model import Model
from sparseshift.counts.episode_sums import EpisodeSums

LARGEST = 100_000
"""With more states than this, only `value_of` takes the episodes into account: each group of them costs a solve."""

_NORMAL = 1.959963984540054  # the 97.5% point
_CLEARLY, _SIGNIFICANCE = 1.5, 1e-3  # for the ratio of the two variances


@dataclass(frozen=True, eq=False)
class EpisodeBars:
    """Variances of `values`, (all states, k), in the user's units. They are widened for being estimates themselves."""

    sums: EpisodeSums
    model: Model
    bars: ErrorBars
    values: np.ndarray

    @classmethod
    def of(cls, model: Model, bars: ErrorBars, values: np.ndarray) -> Self | None:
        """``None`` unless the log knows its episodes, and has several."""
        sums = None if model.log is None else model.log.episodes
        return cls(sums, model, bars, values) if sums is not None and sums.groups > 2 else None

    def of_mean(self, occupancy: np.ndarray, own_starts: bool = False) -> np.ndarray:
        """(k,) For the figure whose `ErrorBars.occupancy` this is."""
        return np.array([variance * _widening(freedom) for variance, freedom in self._variances(occupancy, own_starts)])

    def of_states(self) -> np.ndarray | float:
        """(n, k) For each of the question's states."""
        question, model = self.model.question, self.model
        if question.samples.partition.total > LARGEST:
            return 0.0
        weights, columns = self._row_weights(np.ones(question.samples.size)), []
        for values in self.values.T:
            residuals = self.sums.residuals(gamma=question.gamma, **self._paid(values)).multiply(weights).tocoo()
            places = model.widened(np.arange(question.samples.size))[residuals.col // question.samples.actions]
            errors = np.zeros((question.samples.size, self.sums.groups))
            np.add.at(errors, (places, residuals.row), residuals.data)
            columns.append(squared_rows(self.bars.start.inverse.solve(errors, rtol=1e-3)))
        return np.column_stack(columns) * _widening(self.sums.groups - 1)

    def hidden_spread(self, starts: np.ndarray) -> float | None:
        """The ratio of the start value's standard errors, by episode and by step, if the first is clearly larger."""
        from scipy.special import chdtri

        occupancy = self.bars.occupancy(starts / max(self.model.partition.sum(starts.sum()), 1e-300))
        by_step = self.bars.seen(occupancy) * self.bars.problem.units**2
        ratios = [
            variance / markov
            for (variance, freedom), markov in zip(self._variances(occupancy, False), by_step, strict=True)
            if markov > 0
            and freedom >= 1
            and variance > markov * max(_CLEARLY, chdtri(freedom, _SIGNIFICANCE) / freedom)
        ]
        return float(np.sqrt(max(ratios))) if ratios else None

    def _variances(self, occupancy: np.ndarray, own_starts: bool) -> list[tuple[float, float]]:
        weights = self._row_weights(occupancy)
        settings: dict = {
            "gamma": self.model.question.gamma,
            "own_starts": own_starts,
            "total": self.model.partition.sum,
        }
        return [self.sums.variance(weights, **settings, **self._paid(x)) for x in self.values.T]

    def _row_weights(self, occupancy: np.ndarray) -> np.ndarray:
        """(all rows,) What one sample of each row moves the figure by."""
        question, samples = self.model.question, self.model.question.samples
        weights, shares = samples.of_rows(occupancy), question.row_shares(self.bars.start.anchor.chain)
        weights = weights * samples.inverse_totals * (1 if shares is None else shares)
        return self.model.widened(weights.reshape(-1, samples.actions)).ravel()

    def _paid(self, values: np.ndarray) -> dict:
        question, with_ghosts = self.model.question, self.model.partition.with_ghosts
        final = with_ghosts(question.gamma * values * self.model.widened(question.samples.terminal, False))
        return {"values": with_ghosts(values), "logged": question.samples.logged is not None, "final_values": final}


def _widening(freedom: float) -> float:
    """The factor on a variance that makes a normal 95% interval as wide as Student's."""
    from scipy.special import stdtrit

    return float(stdtrit(max(freedom, 2.0), 0.975) / _NORMAL) ** 2
