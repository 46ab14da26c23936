"""Groups of states that straddle ranks."""

import numpy as np

from sparseshift.linalg.partition import Groups
from sparseshift.linalg.ranks.halo import Halo
from sparseshift.linalg.ranks.ownership import Ownership, distinct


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
