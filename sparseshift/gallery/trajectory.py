"""One long trajectory of a known chain."""

import numpy as np

from sparseshift.runtime.jit import kernel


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
