"""A matrix's inverse as an object: it sets a method up, checks each answer, refines it, and switches on failure."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from sparseshift.errors import ConvergenceError, SingularMatrixError, TooLargeError
from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, as_block, column_dots, column_norms
from sparseshift.linalg.solvers.cg import PreconditionedCG
from sparseshift.linalg.solvers.choice import DENSE_SIZE, Candidate, candidates, factoring_pays, factorization
from sparseshift.linalg.solvers.custom import Solver
from sparseshift.linalg.solvers.method import SINGULAR, Correction, Method
from sparseshift.runtime.progress import stage

_MOST_ROUNDS = 60
_EPSILON = np.finfo(np.float64).eps


@dataclass
class SolverLog:
    """What an `Inverse` has done in this process."""

    solver: str = ""
    setups: int = 0
    solves: int = 0
    iterations: int = 0
    switches: list[str] = field(default_factory=list)


class Inverse:
    """Applies A⁻¹ or A⁻ᵀ to blocks. Threads may share it, and it pickles without its set-up.

    Parameters
    ----------
    operator
        The matrix. It is set up on the first solve.
    solver
        One of `SOLVER_NAMES`, or the user's own.
    definite
        A promise that the matrix is symmetric positive definite.
    """

    def __init__(
        self, operator: Operator, solver: str | Solver = "auto", definite: bool = False, start_with: str = ""
    ) -> None:
        self.operator, self.solver, self.definite = operator, solver, definite
        self.log = SolverLog(start_with)
        self._lock = threading.Lock()
        self._method: Method | None = None
        self._untried: Iterator[Candidate] | None = None
        self._first: list[Candidate] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Inverse, (self.operator, self.solver, self.definite, self.log.solver)

    def nearby(self, operator: Operator, definite: bool = False) -> "Inverse":
        """The inverse of a similar matrix. It skips the methods that failed here, and borrows this set-up if it can."""
        other = Inverse(operator, self.solver, definite, self.log.solver)
        precondition = self.set_up().precondition
        if definite and precondition is not None and (operator.size > DENSE_SIZE or not isinstance(self.solver, str)):
            other._first = [Candidate("cg", partial(PreconditionedCG, operator, precondition, 100))]
        return other

    def set_up(self) -> Method:
        """Factor or precondition the matrix, unless that is done."""
        if self._method is None:
            self._replace(None, "")
        assert self._method is not None
        return self._method

    def release(self) -> None:
        """Free the set-up's memory. A later solve sets up again."""
        with self._lock:
            self._method = self._untried = None

    def solve(
        self, b: np.ndarray, *, rtol: float, transpose: bool = False, guess: np.ndarray | None = None
    ) -> np.ndarray:
        """Return a block whose every column has a true residual of at most `rtol` times its right-hand side."""
        return self.solve_and_measure(b, rtol=rtol, transpose=transpose, guess=guess)[0]

    def solve_and_measure(
        self, b: np.ndarray, *, rtol: float, transpose: bool = False, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """As `solve`, and also return the largest relative residual."""
        x, reached = self._approach(as_block(b), rtol, transpose and not self.definite, guess)
        if not reached <= rtol:
            raise self._failure(b, x, reached, rtol)
        return x, reached

    def _approach(
        self, b: np.ndarray, rtol: float, transpose: bool, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        width, done, worst = b.shape[1], 0, 0.0
        if width <= self.set_up().columns_at_once:
            return self._refine(b, rtol, transpose, guess)
        x = np.empty_like(b)
        while done < width:
            group, before = slice(done, done + self.set_up().columns_at_once), self.log.iterations
            start = None if guess is None else guess[:, group]
            x[:, group], reached = self._refine(as_block(b[:, group]), rtol, transpose, start)
            # Loose answers depend on the method, so only tight solves may change it for speed.
            if done == 0 and rtol < 1e-6:
                self._factor_if_it_pays(self.log.iterations - before, width - group.stop)
            done, worst = group.stop, max(worst, reached)
        return x, worst

    def _refine(self, b: np.ndarray, rtol: float, transpose: bool, x: np.ndarray | None) -> tuple[np.ndarray, float]:
        """Iterative refinement in double precision, for as long as some method makes headway."""
        operator = self.operator.T if transpose else self.operator
        sizes = column_norms(b)
        self.log.solves += b.shape[1]
        residual, errors = b, sizes
        if x is not None:
            guessed = operator.residual(b, x := as_block(x).copy())
            if ((left := column_norms(guessed)) < sizes).all():
                residual, errors = guessed, left
            else:
                x = None
        for _ in range(_MOST_ROUNDS):
            unmet = errors > rtol * sizes
            if not unmet.any():
                break
            method, columns = self.set_up(), slice(None) if unmet.all() else np.flatnonzero(unmet)
            with np.errstate(all="ignore"):  # a method that overflows is caught by its residual
                wanted = rtol * sizes[columns] / errors[columns]
                found = method.solve_in_groups(residual[:, columns], transpose, wanted, method.columns_at_once)
                trial = as_block(found.x)
                if not unmet.all():
                    trial = np.zeros_like(b)
                    trial[:, columns] = found.x
                if x is not None:
                    trial += x
                trial_residual = operator.residual(b, trial)
                left = column_norms(trial_residual)
            self.log.iterations += found.iterations
            met, better = left <= rtol * sizes, left < errors
            slow = not (met | (left < 0.5 * errors)).all() or (found.stalled and not met.all())
            if not better.all():
                trial = np.where(better, trial, 0.0 if x is None else x)
                trial_residual, left = np.where(better, trial_residual, residual), np.where(better, left, errors)
            x, residual, errors = trial, trial_residual, left
            if slow:
                if method.conclusive or (errors <= np.maximum(rtol * sizes, self._rounding(x))).all():
                    break
                if not self._replace(method, f"stalled at a relative residual of {_worst(errors, sizes):.0e}"):
                    break
        return np.zeros_like(b) if x is None else x, _worst(errors, sizes)

    def _rounding(self, x: np.ndarray) -> np.ndarray:
        """About the residual that rounding the exact solution to double precision leaves."""
        signs = np.random.default_rng(0).choice([-_EPSILON, _EPSILON], (len(x), 1))
        return 4 * column_norms(self.operator @ (signs * x))

    def _replace(self, failed: Method | None, reason: str) -> bool:
        """Set up the next candidate in place of `failed`. False if there is none."""
        with self._lock:
            if self._method is not failed:  # another thread has done it
                return True
            if self._untried is None:
                self._untried = chain(self._first, _candidates(self.operator, self.solver, self.definite, self.log))
            for name, build in self._untried:
                try:
                    with stage(f"setting up {name}"):
                        method = build()
                except TooLargeError:
                    if self.solver == "auto" or failed is not None:
                        continue
                    self._untried = None
                    raise
                except BaseException:
                    self._untried = None  # a later solve meets the same error, or resumes after Ctrl-C
                    raise
                if method is None:
                    continue
                self._method = method
                if failed is not None:
                    self.log.switches.append(f"{self.log.solver} {reason}; switched to {name}")
                if not isinstance(self._method, _ShermanMorrison):
                    self.log.solver, self.log.setups = name, self.log.setups + 1
                return True
            return False

    def _factor_if_it_pays(self, iterations: int, columns: int) -> None:
        if self.solver != "auto" or not isinstance(self.operator, SparseOperator) or self._untried is None:
            return
        if iterations and factoring_pays(self.operator, iterations, columns):
            self._untried = chain([factorization(self.operator, self.definite)], self._untried)
            self._replace(self._method, f"would be slower for {columns} more right-hand sides")

    def _failure(self, b: np.ndarray, x: np.ndarray, reached: float, rtol: float) -> Exception:
        floor = _worst(self._rounding(x), column_norms(as_block(b)))
        if floor > 0.1 or (self.set_up().conclusive and reached > 0.01):
            return SingularMatrixError(SINGULAR)
        if reached <= floor or self.set_up().conclusive:
            return ConvergenceError(
                f"rounding errors hold the relative residual at {reached:.1e}, above rtol={rtol:g}: the matrix is "
                f"too nearly singular for that tolerance in double precision. Pass rtol={10 * reached:.0e} or more."
            )
        remedy = "the matrix may be singular or badly scaled" if self.solver == "auto" else 'try solver="auto"'
        history = "".join(f" Before that, {switch}." for switch in self.log.switches)
        stall = f"{self.log.solver} stalled at a relative residual of {reached:.1e}, above rtol={rtol:g}"
        return ConvergenceError(f"{stall}; {remedy}.{history}")


class _ShermanMorrison(Method):
    """Solves with ``base + outer(left, right)`` on the set-up of the base."""

    columns_at_once = 64

    def __init__(self, base: Inverse, operator: RankOneUpdate) -> None:
        self._base, self._vectors = base, (as_block(operator.left), as_block(operator.right))
        self._responses: dict[tuple[bool, float], tuple[np.ndarray, float]] = {}
        base.set_up()

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        left, right = self._vectors[:: -1 if transpose else 1]
        x, _ = self._base._approach(b, 0.5 * rtol.min(), transpose)
        self._base.log.solves -= b.shape[1]  # the outer inverse has counted them
        overlaps, allowed, response = column_dots(right, x), 0.5 * rtol * column_norms(b) / column_norms(left), None
        # The base's response to `left` is refined in fixed steps, so an answer does not depend on earlier solves.
        for tolerance in (1e-4, 1e-9):
            if (transpose, tolerance) not in self._responses:
                self._responses[transpose, tolerance] = self._base._approach(left, tolerance, transpose, response)
                self._base.log.solves -= response is not None
            response, reached = self._responses[transpose, tolerance]
            weights = overlaps / (1 + column_dots(right, response))
            if (reached * abs(weights) <= allowed).all():
                break
        x -= response * weights
        return Correction(x)


def _candidates(operator: Operator, solver: str | Solver, definite: bool, log: SolverLog) -> Iterator[Candidate]:
    """Starting from the method in the `log`. As a method, its frame would keep a dropped `Inverse` in memory."""
    if isinstance(operator, RankOneUpdate) and (operator.size > DENSE_SIZE or solver != "auto"):
        base = Inverse(operator.base, solver)
        base.log = log
        yield Candidate("rank-one update", partial(_ShermanMorrison, base, operator))
        return
    everything, passed, start_with = candidates(operator, solver, definite), [], log.solver
    for candidate in everything:
        if start_with in ("", candidate.name):
            yield from chain([candidate], everything)
        else:
            passed.append(candidate)
    yield from passed


def _worst(errors: np.ndarray, sizes: np.ndarray) -> float:
    return float((errors / np.where(sizes > 0, sizes, 1)).max(initial=0.0))
