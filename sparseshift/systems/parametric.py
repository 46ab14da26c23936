"""Any map from noisy parameters to a matrix (§7)."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sparseshift.inputs import as_operator
from sparseshift.linalg.operators import Operator
from sparseshift.systems.base import NoisySystem


class ParametricSystem(NoisySystem):
    """A matrix built from parameters that can be resampled.

    Parameters
    ----------
    parameters
        What was observed: any object.
    build : callable
        ``build(parameters)`` gives a square sparse matrix, dense array or ``LinearOperator``.
    resample : callable
        ``resample(parameters, rng)`` gives another observation, drawn with the NumPy generator `rng` as if
        `parameters` were the truth. It gets a copy, which it may change. Both functions may be called from several
        threads at once, unless ``workers=1``.
    unbiased : bool
        A promise that the resampled matrices average to the observed one, as when `build` is linear. Estimators then
        need far fewer samples.

    Examples
    --------
    >>> system = ParametricSystem(np.ones(3), np.diag, lambda w, rng: w * rng.uniform(0.5, 1.5, 3))
    >>> system.redraw(rng=0).matrix.shape
    (3, 3)
    """

    def __init__(
        self,
        parameters: Any,
        build: Callable[[Any], Any],
        resample: Callable[[Any, np.random.Generator], Any],
        *,
        unbiased: bool = False,
    ) -> None:
        if not (callable(build) and callable(resample)):
            raise TypeError("build and resample must be functions: build(w) -> matrix and resample(w, rng) -> w")
        self.parameters, self.build, self.resample = copy.deepcopy(parameters), build, resample
        self.unbiased, self.operator = unbiased, self._built(self.parameters, "build(parameters)")

    def redraw(self, rng: Any = None) -> Self:
        parameters = self.resample(copy.deepcopy(self.parameters), np.random.default_rng(rng))
        if parameters is None:
            raise TypeError("resample(w, rng) returned None; it must return the new parameters")
        operator = self._built(parameters, "build(resample(parameters, rng))")
        if operator.size != self.size:
            raise ValueError(f"build gave {operator.size} rows for a resampled draw but {self.size} at first")
        return self._changed(parameters=parameters, operator=operator)

    def _built(self, parameters: Any, name: str) -> Operator:
        return as_operator(self.build(parameters), name)
