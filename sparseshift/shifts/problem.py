"""One call's system, solver and right-hand sides, and the shape of a shift that is fitted to them."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from sparseshift.errors import option
from sparseshift.linalg.operators import column_dots, column_units
from sparseshift.linalg.solvers import Inverse, definite_inverse
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.executors import Crew
from sparseshift.shifts.options import Options
from sparseshift.shifts.report import Report
from sparseshift.systems import NoisySystem

# Outside this range, fourth powers of a right-hand side could leave the range of double precision.
_SAFE_SIZES = (1e-30, 1e30)
_COLUMNS_PER_TASK = 8


class Problem:
    """Sets the observed matrix up once and solves the plug-in system. It pickles, for the workers of an executor.

    Attributes
    ----------
    b, plugin : (n, k) ndarray or None
        The right-hand sides and their plug-in solutions, each column divided by its `units`.
    prior : {"rhs", "isotropic", "matrix"}
    """

    def __init__(
        self,
        system: NoisySystem,
        b: np.ndarray | None,
        options: Options,
        guess: np.ndarray | None = None,
    ) -> None:
        if options.shift != "none":
            system.require_noise()
        self.prior = _prior_kind(options.prior, b is not None)
        self.executor, self._rng = options.executor, options.rng
        self.options = replace(options, executor=None) if options.executor else options
        if options.norm == "energy" and not system.definite:
            self.inverse = definite_inverse(
                system.operator, options.solver, f"the matrix, for {option('norm', 'energy')},"
            )
        else:
            self.inverse = system.inverse(options.solver)
        self.inverse.set_up()
        self._entrywise = system.keeps_digits
        self.b = self.plugin = None
        self.units, self.residual = np.ones(1), 0.0
        if b is not None:
            sizes = system.operator.norms(b)
            if not ((sizes == 0) | ((sizes > _SAFE_SIZES[0]) & (sizes < _SAFE_SIZES[1]))).all():
                self.units = column_units(system.operator.max(np.abs(b).max(axis=0, keepdims=True, initial=0.0)))
                b, system, guess = b / self.units, system.with_rhs_divided(self.units[0]), None
            self.b = b
            self.plugin, self.residual = self.solve(b, guess=guess)
        self.system = system

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"executor": None}

    @cached_property
    def seed(self) -> int:
        """The one draw from the caller's generator. Take it before the problem is sent to workers."""
        return int(np.random.default_rng(self._rng).integers(2**63))

    @property
    def solved(self) -> tuple[np.ndarray, np.ndarray]:
        """`b` and `plugin`, for what cannot do without them."""
        if self.b is None or self.plugin is None:
            raise TypeError("this shift was fitted without a right-hand side")
        return self.b, self.plugin

    def generator(self, *task: int) -> np.random.Generator:
        """The random stream of a numbered task, the same wherever that runs."""
        return np.random.default_rng([self.seed, *task])

    def solve(
        self, b: np.ndarray, transpose: bool = False, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Solve to `rtol`, on the executor if there are many columns. Also return the largest relative residual."""
        return solve_columns(self.inverse, b, self.options.rtol, self.executor, transpose, guess, self._entrywise)

    def restored(self, x: np.ndarray) -> np.ndarray:
        """A block in the caller's units."""
        with np.errstate(over="ignore"):
            x = x if (self.units == 1).all() else x * self.units
        if not np.isfinite(x).all():
            raise ValueError("the solution is too large for double precision; rescale the right-hand side")
        return x

    def report(self, fit: "Fit") -> Report:
        log, options = self.inverse.log, self.options
        return Report(
            options.shift, options.norm, self.prior, fit.estimator, fit.samples, log.solver, log.setups, log.solves,
            log.iterations, list(log.switches), self.residual, list(fit.notes), dict(fit.details),
        )  # fmt: skip


class Fit(ABC):
    """A shift whose parameters are chosen. Unless the prior is "rhs", it is a linear map from any b to a solution."""

    estimator = ""
    samples = 0

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.notes: list[str] = []
        self.details: dict[str, Any] = {}

    @abstractmethod
    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        """The shifted inverse, or its transpose, times a block."""

    @abstractmethod
    def solution(self) -> np.ndarray:
        """The shifted solution for the problem's own right-hand sides, as a new block."""

    def factor(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """β and its standard error, one or one a column. By default, the share of the plug-in solution taken away."""
        _, plugin = self.problem.solved
        squares, overlaps = (self.problem.system.operator.sum(column_dots(x, plugin)) for x in (plugin, solution))
        return (squares - overlaps) / np.where(squares > 0, squares, 1), np.zeros(1)


class NoShift(Fit):
    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self.problem.solve(b, transpose)[0]

    def solution(self) -> np.ndarray:
        return self.problem.solved[1].copy()

    def factor(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(1), np.zeros(1)


def solve_columns(
    inverse: Inverse,
    b: np.ndarray,
    rtol: float,
    executor: Executor | None,
    transpose: bool = False,
    guess: np.ndarray | None = None,
    entrywise: bool = False,
) -> tuple[np.ndarray, float]:
    """Solve for a block, on the executor if it has many columns. Also return the largest relative residual."""
    width = b.shape[1]
    if executor is None or width <= _COLUMNS_PER_TASK:
        return inverse.solve_and_measure(b, rtol=rtol, transpose=transpose, guess=guess, entrywise=entrywise)
    tasks = ((b[:, k : k + _COLUMNS_PER_TASK], rtol, transpose, entrywise) for k in range(0, width, _COLUMNS_PER_TASK))
    with Crew(inverse, executor) as crew:
        blocks, residuals = zip(*crew.map(_solve_block, tasks), strict=True)
    return np.hstack(blocks), max(residuals)


def _solve_block(inverse: Inverse, task: tuple[np.ndarray, float, bool, bool]) -> tuple[np.ndarray, float]:
    b, rtol, transpose, entrywise = task
    return inverse.solve_and_measure(b, rtol=rtol, transpose=transpose, entrywise=entrywise)


def _prior_kind(prior: Any, has_rhs: bool) -> str:
    if prior is None:
        return "rhs" if has_rhs else "isotropic"
    if not isinstance(prior, str):
        return "matrix"
    if prior == "rhs" and not has_rhs:
        raise ValueError('prior="rhs" needs a right-hand side; without one, use "isotropic" or a second-moment matrix')
    return prior
