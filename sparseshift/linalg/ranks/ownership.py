"""Which rank owns which states, and the way from global numbers to a rank's own columns."""

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import kernel_arrays
from sparseshift.linalg.petsc import require_indices
from sparseshift.linalg.ranks.collectives import Ranks
from sparseshift.linalg.ranks.halo import Halo
from sparseshift.runtime.jit import kernel


class Ownership:
    """Rank r owns the states from ``starts[r]`` to below ``starts[r + 1]``. Building one is collective."""

    def __init__(self, ranks: Ranks, owned: int) -> None:
        self.ranks, self.owned = ranks, owned
        self.starts = np.cumsum([0, *ranks.everyones(owned)])
        self.first, self.total = int(self.starts[ranks.rank]), int(self.starts[-1])
        require_indices(ranks.petsc, self.total, "states")

    def owners(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts[1:], numbers, side="right")

    def halo(self, numbers: np.ndarray) -> Halo:
        """Copies of the states with these global numbers. Collective."""
        owners = self.owners(numbers)
        return Halo(self.ranks, self.owned, owners, numbers - self.starts[owners])

    def look_up(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The entries at these global numbers of a vector of which each rank has its own part. Collective."""
        return self.ranks.ask(self.owners(numbers), numbers, lambda asked: x[asked - self.first])

    def localize(self, rows: sp.csr_array, both_ways: bool) -> tuple[sp.csr_array, np.ndarray]:
        """Renumber sorted global columns, *in place*, as the owned states and then the ghosts. Collective.

        Returns the rows and the ghosts' global numbers. With `both_ways`, those include the states that lead here.
        """
        pointers, columns = rows.indptr, rows.indices
        crossing = np.flatnonzero((columns < self.first) | (columns >= self.first + self.owned))
        targets = columns[crossing]
        entering = targets[:0]
        if both_ways:
            sources = np.searchsorted(pointers, crossing.astype(pointers.dtype), side="right") + (self.first - 1)
            (entering,) = self.ranks.deliver(self.owners(targets), sources)
        ghosts, places = distinct(np.concatenate([targets, entering]))
        if self.first:
            columns -= self.first
        columns[crossing] = self.owned + places[: len(targets)]
        shape = rows.shape[0], self.owned + len(ghosts)
        local = sp.csr_array((rows.data, columns.astype(np.int32, copy=False), pointers.astype(np.int32)), shape=shape)
        _put_ghosts_last(*kernel_arrays(local), self.owned, crossing[targets < self.first])
        local.has_canonical_format = True
        return local, ghosts

    def send_back(self, rows: sp.csr_array, ghosts: np.ndarray) -> tuple[sp.csr_array, sp.coo_array]:
        """The owned rows of the transpose: their owned columns, and the rest by global number. Collective."""
        flipped = rows.T.tocsr()
        foreign = flipped[self.owned :].tocoo()
        inside = flipped.indptr[self.owned]
        arrays = flipped.data[:inside], flipped.indices[:inside], flipped.indptr[: self.owned + 1]
        flipped = sp.csr_array(arrays, shape=(self.owned, self.owned))
        targets, sources = ghosts[foreign.row], foreign.col.astype(np.int64) + self.first
        targets, sources, entries = self.ranks.deliver(self.owners(targets), targets, sources, foreign.data)
        return flipped, sp.coo_array((entries, (targets - self.first, sources)), shape=(self.owned, self.total))


def beside(owned: sp.csr_array, foreign: sp.coo_array, ghosts: np.ndarray) -> sp.csr_array:
    """The two results of `Ownership.send_back` as rows with local columns."""
    size = owned.shape[0]
    owned.resize((size, size + len(ghosts)))
    places = foreign.row.astype(np.int32), (size + np.searchsorted(ghosts, foreign.col)).astype(np.int32)
    return owned + sp.csr_array((foreign.data, places), shape=owned.shape) if foreign.nnz else owned


def distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``np.unique`` with its inverse, several times as fast: one plain sort, with each position in the low bits."""
    bits = len(numbers).bit_length()
    if int(numbers.max(initial=0)).bit_length() + bits > 63:
        return np.unique(numbers, return_inverse=True)
    keys = numbers.astype(np.int64) << bits
    keys |= np.arange(len(keys))
    keys.sort()
    places = np.empty(len(keys), np.int32)
    return keys[: _number_runs(keys, bits, places)].copy(), places


@kernel
def _number_runs(keys: np.ndarray, bits: int, places: np.ndarray) -> int:
    """Move the distinct numbers to the front of `keys`, and return their count."""
    count, last = 0, -1
    for key in keys:
        count += key >> bits != last
        keys[count - 1] = last = key >> bits
        places[key & ((1 << bits) - 1)] = count - 1
    return count


@kernel
def _put_ghosts_last(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, owned: int, early: np.ndarray
) -> None:
    """Rows start with their entries for lower ranks, at the positions `early`. Move the owned ones ahead of those."""
    row = taken = 0
    while taken < len(early):
        begin = early[taken]
        while pointers[row + 1] <= begin:
            row += 1
        middle = begin
        while taken < len(early) and early[taken] < pointers[row + 1]:
            middle, taken = middle + 1, taken + 1
        end = middle
        while end < pointers[row + 1] and columns[end] < owned:
            end += 1
        for low, high in ((begin, middle), (middle, end), (begin, end)):  # three reversals make a rotation
            for step in range((high - low) // 2):
                i, j = low + step, high - 1 - step
                columns[i], columns[j], entries[i], entries[j] = columns[j], columns[i], entries[j], entries[i]
