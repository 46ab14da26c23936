"""Which of PETSc's methods to try on a matrix that is split over ranks, and in what order."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sparseshift.errors import name_some
from sparseshift.linalg.operators import as_block, scale_rows
from sparseshift.linalg.petsc import Ksp, assemble, factoring_options, multigrid_options, shell, site_chose
from sparseshift.linalg.ranks.connectivity import Nodes
from sparseshift.linalg.ranks.operators import SplitOperator
from sparseshift.linalg.ranks.repartitioned import Repartitioned, is_expander, is_scattered
from sparseshift.linalg.ranks.sweeps import Sweeps
from sparseshift.linalg.solvers.choice import Candidate, Findings
from sparseshift.linalg.solvers.entrywise import support
from sparseshift.linalg.solvers.inverse import Inverse
from sparseshift.linalg.solvers.method import Method
from sparseshift.linalg.solvers.petsc import PATIENT, Petsc

_PATIENCE = 35  # iterations for each digit; at that pace the sweeps take as long as multigrid would
_PARTITIONING = 250  # what it costs, in iterations on the scattered matrix
_LARGEST_FACTORED = 1_000_000
_SWEEPS, _MULTIGRID, _LU, _PATIENT = "petsc sweeps", "petsc multigrid", "petsc lu", "petsc sweeps, patient"
_AUTOMATIC = _SWEEPS, _MULTIGRID, _LU, _PATIENT
_NAMED = {
    "auto": _AUTOMATIC,
    "petsc": _AUTOMATIC,
    "krylov": (_SWEEPS, _PATIENT),
    "gmres-amg": (_MULTIGRID,),
    "lu": (_LU,),
}


class SplitInverse(Inverse):
    """`Inverse` checks and refines as on one process. Every choice is made on figures that all ranks share."""

    operator: SplitOperator

    def _candidates(self) -> Iterator[Candidate]:
        if not isinstance(self.solver, str) or self.solver not in _NAMED:
            raise ValueError(f"on many ranks, solver must be one of {name_some(list(_NAMED))}; got {self.solver!r}")
        return _candidates(self.operator, _NAMED[self.solver], self._findings)


def _candidates(operator: SplitOperator, names: tuple[str, ...], findings: Findings) -> Iterator[Candidate]:
    if operator.max(site_chose(operator.ownership.ranks.petsc)):
        yield Candidate("petsc", partial(_build, "petsc", operator))
        return
    if len(names) > 1 and operator.ownership.total > _LARGEST_FACTORED:
        names = tuple(name for name in names if name != _LU)
    if names[0] == _SWEEPS and is_scattered(operator) and not is_expander(operator):
        # Partition only after spending as much without, over all solves. That at most doubles the better choice.
        sweeps = partial(Sweeps, operator, np.float32, {"ksp_type": "bcgs"}, _PATIENCE, _PARTITIONING)
        yield Candidate(f"{_SWEEPS}, as numbered", sweeps)
        for name in names:
            yield Candidate(f"{name}, repartitioned", partial(Repartitioned, operator, findings, partial(_build, name)))
    else:
        yield from (Candidate(name, partial(_build, name, operator)) for name in names)


def _build(name: str, operator: SplitOperator) -> Method:
    petsc, bicgstab = operator.ownership.ranks.petsc, {"ksp_type": "bcgs"}
    if name == _SWEEPS:
        return Sweeps(operator, np.float32, bicgstab, _PATIENCE)
    if name == _PATIENT:
        return Sweeps(operator, np.float64, {"ksp_type": "lgmres"}, PATIENT)
    settings = {
        _MULTIGRID: (bicgstab | {"ksp_pc_side": "right"} | multigrid_options(petsc), 50),
        _LU: (factoring_options(petsc), 50),
    }
    return Petsc(operator, partial(_set_up, operator, *settings.get(name, (bicgstab, PATIENT))))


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
