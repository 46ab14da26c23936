"""The transpose of a sparse matrix, made on several threads."""

import numpy as np
import scipy.sparse as sp

from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import ENTRIES_PER_THREAD, current_workers, run_all

_MOST_PIECES = 8  # each keeps a count for every column


def transposed(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, width: int
) -> sp.csr_array:
    """Of ``diag(scale) @ CSR``, which has `width` columns. Its rows come out sorted."""
    size, stored = len(scale), int(pointers[-1])
    pieces = min(current_workers(), stored // ENTRIES_PER_THREAD + 1, _MOST_PIECES)
    cuts, places = [piece * size // pieces for piece in range(pieces + 1)], np.zeros((pieces, width), np.uint32)
    starts, rows, values = np.empty(width + 1, np.int32), np.empty(stored, np.int32), np.empty(stored)

    def count(piece: int) -> None:
        _count(pointers[cuts[piece]], pointers[cuts[piece + 1]], columns, places[piece])

    def move(piece: int) -> None:
        _move(cuts[piece], cuts[piece + 1], pointers, columns, entries, scale, places[piece], rows, values)

    run_all(count, range(pieces))
    _place(places, starts)
    run_all(move, range(pieces))
    return sp.csr_array((values, rows, starts), shape=(width, size))


@kernel
def _count(begin: int, end: int, columns: np.ndarray, counts: np.ndarray) -> None:
    for k in range(begin, end):
        counts[columns[k]] += 1


@kernel
def _place(places: np.ndarray, starts: np.ndarray) -> None:
    """Turn each piece's counts into the places of its first entries."""
    total = 0
    for column in range(places.shape[1]):
        starts[column] = total
        for piece in range(len(places)):
            places[piece, column], total = total, total + places[piece, column]
    starts[-1] = total


@kernel
def _move(
    first: int, last: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    places: np.ndarray, rows: np.ndarray, values: np.ndarray,
) -> None:  # fmt: skip
    for row in range(np.uint64(first), np.uint64(last)):
        for k in range(pointers[row], pointers[row + np.uint64(1)]):
            place = places[columns[k]]
            rows[place], values[place], places[columns[k]] = row, scale[row] * entries[k], place + 1
