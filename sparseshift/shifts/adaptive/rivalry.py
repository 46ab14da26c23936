"""Stein's risk of stepping from a system's anchor toward each of its rivals, and toward the mean."""

from typing import NamedTuple

import numpy as np

from sparseshift.operators import as_block
from sparseshift.shifts.adaptive.stein import Risk, confidence
from sparseshift.solvers.inverse import Inverse
from sparseshift.systems.rivals import Coupling, Rivals

# Up to this size the traces are exact. Beyond it they average over the states, and need ever fewer probes.
EXACT_SIZE = 160
_PROBES = ((2_000, 64), (10_000, 32), (50_000, 16), (300_000, 8))
_FEWEST_PROBES = 4
# Each is relative to a *change* of the solution, which is of the size of its noise.
_STEP_RTOL, _PROBE_RTOL = 1e-4, 2e-2


class Probes(NamedTuple):
    """Columns whose outer products sum to the identity on the unknowns that may move, exactly or on average.

    The first is the constant vector, which often carries most of the noise and is too important to leave to chance.
    """

    block: np.ndarray
    exact: bool

    @classmethod
    def draw(cls, movable: np.ndarray, samples: int | None, rng: np.random.Generator) -> "Probes":
        size, count = len(movable), int(movable.sum())
        exact = count <= (EXACT_SIZE if samples is None else samples)
        if exact:
            block = np.zeros((size, count + 1))
            block[movable, np.arange(1, count + 1)] = 1
        else:
            width = next((width for most, width in _PROBES if size <= most), _FEWEST_PROBES)
            width = width if samples is None else max(samples, 3)
            block = (rng.integers(2, size=(size, width), dtype=np.int8) - 0.5) * (2 / np.sqrt(width - 1))
        block -= movable.astype(float) @ block / count
        block[:, 0] = 1 / np.sqrt(count)
        block[~movable] = 0
        return cls(block, exact)

    def modes(self, covariance: np.ndarray) -> float:
        """(tr S)² / tr S², from ``block.T @ S @ block``."""
        if not (trace := np.trace(covariance)) > 0:
            return 1.0
        squares = np.square(covariance / trace)
        if not self.exact:  # a random probe's product with itself is biased, so pairs of different ones stand in
            random = squares[1:, 1:]
            np.fill_diagonal(random, 0)
            random *= len(random) / (len(random) - 1)
        return 1 / max(squares.sum(), 1e-12)


class Rivalry:
    """The set-ups of an offer's matrices, and how each responds to the probes."""

    def __init__(self, offer: Rivals, observed: Inverse, probes: Probes) -> None:
        self.offer, self.probes = offer, probes
        self.anchor = observed if offer.anchor is None else observed.nearby(offer.anchor)
        self.inverses = [self.anchor if r.operator is None else observed.nearby(r.operator) for r in offer.rivals]
        self.names = [*(rival.name for rival in offer.rivals), "mean"]
        self._responses = self.anchor.solve(probes.block, rtol=_PROBE_RTOL, transpose=True)
        # A rival's response is solved for as a change, so that a loose solve does not swamp a small difference.
        self._powers = _row_dots(self._responses, self._responses)
        reached = self.anchor.operator.T @ self._responses
        self._overlaps: list[tuple[np.ndarray, np.ndarray]] = []
        for inverse in self.inverses:
            responses = self._responses
            if inverse is not self.anchor:
                misfit = inverse.operator.T.residual(reached, responses)
                responses = responses + inverse.solve(misfit, rtol=_PROBE_RTOL, transpose=True)
            self._overlaps.append((_row_dots(responses, self._responses), responses))

    def directions(self, b: np.ndarray, plugin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one column: the anchor's solution, (n,), and the directions from it, (k, n)."""
        start = plugin if self.offer.anchor is None else plugin + _correction(self.anchor, b, plugin)
        movable, directions = ~self.offer.exact, np.empty((len(self.names), len(b)))
        for direction, rival, inverse in zip(directions, self.offer.rivals, self.inverses, strict=False):
            direction[:] = _correction(inverse, b if rival.offset is None else b + rival.offset[:, None], start)[:, 0]
        start = np.where(movable, start[:, 0], plugin[:, 0])
        directions[-1] = start[movable].mean() - start
        directions *= movable
        return start, directions

    def risk(self, start: np.ndarray, directions: np.ndarray) -> Risk:
        solutions = as_block(np.r_[start[None], start + directions[:-1]].T)
        noise, *couplings = self.offer.couplings(solutions)
        covariance = self._responses.T @ (np.maximum(noise.own, 0)[:, None] * self._responses)
        variance, gram = np.trace(covariance), directions @ directions.T
        if not variance > 0:
            return Risk(gram, np.zeros(len(gram)))
        uneven = variance - covariance[0, 0]
        removed = [variance - self._shared(c, *overlap) for c, overlap in zip(couplings, self._overlaps, strict=True)]
        trust = confidence(self.probes.modes(covariance), uneven / (uneven + gram[-1, -1] + 1e-12 * variance))

        feedback = self.offer.feedback(solutions[:, 1], self.probes.block, self._responses)
        bias = self.anchor.solve(as_block(feedback), rtol=_PROBE_RTOL)[:, 0]
        return Risk(gram, trust * np.r_[removed, uneven] - directions @ bias)

    def _shared(self, coupling: Coupling, overlaps: np.ndarray, responses: np.ndarray) -> float:
        """The trace of the covariance between a rival's solution and the anchor's."""
        shared = coupling.own @ overlaps
        if coupling.borrowers is not None and coupling.lenders is not None:
            shared += (coupling.borrowers @ responses) @ (coupling.lenders @ self._responses)
        return float(shared)


def _correction(inverse: Inverse, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """What takes `x` to the solution. A common part of `x` that both matrices agree on never enters the solve."""
    return inverse.solve(inverse.operator.residual(b, x), rtol=_STEP_RTOL)


def _row_dots(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", x, y)
