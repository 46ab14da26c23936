"""The entry points for any noisy system."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparseshift.inputs import right_hand_sides
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Solver
from sparseshift.runtime.executors import one_call
from sparseshift.runtime.progress import showing_progress
from sparseshift.runtime.threads import using_workers
from sparseshift.shifts.adaptive import adaptive_shift
from sparseshift.shifts.matrix import MatrixShift
from sparseshift.shifts.options import DEFAULT_SHIFT, Options
from sparseshift.shifts.problem import Fit, NoShift, Problem
from sparseshift.shifts.report import Report
from sparseshift.shifts.scalar import ScalarShift
from sparseshift.systems import NoisySystem

FITS: dict[str, Callable[[Problem], Fit]] = {
    "adaptive": adaptive_shift,
    "scalar": ScalarShift,
    "matrix": MatrixShift,
    "none": NoShift,
}


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`.

    Attributes
    ----------
    x : ndarray
        The shifted solution, in the shape of `b`.
    plugin : ndarray
        The unshifted solution, to `rtol` in the true residual.
    beta, beta_stderr : float, or (k,) ndarray if each of several columns has its own
        The scalar shift's factor, clipped at 0, and its Monte Carlo standard error. For other shifts, `beta` is the
        share of `plugin` that was taken away, 1 - ⟨x, plugin⟩ / ‖plugin‖².
    report : Report
    """

    x: np.ndarray
    plugin: np.ndarray
    beta: Any
    beta_stderr: Any
    report: Report


@dataclass(frozen=True, eq=False)
class ShiftFactor:
    """The result of `shift_factor`.

    Attributes
    ----------
    beta, stderr : float, or (k,) ndarray if each of several columns has its own
        The factor, not clipped, and its Monte Carlo standard error.
    samples : int
        The draws or probes behind it; 0 if it is exact.
    report : Report
    """

    beta: Any
    stderr: Any
    samples: int
    report: Report


def solve(
    system: NoisySystem,
    b: Any,
    *,
    shift: str = DEFAULT_SHIFT,
    norm: str = "l2",
    prior: Any = "rhs",
    weight: Any = None,
    estimator: str = "auto",
    order: int | None = None,
    samples: int | None = None,
    solver: str | Solver = "auto",
    rtol: float = 1e-8,
    rng: Any = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Solution:
    """Estimate the solution of Ax = b from a noisy observation of A.

    Parameters
    ----------
    system : NoisySystem
        The observed matrix and its noise.
    b : (n,) or (n, k) array_like
    shift : {"adaptive", "scalar", "matrix", "none"}
        A risk-tuned mix of what the system offers; the paper's (1 - β)Â⁻¹b; the minimiser of the expected residual;
        or the plug-in solution.
    norm : {"l2", "residual", "energy"}
        The error to minimise: ‖e‖², ‖Ae‖², or eᵀAe for a symmetric positive definite A.
    prior : "rhs", "isotropic" or (n, n) matrix
        Fit the shift to each column of `b`, to E[bbᵀ] = I, or to E[bbᵀ] = R with the shift Â⁻¹R⁻¹ of eq. 56.
    weight : (n, n) matrix, optional
        B: minimise eᵀBe with the scalar shift BÂ⁻¹R of eq. 5.
    estimator : str
        How the scalar shift finds β: "analytic", "taylor", "taylor-published", "bootstrap" or "auto". In the energy
        norm also "soft", "hard", "rebased-soft", "rebased-hard" and "accelerated".
    order : int, optional
        Of the Taylor series (by default 2) or the truncation (6).
    samples : int, optional
        Draws or probes. By default, sampling stops once more would win under 1% of the shift's gain.
    solver : {"auto", "lu", "cholesky", "krylov", "multigrid", "petsc"} or Solver
    rtol : float
        The largest true relative residual of a solve.
    rng : int or numpy.random.Generator, optional
        One seed gives one answer, for any `workers` and `executor`.
    workers : int, optional
        Threads; by default the cores that the process was granted.
    executor : concurrent.futures.Executor, optional
        Spreads draws, probes and blocks of right-hand sides over processes or nodes.
    progress : bool
        Show progress on standard error.

    Raises
    ------
    ConvergenceError
        If no solver reaches `rtol`.
    SingularMatrixError, NotPositiveDefiniteError
        If a matrix is not what the options need.

    Examples
    --------
    >>> from sparseshift import DiscreteSystem
    >>> system = DiscreteSystem([[1.0]], [[[0.5]], [[-0.5]]])
    >>> solution = solve(system, [1.0], shift="scalar")
    >>> solution.plugin, solution.x.round(3)
    (array([1.]), array([0.6]))
    """
    options = Options(
        shift=shift, norm=norm, prior=prior, weight=weight, estimator=estimator, order=order, samples=samples,
        solver=solver, rtol=rtol, rng=rng, workers=workers, executor=executor, progress=progress,
    )  # fmt: skip
    with running(options):
        b = _checked(system, b)
        if b is None:
            raise TypeError("b must be a right-hand side, not None; to fit a shift without one, use ShiftedInverse")
        return solution_of(FITS[shift](Problem(system, as_block(b), options)), b.shape)


def shift_factor(system: NoisySystem, b: Any = None, **options: Any) -> ShiftFactor:
    """Estimate the scalar shift's optimal β, without clipping it. The options are those of `solve`.

    Examples
    --------
    >>> from sparseshift import DiscreteSystem
    >>> round(shift_factor(DiscreteSystem([[1.0]], [[[0.5]], [[-0.5]]])).beta, 3)
    0.4
    """
    chosen = Options.from_keywords({"shift": "scalar"} | options)
    if chosen.shift != "scalar":
        raise ValueError(f'only shift="scalar" has a factor; for shift="{chosen.shift}" call solve')
    with running(chosen):
        b = _checked(system, b)
        fit = ScalarShift(Problem(system, None if b is None else as_block(b), chosen))
    by_column = b is not None and b.ndim == 2 and fit.problem.prior == "rhs"
    beta, stderr = (part if by_column else part.item() for part in fit.estimate[:2])
    return ShiftFactor(beta, stderr, fit.samples, fit.problem.report(fit))


@contextmanager
def running(options: Options) -> Iterator[None]:
    """The threads and the progress display of one call."""
    with using_workers(options.workers), showing_progress(options.progress), one_call():
        yield


def solution_of(fit: Fit, shape: tuple[int, ...]) -> Solution:
    problem, x = fit.problem, fit.solution()
    beta, stderr = fit.factor(x)
    if len(beta) == 1:
        beta, stderr = beta.item(), stderr.item()
    x, plugin = (problem.restored(block).reshape(shape) for block in (x, problem.solved[1]))
    return Solution(x, plugin, beta, stderr + 0 * beta, problem.report(fit))


def require_system(system: object) -> None:
    if not isinstance(system, NoisySystem):
        raise TypeError(
            "system must describe a matrix and its noise, such as EntrySystem(matrix, std) or "
            f"MarkovSystem(counts, gamma=...); got {type(system).__name__}"
        )


def _checked(system: NoisySystem, b: Any) -> Any:
    require_system(system)
    return None if b is None else right_hand_sides(b, "b", system.size)
