"""The shifted inverse as a SciPy operator."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sparseshift.inputs import right_hand_sides
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import Problem
from sparseshift.shifts.report import Report
from sparseshift.shifts.scalar import ScalarShift
from sparseshift.shifts.solve import FITS, require_system, running
from sparseshift.systems import NoisySystem


class ShiftedInverse(LinearOperator):
    """An estimate of A⁻¹: set up and fitted once, then applied to any right-hand side.

    The options are those of `solve`. With no right-hand side to fit, the prior is "isotropic" or a matrix. Under the
    scalar shift each column costs one solve.

    Attributes
    ----------
    beta, beta_stderr : float or None
        The scalar shift's factor and its standard error.

    Examples
    --------
    >>> from sparseshift import DiscreteSystem
    >>> inverse = ShiftedInverse(DiscreteSystem([[1.0]], [[[0.5]], [[-0.5]]]), shift="scalar")
    >>> (inverse @ np.array([10.0])).round(3)
    array([6.])
    """

    def __init__(self, system: NoisySystem, **options: Any) -> None:
        chosen = Options.from_keywords(options)
        require_system(system)
        with running(chosen):
            self._fit = fit = FITS[chosen.shift](Problem(system, None, chosen))
        self.beta = fit.beta.item() if isinstance(fit, ScalarShift) else None
        self.beta_stderr = fit.estimate.stderr.item() if isinstance(fit, ScalarShift) else None
        super().__init__(np.float64, (system.size, system.size))

    @property
    def report(self) -> Report:
        """What has been done so far."""
        return self._fit.problem.report(self._fit)

    def _matmat(self, b: np.ndarray) -> np.ndarray:
        return self._applied(b, transpose=False)

    def _rmatmat(self, b: np.ndarray) -> np.ndarray:
        return self._applied(b, transpose=True)

    def _rmatvec(self, b: np.ndarray) -> np.ndarray:
        return self._applied(b.reshape(-1, 1), transpose=True)

    def _applied(self, b: np.ndarray, transpose: bool) -> np.ndarray:
        if np.iscomplexobj(b):
            return self._applied(b.real, transpose) + 1j * self._applied(b.imag, transpose)
        with running(self._fit.problem.options):
            return self._fit.apply(right_hand_sides(b, "b", self.shape[0]), transpose)
