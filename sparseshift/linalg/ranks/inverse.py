"""Which of PETSc's methods to try on a matrix that is split over ranks, and in what order."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sparseshift.linalg.operators import as_block, scale_rows
from sparseshift.linalg.petsc import Ksp, assemble, factoring_options, multigrid_options, shell, site_chose
from sparseshift.linalg.ranks.connectivity import Nodes
from sparseshift.linalg.ranks.operators import SplitOperator
from sparseshift.linalg.ranks.sweeps import Sweeps
from sparseshift.linalg.solvers.choice import Candidate
from sparseshift.linalg.solvers.entrywise import support
from sparseshift.linalg.solvers.inverse import Inverse
from sparseshift.linalg.solvers.petsc import PATIENT, Petsc

_PATIENCE = 100
_LARGEST_FACTORED = 1_000_000


class SplitInverse(Inverse):
    """`Inverse` checks and refines as on one process. Every choice is made on figures that all ranks share."""

    operator: SplitOperator

    def _candidates(self) -> Iterator[Candidate]:
        return _candidates(self.operator, self.solver)


def _candidates(operator: SplitOperator, solver: Any) -> Iterator[Candidate]:
    petsc, bicgstab = operator.ownership.ranks.petsc, {"ksp_type": "bcgs", "ksp_pc_side": "right"}

    def assembled(name: str, defaults: dict[str, Any], patience: int) -> Candidate:
        return Candidate(name, partial(Petsc, operator, partial(_set_up, operator, defaults, patience)))

    sweeps = Candidate("petsc sweeps", partial(Sweeps, operator, np.float32, {"ksp_type": "bcgs"}, _PATIENCE))
    patient = Candidate("petsc sweeps, patient", partial(Sweeps, operator, np.float64, {"ksp_type": "lgmres"}, PATIENT))
    multigrid = assembled("petsc multigrid", bicgstab | multigrid_options(petsc), 50)
    factors = assembled("petsc lu", factoring_options(petsc), 50)
    automatic = [sweeps, multigrid, *[factors] * (operator.ownership.total <= _LARGEST_FACTORED), patient]
    named = {"auto": automatic, "petsc": automatic, "krylov": [sweeps, patient], "gmres-amg": [multigrid]}
    named["lu"] = [factors]
    if not isinstance(solver, str) or solver not in named:
        raise ValueError(f"with comm=, solver must be one of {', '.join(map(repr, named))}; got {solver!r}")
    yield from [assembled("petsc", {"ksp_type": "bcgs"}, PATIENT)] if operator.max(site_chose(petsc)) else named[solver]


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
