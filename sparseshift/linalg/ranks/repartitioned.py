"""Solving with the states dealt out anew, where their numbers hide which of them are neighbours."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.petsc import assemble
from sparseshift.linalg.ranks.groups import SplitGroups
from sparseshift.linalg.ranks.halo import Halo
from sparseshift.linalg.ranks.operators import SplitOperator
from sparseshift.linalg.ranks.ownership import Ownership, distinct
from sparseshift.linalg.solvers.choice import Findings
from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.linalg.solvers.structure import flow_order, layout

_SMALL, _SCATTERED = 4000, 0.3
_STEPS = 12
PLANE, SPACE = 700, 3000  # so many steps reach 313 points of a flat grid, 625 with diagonals, and 2,625 in space


def is_scattered(operator: SplitOperator) -> bool:
    """Whether many entries lie far from the diagonal or on other ranks."""
    if operator.ownership.total <= _SMALL:
        return False
    far = layout(operator.sparse).scatter if operator.size else 0.0
    return operator.sum(max(far * operator.size, len(operator.ghosts))) > _SCATTERED * operator.ownership.total


def spreads_beyond(operator: SplitOperator, states: int) -> bool:
    """Whether a few steps reach more than so many states. Past `SPACE`, as on a random graph, no partition helps."""
    body, reached = operator.sparse.body, np.zeros(operator.size, bool)
    frontier = np.array([operator.size // 2] if operator.size else [], np.int64)
    starts, numbers, ownership = operator.sum(len(frontier)), operator.numbers, operator.ownership
    for _ in range(_STEPS):
        entered = numbers[np.unique(body[frontier].indices)]
        frontier = np.unique(ownership.ranks.deliver(ownership.owners(entered), entered)[0]) - ownership.first
        frontier = frontier[~reached[frontier]]
        reached[frontier] = True
        if operator.sum(np.count_nonzero(reached)) > min(starts * states, ownership.total // 3):
            return True
    return False


def repartitioned(
    operator: SplitOperator, findings: Findings, build: Callable[[SplitOperator], Method | None]
) -> Method | None:
    """A method for the same matrix with neighbours on one rank and in order. `findings` keeps the new numbers."""
    if findings.order is None:
        findings.order = _new_places(operator)
    homes, places = findings.order
    ranks = operator.ownership.ranks
    ownership = Ownership(ranks, len(ranks.deliver(homes, places)[0]))
    numbers = ownership.starts[homes] + places
    halo, moved = ownership.halo(numbers), _moved(operator, ownership, numbers)
    for left, right, parts, *_ in operator.updates:
        names = parts and distinct(_send(halo, parts.names[parts.labels]))
        moved = moved.plus(_send(halo, left), _send(halo, right), names and SplitGroups(ownership, *names))
    inner = build(moved)
    return inner and _Elsewhere(halo, inner)


class _Elsewhere(Method):
    """Solves by an `inner` method whose rows are the originals of the `halo`."""

    columns_at_once = 1

    def __init__(self, halo: Halo, inner: Method) -> None:
        self._halo, self.inner = halo, inner

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        found = self.inner.solve(_send(self._halo, b), transpose=transpose, rtol=rtol)
        return found._replace(x=self._halo.fetch(found.x))


def _send(halo: Halo, x: np.ndarray) -> np.ndarray:
    return halo.combine(x, np.zeros((halo.originals, *x.shape[1:]), x.dtype), "SUM")


def _new_places(operator: SplitOperator) -> np.ndarray:
    """(2, owned) Each state's rank by PETSc's partitioner, and its place there along the flow."""
    ranks, homes = operator.ownership.ranks, _homes(operator)
    ownership = Ownership(ranks, len(ranks.deliver(homes, homes)[0]))
    arrivals = ranks.ask(homes, homes, lambda asked: np.arange(len(asked)))
    block = _moved(operator, ownership, ownership.starts[homes] + arrivals).sparse.body[:, : ownership.owned]
    places = np.empty(ownership.owned, np.int64)
    if ownership.owned:
        places[flow_order(block)] = np.arange(ownership.owned)
    return np.array([homes, ranks.ask(homes, arrivals, places.take)])


def _homes(operator: SplitOperator) -> np.ndarray:
    ranks, petsc = operator.ownership.ranks, operator.ownership.ranks.petsc
    package = next(filter(petsc.Sys.hasExternalPackage, ("parmetis", "ptscotch")), None)
    if ranks.size == 1 or package is None:
        return np.full(operator.size, ranks.rank)
    links = abs(operator.global_rows()) + abs(operator.T.global_rows())
    links.data[:] = 1
    ranks.meet("partitioning")
    partitioner, homes = petsc.MatPartitioning().create(ranks.comm), petsc.IS()
    partitioner.setAdjacency(assemble(petsc, ranks.comm, links))
    partitioner.setType(package)
    partitioner.setFromOptions()
    partitioner.apply(homes)
    partitioner.destroy()
    return homes.getIndices().astype(np.int64)


def _moved(operator: SplitOperator, ownership: Ownership, numbers: np.ndarray) -> SplitOperator:
    """The sparse part, with each owned state at its new global number."""
    ranks, body, homes = ownership.ranks, operator.sparse.body, ownership.owners(numbers)
    columns = np.concatenate([numbers, operator.halo.fetch(numbers)]).astype(ranks.petsc.IntType)
    leaving = np.argsort(homes, kind="stable")
    rows = body[leaving]
    places, lengths, scale = ranks.deliver(homes, numbers, np.diff(body.indptr), operator.sparse.scale)
    counts = np.bincount(homes, np.diff(body.indptr), ranks.size)
    _, (entries, targets) = ranks.exchange(counts, rows.data, columns[rows.indices])
    order = np.argsort(places)
    rows = sp.csr_array((entries, targets, np.r_[0, lengths.cumsum()]), shape=(ownership.owned, ownership.total))[order]
    rows.sort_indices()
    rows, ghosts = ownership.localize(rows, both_ways=False)
    sparse = SparseOperator(rows, scale[order], operator.sparse.identity)
    return SplitOperator(ownership, ghosts, ownership.halo(ghosts), sparse)
