"""The package's door to PETSc: starting it, its limits, its matrices and its Krylov methods."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import TooLargeError

# Sparser levels and one-way smoothing take more iterations than PETSc's defaults, but two thirds of the time.
_HYPRE = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
    "pc_hypre_boomeramg_agg_nl": 1,
    "pc_hypre_boomeramg_strong_threshold": 0.1,
    "pc_hypre_boomeramg_no_CF": True,
    "pc_hypre_boomeramg_relax_type_down": "SOR/Jacobi",
    "pc_hypre_boomeramg_relax_type_up": "backward-SOR/Jacobi",
}
INSIDE_PETSC = "It interrupted an iteration of PETSc's."
_REFUSALS = (56, 62, 63, 73, 75, 86, 92)  # PETSc's codes for a setting that is unknown, out of range or unsupported


def load_petsc(comm: Any = None) -> Any:
    """The module ``petsc4py.PETSc``. Unless the program has started PETSc, it starts on `comm`, or on this process."""
    try:
        import petsc4py
    except ImportError as error:
        raise ModuleNotFoundError(
            'comm= and solver="petsc" need petsc4py: conda install -c conda-forge petsc4py mpi4py, or build it on '
            "your site's PETSc with pip install 'sparseshift[petsc]'"
        ) from error
    if "petsc4py.PETSc" not in sys.modules:  # starting on all ranks would wait for those that never call us
        from mpi4py import MPI

        comm = MPI.COMM_SELF if comm is None else comm
        # PETSc's handlers would replace the program's own.
        petsc4py.init(["sparseshift", "-no_signal_handler"], comm=None if comm.size == MPI.COMM_WORLD.size else comm)
    from petsc4py import PETSc

    if np.dtype(PETSc.ScalarType) != np.float64:
        raise TypeError(f"this PETSc computes in {np.dtype(PETSc.ScalarType)}; load a real, double-precision build")
    return PETSc


def require_indices(petsc: Any, count: int, what: str) -> None:
    if count > (most := np.iinfo(petsc.IntType).max):
        raise TooLargeError(
            f"{count:,} {what} are past the {most:,} that this PETSc can index; use a build configured with "
            "--with-64-bit-indices, and petsc4py built on it"
        )


def site_chose(petsc: Any) -> bool:
    """Whether the options database names a preconditioner or a device, either of which needs an assembled matrix."""
    return any(map(petsc.Options().hasName, ("pc_type", "mat_type")))


def site_spoke(petsc: Any) -> bool:
    """Whether the options database says anything about solvers."""
    return any(name.startswith(("ksp_", "pc_", "mat_")) for name in petsc.Options().getAll())


def multigrid_options(petsc: Any, classical: bool = False) -> dict[str, Any]:
    """The `classical` hierarchy is PETSc's default: dearer, but it copes with some chains that ours does not."""
    if not petsc.Sys.hasExternalPackage("hypre"):
        return {"pc_type": "gamg"}
    return {"pc_type": "hypre"} if classical else _HYPRE


def factoring_options(petsc: Any) -> dict[str, Any]:
    """PETSc's own LU does not pivot, and works on one rank only."""
    package = next(filter(petsc.Sys.hasExternalPackage, ("mumps", "superlu_dist")), "petsc")
    return {"ksp_type": "gmres", "pc_type": "lu", "pc_factor_mat_solver_type": package}


def assemble(petsc: Any, comm: Any, rows: sp.csr_array) -> Any:
    """A PETSc matrix from each rank's rows, whose columns are global numbers in order."""
    require_indices(petsc, rows.nnz, "entries on one rank")
    arrays = rows.indptr.astype(petsc.IntType, copy=False), rows.indices.astype(petsc.IntType, copy=False), rows.data
    matrix = petsc.Mat().createAIJ((rows.shape,) * 2, csr=arrays, comm=comm)
    if kind := petsc.Options().getString("mat_type", ""):
        with _reading_options(petsc):
            matrix.convert(kind)
    return matrix


def shell(petsc: Any, comm: Any, sizes: tuple[int, int], multiply: Callable[[np.ndarray, np.ndarray], None]) -> Any:
    """A PETSc matrix of these local and global `sizes`, whose product is ``multiply(x, out)``."""
    matrix = petsc.Mat().createPython((sizes, sizes), _Shell(multiply), comm=comm)
    matrix.setUp()
    return matrix


class _Shell:
    def __init__(self, multiply: Callable[[np.ndarray, np.ndarray], None]) -> None:
        self._multiply = multiply

    def mult(self, _: Any, x: Any, out: Any) -> None:
        self._multiply(x.getArray(readonly=True), out.getArray())


class Ksp:
    """A PETSc solver for `matrix`, preconditioned from `entries`. The options database overrides the `defaults`.

    It gives up once the residual has not dropped tenfold in `patience` iterations.
    """

    def __init__(self, petsc: Any, matrix: Any, entries: Any, defaults: dict[str, Any], patience: int) -> None:
        self._petsc, self._entries, self._ksp = petsc, entries, petsc.KSP().create(matrix.comm)
        self._on_device = petsc.Options().hasName("mat_type")
        self._ksp.setOperators(matrix, entries)
        self._ksp.setTolerances(divtol=1e8)  # BiCGSTAB recovers from higher peaks than PETSc allows
        with _reading_options(petsc), _by_default(petsc, defaults):
            self._ksp.setFromOptions()
            self._ksp.setUp()
            self._ksp.setUpOnBlocks()
        self._ksp.addConvergenceTest(_stall_test(petsc.KSP.ConvergedReason, patience))

    def solve(self, b: np.ndarray, rtol: float) -> tuple[np.ndarray, int, bool]:
        """The solution for one column, the iterations, and whether they stalled."""
        x = np.zeros(b.shape)
        given, found = self._vector(b), self._vector(x)
        self._ksp.setTolerances(rtol=min(rtol, 0.5))
        try:
            self._ksp.solve(given, found)
        except Exception as error:
            error.add_note(INSIDE_PETSC)
            raise
        if self._on_device:
            x[:] = found.getArray(readonly=True).reshape(b.shape)
        reason = self._ksp.getConvergedReason()
        given.destroy()
        found.destroy()
        # After a breakdown, a restart from the true residual may do.
        stalled = reason < 0 and reason != self._petsc.KSP.ConvergedReason.DIVERGED_BREAKDOWN
        return x, self._ksp.getIterationNumber(), stalled

    def free(self) -> None:
        """Give back the matrix and the work vectors now. Otherwise PETSc keeps them until all ranks next clean up."""
        self._ksp.destroy()
        self._entries.destroy()

    def _vector(self, array: np.ndarray) -> Any:
        if not self._on_device:
            return self._petsc.Vec().createWithArray(array, self._entries.getSizes()[0], comm=self._entries.comm)
        vector = self._entries.createVecLeft()
        vector.getArray()[:] = array.ravel()
        return vector


def _stall_test(reasons: Any, patience: int) -> Callable[[Any, int, float], int]:
    mark, marked_at = 0.0, 0

    def test(_: Any, iteration: int, norm: float) -> int:
        nonlocal mark, marked_at
        if iteration == 0 or norm < 0.1 * mark:
            mark, marked_at = norm, iteration
        return reasons.DIVERGED_MAX_IT if iteration - marked_at > patience else reasons.ITERATING

    return test


@contextmanager
def _by_default(petsc: Any, defaults: dict[str, Any]) -> Iterator[None]:
    """Many settings have no call of their own, so they stand in the database while it is read."""
    database = petsc.Options()
    added = [name for name in defaults if not database.hasName(name)]
    try:
        for name in added:
            database[name] = defaults[name]
        yield
    finally:
        for name in added:
            del database[name]


@contextmanager
def _reading_options(petsc: Any) -> Iterator[None]:
    try:
        yield
    except petsc.Error as error:
        if error.ierr not in _REFUSALS:
            raise
        raise ValueError(
            f"PETSc cannot set up its solver; check PETSC_OPTIONS and .petscrc. It says: {error}"
        ) from None
