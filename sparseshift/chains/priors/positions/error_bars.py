"""Error bars for a chain whose rows have borrowed from their neighbours, and so err together."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from sparseshift.chains.error_bars import ErrorBars, squared_rows
from sparseshift.chains.fit import Anchored
from sparseshift.chains.fitted import Parts
from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.prior import Borrowing
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.progress import stage
from sparseshift.shifts.problem import Problem

_PROBES = ((300_000, 64), (np.inf, 16))
_AT_ONCE = 8
_RTOL = 1e-2


@dataclass(frozen=True, eq=False)
class BorrowedBars(ErrorBars):
    """`start` holds the smoothed chain. Four errors add up in its values:

    - the noise of the moves, as smoothing leaves it;
    - what is a row's alone: the noise of its rewards and private transitions, and how it truly differs from the field;
    - detail finer than the bandwidth;
    - the part of the move from the `sampled` chain's values that their noise does not explain.
    """

    borrowing: Borrowing
    sampled: np.ndarray

    @classmethod
    def of(cls, start: Anchored, borrowing: Borrowing, values: np.ndarray, problem: Problem) -> "BorrowedBars":
        whole = Parts(start.question.samples.partition)  # the sampled chain's small parts have been joined
        anchor = replace(start.anchor, chain=borrowing.solved.chain, opening=0 * start.anchor.opening, parts=whole)
        smoothed = Anchored(start.question, anchor, borrowing.solved.inverse, values)
        return cls(smoothed, values, problem, borrowing, start.values)

    def of_states(self) -> np.ndarray:
        probes = next(count for most, count in _PROBES if len(self.values) <= most)
        variances = np.zeros_like(self.values)
        with stage("error bars", variances.shape[1] * probes // _AT_ONCE) as advance:
            for column, batch in product(range(variances.shape[1]), range(probes // _AT_ONCE)):
                errors = self._shared_draws(column, batch)
                signs = self.borrowing.field.signs(_AT_ONCE, self.problem.generator(4, batch))
                errors += np.sqrt(self._variances[1][:, column, None]) * signs
                variances[:, column] += squared_rows(self.start.inverse.solve(self._mix(errors), rtol=_RTOL))
                advance(1)
        detail = self.start.inverse.solve(self._detail, rtol=_RTOL)
        return variances / (probes - 2) + detail**2 + self.borrowing.excess * np.square(self.values - self.sampled)

    def of_mean(self, weights: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        batches = next(count for most, count in _PROBES if len(self.values) <= most) // _AT_ONCE
        shared = [
            sum(np.square(occupancy @ self._mix(self._shared_draws(column, batch))).sum() for batch in range(batches))
            for column in range(self.values.shape[1])
        ]
        alone = occupancy**2 @ self._by_state(self._variances[1])
        moved = self.borrowing.excess * np.square(weights @ (self.values - self.sampled))
        return np.divide(shared, batches * _AT_ONCE - 2) + alone + np.square(occupancy @ self._detail) + moved

    def _mix(self, by_row: np.ndarray) -> np.ndarray:
        return self.start.question.mix(by_row, self.start.anchor.chain)

    def _shared_draws(self, column: int, batch: int) -> np.ndarray:
        """(rows, _AT_ONCE) Draws of what the noise of the moves leaves in the rows' mean returns."""
        field, weights, shares = self.borrowing.field, self.borrowing.weights, self.borrowing.shares[:, None]
        errors = np.sqrt(self._variances[0][:, column, None]) * field.signs(_AT_ONCE, self.problem.generator(3, batch))
        left = (1 - shares) * errors
        for level, borrowed in field.smoothed(errors):
            if level in weights:
                left += weights[level] * shares * borrowed
            if level == min(weights):
                break
        return left

    @cached_property
    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, k) Of each row's mean return: from the noise of its moves, and from what is its alone."""
        field, samples, shares = self.borrowing.field, self.start.question.samples, self.borrowing.shares[:, None]
        rows, ahead = field.rows, self.start.question.gamma * self.values
        offer = field.offer(self.borrowing.weights)
        chances, totals = offer.chances, rows.totals.reshape(-1, 1).astype(float)
        common = np.square(rows.common)[:, None]
        assumed, shown = (common * rows.variances(weights, ahead) for weights in (chances, rows.moves.counts))
        noise = shown / np.maximum(totals - 1, 1)
        moves = (shares * assumed / np.maximum(totals, 1) + (1 - shares) * noise) * (totals > 0)

        # How far true rows lie from the field, as a share of the variance of one step, by the method of moments.
        gaps = rows.returns(chances, ahead) - rows.returns(rows.moves.counts, ahead)
        heed = (totals >= 2) * shares * np.minimum(totals, constants.VOTES) / (assumed + assumed.mean(axis=0) + 1e-300)
        freedom = 1 - field.smoother.leverage(self.borrowing.weights)
        excess = (heed * (gaps**2 / freedom - noise)).sum(axis=0) / ((heed * assumed).sum(axis=0) + 1e-300)
        support = field.smoother.support(self.borrowing.weights)[:, None]
        unknown = 1 / np.square(1 + support) / constants.INERTIA
        rough = (np.maximum(excess, 0) + unknown) * assumed

        seen, own = self.doubts.seen, self.doubts.own
        # Neighbours that a row resembles have shown the outcomes that it has not.
        unseen = np.where(offer.likeness[:, None] > 0.5, assumed / np.square(1 + totals), own - seen)
        alone = np.maximum(seen - moves, 0) * self._has_own_noise + np.square(1 - shares) * unseen
        alone += np.square(shares) * rough
        if rows.pay is not None and samples.unsampled.any():  # their rewards are their neighbours' too
            alone += samples.unsampled[:, None] * rows.pay.doubt
        # Even where all moves agree, the log cannot rule out another outcome.
        return moves, np.where(moves + alone > 0, alone, (own - seen) / (1 + support))

    @property
    def _has_own_noise(self) -> np.ndarray:
        """(rows, 1) Whether a row has noise that is not that of its common moves."""
        rows, logged = self.borrowing.field.rows, self.start.question.samples.logged
        noisy = (np.diff(rows.private.indptr) > 0) | (rows.totals.ravel() < 2) & (logged is not None)
        return (noisy if logged is None else noisy | (logged.scatter > 0))[:, None]

    @cached_property
    def _detail(self) -> np.ndarray:
        """(n, k) The bias of each equation, judged by what halving the bandwidth would change."""
        field, weights, ahead = self.borrowing.field, self.borrowing.weights, self.start.question.gamma * self.values
        other: dict[int, float] = {}
        for level, weight in weights.items():
            nearest = max((each for each in field.smoother.levels if each < level), default=min(2, max(weights) + 1))
            other[nearest] = other.get(nearest, 0.0) + weight
        chosen, halved = (field.rows.returns(field.offer(each).chances, ahead) for each in (weights, other))
        return np.sqrt(constants.HIDDEN) * self._mix(self.borrowing.shares[:, None] * (halved - chosen))
