"""The adaptive shift: several estimates of the solution, mixed in the proportions of least estimated risk."""

from sparseshift.shifts.adaptive.mixing import IsotropicRivalMix, RivalMix
from sparseshift.shifts.adaptive.posterior import PosteriorShift
from sparseshift.shifts.adaptive.shrinking import ShrinkageMix
from sparseshift.shifts.problem import Fit, Problem

__all__ = ["RivalMix", "adaptive_shift"]


def adaptive_shift(problem: Problem) -> Fit:
    """Mix smoother versions of the equations if the system offers them, and otherwise the two general shifts."""
    options = problem.options
    if not problem.system.offers_rivals or options.norm == "energy" or problem.prior == "matrix":
        return ShrinkageMix(problem)
    if options.estimator not in ("auto", "analytic"):
        raise ValueError(
            f'on a {type(problem.system).__name__}, shift="adaptive" needs no draws, so its estimator is "auto" or '
            f'"analytic"; estimator="{options.estimator}" goes with shift="scalar"'
        )
    if options.norm == "residual":
        return PosteriorShift(problem)
    return RivalMix(problem) if problem.prior == "rhs" else IsotropicRivalMix(problem)
