"""Which parts of a log are truly cut off from each other, and which only by luck."""

from dataclasses import dataclass

import numpy as np

from sparseshift.chains.anchor import Anchor
from sparseshift.chains.lattice import Lattice
from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.pyramid import Pyramid
from sparseshift.runtime.jit import kernel


@dataclass(frozen=True, eq=False)
class Barriers:
    """`finals`, (n,), are the states that only loop and earn nothing, which is how a matrix spells an ending."""

    anchor: Anchor
    finals: np.ndarray

    def parts(self, lattice: Lattice, aimed: np.ndarray, usual: np.ndarray, visits: np.ndarray) -> np.ndarray | None:
        """(n,) Labels that no borrowed move may cross, or ``None`` if there is only one.

        A part is sealed if its samples, making the `usual` moves to the states `aimed` at, should often have left it.
        Any other part joins what lies around it.
        """
        if (groups := self.anchor.parts.groups) is None:
            return None
        labels, exits = groups.labels.astype(np.int32), np.zeros(groups.count)
        _add_exits(aimed, labels, usual, visits, exits)
        sealed = (exits >= 2 * constants.WALL) & (groups.sums(self.anchor.opening) == 0)
        sealed[largest := groups.sums(visits).argmax()] = True
        firm, around = sealed[labels], np.full(len(labels), largest)
        regions = firm & ~self.anchor.sinks
        if not firm.all() and (labels[regions] != largest).any():
            powers = labels[:, None] ** np.array([1.0, 2.0])
            mean, square = Pyramid(lattice).nearest(powers, regions[:, None] * np.ones(2)).T
            around = np.where(square - mean**2 < 1e-3, np.rint(mean), largest)  # where all near regions are one
        return np.where(firm | self.finals, labels, around).astype(np.int32)


@kernel
def _add_exits(aimed: np.ndarray, labels: np.ndarray, usual: np.ndarray, visits: np.ndarray, exits: np.ndarray) -> None:
    for state in range(len(aimed)):
        for move in range(1, len(usual) - 1):
            if aimed[state, move] >= 0 and labels[aimed[state, move]] != labels[state]:
                exits[labels[state]] += visits[state] * usual[move]
