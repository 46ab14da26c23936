"""Solve sparse linear systems whose matrix is only known from noisy data.

For a sampled Markov chain, start with `count_events` and `estimate_values`; for any other noisy system, with `solve`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparseshift import dense, gallery, studies
    from sparseshift.chains import MarkovSystem, StartValue, ValueEstimate, estimate_values
    from sparseshift.chains.control import PolicyEstimate, compare_policies, improve_policy
    from sparseshift.chains.questions import (
        Absorption,
        HittingTimes,
        Occupancy,
        RemovalEffects,
        Stationary,
        estimate_absorption,
        estimate_hitting_times,
        estimate_occupancy,
        estimate_stationary,
        removal_effects,
    )
    from sparseshift.counts import TransitionCounts, count_episodes, count_transitions
    from sparseshift.errors import (
        ConvergenceError,
        NotPositiveDefiniteError,
        SingularMatrixError,
        TooLargeError,
        UnsampledWarning,
    )
    from sparseshift.features import Grid, LinearEstimate, LinearSums, estimate_linear_values
    from sparseshift.io import count_events
    from sparseshift.linalg.solvers import Solver
    from sparseshift.runtime.executors import DeadWorkerError
    from sparseshift.shifts import Report, ShiftFactor, Solution, shift_factor, solve
    from sparseshift.shifts.shifted_inverse import ShiftedInverse
    from sparseshift.studies import Study, error_study
    from sparseshift.systems import (
        DiscreteSystem,
        DroppedEdges,
        EntrySystem,
        GammaNoise,
        LaplacianSystem,
        NoisySystem,
        ParametricSystem,
        TwoPointNoise,
        WishartSystem,
    )

__version__ = "0.2.0"

# Each name loads on first use, so that a program pays only for the parts that it calls.
_HOMES = {
    "counts": "TransitionCounts count_episodes count_transitions",
    "errors": "ConvergenceError NotPositiveDefiniteError SingularMatrixError TooLargeError UnsampledWarning",
    "chains": "MarkovSystem StartValue ValueEstimate estimate_values",
    "chains.control": "PolicyEstimate compare_policies improve_policy",
    "chains.questions": "Absorption HittingTimes Occupancy RemovalEffects Stationary estimate_absorption "
    "estimate_hitting_times estimate_occupancy estimate_stationary removal_effects",
    "features": "Grid LinearEstimate LinearSums estimate_linear_values",
    "io": "count_events",
    "runtime.executors": "DeadWorkerError",
    "shifts": "Report ShiftFactor Solution shift_factor solve",
    "shifts.shifted_inverse": "ShiftedInverse",
    "linalg.solvers": "Solver",
    "studies": "Study error_study",
    "systems": "DiscreteSystem DroppedEdges EntrySystem GammaNoise LaplacianSystem NoisySystem "
    "ParametricSystem TwoPointNoise WishartSystem",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
_PACKAGES = ("dense", "gallery", "studies")

__all__ = [
    "Absorption", "ConvergenceError", "DeadWorkerError", "DiscreteSystem", "DroppedEdges", "EntrySystem", "GammaNoise",
    "Grid", "HittingTimes", "LaplacianSystem", "LinearEstimate", "LinearSums", "MarkovSystem", "NoisySystem",
    "NotPositiveDefiniteError", "Occupancy", "ParametricSystem", "PolicyEstimate", "RemovalEffects", "Report",
    "ShiftFactor", "ShiftedInverse", "SingularMatrixError", "Solution", "Solver", "StartValue", "Stationary", "Study",
    "TooLargeError", "TransitionCounts", "TwoPointNoise", "UnsampledWarning", "ValueEstimate", "WishartSystem",
    "compare_policies", "count_episodes", "count_events", "count_transitions", "dense", "error_study",
    "estimate_absorption", "estimate_hitting_times", "estimate_linear_values", "estimate_occupancy",
    "estimate_stationary", "estimate_values", "gallery", "improve_policy", "removal_effects", "shift_factor", "solve",
    "studies",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
