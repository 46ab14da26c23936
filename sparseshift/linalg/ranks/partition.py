"""The `Partition` of one rank among many."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import name_some
from sparseshift.linalg.operators import Operator, SparseOperator
from sparseshift.linalg.partition import Groups, Partition
from sparseshift.linalg.ranks.connectivity import Nodes, name_parts
from sparseshift.linalg.ranks.groups import SplitGroups
from sparseshift.linalg.ranks.inverse import SplitInverse
from sparseshift.linalg.ranks.operators import SplitOperator
from sparseshift.linalg.ranks.ownership import Ownership, beside, distinct
from sparseshift.linalg.solvers import Inverse, Solver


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

    def name_some(self, labels: Any, most: int = 8) -> str:
        shown = [label for some in self.ranks.everyones(list(labels[:most])) for label in some][:most]
        more = int(self.sum(len(labels))) - len(shown)
        return name_some(shown, most) + (f" and {more:,} more" if more else "")

    def with_ghosts(self, x: np.ndarray) -> np.ndarray:
        copies = self.halo.fetch(x)
        return np.concatenate([x, copies]) if len(copies) else x

    def add_to_owners(self, y: np.ndarray) -> np.ndarray:
        return self.halo.combine(y[self.owned :], np.array(y[: self.owned], np.float64, order="C"), "SUM")

    def transposed(self, rows: sp.csr_array) -> sp.csr_array:
        return beside(*self.ownership.send_back(rows, self.ghosts), self.ghosts)

    def groups(self, names: np.ndarray) -> Groups:
        return SplitGroups(self.ownership, *distinct(self.with_ghosts(names.astype(np.int64))))

    def joined(self, groups: Groups, sources: np.ndarray, targets: np.ndarray) -> Groups | None:
        # Link the states whose numbers are the groups' names.
        ownership, names = self.ownership, groups.names[groups.column_labels]
        tails, heads = self.ranks.deliver(ownership.owners(names[sources]), names[sources], names[targets])
        links = sp.csr_array((np.ones(len(tails)), (tails - self.first, heads)), shape=(self.owned, self.total))
        links, ghosts = ownership.localize(links, both_ways=False)
        linked = SplitPartition(ownership, ghosts).weak_parts(links)
        merged = self.groups(ownership.look_up(linked.names[linked.labels], groups.names)[groups.labels])
        return None if self.sum(merged.counted_here.sum()) == 1 else merged

    def reaching(self, rows: sp.csr_array, marked: np.ndarray) -> np.ndarray:
        return Nodes(self.ownership, self.halo, self.numbers, rows, "strong").reaching(marked)

    def restricted(self, kept: np.ndarray) -> "SplitPartition":
        ownership = Ownership(self.ranks, int(np.count_nonzero(kept)))
        ghosts = self.halo.fetch(np.where(kept, ownership.first + np.cumsum(kept) - 1, -1))
        return SplitPartition(ownership, ghosts[ghosts >= 0])

    def operator(self, rows: sp.csr_array, scale: np.ndarray | None = None, identity: float = 0.0) -> Operator:
        return SplitOperator(self.ownership, self.ghosts, self.halo, SparseOperator(rows, scale, identity))

    def updated(self, base: Any, left: np.ndarray, right: np.ndarray, parts: Groups | None = None) -> Operator:
        return base.plus(left, right, parts)

    def inverse(self, operator: Operator, solver: str | Solver = "auto") -> Inverse:
        return SplitInverse(operator, solver)

    def _parts(self, rows: sp.csr_array, connection: str) -> Groups:
        node_of, names = name_parts(self.ownership, self.halo, self.numbers, rows, connection)
        names, labels = distinct(names)
        return SplitGroups(self.ownership, names, labels[node_of])
