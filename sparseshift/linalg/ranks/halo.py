"""Copies of entries that other ranks hold, kept by a PETSc star forest."""

from functools import cache
from typing import Any

import numpy as np

from sparseshift.linalg.ranks.collectives import Ranks


class Halo:
    """Copy i on this rank stands for the original ``places[i]`` on rank ``owners[i]``. Every method is collective."""

    def __init__(self, ranks: Ranks, originals: int, owners: np.ndarray, places: np.ndarray) -> None:
        self.ranks, self.originals, self.size = ranks, originals, len(owners)
        remote = np.column_stack([owners, places]).astype(ranks.petsc.IntType).ravel()
        ranks.meet("building a halo")
        self._forest = ranks.petsc.SF().create(ranks.comm)
        self._forest.setGraph(originals, None, remote)
        self._forest.setUp()

    def fetch(self, originals: np.ndarray) -> np.ndarray:
        """The copies of the rows of `originals`."""
        originals = np.ascontiguousarray(originals)
        copies = np.empty((self.size, *originals.shape[1:]), originals.dtype)
        self.ranks.meet(f"fetching {originals.dtype} of shape {originals.shape[1:]}")
        self.fill(originals, copies)
        return copies

    def fill(self, originals: np.ndarray, copies: np.ndarray) -> None:
        """As `fetch`, for the inside of an iteration: it allocates nothing, and so needs no meeting."""
        arguments = _unit(originals.dtype, originals.shape[1:]), originals, copies, self.ranks.mpi.REPLACE
        self._forest.bcastBegin(*arguments)
        self._forest.bcastEnd(*arguments)

    def combine(self, copies: np.ndarray, originals: np.ndarray, how: str) -> np.ndarray:
        """Fold the copies into `originals`, in place, by ``"SUM"``, ``"MAX"`` or ``"MIN"``."""
        copies = np.ascontiguousarray(copies, originals.dtype)
        arguments = _unit(copies.dtype, copies.shape[1:]), copies, originals, getattr(self.ranks.mpi, how)
        self.ranks.meet(f"combining {copies.dtype} of shape {copies.shape[1:]}")
        self._forest.reduceBegin(*arguments)
        self._forest.reduceEnd(*arguments)
        return originals


@cache
def _unit(dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    """The MPI type of one row."""
    from mpi4py import MPI

    entry = MPI.Datatype.fromcode("B" if dtype.kind == "b" else dtype.char)
    return entry if np.prod(shape) == 1 else entry.Create_contiguous(int(np.prod(shape))).Commit()
