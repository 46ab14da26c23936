"""Which methods to try on a matrix, and in what order."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import scipy.sparse as sp

from sparseshift.errors import NotPositiveDefiniteError
from sparseshift.operators import DenseOperator, Operator, SparseOperator
from sparseshift.solvers.acyclic import acyclic
from sparseshift.solvers.amg import multigrid
from sparseshift.solvers.cg import PreconditionedCG
from sparseshift.solvers.cholesky import Cholesky
from sparseshift.solvers.custom import Custom, Solver
from sparseshift.solvers.gmres import Gmres
from sparseshift.solvers.krylov import Krylov
from sparseshift.solvers.lapack import DenseLU
from sparseshift.solvers.method import Method
from sparseshift.solvers.renumbered import Renumbered
from sparseshift.solvers.skyline import skyline
from sparseshift.solvers.structure import asymmetry, flow_order, forecast_fill, is_dominant, is_expander, layout
from sparseshift.solvers.superlu import SparseLU

SOLVER_NAMES = ("auto", "lu", "cholesky", "krylov", "gmres-amg")

DENSE_SIZE = 128
"""Up to this many unknowns, any matrix is factored as a dense one."""

# Costs in seconds on the reference machine. Only their ratios matter, and no clock is read, so choices repeat.
_ITERATION_PER_ENTRY = 1.5e-9
_LANES_COST = 4  # an iteration on eight columns, in iterations on one
_MULTIGRID_PER_ENTRY = 1e-6
_SUBSTITUTION_PER_ENTRY = 5e-10
_CHOLESKY_SIZE = 20_000
_RENUMBERED_SIZE = 4000
_LONGEST_FALLBACK = 600

_SCATTERED, _NARROW_SHARE = 0.3, 0.9


class Candidate(NamedTuple):
    name: str
    build: Callable[[], Method | None]  # None if the method does not suit the matrix


def candidates(operator: Operator, solver: str | Solver, definite: bool) -> Iterator[Candidate]:
    """Each is tried once those before it have failed. `definite` promises a symmetric positive definite matrix."""
    if not isinstance(solver, str):
        yield Candidate(type(solver).__name__, partial(Custom, solver, operator))
        return
    if solver == "cholesky" and not definite and (flaw := asymmetry(operator)):
        raise NotPositiveDefiniteError(f'solver="cholesky" needs a symmetric matrix, but {flaw}; use solver="auto"')
    dense = operator.size <= DENSE_SIZE or isinstance(operator, DenseOperator)
    if dense and solver in ("auto", "lu", "cholesky"):
        if solver == "cholesky" or (definite and solver == "auto"):
            yield Candidate("cholesky", partial(Cholesky, DenseOperator(operator.toarray())))
        else:
            yield Candidate("lapack", partial(DenseLU, operator))
    elif isinstance(operator, SparseOperator):
        yield from _for_sparse(operator, solver, definite)
    elif dense:
        yield from _for_sparse(SparseOperator(sp.csr_array(operator.toarray())), solver, definite)
    elif solver not in ("auto", "krylov"):
        raise ValueError(
            f'solver="{solver}" needs the entries of the matrix; a LinearOperator takes "auto" or "krylov"'
        )
    elif definite:
        yield Candidate("cg", partial(PreconditionedCG, operator, None, 10 * operator.size))
    else:
        yield Candidate("gmres", partial(Gmres, operator))


def factorization(operator: SparseOperator, definite: bool) -> Candidate:
    return (
        Candidate("cholesky", partial(Cholesky, operator)) if definite else Candidate("lu", partial(SparseLU, operator))
    )


def factoring_pays(operator: SparseOperator, iterations: int, columns: int) -> bool:
    """Whether to factor for the `columns` still to solve, when eight of them have just taken so many iterations."""
    if iterations * columns < 1000:  # the forecast itself costs some dozens of iterations
        return False
    fill = forecast_fill(operator.body)
    iterating = columns / 8 * iterations * _LANES_COST * _ITERATION_PER_ENTRY * (operator.body.nnz + 3 * operator.size)
    return fill.seconds + columns * fill.entries * _SUBSTITUTION_PER_ENTRY < iterating


def _for_sparse(operator: SparseOperator, solver: str, definite: bool) -> Iterator[Candidate]:
    direct = factorization(operator, solver == "cholesky" or (definite and solver == "auto"))
    amg = Candidate("cg-amg" if definite else "gmres-amg", partial(multigrid, operator, definite=definite))
    if solver in ("cholesky", "gmres-amg"):
        yield amg if solver == "gmres-amg" else direct
        return
    if solver != "krylov":
        yield Candidate("substitution", partial(acyclic, operator))
    # Sweeps, and elimination without pivoting, are sure to be stable only under diagonal dominance, as in I - γP.
    stable = operator.identity != 0 or is_dominant(operator)
    shape = layout(operator)
    if solver != "krylov" and stable and shape.narrow > _NARROW_SHARE:
        yield Candidate("skyline", partial(skyline, operator))
    if solver == "lu":
        yield direct
        return

    direct_seconds = cache(lambda: forecast_fill(operator.body).seconds)
    multigrid_seconds = _MULTIGRID_PER_ENTRY * (operator.body.nnz + operator.size) + 0.02
    worth_a_look = not stable or (definite and operator.size <= _CHOLESKY_SIZE)
    factor_first = solver == "auto" and worth_a_look and direct_seconds() < multigrid_seconds
    if factor_first:
        yield direct

    # On a grid the slowest errors take about a side's length of iterations to cross it.
    patience = min(max(2 * math.isqrt(operator.size) // 3, 100), 500)
    krylov = partial(Krylov, patience=patience, definite=definite)
    persistent = partial(krylov, patience=10 * patience, double=True, serial=True)

    def heavy() -> list[Candidate]:
        if solver != "auto":
            return []
        if factor_first or direct_seconds() > _LONGEST_FALLBACK:
            return [amg]
        return [direct, amg] if direct_seconds() < multigrid_seconds else [amg, direct]

    if shape.scatter > _SCATTERED and is_expander(operator):  # no numbering helps it, and multigrid fills it in
        yield Candidate("krylov", partial(krylov, operator))
        yield Candidate("krylov, patient", partial(persistent, operator))
        yield from heavy()
        return

    order = cache(lambda: flow_order(operator.body))

    def in_flow_order(moved: SparseOperator) -> Method:
        narrow = solver == "auto" and stable and layout(moved).narrow > _NARROW_SHARE
        return (skyline(moved) if narrow else None) or krylov(moved)

    # A numbering that hides the geometry matters only on a large matrix, and only if convergence is slow.
    if shape.scatter > _SCATTERED and operator.size > _RENUMBERED_SIZE:
        yield Candidate("krylov", partial(krylov, operator, patience=6))
        yield Candidate("renumbered", lambda: Renumbered(operator, order(), in_flow_order))
    else:
        yield Candidate("krylov", partial(krylov, operator))
    yield from heavy()
    yield Candidate("krylov, patient", lambda: Renumbered(operator, order(), persistent))
