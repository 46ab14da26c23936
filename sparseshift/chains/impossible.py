"""Moves that the user knows to be impossible. No pseudo-sample takes one.

A state with such a move is *bound*. It stays out of the pool, whose draws are the same for all rows. Where it must
jump, since it has no sample or is a false trap, its possible moves are written out.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.counts.columns import as_objects, is_table
from sparseshift.counts.labels import positions_of
from sparseshift.errors import name_some, option
from sparseshift.inputs import sparse_matrix

UNSEEN = "unseen"
_MOST_WRITTEN, _FEWEST_A_ROW = 2**22, 16  # entries; past that, a jump keeps to the likeliest states


@dataclass(frozen=True, eq=False)
class Impossible:
    """The `moves`, (n, n), that are impossible or, if `others`, the only ones that their states can make."""

    moves: sp.csr_array
    others: bool

    @classmethod
    def read(cls, impossible: Any, states: np.ndarray, seen: sp.csr_array, endings: sp.csr_array | None) -> Self:
        """From "unseen", pairs of labels, or a mask. `seen` and `endings` are the log's counts, (rows, n)."""
        steps = sp.coo_array(seen if endings is None else seen + endings)
        logged = sp.csr_array(
            (steps.data, (steps.row // (steps.shape[0] // len(states)), steps.col)), (len(states),) * 2
        )
        if isinstance(impossible, str):
            if impossible != UNSEEN:
                raise ValueError(f'impossible must be "{UNSEEN}", pairs of states or a mask; got {impossible!r}')
            return cls(sp.csr_array(logged > 0), others=True)
        moves = _read_moves(impossible, states)
        if (made := sp.coo_array(logged.multiply(moves))).data.any():
            sources, targets = (states[side[made.data > 0]].tolist() for side in made.coords)
            raise ValueError(
                f"{option('impossible')} names the moves {name_some(list(zip(sources, targets, strict=True)))}, but "
                f"the log makes them {made.sum():,.12g} times; remove those steps from the log, or allow the moves"
            )
        return cls(moves, others=False)

    def bound(self, visits: np.ndarray) -> np.ndarray:
        """(n,) Of a state with no sample, "unseen" says nothing."""
        return visits > 0 if self.others else np.diff(self.moves.indptr) > 0

    def possible(self, chances: sp.csr_array, visits: np.ndarray) -> sp.csr_array:
        """The (rows, n) `chances` without the impossible moves."""
        steps = chances.tocoo()
        states = steps.row // (chances.shape[0] // len(visits))
        listed = self.moves[states, steps.col] if steps.nnz else np.zeros(0, bool)
        kept = (listed == self.others) | ~self.bound(visits)[states]
        return sp.csr_array((steps.data[kept], (steps.row[kept], steps.col[kept])), chances.shape)

    def jumps(self, rows: np.ndarray, law: np.ndarray, parts: np.ndarray | None, visits: np.ndarray) -> sp.csr_array:
        """(rows, n) For a mask of bound `rows`, the possible moves of a jump by the `law` of their part."""
        chosen, shape = np.flatnonzero(rows).astype(np.int32), (len(rows), len(law))
        states = chosen // (len(rows) // len(law))
        if self.others:
            places, targets = self.moves[states].tocoo().coords
        else:
            likeliest = np.argsort(-law, kind="stable")[: max(_MOST_WRITTEN // len(chosen), _FEWEST_A_ROW)]
            places, targets = np.arange(len(chosen)).repeat(len(likeliest)), np.tile(likeliest, len(chosen))
        kept = (law[targets] > 0) & (True if parts is None else parts[states[places]] == parts[targets])
        entries = law[targets[kept]], (chosen[places[kept]], targets[kept].astype(np.int32))
        return self.possible(sp.csr_array(entries, shape), visits)


def _read_moves(impossible: Any, states: np.ndarray) -> sp.csr_array:
    size = len(states)
    if is_table(impossible) and impossible.shape[1] != 2:
        raise ValueError("a table of impossible moves has two columns: the state, and the next state")
    given = impossible.to_numpy() if is_table(impossible) else impossible
    given = given if sp.issparse(given) or isinstance(given, np.ndarray) else list(given)
    if sp.issparse(given) or (len(given) and isinstance(np.array(given[0], object).flat[0], bool | np.bool_)):
        mask = sparse_matrix(sp.csr_array(given, dtype=float), "impossible", nonnegative=True)
        if mask.shape != (size, size):
            raise ValueError(f"a mask of impossible moves must have shape {(size, size)}; got shape {mask.shape}")
        return sp.csr_array(mask > 0)
    if any(isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2 for pair in given):
        raise ValueError(
            f'impossible must be "{UNSEEN}", a list of (state, next state) pairs, or a boolean or sparse mask of '
            f"shape {(size, size)}"
        )
    if not len(given):
        return sp.csr_array((size, size), dtype=bool)
    sides = (positions_of(as_objects(pair[k] for pair in given), states, "state in impossible:") for k in (0, 1))
    return sp.csr_array((np.ones(len(given), bool), tuple(sides)), (size, size))
