"""Making every entry of a solution right to a small relative error, however small the entry is.

For an M-matrix and a right-hand side of one sign, a residual that is small beside ``|a_ii x_i|`` in every row i leaves
each entry a small relative error. A solver makes the residual small in norm only, so the rows that fall short are
solved for again by themselves: their residual is tiny, and the error of its correction is tinier still.
"""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import ConvergenceError
from sparseshift.linalg.operators import Operator, RankOneUpdate, as_block, kernel_arrays
from sparseshift.runtime.jit import kernel

_SMALLEST = 1e-30  # of the largest entry
_WORST_ROW = 100  # times the tolerance, which the rows meet on average
_LONG_PATHS = 0.01  # the rows' errors add up along the paths that lead from a tiny entry to a source
_ROUNDING = 4e-15
_MOST_ROUNDS = 40


def sharpen(
    operator: Operator, b: np.ndarray, x: np.ndarray, rtol: float, solve: Callable[[np.ndarray, float], np.ndarray]
) -> np.ndarray:
    """Improve the columns of `x` whose right-hand side has one sign. ``solve(b, rtol)`` need only get near."""
    signs = 1.0 * operator.max((b > 0).any(axis=0)) - operator.max((b < 0).any(axis=0))
    diagonal = np.abs(operator.diagonal())
    rounding = _ROUNDING * operator.max(diagonal.max(initial=0.0))  # a diagonal 1 - p is rounded as 1 is
    allowed = rtol * diagonal + rounding
    floors, reached = np.zeros(len(signs)), np.ones(b.shape, bool)
    rows = operator.sum(len(b))
    for round_number in range(_MOST_ROUNDS):
        residual, findings = operator.residual(b, x), np.zeros((3, len(signs)))
        _keep_shortfall(x, allowed, floors, residual, findings)
        mean_square, worst = operator.sum(findings[0]) / rows, operator.max(findings[1])
        strictest = -operator.max(-findings[2])
        short = np.flatnonzero((signs != 0) & ~((mean_square <= 1) & (worst <= _WORST_ROW)))
        if not len(short):
            return np.where(x * signs < 0, 0.0, x) if round_number else x
        if round_number == 0:
            allowed = _LONG_PATHS * rtol * diagonal + rounding
            # Where the solution is zero, no number of corrections would make an error small beside it.
            floors = _SMALLEST * operator.max(np.abs(x).max(axis=0, initial=0.0))
            reached[:, short] = support(operator, b[:, short] != 0)
        else:
            shortfall = as_block(residual[:, short])
            needed = float((strictest[short] / operator.norms(shortfall)).min())
            x[:, short] += solve(shortfall, min(max(needed, 1e-8), 1e-2))
        x *= reached
    raise ConvergenceError("the smallest entries of the solution did not settle; the matrix may be nearly singular")


@singledispatch
def support(operator: Operator, sources: np.ndarray) -> np.ndarray:
    """For each column, the rows from which the matrix's graph leads to a source."""
    reverse = operator.T.bordered() if isinstance(operator, RankOneUpdate) else operator.T
    graph = sp.csr_array(reverse.explicit())
    reached = np.zeros((sources.shape[1], graph.shape[0]), bool)
    reached[:, : len(sources)] = sources.T
    for column in reached:
        _flood(*kernel_arrays(graph), column, np.empty(len(column), np.uint32))
    return reached[:, : len(sources)].T


@kernel
def _keep_shortfall(
    x: np.ndarray, allowed: np.ndarray, floors: np.ndarray, residual: np.ndarray, findings: np.ndarray
) -> None:
    """Clear the residuals within their limits. Find the ratios' sum of squares and maximum, and the least unmet."""
    for column in range(x.shape[1]):
        squares, worst, strictest = 0.0, 0.0, np.inf
        for row in range(len(x)):
            limit, error = allowed[row] * max(abs(x[row, column]), floors[column]), abs(residual[row, column])
            ratio = error / limit if error > 0 else 0.0
            squares, worst = squares + ratio * ratio, max(worst, ratio)
            if ratio > 0.5:
                strictest = min(strictest, limit)
            else:
                residual[row, column] = 0
        findings[0, column], findings[1, column], findings[2, column] = squares, worst, strictest


@kernel
def _flood(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, reached: np.ndarray, queue: np.ndarray
) -> None:
    head = tail = 0
    for node in range(len(reached)):
        if reached[node]:
            queue[tail] = node
            tail += 1
    while head < tail < len(reached):
        node = queue[head]
        head += 1
        for k in range(pointers[node], pointers[node + 1]):
            if entries[k] != 0 and not reached[columns[k]]:
                reached[columns[k]], queue[tail] = True, columns[k]
                tail += 1
