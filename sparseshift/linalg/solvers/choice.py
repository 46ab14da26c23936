"""Which methods to try on a matrix, and in what order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import NotPositiveDefiniteError, option
from sparseshift.linalg.operators import DenseOperator, Operator, RankOneUpdate, SparseOperator, unwrap
from sparseshift.linalg.solvers.acyclic import acyclic
from sparseshift.linalg.solvers.cg import PreconditionedCG
from sparseshift.linalg.solvers.cholesky import Cholesky
from sparseshift.linalg.solvers.custom import Custom, Solver
from sparseshift.linalg.solvers.gmres import Gmres
from sparseshift.linalg.solvers.krylov import Krylov
from sparseshift.linalg.solvers.lapack import DenseLU
from sparseshift.linalg.solvers.method import Method
from sparseshift.linalg.solvers.multigrid import Coarsening, Multigrid
from sparseshift.linalg.solvers.petsc import petsc_methods
from sparseshift.linalg.solvers.renumbered import renumbered
from sparseshift.linalg.solvers.skyline import skyline
from sparseshift.linalg.solvers.structure import asymmetry, flow_order, forecast_fill, is_dominant, is_expander, layout
from sparseshift.linalg.solvers.superlu import SparseLU
from sparseshift.linalg.solvers.updates import Bordered, has_parts, with_updates
from sparseshift.runtime.caching import cached_property

SOLVER_NAMES = ("auto", "lu", "cholesky", "krylov", "multigrid", "gmres-amg", "petsc")

DENSE_SIZE = 128
"""Up to this many unknowns, any matrix is factored as a dense one."""

# Costs in seconds on the reference machine. Only their ratios matter, and no clock is read, so choices repeat.
_ITERATION_PER_ENTRY = 1.5e-9
_LANES_COST = 4  # an iteration on eight columns, in iterations on one
_MULTIGRID_ITERATIONS = 150  # a whole multigrid solve, in plain iterations
_SUBSTITUTION_PER_ENTRY = 5e-10
_SKYLINE_PER_PRODUCT, _SMALL_ENVELOPE = 3.5e-10, 1_000_000
_ALWAYS_CHOLESKY_SIZE, _CHOLESKY_SIZE = 1500, 20_000
_MULTIGRID_SIZE = 10_000
_LEAST_PATIENCE = 100  # iterations for a tenfold drop; the first drop is by far the slowest
_RENUMBERED_SIZE = 4000
_NEGLIGIBLE, _LONGEST_FALLBACK = 0.005, 600

_SCATTERED, _NARROW_SHARE = 0.3, 0.9
_APPLY_UPDATES = ("krylov", "renumbered", "multigrid")


class Candidate(NamedTuple):
    name: str
    build: Callable[[], Method | None]  # None if the method does not suit the matrix


@dataclass
class Findings:
    """What has been learned of one matrix's graph, and serves for similar ones."""

    order: np.ndarray | None = None
    coarsenings: dict[bool, list[Coarsening]] = field(default_factory=dict)  # by whether it is renumbered


def candidates(operator: Operator, solver: str | Solver, definite: bool, findings: Findings) -> Iterator[Candidate]:
    """Each is tried once those before it have failed. `definite` promises a symmetric positive definite matrix."""
    if isinstance(operator, RankOneUpdate) and (operator.size > DENSE_SIZE or solver != "auto"):
        yield from _for_updates(operator, solver, findings)
        return
    if not isinstance(solver, str):
        yield Candidate(type(solver).__name__, partial(Custom, solver, operator))
        return
    if solver == "petsc" and isinstance(operator, SparseOperator | DenseOperator):
        yield from map(Candidate._make, petsc_methods(operator, definite))
        return
    if solver == "cholesky" and not definite and (flaw := asymmetry(operator)):
        raise NotPositiveDefiniteError(
            f"{option('solver', 'cholesky')} needs a symmetric matrix, but {flaw}; use {option('solver', 'auto')}"
        )
    dense = operator.size <= DENSE_SIZE or isinstance(operator, DenseOperator)
    if dense and solver in ("auto", "lu", "cholesky"):
        if solver == "cholesky" or (definite and solver == "auto"):
            yield Candidate("cholesky", partial(Cholesky, DenseOperator(operator.toarray())))
        else:
            yield Candidate("lapack", partial(DenseLU, operator))
    elif isinstance(operator, SparseOperator):
        yield from _SparseChoice(operator, solver, definite, findings)
    elif dense:
        yield from _SparseChoice(SparseOperator(sp.csr_array(operator.toarray())), solver, definite, findings)
    elif solver not in ("auto", "krylov"):
        raise ValueError(
            f'solver="{solver}" needs the entries of the matrix; a LinearOperator takes "auto" or "krylov"'
        )
    elif definite:
        yield Candidate("cg", partial(PreconditionedCG, operator, None, 10 * operator.size))
    else:
        yield Candidate("gmres", partial(Gmres, operator))


def _for_updates(operator: RankOneUpdate, solver: str | Solver, findings: Findings) -> Iterator[Candidate]:
    """Our iterations apply the updates themselves. Other methods take several parts as extra unknowns."""

    def wrapped(build: Callable[[], Method | None], wrap: Callable[[Method], Method | None]) -> Method | None:
        method = build()
        return method and wrap(method)

    parted = has_parts(operator)
    for name, build in candidates(unwrap(operator)[0], solver, False, findings):
        if not parted or name in _APPLY_UPDATES:
            yield Candidate(name, partial(wrapped, build, partial(with_updates, operator=operator)))
        elif name not in ("substitution", "skyline"):
            break
    if parted:
        bordered = operator.bordered()
        for name, build in candidates(bordered, solver, False, Findings()):
            yield Candidate(name, partial(wrapped, build, partial(Bordered, size=bordered.size)))


def factorization(operator: SparseOperator, definite: bool) -> Candidate:
    return (
        Candidate("cholesky", partial(Cholesky, operator)) if definite else Candidate("lu", partial(SparseLU, operator))
    )


def factoring_pays(operator: SparseOperator, iterations: int, columns: int) -> bool:
    """Whether to factor for the `columns` still to solve, when eight of them have just taken so many iterations."""
    if iterations * columns < 1000:  # the forecast itself costs some dozens of iterations
        return False
    fill = forecast_fill(operator.body)
    iterating = columns / 8 * iterations * _LANES_COST * _iteration_seconds(operator)
    return fill.seconds + columns * fill.entries * _SUBSTITUTION_PER_ENTRY < iterating


def _iteration_seconds(operator: SparseOperator) -> float:
    return _ITERATION_PER_ENTRY * (operator.body.nnz + 3 * operator.size)


class _SparseChoice:
    """Iterating over it gives the candidates. Each look at the matrix is put off until a choice depends on it."""

    def __init__(self, operator: SparseOperator, solver: str, definite: bool, findings: Findings) -> None:
        self._operator, self._solver, self._definite, self._findings = operator, solver, definite, findings
        self._direct = factorization(operator, solver == "cholesky" or (definite and solver == "auto"))
        self._multigrid_seconds = _MULTIGRID_ITERATIONS * _iteration_seconds(operator) + 0.02

    def __iter__(self) -> Iterator[Candidate]:
        operator, solver = self._operator, self._solver
        if solver in ("auto", "lu"):
            yield Candidate("substitution", partial(acyclic, operator))
            yield Candidate("skyline", partial(self._skyline, operator))
        if solver in ("auto", "krylov"):
            yield from self._iterating()
        elif solver in ("multigrid", "gmres-amg"):
            yield from self._coarsening(renumber=False)
            yield from self._factoring()
        else:
            yield self._direct

    def _iterating(self) -> Iterator[Candidate]:
        operator, automatic = self._operator, self._solver == "auto"
        # On a grid the slowest errors take about a side's length of iterations to cross it.
        patience = min(max(2 * math.isqrt(operator.size) // 3, _LEAST_PATIENCE), 500)
        if automatic and self._definite and operator.size <= _CHOLESKY_SIZE:
            if operator.size <= _ALWAYS_CHOLESKY_SIZE or self._direct_seconds < 5 * self._multigrid_seconds:
                yield self._direct
        elif automatic and not self._stable:  # sweeps may diverge, so risk only a part of a factorization's time
            if self._direct_seconds < _NEGLIGIBLE:
                yield self._direct
            patience = min(patience, 10 + int(self._direct_seconds / _iteration_seconds(operator) / 30))

        krylov = partial(Krylov, patience=patience, definite=self._definite)
        patient = partial(krylov, patience=max(10 * patience, 1000), double=True, serial=True)
        shape = layout(operator)
        scattered = shape.scatter > _SCATTERED
        if scattered and is_expander(operator):  # no numbering helps it, and both LU and multigrid fill it in
            yield Candidate("krylov", partial(krylov, operator))
            yield Candidate("krylov, patient", partial(patient, operator))
            yield from self._fallbacks()
            return
        coarsens = automatic and operator.size > _MULTIGRID_SIZE and self._stable
        hasty = partial(krylov, patience=_LEAST_PATIENCE) if coarsens and not is_expander(operator) else krylov
        # A numbering that hides the geometry matters only on a large matrix, and only if convergence is slow.
        renumber = scattered and operator.size > _RENUMBERED_SIZE
        if renumber:

            def choose(moved: SparseOperator) -> Method:
                if automatic and (narrow := self._skyline(moved)):
                    return narrow
                return self._multigrid(True, moved) if coarsens and self._is_stiff(moved) else hasty(moved)

            yield Candidate("krylov", partial(krylov, operator, patience=6))
            yield self._renumbered("renumbered", choose)
        else:
            reach = operator.size / shape.depth
            factoring = operator.size * reach**2 * _SKYLINE_PER_PRODUCT / _iteration_seconds(operator)  # in iterations
            if automatic and self._stable and factoring < 2 * patience and operator.size * reach < _SMALL_ENVELOPE:
                yield Candidate("krylov", partial(krylov, operator, patience=max(int(factoring / 3), 25)))
                yield Candidate("skyline", partial(skyline, operator, 3 * reach))
            if not (coarsens and self._is_stiff(operator)):
                yield Candidate("krylov", partial(hasty, operator))
        if coarsens:
            yield from self._coarsening(renumber)
            yield from self._factoring()
        else:
            yield from self._fallbacks()
        yield self._renumbered("krylov, patient", patient)

    def _is_stiff(self, operator: SparseOperator) -> bool:
        """Plain iterations grow with the distance that an error spreads: until it leaks away, or crosses the grid."""
        shape = layout(operator)
        crossing = 6 * math.sqrt(shape.depth) if self._definite else 1.2 * shape.depth
        return min(4.5 / math.sqrt(shape.leak + 1e-30), crossing) > _MULTIGRID_ITERATIONS

    def _coarsening(self, renumber: bool) -> Iterator[Candidate]:
        for name, cautious in (("multigrid", False), ("multigrid, cautious", True)):
            build = partial(self._multigrid, renumber, cautious=cautious)
            yield self._renumbered(name, build) if renumber else Candidate(name, partial(build, self._operator))

    def _multigrid(self, renumbered: bool, operator: SparseOperator, cautious: bool = False) -> Method:
        if cautious:  # coarsenings borrowed from another matrix may be what failed
            return Multigrid(operator, [], cautious=True)
        return Multigrid(operator, self._findings.coarsenings.setdefault(renumbered, []))

    def _factoring(self) -> Iterator[Candidate]:
        if self._direct_seconds < _LONGEST_FALLBACK:
            yield self._direct

    def _fallbacks(self) -> Iterator[Candidate]:
        if self._solver == "auto":
            # Multigrid is less sure to converge, so it goes first only if it would be much faster.
            ways = [self._factoring(), self._coarsening(renumber=False)]
            for way in ways[:: -1 if self._direct_seconds > 5 * self._multigrid_seconds else 1]:
                yield from way

    def _skyline(self, operator: SparseOperator) -> Method | None:
        return skyline(operator) if layout(operator).narrow > _NARROW_SHARE and self._stable else None

    def _renumbered(self, name: str, build: Callable[[SparseOperator], Method]) -> Candidate:
        return Candidate(name, lambda: renumbered(self._operator, self._order(), build))

    @cached_property
    def _stable(self) -> bool:
        """Sweeps, and elimination without pivoting, need diagonal dominance, which I - γP has by its form."""
        return self._operator.identity != 0 or is_dominant(self._operator)

    @cached_property
    def _direct_seconds(self) -> float:
        return forecast_fill(self._operator.body).seconds

    def _order(self) -> np.ndarray:
        if self._findings.order is None:
            self._findings.order = flow_order(self._operator.body)
        return self._findings.order
