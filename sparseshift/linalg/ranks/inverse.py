"""Which of PETSc's methods to try on a matrix that is split over ranks, and in what order."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sparseshift.errors import name_some
from sparseshift.linalg.operators import DenseOperator, as_block, scale_rows
from sparseshift.linalg.petsc import Ksp, assemble, factoring_options, multigrid_options, shell, site_chose, site_spoke
from sparseshift.linalg.ranks.connectivity import Nodes
from sparseshift.linalg.ranks.operators import SplitOperator
from sparseshift.linalg.ranks.repartitioned import PLANE, SPACE, is_scattered, repartitioned, spreads_beyond
from sparseshift.linalg.ranks.sweeps import Sweeps
from sparseshift.linalg.solvers.choice import Candidate, Findings
from sparseshift.linalg.solvers.entrywise import support
from sparseshift.linalg.solvers.inverse import Inverse
from sparseshift.linalg.solvers.lapack import DenseLU
from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.linalg.solvers.petsc import PATIENT, Petsc

_STIFF = 2e-3  # a chain that loses less of its mass a step may need multigrid
_BREAK_EVEN = 35  # iterations for each digit, at which the sweeps take as long as multigrid would
_PARTITIONING = 250  # what it costs, in iterations on the scattered matrix
_SMALL, _LARGEST_FACTORED = 1000, 1_000_000
_BICGSTAB = {"ksp_type": "bcgs"}


def _sweeps(operator: SplitOperator, budget: float = math.inf) -> Method:
    sample = np.arange(0, operator.size, operator.size // 1000 | 1)
    sparse = operator.sparse
    leaks = sparse.identity + sparse.scale[sample] * sparse.body[sample].sum(axis=1)
    for left, right, parts, runs, total in operator.updates:
        sums = total(runs.sums(right, np.ones((operator.size, 1))))
        leaks += left[sample] * sums[parts.labels[sample] if parts else 0, 0]
    leak = operator.sum(np.abs(leaks).sum()) / operator.sum(len(sample))
    patience = _BREAK_EVEN if leak < _STIFF else 4 * _BREAK_EVEN
    if leak < _STIFF / 10 and not spreads_beyond(operator, PLANE):  # only a path or a steady flow would do without
        patience = _BREAK_EVEN // 4
    return Sweeps(operator, np.float32, _BICGSTAB, patience, budget)


def _multigrid(operator: SplitOperator, classical: bool = False) -> Method | None:
    if classical and spreads_beyond(operator, SPACE):  # its coarse levels would fill in
        return None
    options = multigrid_options(operator.ownership.ranks.petsc, classical)
    return _assembled(operator, _BICGSTAB | {"ksp_pc_side": "right"} | options, 20)


def _factors(operator: SplitOperator) -> Method:
    return _assembled(operator, factoring_options(operator.ownership.ranks.petsc), 50)


_METHODS: dict[str, Callable[[SplitOperator], Method | None]] = {
    "sweeps": _sweeps,
    "multigrid": _multigrid,
    "classical multigrid": partial(_multigrid, classical=True),
    "patient sweeps": partial(Sweeps, dtype=np.float64, defaults=_BICGSTAB, patience=PATIENT // 2),
    "lu": _factors,
    "gmres": partial(Sweeps, dtype=np.float64, defaults={"ksp_type": "lgmres"}, patience=PATIENT),
}
_TRIED = {
    "auto": [*_METHODS],
    "petsc": [*_METHODS],
    "krylov": ["sweeps", "patient sweeps", "gmres"],
    "gmres-amg": ["multigrid", "classical multigrid"],
    "lu": ["lu"],
}


class SplitInverse(Inverse):
    """`Inverse` checks and refines as on one process. Every choice is made on figures that all ranks share."""

    operator: SplitOperator

    def solve_and_measure(self, b: np.ndarray, **settings: Any) -> tuple[np.ndarray, float]:
        found = super().solve_and_measure(b, **settings)
        if isinstance(method := getattr(self._method, "inner", self._method), Sweeps):
            method.rest()
        return found

    def _candidates(self) -> Iterator[Candidate]:
        if not isinstance(self.solver, str) or self.solver not in _TRIED:
            raise ValueError(f"on many ranks, solver must be one of {name_some(list(_TRIED))}; got {self.solver!r}")
        operator, ownership = self.operator, self.operator.ownership
        if self.solver == "auto" and ownership.total <= _SMALL and not operator.max(site_spoke(ownership.ranks.petsc)):
            return iter([Candidate("lapack", partial(_Gathered, operator))])
        return _candidates(operator, _TRIED[self.solver], self._findings)


class _Gathered(Method):
    """Every rank factors a copy of a small matrix, which takes less than the messages of one iteration a column."""

    columns_at_once, conclusive = _SMALL, True

    def __init__(self, operator: SplitOperator) -> None:
        self._ownership = ownership = operator.ownership
        rows = operator @ np.eye(ownership.owned, ownership.total, ownership.first)
        self._factors = DenseLU(DenseOperator(np.vstack(ownership.ranks.everyones(rows))))

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        x = self._factors.solve(np.vstack(self._ownership.ranks.everyones(b)), transpose=transpose, rtol=rtol).x
        return Correction(x[self._ownership.first :][: len(b)].copy())


def _candidates(operator: SplitOperator, names: list[str], findings: Findings) -> Iterator[Candidate]:
    if operator.max(site_chose(operator.ownership.ranks.petsc)):
        yield Candidate("petsc", partial(_assembled, operator, _BICGSTAB, PATIENT))
        return
    if len(names) > 1 and operator.ownership.total > _LARGEST_FACTORED:
        names = [name for name in names if name != "lu"]
    if "sweeps" in names and is_scattered(operator) and not spreads_beyond(operator, SPACE):
        # Partition only after spending as much without, over all solves. That at most doubles the better choice.
        yield Candidate("petsc sweeps, as numbered", partial(_sweeps, operator, _PARTITIONING))
        for name in names:
            yield Candidate(f"petsc {name}, repartitioned", partial(repartitioned, operator, findings, _METHODS[name]))
    else:
        yield from (Candidate(f"petsc {name}", partial(_METHODS[name], operator)) for name in names)


def _assembled(operator: SplitOperator, defaults: dict[str, Any], patience: int) -> Method:
    return Petsc(operator, partial(_set_up, operator, defaults, patience))


def _set_up(operator: SplitOperator, defaults: dict[str, Any], patience: int, transpose: bool) -> Ksp:
    """The preconditioner is made from the sparse part. The iteration takes care of the updates."""
    operator = operator.T if transpose else operator
    ranks, rows = operator.ownership.ranks, operator.global_rows()
    ranks.meet("assembling")
    matrix = entries = assemble(ranks.petsc, ranks.comm, rows)
    del rows

    def multiply(x: np.ndarray, out: np.ndarray) -> None:
        out[:] = (operator @ as_block(x)).ravel()

    if operator.updates:
        matrix = shell(ranks.petsc, ranks.comm, entries.getSizes()[0], multiply)
    return Ksp(ranks.petsc, matrix, entries, defaults, patience)


@support.register
def _support(operator: SplitOperator, sources: np.ndarray) -> np.ndarray:
    links = scale_rows(operator.sparse.body, operator.sparse.scale).copy()
    links.eliminate_zeros()
    graph = Nodes(operator.ownership, operator.halo, operator.numbers, links, "strong")
    reached = np.zeros_like(sources)
    while operator.max((sources & ~reached).any()):
        reached = np.column_stack([graph.reaching(column) for column in (sources | reached).T])
        jumps = np.zeros(sources.shape)
        for update in operator.updates:
            update._replace(left=abs(update.left), right=abs(update.right)).add_product(1, as_block(reached), jumps)
        sources = jumps > 0
    return reached
