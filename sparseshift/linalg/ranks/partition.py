"""The `Partition` of one rank among many."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import Operator, SparseOperator
from sparseshift.linalg.partition import Groups, Partition
from sparseshift.linalg.ranks.connectivity import name_parts
from sparseshift.linalg.ranks.halo import Halo
from sparseshift.linalg.ranks.inverse import SplitInverse
from sparseshift.linalg.ranks.operators import SplitOperator, Update
from sparseshift.linalg.ranks.ownership import Ownership, beside, distinct
from sparseshift.linalg.solvers import Inverse, Solver


class SplitGroups(Groups):
    """A group's totals are kept by the rank that owns the state of its name."""

    def __init__(self, ownership: Ownership, names: np.ndarray, column_labels: np.ndarray) -> None:
        super().__init__(column_labels, len(names), ownership.owned)
        self._names, self._ranks, kept = names, ownership.ranks, 0

        def place(asked: np.ndarray) -> np.ndarray:
            nonlocal kept
            here, places = distinct(asked)
            kept = len(here)
            return places

        owners = ownership.owners(names)
        places = ownership.ranks.ask(owners, names, place)
        self._halo = Halo(ownership.ranks, kept, owners, places)
        self._counted_here = self.greatest(np.full(self.count, ownership.ranks.rank)) == ownership.ranks.rank

    @property
    def names(self) -> np.ndarray:
        return self._names

    @property
    def counted_here(self) -> np.ndarray:
        return self._counted_here

    def total(self, partial: np.ndarray) -> np.ndarray:
        return self._combined(partial, "SUM", 0.0)

    def greatest(self, partial: np.ndarray) -> np.ndarray:
        return self._combined(partial, "MAX", -np.inf).astype(partial.dtype)

    def _combined(self, partial: np.ndarray, how: str, neutral: float) -> np.ndarray:
        totals = np.full((self._halo.originals, *partial.shape[1:]), neutral)
        return self._halo.fetch(self._halo.combine(partial, totals, how))


class SplitPartition(Partition):
    """The states that the `ownership` gives this rank, and the `ghosts` by their sorted global numbers."""

    def __init__(self, ownership: Ownership, ghosts: np.ndarray) -> None:
        self.ownership, self.ranks, self.ghosts, self.halo = ownership, ownership.ranks, ghosts, ownership.halo(ghosts)
        self.owned, self.first, self.total = ownership.owned, ownership.first, ownership.total
        self.width = self.owned + len(ghosts)

    @property
    def numbers(self) -> np.ndarray:
        return np.concatenate([np.arange(self.first, self.first + self.owned), self.ghosts])

    def sum(self, partial: Any) -> Any:
        return self.ranks.reduce(partial, "SUM")

    def max(self, partial: Any) -> Any:
        return self.ranks.reduce(partial, "MAX")

    def min(self, partial: Any) -> Any:
        return self.ranks.reduce(partial, "MIN")

    def gather(self, piece: np.ndarray) -> np.ndarray:
        return np.concatenate([each for each in self.ranks.everyones(piece) if len(each)] or [piece])

    def agreed(self, value: Any) -> Any:
        return self.ranks.everyones(value if self.ranks.rank == 0 else None)[0]

    def with_ghosts(self, x: np.ndarray) -> np.ndarray:
        copies = self.halo.fetch(x)
        return np.concatenate([x, copies]) if len(copies) else x

    def add_to_owners(self, y: np.ndarray) -> np.ndarray:
        return self.halo.combine(y[self.owned :], np.array(y[: self.owned], np.float64, order="C"), "SUM")

    def transposed(self, rows: sp.csr_array) -> sp.csr_array:
        return beside(*self.ownership.send_back(rows, self.ghosts), self.ghosts)

    def groups(self, names: np.ndarray) -> Groups:
        return SplitGroups(self.ownership, *distinct(self.with_ghosts(names.astype(np.int64))))

    def operator(self, rows: sp.csr_array, scale: np.ndarray | None = None, identity: float = 0.0) -> Operator:
        return SplitOperator(self.ownership, self.ghosts, self.halo, SparseOperator(rows, scale, identity))

    def updated(self, base: Any, left: np.ndarray, right: np.ndarray, parts: Groups | None = None) -> Operator:
        return base.plus(Update.within(parts, left, right, self.sum))

    def inverse(self, operator: Operator, solver: str | Solver = "auto") -> Inverse:
        return SplitInverse(operator, solver)

    def _parts(self, rows: sp.csr_array, connection: str) -> Groups:
        node_of, names = name_parts(self.ownership, self.halo, self.numbers, rows, connection)
        names, labels = distinct(names)
        return SplitGroups(self.ownership, names, labels[node_of])
