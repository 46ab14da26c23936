"""Which states a process holds, and the few operations that reach past them.

A process, or *rank*, *owns* some states and holds their rows. Its *ghosts* are the states of other ranks that those
rows touch. Columns are numbered locally: the owned states first, and then the ghosts. Code that goes through a
`Partition` for every sum over states, and for every value at a column, runs unchanged on one rank and on many.

The classes here are the case of one process, which owns every state. `sparseshift.linalg.ranks` extends them. There
every method is *collective*: all ranks must call it, in the same order, so branch only on what `sum` or `max` returned.
"""

from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import name_some
from sparseshift.linalg.components import strong_components
from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, as_block
from sparseshift.linalg.parts import Runs
from sparseshift.linalg.solvers import Inverse, Solver
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

Value = TypeVar("Value")


class Groups:
    """A division of the states into groups. A rank knows the `count` groups that its columns belong to.

    Attributes
    ----------
    labels : (owned,) ndarray
        The group of each owned state, from 0. The same group may have another label on another rank.
    column_labels : (owned + ghosts,) ndarray
    """

    def __init__(self, column_labels: np.ndarray, count: int, owned: int) -> None:
        self.column_labels, self.labels, self.count = column_labels, column_labels[:owned], count

    @property
    def names(self) -> np.ndarray:
        """(count,) A number for each group, from 0 to below the number of states, on which all ranks agree."""
        return np.arange(self.count)

    @property
    def counted_here(self) -> np.ndarray:
        """(count,) True on one rank for each group, so that a sum over groups takes each once."""
        return np.ones(self.count, bool)

    def sums(self, x: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each group's sum over all its states, wherever they are: (count,) from (owned,), or (count, k)."""
        weights = np.ones(len(x)) if weights is None else as_block(weights).ravel()
        return self.total(self._runs.sums(weights, as_block(x)).reshape(self.count, *x.shape[1:]))

    def of_states(self, by_group: np.ndarray) -> np.ndarray:
        """(owned, ...) Each group's entry, once for each of its states."""
        return by_group[self._runs.labels].repeat(np.diff(self._runs.starts), axis=0)

    @cached_property
    def _runs(self) -> Runs:
        """There is usually one large group and a few stray states, so the labels come in long runs."""
        return Runs.of(self.labels, len(self.labels))._replace(parts=self.count)

    def total(self, partial: np.ndarray) -> np.ndarray:
        """Add up what each rank has summed by label."""
        return partial

    def greatest(self, partial: np.ndarray) -> np.ndarray:
        """The greatest of what each rank has found by label."""
        return partial


class Partition:
    """The states of one process.

    Attributes
    ----------
    owned, width, total : int
        How many states this rank owns, those and its ghosts, and the states of all ranks. `owned` may be 0.
    first : int
        The owned states have the global numbers from `first` on.
    """

    def __init__(self, size: int) -> None:
        self.owned = self.width = self.total = size
        self.first = 0

    @property
    def numbers(self) -> np.ndarray:
        """(width,) The global number of each column."""
        return np.arange(self.width)

    def sum(self, partial: Value) -> Value:
        """The sum over the ranks of a number or a small array. Every rank gets the same bits."""
        return partial

    def mean(self, x: np.ndarray) -> np.ndarray:
        """The mean over all states, wherever they are, of each column of (owned, k)."""
        return self.sum(x.sum(axis=0)) / self.total

    def max(self, partial: Value) -> Value:
        return partial

    def min(self, partial: Value) -> Value:
        return partial

    def any(self, mask: Any) -> bool:
        """Whether some rank has a true entry."""
        return bool(self.max(int(np.count_nonzero(mask))))

    def gather(self, piece: np.ndarray) -> np.ndarray:
        """The pieces of all ranks, one after another, on every rank. For samples and messages, not whole vectors."""
        return piece

    def name_some(self, labels: Any, most: int = 8) -> str:
        """The first few labels of all ranks, for a message. It is empty if no rank has any."""
        return name_some(labels, most)

    def with_ghosts(self, x: np.ndarray) -> np.ndarray:
        """(width, ...) from (owned, ...): `x`, followed by the ghosts' entries. It may be `x` itself."""
        return x

    def add_to_owners(self, y: np.ndarray) -> np.ndarray:
        """(owned, ...) from (width, ...): each state's sum over the ranks that have it as a column. It may be `y`."""
        return y

    def transposed(self, rows: sp.csr_array) -> sp.csr_array:
        """The owned rows of the transpose. Both have shape (owned, width), with sorted indices."""
        return rows.T.tocsr()

    def weak_parts(self, rows: sp.csr_array) -> Groups:
        """The states that links join, whichever way they point. `rows` has shape (owned, width)."""
        return self._parts(rows, "weak")

    def strong_parts(self, rows: sp.csr_array) -> Groups:
        """The states that can reach each other. Stored zeros are links too, and the labels are in no order."""
        return self._parts(rows, "strong")

    def groups(self, names: np.ndarray) -> Groups:
        """Group the owned states by numbers from 0 to below `total`, such as a mix of other groups' `names`."""
        used = np.bincount(names) > 0
        return Groups((np.cumsum(used) - 1)[names], int(used.sum()), self.owned)

    def joined(self, groups: Groups, sources: np.ndarray, targets: np.ndarray) -> Groups | None:
        """The groups, merged wherever a link joins one of these owned states to a column. ``None`` if one is left."""
        links = groups.column_labels[sources], groups.column_labels[targets]
        merged = self._parts(sp.csr_array((np.ones(len(sources)), links), shape=(groups.count,) * 2), "weak")
        return None if merged.count == 1 else Groups(merged.column_labels[groups.labels], merged.count, self.owned)

    def reaching(self, rows: sp.csr_array, marked: np.ndarray) -> np.ndarray:
        """(owned,) The states from which the links in `rows` lead to a `marked` one, and those themselves."""
        from scipy.sparse.csgraph import breadth_first_order

        # Search backward, from one more state that leads to all those marked.
        size, arrivals, sources = self.owned, rows.T.tocsr(), np.flatnonzero(marked).astype(np.int32)
        pointers, columns = (
            np.append(arrivals.indptr, arrivals.nnz + len(sources)),
            np.append(arrivals.indices, sources),
        )
        graph = sp.csr_array((np.ones(len(columns)), columns, pointers), shape=(size + 1, size + 1))
        reached = np.zeros(size + 1, bool)
        reached[breadth_first_order(graph, size, return_predecessors=False)] = True
        return reached[:-1]

    def restricted(self, kept: np.ndarray) -> "Partition":
        """The partition of the owned states that a mask keeps. Its columns are those of ``with_ghosts(kept)``."""
        return Partition(int(np.count_nonzero(kept)))

    def sample(self, most: int) -> np.ndarray:
        """The owned states among about `most` in all, in order. Which are taken depends on global numbers alone."""
        if self.total <= most:
            return np.arange(self.owned)
        # One from each stretch, at a random place, since a fixed stride could follow one column of a grid.
        edges = np.arange(most + 1) * self.total // most
        chosen = np.random.default_rng(0).integers(edges[:-1], edges[1:]) - self.first
        return chosen[(chosen >= 0) & (chosen < self.owned)]

    def signs(self, count: int, seed: int) -> np.ndarray:
        """(owned, count) Random ±1, each decided by the seed, its column and its state's global number alone."""
        signs = np.empty((self.owned, count))
        keys = np.random.default_rng(seed).integers(2**64, size=-(-count // 64), dtype=np.uint64)
        over_rows(_fill_signs, self.owned, signs.size, self.first, keys, signs)
        return signs

    def operator(self, rows: sp.csr_array, scale: np.ndarray | None = None, identity: float = 0.0) -> Operator:
        """``identity * I + diag(scale) @ rows``. It takes and gives blocks of the owned states, as does its ``.T``."""
        return SparseOperator(rows, scale, identity)

    def updated(self, base: Operator, left: np.ndarray, right: np.ndarray, parts: Groups | None = None) -> Operator:
        """``base + outer(left, right)``, within each of the `parts` if there are any."""
        return RankOneUpdate(base, left, right, *([] if parts is None else [parts.labels]))

    def inverse(self, operator: Operator, solver: str | Solver = "auto") -> Inverse:
        """The inverse of what `operator` or `updated` gave."""
        return Inverse(operator, solver)

    def _parts(self, rows: sp.csr_array, connection: str) -> Groups:
        from scipy.sparse.csgraph import connected_components

        count, labels = (
            strong_components(rows) if connection == "strong" else connected_components(rows, directed=False)
        )
        return Groups(labels, count, self.owned)


@kernel
def _fill_signs(start: int, stop: int, first: int, keys: np.ndarray, signs: np.ndarray) -> None:
    """SplitMix64 at each state's own place in the stream, so that no rank draws another's numbers."""
    for row in range(start, stop):
        for word in range(len(keys)):
            bits = keys[word] + np.uint64(first + row) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            for column in range(64 * word, min(64 * word + 64, signs.shape[1])):
                signs[row, column] = 1.0 - 2.0 * (bits & np.uint64(1))
                bits >>= np.uint64(1)
