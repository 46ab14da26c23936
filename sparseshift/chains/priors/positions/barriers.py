"""Which parts of a log are truly cut off from each other, and which only by luck."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.anchor import Anchor
from sparseshift.chains.lattice import Lattice
from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.pyramid import Pyramid
from sparseshift.chains.samples import Samples
from sparseshift.runtime.jit import kernel

_SMALLEST_REGION = 9  # states; a smaller part can hardly surround another


@dataclass(frozen=True, eq=False)
class Barriers:
    """`finals`, (n,), are the states that only loop and earn nothing, which is how a matrix spells an ending."""

    samples: Samples
    anchor: Anchor
    finals: np.ndarray

    def parts(self, lattice: Lattice, aimed: np.ndarray, usual: np.ndarray, visits: np.ndarray) -> np.ndarray | None:
        """(n,) Labels that no borrowed move may cross, or ``None`` if there is only one.

        A part is sealed if its samples, making the `usual` moves to the states `aimed` at, should often have left it.
        Any other part joins those that lead into it, or else what lies around it.
        """
        from scipy.sparse.csgraph import connected_components

        if (groups := self.anchor.parts.groups) is None:
            return None

        def find_sealed(labels: np.ndarray) -> np.ndarray:
            exits = np.zeros(groups.count)
            _add_exits(aimed, labels, usual, visits, exits)
            # Chance could have begun such a part at any state, and ended it at any size.
            return len(labels) * np.bincount(labels, None, groups.count) * np.exp(-exits) <= constants.FALSE_WALLS

        labels, actions = groups.labels.astype(np.int32), self.samples.actions
        sealed = find_sealed(labels)
        rows = np.flatnonzero(self.samples.of_rows(~self.anchor.inside))
        steps = self.samples.counts[rows].tocoo()
        joining = ~sealed[labels[steps.col]] & ~self.finals[steps.col]
        links = labels[rows[steps.row[joining]] // actions], labels[steps.col[joining]]
        graph = sp.csr_array((np.ones(joining.sum()), links), shape=(groups.count,) * 2)
        labels = connected_components(graph, directed=False)[1][labels]
        sizes, lucky, samples = (
            np.bincount(labels, each, groups.count) for each in (None, self.anchor.opening, visits)
        )
        sealed = find_sealed(labels) & (lucky == 0)
        sealed[largest := samples.argmax()] = True
        firm, around = sealed[labels], np.full(len(labels), largest)
        regions = firm & (sizes >= _SMALLEST_REGION)[labels]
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


def convincing(evidence: np.ndarray, tests: int) -> float:
    """The least log odds for a wall at which few of those found, with this `evidence`, are due to chance.

    Chance passes log odds of x in at most exp(-x) of the `tests` (the rule of Benjamini and Hochberg).
    """
    found = np.sort(evidence[evidence >= constants.WALL])[::-1]
    passing = found[tests * np.exp(-found) <= constants.FALSE_WALLS * np.arange(1, len(found) + 1)]
    return float(passing.min(initial=np.inf))
