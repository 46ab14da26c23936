"""Solving with triangular factors, which is all that the sparse direct methods do once they are set up."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store, zeros
from sparseshift.runtime.threads import ENTRIES_PER_THREAD, run_all

_LANES = 8


class Triangle(NamedTuple):
    """``diag(1 / inverse_pivots)`` plus the off-diagonal part of ``diag(scale) @ CSR``, or else its transpose.

    Each row refers only to those before it in `order`. An empty `scale` is all ones.
    """

    pointers: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    scale: np.ndarray
    inverse_pivots: np.ndarray
    order: np.ndarray  # uint32
    transposed: bool = False


class Factored(Method):
    """The product of some triangles: the matrix with row i moved to ``rows[i]`` and column j to ``columns[j]``."""

    columns_at_once = 8 * _LANES

    def __init__(
        self, triangles: Sequence[Triangle], rows: np.ndarray | None = None, columns: np.ndarray | None = None
    ) -> None:
        self._triangles, self._rows, self._columns = triangles, rows, columns

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        before, after = (self._columns, self._rows) if transpose else (self._rows, self._columns)

        def solve_group(start: int) -> np.ndarray:
            group = b[:, start : start + _LANES]
            lanes, substitute = (1, _substitute_one) if group.shape[1] == 1 else (_LANES, _substitute_lanes)
            work = np.zeros((len(b), lanes))
            work[slice(None) if before is None else before, : group.shape[1]] = group
            for triangle in self._triangles[:: -1 if transpose else 1]:
                substitute(*triangle[:-1], transpose != triangle.transposed, work)
            return (work if after is None else work.take(after, axis=0))[:, : group.shape[1]]

        starts = range(0, b.shape[1], _LANES)
        if len(starts) == 1:
            return Correction(solve_group(0))
        large = len(self._triangles[0].entries) > ENTRIES_PER_THREAD / 4
        return Correction(np.hstack(run_all(solve_group, starts) if large else list(map(solve_group, starts))))


def _substitution(lanes: int) -> Callable[..., None]:
    @kernel
    def substitute(
        pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, inverse_pivots: np.ndarray,
        order: np.ndarray, transpose: bool, x: np.ndarray,
    ) -> None:  # fmt: skip
        for step in range(len(order)):
            row = order[np.uint64(len(order) - 1 - step if transpose else step)]
            value, inverse = load(x, row * lanes, lanes), spread(inverse_pivots, row, lanes, lanes)
            if transpose:
                value = value * inverse
                passed = value * spread(scale, row, lanes, lanes) if len(scale) else value
                for k in range(pointers[row], pointers[row + 1]):
                    at = columns[k] * lanes
                    store(x, at, load(x, at, lanes) - spread(entries, k, lanes, lanes) * passed)
            else:
                total = zeros(x, lanes)
                store(x, row * lanes, total)  # so that a diagonal entry needs no test
                for k in range(pointers[row], pointers[row + 1]):
                    total = total + spread(entries, k, lanes, lanes) * load(x, columns[k] * lanes, lanes)
                value = (value - (total * spread(scale, row, lanes, lanes) if len(scale) else total)) * inverse
            store(x, row * lanes, value)

    return substitute


_substitute_one, _substitute_lanes = _substitution(1), _substitution(_LANES)
