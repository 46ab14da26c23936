"""The noise of multinomial rows.

Rows are independent, so Cov(Zx, Zy) is diagonal. A row with N samples, which the policy takes with probability π,
adds π²/N times the covariance of γx(s′) and γy(s′) over its next states s′. An ending counts as the value 0.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import as_block, kernel_arrays
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store, zeros
from sparseshift.runtime.threads import over_rows


class RowMoments:
    independent_rows = True

    def __init__(self, samples: Samples, shares: np.ndarray | None, gamma: float) -> None:
        self.samples, self.shares, self.gamma = samples, shares, gamma

    @cached_property
    def weights(self) -> np.ndarray:
        """(rows,) π²/N. Weights that add up to less than one are still one sample."""
        weights = np.minimum(self.samples.inverse_totals, 1)
        return weights if self.shares is None else weights * self.shares**2

    def covariance(
        self, x: np.ndarray, y: np.ndarray, q: np.ndarray, with_rhs: tuple[bool, bool] = (False, False)
    ) -> np.ndarray:
        diagonal = self.samples.of_states(self.row_covariances(x, y, with_rhs, self.weights))
        return np.multiply(diagonal, q, out=diagonal if diagonal.shape[1] >= q.shape[1] else None)

    def row_covariances(
        self, x: np.ndarray, y: np.ndarray, with_rhs: tuple[bool, bool], weights: np.ndarray
    ) -> np.ndarray:
        """(rows, k) `weights` times each row's covariance of γx(s′) and γy(s′), plus the reward where `with_rhs`."""
        samples, logged = self.samples, self.samples.logged
        width = max(x.shape[1], y.shape[1])
        x, y = (self._columns(x, width),) * 2 if x is y else (self._columns(x, width), self._columns(y, width))
        out, factors = np.empty((len(weights), width)), np.array([self.gamma, *with_rhs], float)
        rows = self._rows(weights, any(with_rhs))
        covary = _covariance_kernel(math.gcd(width, 4))
        over_rows(covary, len(out), samples.counts.nnz + out.size, rows, factors, x, y, out)
        if logged is not None and all(with_rhs):
            out += (weights * samples.inverse_totals * logged.scatter)[:, None]
        return out

    def gram(self, x: np.ndarray, with_rhs: bool = False) -> np.ndarray:
        product = np.zeros(x.shape)
        _add_gram(self._rows(self.weights, with_rhs), self.gamma, as_block(x), product)
        return product

    def _columns(self, x: np.ndarray, width: int) -> np.ndarray:
        x = self.samples.partition.with_ghosts(x)
        return as_block(x if x.shape[1] == width else x.repeat(width, axis=1))

    def _rows(self, weights: np.ndarray, with_rewards: bool) -> tuple[np.ndarray, ...]:
        samples, logged = self.samples, self.samples.logged
        rewards = (logged.means, logged.end_means) if logged is not None and with_rewards else (np.empty(0),) * 2
        return *kernel_arrays(samples.counts), samples.ends, samples.inverse_totals, weights, *rewards


@kernel
def _add_gram(rows: tuple[np.ndarray, ...], gamma: float, x: np.ndarray, out: np.ndarray) -> None:
    """Each outcome's surprise goes to its next state. Taking differences first leaves constants exactly alone."""
    pointers, columns, counts, ends, inverse_totals, weights, rewards, end_rewards = rows
    logged = len(end_rewards) > 0
    for row in range(len(weights)):
        first, last = pointers[row], pointers[row + 1]
        share = gamma * weights[row] * inverse_totals[row]
        for column in range(x.shape[1] if first < last else 0):
            base = x[columns[first], column]
            total = ends[row] * ((end_rewards[row] if logged else 0.0) - gamma * base)
            for k in range(first, last):
                total += counts[k] * (gamma * (x[columns[k], column] - base) + (rewards[k] if logged else 0.0))
            mean = total * inverse_totals[row]
            for k in range(first, last):
                outcome = gamma * (x[columns[k], column] - base) + (rewards[k] if logged else 0.0)
                out[columns[k], column] += share * counts[k] * (outcome - mean)


@cache
def _covariance_kernel(lanes: int) -> Callable[..., None]:
    """For blocks whose width is a multiple of `lanes`."""

    @kernel
    def covary(
        start: int, stop: int, rows: tuple[np.ndarray, ...], factors: np.ndarray, x: np.ndarray, y: np.ndarray,
        out: np.ndarray,
    ) -> None:  # fmt: skip
        pointers, columns, counts, ends, inverse_totals, weights, rewards, end_rewards = rows
        width, logged = x.shape[1], len(end_rewards) > 0
        gamma, nothing = spread(factors, 0, lanes, lanes), zeros(x, lanes)
        x_paid, y_paid = spread(factors, 1, lanes, lanes), spread(factors, 2, lanes, lanes)
        row, column = start, 0
        while row < stop:
            # Measuring from the row's first outcome keeps large, nearly equal values from cancelling.
            first, last = pointers[row], pointers[row + 1]
            x_first = y_first = reward_first = x_sum = y_sum = products = nothing
            if first < last:
                at = columns[first] * width + column
                x_first, y_first = load(x, at, lanes), load(y, at, lanes)
                reward_first = spread(rewards, first, lanes, lanes) if logged else nothing
                for k in range(first + np.uint32(1), last + np.uint32(ends[row] > 0)):
                    x_next = y_next = nothing
                    if k < last:
                        at = columns[k] * width + column
                        x_next, y_next, count = load(x, at, lanes), load(y, at, lanes), spread(counts, k, lanes, lanes)
                    else:
                        count = spread(ends, row, lanes, lanes)
                    dx, dy = gamma * (x_next - x_first), gamma * (y_next - y_first)
                    if logged:
                        reward = (
                            spread(rewards, k, lanes, lanes) if k < last else spread(end_rewards, row, lanes, lanes)
                        )
                        dx, dy = dx + x_paid * (reward - reward_first), dy + y_paid * (reward - reward_first)
                    x_sum, y_sum, products = x_sum + count * dx, y_sum + count * dy, products + count * dx * dy
            share = spread(inverse_totals, row, lanes, lanes)
            covariance = share * products - (share * x_sum) * (share * y_sum)
            store(out, row * width + column, spread(weights, row, lanes, lanes) * covariance)
            column += lanes
            if column == width:
                row, column = row + 1, 0

    return covary
