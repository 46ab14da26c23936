"""What every question does first: read its arguments, and fit a chain."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

import numpy as np

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model, build_model, describe_gaps
from sparseshift.chains.priors import PRIORS, Prior
from sparseshift.chains.question import Question
from sparseshift.chains.shifting import ChainShift
from sparseshift.chains.starts import read_starts
from sparseshift.chains.system import MarkovSystem
from sparseshift.errors import ConvergenceError, UnsampledWarning, name_some, option
from sparseshift.shifts import Report
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import Fit, Problem
from sparseshift.shifts.solve import FITS, solution_of

Found = TypeVar("Found")

_LOOSER, _ROUNDING = (1e-6, 1e-4, 1e-2), 1e-13
_FOR_OTHER_SHIFTS = ("norm", "prior", "weight", "estimator", "order")


def read_options(keywords: dict[str, Any]) -> Options:
    """The options of `solve` that lead to a valid chain."""
    options = Options.from_keywords(keywords)
    require_valid_chain(options)
    return options


def require_valid_chain(options: Options) -> None:
    if options.shift not in ("adaptive", "none"):
        raise ValueError(
            f"{option('shift', options.shift)} gives no valid chain, which this question needs; "
            f"use {option('shift', 'adaptive')} or {option('shift', 'none')}"
        )
    for field in fields(options):
        given = getattr(options, field.name)
        if (
            field.name in _FOR_OTHER_SHIFTS
            and given is not None
            and not (isinstance(given, str) and given in (field.default, "rhs"))
        ):
            raise ValueError(f"{option(field.name)} has no meaning for this question; leave it out")


def read_chain(
    counts: Any, ends: Any, absorbing: Any, policy: Any, positions: Any, impossible: Any, gamma: float = 1.0
) -> Model:
    """A model with no rewards."""
    return build_model(counts, 0.0, gamma, ends, absorbing, policy, positions, impossible)


def read_start(model: Model, start: Any) -> np.ndarray | None:
    """The chance of starting in each of the question's states: as given, or else as in the log, if that is known."""
    if start is None:
        began = model.question.starts
        return None if began is None or not began.any() else began / began.sum()
    starts = read_starts(start, model.states, model.log is not None)
    unused = model.widened(np.zeros(model.question.samples.size, bool), True) & (starts.weights > 0)
    if unknown := [*starts.unknown, *model.states[unused]]:
        raise ValueError(
            f"{option('start')} names states {name_some(unknown)}, which no step of the log enters or leaves; "
            f"its states are {name_some(model.narrowed(model.states))}"
        )
    return model.narrowed(starts.weights)


def require_start(model: Model, start: Any) -> np.ndarray:
    if (weights := read_start(model, start)) is None:
        raise ValueError(f"these counts do not say where episodes began; name the first state with {option('start')}")
    return weights


def paying(model: Model, rewards: np.ndarray, elsewhere: float = 0.0) -> Model:
    """The model with these (n, k) rewards on its question's states."""
    return replace(model, question=replace(model.question, rewards=rewards), rewards=model.widened(rewards, elsewhere))


def holding(question: Question, gamma: float = 1.0) -> Question:
    """At γ = 1 a state that is declared absorbing would count as an ending. Here it holds the chain for good."""
    samples = question.samples
    if samples.absorbing.any():
        samples = replace(samples, absorbing=np.zeros(samples.size, bool))
    return replace(question, gamma=gamma, samples=samples)


def fitted(
    model: Model,
    options: Options,
    opened: FittedChain | None = None,
    solved: bool = True,
    priors: Sequence[Prior] = PRIORS,
) -> Fit:
    """Solve for the model's values, unless they need not be `solved`, and choose the shift that suits them.

    A plug-in chain that never ends has no values. The shift then sets out from the chain with its traps `opened`.
    """
    question = model.question
    system = MarkovSystem.asking(question, model.used_labels)
    system.priors = priors
    if opened is not None:
        system.operator = question.operator(opened)
    return FITS[options.shift](
        Problem(system, question.right_hand_side(question.observed) if solved else None, options)
    )


def solved_values(
    model: Model, options: Options, opened: FittedChain | None = None, priors: Sequence[Prior] = PRIORS
) -> ValueEstimate:
    """With a block of values, even for one column of rewards."""
    fit = fitted(model, options, opened, priors=priors)
    return ValueEstimate(model, fit, solution_of(fit, (model.question.samples.size, -1)))


def within_rounding(solve: Callable[[float], Found], rtol: float, values: Callable[[Found], np.ndarray]) -> Found:
    """``solve(rtol)``, or as near to that as rounding lets `values` come that are huge beside their right-hand side.

    The wait for a rare event is such a value. Its relative error is no larger than its residual, so it is still of use.
    """
    try:
        return solve(rtol)
    except ConvergenceError:
        for looser in (each for each in _LOOSER if each > rtol):
            with suppress(ConvergenceError):
                if abs(values(found := solve(looser))).max() * _ROUNDING > rtol:
                    return found
                break
        raise


def chain_of(fit: Fit) -> FittedChain:
    return fit.chain if isinstance(fit, ChainShift) else cast(MarkovSystem, fit.problem.system).question.observed


def noted(report: Report, note: str, **details: Any) -> Report:
    return replace(report, notes=[*report.notes, note], details=report.details | details)


def with_gaps(report: Report, model: Model, stacklevel: int = 3) -> Report:
    """Warn the caller of the public function of steps that have no sample, and note them."""
    gaps, facts = describe_gaps(model)
    if not gaps:
        return report
    warnings.warn(gaps, UnsampledWarning, stacklevel=stacklevel)
    return noted(report, gaps, **facts)
