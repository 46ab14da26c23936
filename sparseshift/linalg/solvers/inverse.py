"""A matrix's inverse as an object: it sets a method up, checks each answer, refines it, and switches on failure."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from sparseshift.errors import ConvergenceError, SingularMatrixError, TooLargeError, option
from sparseshift.linalg.operators import Operator, SparseOperator, as_block
from sparseshift.linalg.solvers.cg import PreconditionedCG
from sparseshift.linalg.solvers.choice import DENSE_SIZE, Candidate, Findings, candidates, factoring_pays, factorization
from sparseshift.linalg.solvers.custom import Solver
from sparseshift.linalg.solvers.entrywise import sharpen
from sparseshift.linalg.solvers.lapack import DenseLU
from sparseshift.linalg.solvers.method import SINGULAR, Method
from sparseshift.runtime.progress import stage
from sparseshift.runtime.threads import over_rows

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
        self._findings = Findings()

    def __reduce__(self) -> tuple[Any, ...]:
        return Inverse, (self.operator, self.solver, self.definite, self.log.solver)

    def nearby(self, operator: Operator, definite: bool = False) -> "Inverse":
        """The inverse of a similar matrix. It skips the methods that failed here, and borrows this set-up if it can."""
        # Unless something failed first, multigrid was chosen for a stiffness that the other matrix may lack.
        afresh = self.log.solver == "multigrid" and not self.log.switches
        other = type(self)(operator, self.solver, definite, "" if afresh else self.log.solver)
        if operator.size == self.operator.size:
            other._findings = self._findings
        borrows = definite and (operator.size > DENSE_SIZE or not isinstance(self.solver, str))
        if borrows and (precondition := self.set_up().precondition):
            other._first = [Candidate("cg", partial(PreconditionedCG, operator, precondition, 100))]
        return other

    def set_up(self) -> Method:
        """Factor or precondition the matrix, unless that is done."""
        while (method := self._method) is None:
            if not self._replace(None, ""):
                raise TooLargeError(f"no solver for {self.operator.size:,} unknowns fits in memory")
        return method

    def release(self) -> None:
        """Free the set-up's memory. A later solve sets up again."""
        with self._lock:
            self._method = self._untried = None

    def solve(
        self, b: np.ndarray, *, rtol: float, transpose: bool = False, guess: np.ndarray | None = None,
        entrywise: bool = False,
    ) -> np.ndarray:  # fmt: skip
        """Return a block whose every column has a true residual of at most `rtol` times its right-hand side.

        `entrywise` is for M-matrices such as I - γP. Each column of `b` that has one sign then gets every entry of
        its solution to a small relative error, down to 1e-30 of the largest, with exact zeros and no wrong sign.
        """
        return self.solve_and_measure(b, rtol=rtol, transpose=transpose, guess=guess, entrywise=entrywise)[0]

    def solve_and_measure(
        self, b: np.ndarray, *, rtol: float, transpose: bool = False, guess: np.ndarray | None = None,
        entrywise: bool = False,
    ) -> tuple[np.ndarray, float]:  # fmt: skip
        """As `solve`, and also return the largest relative residual."""
        b, transpose = as_block(b), transpose and not self.definite
        if self.operator.size <= DENSE_SIZE and isinstance(method := self.set_up(), DenseLU):
            x, reached, worst_row = method.solve_and_measure(b, transpose)
            if reached <= rtol and (worst_row <= rtol or not entrywise):
                self.log.solves += b.shape[1]
                return x, reached
        x, reached = self._approach(b, rtol, transpose, guess)
        if not reached <= rtol:
            raise self._failure(b, x, reached, rtol)
        if entrywise:
            operator = self.operator.T if transpose else self.operator
            x = sharpen(operator, b, x, rtol, lambda shortfall, goal: self._approach(shortfall, goal, transpose)[0])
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
            start = None if guess is None else _copied(guess[:, group])
            found, reached = self._refine(_copied(b[:, group]), rtol, transpose, start)
            _copied(found, x[:, group])
            # Loose answers depend on the method, so only tight solves may change it for speed.
            if done == 0 and rtol < 1e-6:
                self._factor_if_it_pays(self.log.iterations - before, width - group.stop)
            done, worst = group.stop, max(worst, reached)
        return x, worst

    def _refine(self, b: np.ndarray, rtol: float, transpose: bool, x: np.ndarray | None) -> tuple[np.ndarray, float]:
        """Iterative refinement in double precision, for as long as some method makes headway."""
        operator = self.operator.T if transpose else self.operator
        sizes = self.operator.norms(b)
        self.log.solves += b.shape[1]
        residual, errors = b, sizes
        if x is not None:
            guessed = operator.residual(b, x := as_block(x).copy())
            left = self.operator.norms(guessed)
            if (helps := left < sizes).all():
                residual, errors = guessed, left
            else:
                x, residual, errors = np.where(helps, x, 0.0), np.where(helps, guessed, b), np.where(helps, left, sizes)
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
                left = self.operator.norms(trial_residual)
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
        return 4 * self.operator.norms(self.operator @ (signs * x))

    def _candidates(self) -> Iterator[Candidate]:
        return candidates(self.operator, self.solver, self.definite, self._findings)

    def _replace(self, failed: Method | None, reason: str) -> bool:
        """Set up the next candidate in place of `failed`. False if there is none."""
        with self._lock:
            if self._method is not failed:  # another thread has done it
                return True
            if self._untried is None:
                self._untried = chain(self._first, _starting_with(self.log.solver, self._candidates()))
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
        floor = _worst(self._rounding(x), self.operator.norms(as_block(b)))
        if floor > 0.1 or (self.set_up().conclusive and reached > 0.01):
            return SingularMatrixError(SINGULAR)
        if reached <= floor or self.set_up().conclusive:
            return ConvergenceError(
                f"rounding errors hold the relative residual at {reached:.1e}, above rtol={rtol:g}: the matrix is "
                f"too nearly singular for that tolerance in double precision. Pass rtol={10 * reached:.0e} or more."
            )
        remedy = (
            "the matrix may be singular or badly scaled" if self.solver == "auto" else f"try {option('solver', 'auto')}"
        )
        history = "".join(f" Before that, {switch}." for switch in self.log.switches)
        stall = f"{self.log.solver} stalled at a relative residual of {reached:.1e}, above rtol={rtol:g}"
        return ConvergenceError(f"{stall}; {remedy}.{history}")


def _starting_with(name: str, everything: Iterator[Candidate]) -> Iterator[Candidate]:
    """The candidates before the named one come last."""
    passed = []
    for candidate in everything:
        if name in ("", candidate.name):
            yield from chain([candidate], everything)
        else:
            passed.append(candidate)
    yield from passed


def _copied(source: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
    """A few columns of a wide block are slow to copy, so threads share the rows."""
    copy = np.empty(source.shape) if target is None else target
    over_rows(lambda start, stop: np.copyto(copy[start:stop], source[start:stop]), len(source), source.size // 4)
    return copy


def _worst(errors: np.ndarray, sizes: np.ndarray) -> float:
    return float((errors / np.where(sizes > 0, sizes, 1)).max(initial=0.0))
