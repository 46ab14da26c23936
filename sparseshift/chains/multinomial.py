"""Multinomial draws from the rows of a sparse matrix."""

from copy import copy

import numpy as np
from scipy.sparse import csr_array

from sparseshift.runtime.threads import run_all

# A row that sums to within this of 1 never ends its episode.
ROUNDING = 1e-12
ENTRIES_PER_BLOCK = 2**19


def sample_rows(P: csr_array, visits: np.ndarray, rng: np.random.Generator) -> tuple[csr_array, np.ndarray]:
    """Multinomial counts of each row, and how many of its `visits` fell on its missing mass."""
    drawn, ends = np.empty(P.nnz), np.empty(P.shape[0])
    # Blocks and their seeds depend on P alone, so the draw is the same on any number of threads.
    firsts = np.searchsorted(P.indptr, np.arange(ENTRIES_PER_BLOCK, P.nnz, ENTRIES_PER_BLOCK, dtype=P.indptr.dtype))
    bounds = sorted({0, *firsts, P.shape[0]})
    seeds = rng.integers(2**63, size=len(bounds) - 1)

    def draw_block(block: int) -> None:
        start, stop = bounds[block : block + 2]
        block_rng = np.random.default_rng(seeds[block])
        degrees = np.diff(P.indptr[start : stop + 1])
        for degree in np.flatnonzero(np.bincount(degrees)):
            rows = start + np.flatnonzero(degrees == degree)
            entries = P.indptr[rows, None] + np.arange(degree)
            table = np.zeros((len(rows), degree + 1))
            table[:, 1:] = P.data[entries]
            missing = 1 - table.sum(axis=1)
            table[:, 0] = np.where(missing > ROUNDING, missing, 0)
            table /= table.sum(axis=1, keepdims=True)
            outcomes = block_rng.multinomial(visits[rows], table)
            ends[rows], drawn[entries] = outcomes[:, 0], outcomes[:, 1:]

    run_all(draw_block, range(len(seeds)))
    counts = copy(P)  # SciPy's constructor costs as much as a small draw
    counts.data, counts.indices, counts.indptr = drawn, P.indices.copy(), P.indptr.copy()
    counts.eliminate_zeros()
    return counts, ends
