"""The moves of a log as a smooth field over its positions. It knows nothing of the values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparseshift.chains.anchor import Anchor
from sparseshift.chains.lattice import Lattice
from sparseshift.chains.priors.positions.barriers import Barriers
from sparseshift.chains.priors.positions.moves import find_moves
from sparseshift.chains.priors.positions.pyramid import Pyramid
from sparseshift.chains.priors.positions.rows import Rows
from sparseshift.chains.priors.positions.smoothing import Layers, Smoother
from sparseshift.chains.question import Question
from sparseshift.runtime.caching import cached_property


class Offer(NamedTuple):
    """Pseudo-samples: their (n, actions, moves) `chances`, and each row's `likeness` to them, from 0 to 1."""

    chances: np.ndarray
    likeness: np.ndarray


@dataclass(frozen=True, eq=False)
class MoveField:
    """`free`, (rows,), marks the rows that may borrow."""

    rows: Rows
    smoother: Smoother
    layers: Layers
    free: np.ndarray

    @classmethod
    def fit(cls, question: Question, lattice: Lattice, anchor: Anchor) -> "MoveField | None":
        """``None`` if the positions say nothing of the moves."""
        samples, finals = question.samples, anchor.sinks
        if finals.any():
            finals = finals & ~question.right_hand_side(question.observed).any(axis=1)
        free = ~samples.known & ~samples.bound & ~samples.of_rows(finals)
        if not samples.totals.all():  # an action that was never logged has nobody to borrow from
            free &= np.tile((samples.totals * free).reshape(samples.size, -1).any(axis=0), samples.size)
        if (moves := find_moves(samples, lattice, free, Barriers(samples, anchor, finals))) is None:
            return None
        pyramid = Pyramid(moves.lattice)
        if not pyramid.levels:
            return None
        rows, scratch = Rows.of(samples, moves, pyramid), np.empty_like(moves.counts)
        smoother = Smoother(pyramid, rows.totals)
        layers = smoother.fit(moves.usual, lambda field: rows.residuals(field, smoother.votes, scratch))
        return cls(rows, smoother, layers, free)

    def offer(self, weights: Mapping[int, float], out: np.ndarray | None = None) -> Offer:
        """At a mixture of bandwidths: `weights` for some levels. It may overwrite `out`."""
        chances = self.layers.mixed(weights, out)
        likeness = self.rows.land(chances)
        likeness *= self.free
        return Offer(chances, likeness)

    def noise(self, chances: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """(rows, k) The variance of each row's mean return that comes from its common moves.

        Rows that are too thin to show it take that of the `chances`, as far as the others bear it out.
        """
        rows, totals = self.rows, self.rows.totals.reshape(-1, 1)
        variances = rows.variances(rows.moves.counts, ahead)
        variances *= totals / np.maximum(totals - 1, 1)
        if (thin := (totals[:, 0] < 2) & (totals[:, 0] > 0)).any():
            assumed, shown = rows.variances(chances, ahead), (totals[:, 0] >= 2) * 1.0
            borne_out = (shown @ variances + 1e-300) / (shown @ assumed + 1e-300)
            variances[thin] = assumed[thin] * np.minimum(borne_out, 1)
        variances *= np.square(rows.common)[:, None] / np.maximum(totals, 1)
        return variances

    def smoothed(self, errors: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """At each level, what rows would borrow of each other's `errors`, (rows, p), in one reused array."""
        for level, field in self.smoother.fields(errors.astype(np.float32).reshape(*self.rows.totals.shape, -1)):
            yield level, field.reshape(errors.shape)

    def signs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(rows, count) Random signs, dealt by position so that the labels do not matter."""
        signs = 2 * rng.integers(2, size=(*self.rows.totals.shape, count), dtype=np.int8) - 1
        return signs[self._ranks].reshape(-1, count)

    @cached_property
    def _ranks(self) -> np.ndarray | slice:
        keys = self.rows.moves.lattice.keys
        return slice(None) if (keys[1:] >= keys[:-1]).all() else np.argsort(np.argsort(keys))
