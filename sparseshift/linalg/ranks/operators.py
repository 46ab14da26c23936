"""A sparse matrix with rank-one updates, of which each rank holds some rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import Operator, SparseOperator, as_block, column_norms, scale_rows
from sparseshift.linalg.partition import Groups
from sparseshift.linalg.parts import Runs
from sparseshift.linalg.ranks.halo import Halo
from sparseshift.linalg.ranks.ownership import Ownership, beside
from sparseshift.runtime.caching import cached_property


class Update(NamedTuple):
    """``outer(left, right)`` within each of the `parts`. `total` adds up the ranks' sums over their rows of each."""

    left: np.ndarray
    right: np.ndarray
    parts: Groups | None
    runs: Runs
    total: Callable[[np.ndarray], np.ndarray]

    def add_product(self, sign: float, x: np.ndarray, out: np.ndarray) -> None:
        self.runs.add(self.left, sign * self.total(self.runs.sums(self.right, x)), out)


@dataclass(eq=False)
class SplitOperator(Operator):
    """``identity * I + diag(scale) @ rows`` plus the `updates`. Blocks hold the owned rows. Products are collective."""

    ownership: Ownership
    ghosts: np.ndarray
    halo: Halo
    sparse: SparseOperator  # its body has a column for each owned state, and then for each ghost
    updates: tuple[Update, ...] = ()

    def __post_init__(self) -> None:
        self.size = self.ownership.owned

    def norms(self, x: np.ndarray) -> np.ndarray:
        ours = column_norms(x)
        unit = self.max(ours)
        with np.errstate(all="ignore"):
            return unit * np.sqrt(self.sum(np.where(ours == 0, 0.0, ours / unit) ** 2))

    def sum(self, partial: Any) -> Any:
        return self.ownership.ranks.reduce(partial, "SUM")

    def max(self, partial: Any) -> Any:
        return self.ownership.ranks.reduce(partial, "MAX")

    @property
    def numbers(self) -> np.ndarray:
        return np.concatenate([self.ownership.first + np.arange(self.size), self.ghosts])

    def plus(self, left: np.ndarray, right: np.ndarray, parts: Groups | None) -> "SplitOperator":
        """With one more update. Without `parts`, all states are one part."""
        runs = Runs.of(parts.labels if parts and self.size else None, self.size)
        runs, total = (runs._replace(parts=parts.count), parts.total) if parts else (runs, self.sum)
        update = Update(as_block(left).ravel(), as_block(right).ravel(), parts, runs, total)
        return replace(self, updates=(*self.updates, update))

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        return self._with_updates(1.0, x, self.sparse @ self._with_ghosts(x))

    def residual(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._with_updates(-1.0, x, self.sparse.residual(b, self._with_ghosts(x)))

    @cached_property
    def T(self) -> "SplitOperator":
        owned, foreign = self.ownership.send_back(scale_rows(self.sparse.body, self.sparse.scale), self.ghosts)
        ghosts = np.unique(foreign.col)
        sparse = SparseOperator(beside(owned, foreign, ghosts), None, self.sparse.identity)
        updates = tuple(each._replace(left=each.right, right=each.left) for each in self.updates)
        return SplitOperator(self.ownership, ghosts, self.ownership.halo(ghosts), sparse, updates)

    def diagonal(self) -> np.ndarray:
        return sum((each.left * each.right for each in self.updates), self.sparse.diagonal())

    def global_rows(self) -> sp.csr_array:
        """The owned rows without the updates, with columns by global number."""
        body, ownership = self.sparse.body, self.ownership
        rows = scale_rows(body, self.sparse.scale) + self.sparse.identity * sp.eye_array(*body.shape, format="csr")
        rows.indices = self.numbers.astype(ownership.ranks.petsc.IntType)[rows.indices]
        rows = sp.csr_array((rows.data, rows.indices, rows.indptr), shape=(self.size, ownership.total))
        rows.sort_indices()
        return rows

    def _with_ghosts(self, x: np.ndarray) -> np.ndarray:
        copies = self.halo.fetch(x := as_block(x))
        return np.concatenate([x, copies]) if len(copies) else x

    def _with_updates(self, sign: float, x: np.ndarray, out: np.ndarray) -> np.ndarray:
        for update in self.updates:
            update.add_product(sign, as_block(x), out)
        return out
