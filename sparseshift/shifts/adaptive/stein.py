"""How far to step along some directions, by Stein's estimate of the risk.

From a solution x with noise e, the steps t along directions δ change the squared error by

    ‖Σ tₖ δₖ‖² - 2 Σ tₖ (noise removedₖ + bias removedₖ),

where the noise removed is -E[e·δₖ] to first order, and the bias removed is -δₖ·E[e].
"""

from typing import NamedTuple

import numpy as np

from sparseshift.runtime.jit import kernel


class Risk(NamedTuple):
    """The terms of the estimate for k directions. Those of several right-hand sides add up."""

    gram: np.ndarray  # (k, k): the directions' inner products
    gains: np.ndarray  # (k,): the noise and bias that each removes

    def plus(self, other: "Risk") -> "Risk":
        return Risk(self.gram + other.gram, self.gains + other.gains)

    def best_steps(self) -> np.ndarray:
        """(k,) The steps of least risk that are not negative and sum to at most 1.

        The result is then a mean of solutions, so it keeps any bound or identity that they all have.

        >>> Risk(np.eye(2), np.array([0.25, -1.0])).best_steps()
        array([0.25, 0.  ])
        """
        count, unit = len(self.gains), np.trace(self.gram)
        if not unit > 0:
            return np.zeros(count)
        # With staying put as one more corner, the steps lie in a simplex. It is small, so try each of its faces.
        gram, gains = np.zeros((count + 1, count + 1)), np.r_[0, self.gains / unit]
        gram[1:, 1:] = self.gram / unit
        gram += np.diag(1e-10 * gram.diagonal() + 1e-18)  # parallel directions share their step
        faces = (np.arange(1, 2 ** (count + 1))[:, None] >> np.arange(count + 1) & 1).astype(bool)
        equations = np.zeros((len(faces), count + 2, count + 2))
        equations[:, :-1, :-1] = np.where(faces[:, :, None] & faces[:, None], gram, np.eye(count + 1))
        equations[:, :-1, -1] = equations[:, -1, :-1] = faces
        wanted = np.c_[faces * gains, np.ones(len(faces))]
        steps = np.maximum(np.linalg.solve(equations, wanted[..., None])[:, :-1, 0], 0)
        steps /= np.maximum(steps.sum(axis=1, keepdims=True), 1e-300)
        risks = ((steps @ gram - 2 * gains) * steps).sum(axis=1)
        return steps[risks.argmin(), 1:]

    def best_shares(self) -> np.ndarray:
        """(k,) The steps of least risk that each lie between 0 and 1.

        >>> Risk(np.eye(3), np.array([0.25, -1.0, 2.0])).best_shares()
        array([0.25, 0.  , 1.  ])
        """
        steps = np.zeros(len(self.gains))
        _descend(self.gram, self.gains, steps)
        return steps


@kernel
def _descend(gram: np.ndarray, gains: np.ndarray, steps: np.ndarray) -> None:
    """Minimise over one step at a time."""
    for _ in range(200):
        for i in range(len(steps)):
            slope = gains[i]
            for j in range(len(steps)):
                slope -= gram[i, j] * steps[j]
            if gram[i, i] > 0:
                steps[i] = min(max(steps[i] + slope / gram[i, i], 0.0), 1.0)
