"""How near the Krylov kernel comes to the speed of memory."""

import numpy as np

import sparseshift as ss
from sparseshift.linalg.solvers.krylov import Krylov
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

from .peers import seconds
from .workloads import LONG, workload

# Single-precision vectors that one iteration passes over: 11 read, 10 written, and 3 bands of the matrix read twice.
_VECTOR_PASSES = 27


@kernel
def _triad(start, stop, a, b, c):
    for i in range(np.uint64(start), np.uint64(stop)):
        a[i] = b[i] + 3.0 * c[i]


def _streamed_entries(matrix):
    """The entries outside the three bands. Padding is left out: it moves bytes, but does no work."""
    rows, columns = matrix.tocoo().coords
    return np.count_nonzero(abs(rows - columns) > 1)


class Bandwidth:
    """Both sides count each byte that they read or write once, as the STREAM benchmark does."""

    params = ([1000, 8_000_000 if LONG else 1_000_000],)
    param_names = ("states",)

    def track_share_of_stream_triad(self, size):
        budget, length = min(size / 1e6, 3.0), 5 * size
        a, b, c = np.ones((3, length))
        _triad(0, 0, a, b, c)
        triad = 24 * length / seconds(lambda: over_rows(_triad, length, length, a, b, c), budget)

        work = workload("3D 0.999", size)
        operator = ss.MarkovSystem(work.counts, gamma=work.gamma).operator
        method, rewards = Krylov(operator, patience=1000, definite=False), work.rewards[:, None]

        def solve():
            return method.solve(rewards, transpose=False, rtol=np.array([1e-4]))

        moved = solve().iterations * (4 * _VECTOR_PASSES * operator.size + 2 * 8 * _streamed_entries(operator.body))
        return moved / seconds(solve, budget) / triad

    track_share_of_stream_triad.unit = "ratio"
