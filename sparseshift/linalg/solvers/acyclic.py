"""A matrix whose graph has no cycle but self-loops is triangular in some order, and needs no factorization."""

import numpy as np

from sparseshift.errors import SingularMatrixError
from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.solvers.method import SINGULAR
from sparseshift.linalg.solvers.substitution import Factored, Triangle
from sparseshift.runtime.jit import kernel

_NEW, _OPEN, _DONE = range(3)


def acyclic(operator: SparseOperator) -> Factored | None:
    """``None`` if there is a cycle. Most graphs show one within a few steps, so asking costs next to nothing."""
    size = operator.size
    order, pivots = np.empty(size, np.uint32), np.empty(size)
    if not _sort(*operator.rows, np.zeros(size, np.uint8), np.empty(size, np.uint32), order, pivots):
        return None
    if not pivots.all():
        raise SingularMatrixError(f"{SINGULAR} (row {np.argmin(pivots != 0)} has a zero on the diagonal)")
    return Factored([Triangle(*operator.rows[:4], np.reciprocal(pivots, out=pivots), order)])


@kernel
def _sort(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, identity: float,
    states: np.ndarray, cursors: np.ndarray, order: np.ndarray, pivots: np.ndarray,
) -> bool:  # fmt: skip
    """Depth-first search. `order` fills from the front, and its unused end is the stack."""
    size, done = len(order), 0
    # Episodes are mostly numbered as they run, and then no search from the far end goes deeper than one row.
    for start in range(size - 1, -1, -1):
        if states[start] != _NEW:
            continue
        row, top = np.uint32(start), size
        states[row], pivots[row], k = _OPEN, identity, np.uint64(pointers[row])
        while True:
            if k < pointers[row + np.uint32(1)]:
                column = columns[k]
                k += np.uint64(1)
                if states[column] == _DONE:
                    continue
                if column == row:
                    pivots[row] += scale[row] * entries[k - np.uint64(1)]
                elif states[column] == _OPEN:
                    return False
                else:
                    top -= 1
                    order[top], cursors[row], row = row, k, column
                    states[row], pivots[row], k = _OPEN, identity, np.uint64(pointers[row])
            else:
                states[row], order[done] = _DONE, row
                done += 1
                if top == size:
                    break
                row = order[top]
                top, k = top + 1, np.uint64(cursors[row])
    return True
