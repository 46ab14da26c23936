"""The options of every entry point, checked once."""

from concurrent.futures import Executor
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

from sparseshift.errors import option
from sparseshift.inputs import real_number
from sparseshift.linalg.solvers import SOLVER_NAMES, Solver

SHIFTS = ("adaptive", "scalar", "matrix", "none")
NORMS = ("l2", "residual", "energy")
TRUNCATIONS = ("soft", "hard", "rebased-soft", "rebased-hard", "accelerated")
ESTIMATORS = ("auto", "analytic", "taylor", "taylor-published", "bootstrap", *TRUNCATIONS)

DEFAULT_SHIFT = "adaptive"

MOST_SAMPLES = 10_000_000
MOST_ORDER = 1000


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `solve`. A `prior` of ``None`` is "rhs" where there is a right-hand side, and else "isotropic"."""

    shift: str = DEFAULT_SHIFT
    norm: str = "l2"
    prior: Any = None
    weight: Any = None
    estimator: str = "auto"
    order: int | None = None
    samples: int | None = None
    solver: str | Solver = "auto"
    rtol: float = 1e-8
    rng: Any = None
    workers: int | None = None
    executor: Executor | None = None
    progress: bool = False

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        if unknown := keywords.keys() - cls.__dataclass_fields__.keys():
            known = ", ".join(option.name for option in fields(cls))
            raise TypeError(f"unknown option {', '.join(sorted(unknown))}; the options are {known}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        _one_of("shift", self.shift, SHIFTS)
        _one_of("norm", self.norm, NORMS)
        _one_of("estimator", self.estimator, ESTIMATORS)
        if isinstance(self.prior, str):
            _one_of("prior", self.prior, ("rhs", "isotropic"), ", or a second-moment matrix")
        if isinstance(self.solver, str) or not isinstance(self.solver, Solver):
            _one_of("solver", self.solver, SOLVER_NAMES, ", or an object with a set_up(matrix) method")
        real_number(self.rtol, "rtol", 1e-300, 0.5)
        _whole("samples", self.samples, 1, MOST_SAMPLES)
        _whole("order", self.order, 2, MOST_ORDER)
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError(
                "executor must be a concurrent.futures.Executor; for a Dask client pass client.get_executor()"
            )
        self._check_combination()

    def _check_combination(self) -> None:
        if self.estimator in TRUNCATIONS and self.norm != "energy":
            raise ValueError(
                f"{option('estimator', self.estimator)} is for {option('norm', 'energy')}; "
                f'with {option("norm", self.norm)} use "analytic", "taylor" or "bootstrap"'
            )
        if self.order not in (None, 2) and self.estimator not in ("taylor", *TRUNCATIONS):
            raise ValueError(f'order={self.order} needs estimator="taylor", or one of {", ".join(TRUNCATIONS)}')
        if self.weight is not None and (self.norm != "l2" or self.shift != "scalar"):
            raise ValueError('weight= takes the place of the norm in the scalar shift: use shift="scalar", norm="l2"')
        if self.shift == "matrix" and self.estimator not in ("auto", "analytic"):
            raise ValueError(
                f'{option("shift", "matrix")} has a closed form, so its estimator is "auto" or "analytic"; '
                f"{option('estimator', self.estimator)} goes with {option('shift', 'scalar')}"
            )


def _one_of(name: str, value: Any, choices: tuple[str, ...], otherwise: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}{otherwise}; got {value!r}")


def _whole(name: str, value: Any, low: int, high: int) -> None:
    if value is not None and (not isinstance(value, Integral) or not low <= int(value) <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, or None; got {value!r}")
