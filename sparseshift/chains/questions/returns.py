"""How often an episode that is in a state comes back to it: the diagonal of G = (I - P)⁻¹.

Each entry costs a solve. Where there are too many, random walks tell how likely a state is to be left for good.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import TooLargeError
from sparseshift.linalg.operators import RankOneUpdate, kernel_arrays, scale_rows
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.progress import stage
from sparseshift.runtime.threads import run_all

MOST_STEPS = 2e10
_BLOCK_ENTRIES, _STEPS, _STEPS_PER_TASK = 2**20, 2e8, 1e7
_FEWEST_WALKS, _MOST_WALKS = 8, 1024


def unit_blocks(states: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the `states` at a time, with their columns of the identity."""
    width = max(_BLOCK_ENTRIES // size, 4)
    for first in range(0, len(states), width):
        some = states[first : first + width]
        block = np.zeros((size, len(some)))
        block[some, np.arange(len(some))] = 1
        yield some, block


def solved_escapes(inverse: Inverse, states: np.ndarray, rtol: float) -> np.ndarray:
    """For each of the `states`, the chance that a visit is the last: 1 / G[s, s]."""
    blocks = unit_blocks(states, inverse.operator.size)
    return 1 / np.concatenate([[], *(inverse.solve(block, rtol=rtol)[some].diagonal() for some, block in blocks)])


def walked_escapes(inverse: Inverse, states: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The same from random walks, and the square of its relative error."""
    operator = inverse.operator
    equations = sp.csr_array((operator.bordered() if isinstance(operator, RankOneUpdate) else operator).explicit())
    leaving = equations.diagonal()
    lengths = inverse.solve(leaving[: operator.size, None], rtol=1e-2)[states, 0]
    steps = np.cumsum(np.maximum(lengths, 1))
    if _FEWEST_WALKS * steps[-1] > MOST_STEPS:
        raise TooLargeError(
            f"{len(states):,} states whose episodes have {lengths.mean():,.0f} steps to go are past the limit of "
            f"{MOST_STEPS / _FEWEST_WALKS:.1e} for their product; merge the rare states, or count shorter episodes"
        )
    walks = int(np.clip(_STEPS / steps[-1], _FEWEST_WALKS, _MOST_WALKS))
    moves = scale_rows(sp.csr_array(sp.diags_array(leaving) - equations), 1 / leaving)  # staying put is no return
    pointers, columns, chances = kernel_arrays(moves)
    _accumulate(pointers, chances)
    escapes = np.empty(len(states))
    tasks = np.array_split(np.arange(len(states)), int(walks * steps[-1] / _STEPS_PER_TASK) + 1)

    with stage("random walks", len(tasks)) as advance:

        def walk(some: np.ndarray) -> None:
            _walk(pointers, columns, chances, states, some, walks, seed, escapes)
            advance(1)

        run_all(walk, tasks)
    escapes = np.maximum(escapes, 0.5)
    return leaving[states] * escapes / walks, (walks - escapes + 0.5) / (walks * escapes)


@kernel
def _accumulate(pointers: np.ndarray, chances: np.ndarray) -> None:
    for row in range(len(pointers) - 1):
        for k in range(pointers[row] + 1, pointers[row + 1]):
            chances[k] += chances[k - 1]


@kernel
def _walk(
    pointers: np.ndarray, columns: np.ndarray, sums: np.ndarray, states: np.ndarray, places: np.ndarray, walks: int,
    seed: int, escapes: np.ndarray,
) -> None:  # fmt: skip
    """Count the walks from each state that end before they return. Each state has its own congruential stream."""
    for place in places:
        home, ended = states[place], 0
        bits = (np.uint64(seed) + np.uint64(home)) * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
        for _ in range(walks):
            at = home
            while True:
                bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                draw, low, high = (bits >> np.uint64(11)) * 2.0**-53, np.int64(pointers[at]), np.int64(pointers[at + 1])
                if low == high or draw >= sums[high - 1]:
                    ended += 1
                    break
                while high - low > 1:
                    half = (high - low) >> 1
                    low, high = (low + half, high) if draw >= sums[low + half - 1] else (low, low + half)
                at = np.int64(columns[low])
                if at == home:
                    break
        escapes[place] = ended
