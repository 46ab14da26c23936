"""The error that β minimises, in the form that every estimator evaluates.

Let S be a draw of the matrix and G = Â⁻¹. The shift is K = B S⁻¹ C, where B is the weight or I, and C is I, R⁻¹
(eq. 56) or, with a weight, R (eq. 5). For right-hand sides of second moment R and errors weighted by W, eq. 12 is

    β = E⟨B S⁻¹u, (S⁻¹ - G)q⟩_W / E⟨B S⁻¹u, B S⁻¹v⟩_W,    with u = CRq, v = Cq and E[qqᵀ] = I.

No square root of R is needed. For prior="rhs", q = u = v = b.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sparseshift.errors import ConvergenceError, SingularMatrixError
from sparseshift.inputs import as_operator
from sparseshift.linalg.operators import column_dots, column_norms
from sparseshift.linalg.solvers import Inverse, definite_inverse
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts.problem import Problem

T = TypeVar("T")
U = TypeVar("U")

NUMERATOR, DENOMINATOR = 2, 3  # the power of B in each, since W = B

OUT_OF_RANGE = (
    "the shift factor's terms leave the range of double precision: rescale the matrix toward 1, or lower the order of "
    "the series"
)

# A 10% error in β costs 1% of its gain. Norms of x itself hang on slow modes, which residuals hardly show.
_PROBE_RTOL = {"residual": 3e-2, "energy": 1e-3, "l2": 1e-4}
_SIZE_FOR_COARSE_SOLVES = 200_000


class Terms(NamedTuple):
    """β's numerator and denominator, and the plug-in's squared error, for each right-hand side or probe."""

    above: np.ndarray
    below: np.ndarray
    error: np.ndarray


class Sides(NamedTuple, Generic[T]):
    """Something for each of q, u and v. They are often one object, and are then worked on once."""

    q: T
    u: T
    v: T

    def map(self, function: Callable[[T], U]) -> "Sides[U]":
        q = function(self.q)
        u = q if self.u is self.q else function(self.u)
        return Sides(q, u, q if self.v is self.q else function(self.v))


class Solved:
    """A block x together with its image Âx. Given only the image, it solves for x when a norm asks for it.

    `pulled` keeps what `Objective.pull_back` has found, for each power of the weight.
    """

    def __init__(self, image: np.ndarray, x: np.ndarray | Callable[[np.ndarray], np.ndarray]) -> None:
        self.image, self.width, self._x = image, image.shape[1], x
        self.pulled: dict[int, np.ndarray] = {}

    @property
    def x(self) -> np.ndarray:
        x = self._x  # read once, since threads may share the block
        if callable(x):
            self._x = x = x(self.image)
        return x

    def columns(self, which: np.ndarray) -> "Solved":
        taken = Solved(self.image.take(which, axis=1), self.x.take(which, axis=1))
        taken.pulled = {power: block.take(which, axis=1) for power, block in self.pulled.items()}
        return taken


class Objective:
    """A problem's norm, prior and weight."""

    def __init__(self, problem: Problem) -> None:
        self.problem, options = problem, problem.options
        self.norm = options.norm
        self.rtol = _PROBE_RTOL[self.norm] if problem.system.atoms is None else options.rtol
        self.draw_rtol = min(self.rtol, 1e-2)
        if self.norm == "energy" and problem.system.definite and problem.system.atoms is None:
            # The energy's error is of second order in the residual.
            coarse = problem.system.size >= _SIZE_FOR_COARSE_SOLVES
            self.rtol, self.draw_rtol = (1e-2, 7e-2) if coarse else (self.rtol, 1e-2)
        self._weight = None if options.weight is None else self._checked(options.weight, "weight").operator
        self._prior = self._checked(options.prior, "prior (R)") if problem.prior == "matrix" else None
        self.own: Solved | None = None
        if problem.prior == "rhs" and problem.b is not None and problem.plugin is not None:
            self.own = Solved(problem.b, problem.plugin)
        self.noisy_rhs = self.own is not None and problem.system.rhs is not None
        self.bound: float | None = None  # the rebased truncations keep their α here

    def _checked(self, matrix: object, name: str) -> Inverse:
        operator, size = as_operator(matrix, name), self.problem.system.size
        if operator.size != size:
            raise ValueError(f"{name} must have shape {(size, size)}; got {(operator.size, operator.size)}")
        return definite_inverse(operator, "auto", name)

    @property
    def is_plain(self) -> bool:
        """Whether K = Â⁻¹, so that the shifted solution is (1 - β) times the plug-in's."""
        return self._weight is None and self._prior is None

    def solve(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        try:
            return self.problem.inverse.solve(b, rtol=self.rtol, transpose=transpose)
        except (SingularMatrixError, ConvergenceError):
            sizes = column_norms(b)
            if ((sizes == 0) | ((sizes > 1e-150) & (sizes < 1e150))).all():
                raise
            raise ValueError(OUT_OF_RANGE) from None

    def left(self, x: np.ndarray, power: int = 1) -> np.ndarray:
        """A power of B, times x."""
        if self._weight is not None:
            for _ in range(power):
                x = self._weight @ x
        return x

    def right(self, b: np.ndarray) -> np.ndarray:
        """C times b."""
        if self._prior is None:
            return b
        if self._weight is not None:
            return self._prior.operator @ b
        return self._prior.solve(b, rtol=self.problem.options.rtol)

    def sides(self, probes: np.ndarray) -> Sides[Solved]:
        u = v = probes
        if self._prior is not None:
            v = self.right(probes)
            u = probes if self._weight is None else self._prior.operator @ v
        return Sides(probes, u, v).map(lambda image: Solved(image, self.solve))

    @cached_property
    def whole_basis(self) -> Sides[Solved]:
        """Probes whose mean outer product is exactly I."""
        size = self.problem.system.size
        probes = np.zeros((size, size))
        probes.flat[:: size + 1] = size**0.5
        return self.sides(probes)

    def inner(self, first: Solved, second: Solved, power: int) -> np.ndarray:
        """The norm's inner product, column by column."""
        if self.norm == "residual":
            return column_dots(first.image, second.image)
        if self.norm == "energy":
            return column_dots(first.x, second.image)
        return column_dots(self.left(first.x, power), second.x)

    def pull_back(self, solved: Solved, power: int) -> np.ndarray:
        """The block a for which ``inner(solved, G e) = aᵀe``."""
        if self.norm != "l2":
            return solved.image if self.norm == "residual" else solved.x
        power = power if self._weight is not None else 0
        if power not in solved.pulled:
            solved.pulled[power] = self.solve(self.left(solved.x, power), transpose=True)
        return solved.pulled[power]

    def probe_pair(self, probes: Solved, power: int) -> tuple[np.ndarray, np.ndarray]:
        """Blocks l and r for which ``inner(G e, G f)`` is the mean of (lᵀe)(rᵀf) over the columns."""
        if self.norm != "l2":
            return probes.image, probes.image if self.norm == "residual" else probes.x
        adjoint = self.solve(probes.image, transpose=True)
        return adjoint, adjoint if self._weight is None else self.solve(self.left(probes.image, power), transpose=True)
