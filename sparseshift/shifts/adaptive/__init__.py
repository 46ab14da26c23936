"""The adaptive shift: a step from the plug-in solution toward steadier ones, sized by an estimate of the risk."""

from abc import abstractmethod

from sparseshift.errors import option
from sparseshift.shifts.adaptive.shrinking import ShrinkageMix
from sparseshift.shifts.problem import Fit, Problem
from sparseshift.systems import NoisySystem

__all__ = ["SmoothableSystem", "adaptive_shift"]


class SmoothableSystem(NoisySystem):
    """A system that knows steadier versions of its own equations."""

    @abstractmethod
    def smoothed(self, problem: Problem) -> Fit:
        """The adaptive shift, in the l2 or the residual norm."""


def adaptive_shift(problem: Problem) -> Fit:
    """Smooth the equations if the system knows how, and otherwise mix the two general shifts."""
    options, system = problem.options, problem.system
    if not isinstance(system, SmoothableSystem) or options.norm == "energy" or problem.prior == "matrix":
        return ShrinkageMix(problem)
    if options.estimator not in ("auto", "analytic"):
        raise ValueError(
            f'on a {type(system).__name__}, the adaptive shift needs no draws, so its estimator is "auto" or '
            f'"analytic"; {option("estimator", options.estimator)} goes with {option("shift", "scalar")}'
        )
    return system.smoothed(problem)
