"""Draws from a known chain: so many transitions out of every state (§9.2), or one long trajectory."""

import numpy as np
from scipy.sparse import csr_array

from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import run_all

# A row that sums to within this of 1 never ends its episode.
ROUNDING = 1e-12
ENTRIES_PER_BLOCK = 2**19


def sample_rows(P: csr_array, visits: np.ndarray, rng: np.random.Generator) -> tuple[csr_array, np.ndarray]:
    """Multinomial counts of each row, and how many of its `visits` fell on its missing mass."""
    drawn, ends = np.empty(P.nnz), np.empty(P.shape[0])
    # Blocks and their seeds depend on P alone, so the draw is the same on any number of threads.
    firsts = np.searchsorted(P.indptr, np.arange(ENTRIES_PER_BLOCK, P.nnz, ENTRIES_PER_BLOCK, dtype=P.indptr.dtype))
    bounds = np.unique([0, *firsts, P.shape[0]])
    seeds = rng.integers(2**63, size=len(bounds) - 1)

    def draw_block(block: int) -> None:
        start, stop = bounds[block : block + 2]
        block_rng = np.random.default_rng(seeds[block])
        degrees = np.diff(P.indptr[start : stop + 1])
        for degree in np.unique(degrees):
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
    counts = csr_array((drawn, P.indices.copy(), P.indptr.copy()), shape=P.shape)
    counts.eliminate_zeros()
    return counts, ends


@kernel
def follow(
    indptr: np.ndarray,
    indices: np.ndarray,
    cumulative: np.ndarray,
    uniform: np.ndarray,
    restarts: np.ndarray,
    episode_length: int,
    state: np.ndarray,
    next_state: np.ndarray,
    terminated: np.ndarray,
) -> None:
    """Fill in a trajectory. `cumulative` is the running sum of all stored probabilities, starting from 0."""
    here, age = restarts[0], 0
    for step in range(len(state)):
        low, high = indptr[here], indptr[here + 1]
        target = cumulative[low] + uniform[step]
        state[step] = here
        terminated[step] = target >= cumulative[high]
        if not terminated[step]:
            while high - low > 1:
                middle = low + (high - low) // 2
                if cumulative[middle] <= target:
                    low = middle
                else:
                    high = middle
            here = indices[low]
        next_state[step] = here
        age += 1
        if terminated[step] or age == episode_length:
            here, age = restarts[step + 1], 0
