"""LU within the envelope of a narrow matrix: queues, rings, and other chains that move along a line.

Row i of L is stored from its first entry to the diagonal, and so is column i of U. All fill falls in there, and a few
long rows or columns, as a ring has, cost little. There is no pivoting, so the matrix should be diagonally dominant.
"""

import numpy as np

from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.solvers.structure import NARROW
from sparseshift.linalg.solvers.substitution import Factored, Triangle
from sparseshift.runtime.atomics import FLUSH_DENORMALS, change_float_mode
from sparseshift.runtime.jit import kernel


def skyline(operator: SparseOperator, widest: float = NARROW) -> Factored | None:
    """``None`` if the envelope's rows and columns are longer than `widest` on average."""
    size = operator.size
    pointers = np.zeros((2, size + 1), np.uint32)
    room = _measure(*operator.rows[:2], pointers)
    if room > min(2 * widest * size, 2**31):
        return None
    columns, entries, inverse_pivots = np.empty(room, np.uint32), np.zeros(room), np.zeros(size)
    _factor(*operator.rows, pointers[0], pointers[1], columns, entries, inverse_pivots)
    shared, order = (columns, entries, np.empty(0)), np.arange(size, dtype=np.uint32)
    lower = Triangle(pointers[0], *shared, np.ones(size), order)
    return Factored([lower, Triangle(pointers[1], *shared, inverse_pivots, order, transposed=True)])


@kernel
def _measure(pointers: np.ndarray, columns: np.ndarray, envelope: np.ndarray) -> int:
    """Lay the rows of L, and then the columns of U, end to end."""
    for row in range(len(pointers) - 1):
        for k in range(pointers[row], pointers[row + 1]):
            column = np.int64(columns[k])
            at = np.uint64(column > row), np.uint64((column if column > row else row) + 1)
            envelope[at] = max(np.int64(envelope[at]), abs(column - row))
    room = 0
    for side in range(2):
        for line in range(len(pointers)):
            room += envelope[side, line]
            envelope[side, line] = room
    return room


@kernel
def _factor(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, identity: float,
    lower: np.ndarray, upper: np.ndarray, places: np.ndarray, factors: np.ndarray, inverse_pivots: np.ndarray,
) -> None:  # fmt: skip
    """Border the factors with one row and one column at a time. Line i's entry j is at ``line[i + 1] - i + j``."""
    mode = change_float_mode(-1, FLUSH_DENORMALS)  # the fill of a long row decays to nothing
    for i in range(len(scale)):
        pivot = identity
        for k in range(pointers[i], pointers[i + 1]):
            j = np.int64(columns[k])
            if j == i:
                pivot += scale[i] * entries[k]
            else:
                factors[np.uint64(lower[i + 1] - i + j if j < i else upper[j + 1] - j + i)] += scale[i] * entries[k]
        for side in range(2):
            own, other = (lower, upper) if side == 0 else (upper, lower)
            begin, end = np.int64(own[i]), np.int64(own[i + 1])
            for at in range(begin, end):
                line = np.uint64(i - end + at)
                stop, total = np.int64(other[line + np.uint64(1)]), factors[np.uint64(at)]
                back = min(at - begin, stop - other[line])
                while back > 0:
                    total -= factors[np.uint64(at - back)] * factors[np.uint64(stop - back)]
                    back -= 1
                places[np.uint64(at)] = line
                factors[np.uint64(at)] = total * inverse_pivots[line] if side == 0 else total
        back = np.int64(min(lower[i + 1] - lower[i], upper[i + 1] - upper[i]))
        while back > 0:
            pivot -= factors[np.uint64(lower[i + 1] - back)] * factors[np.uint64(upper[i + 1] - back)]
            back -= 1
        inverse_pivots[i] = 1 / pivot
    change_float_mode(0, mode)
