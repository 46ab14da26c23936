"""Takes samples of an estimator's terms, in rounds, until β is settled."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from sparseshift.runtime.executors import SIZE_FOR_THREADS, Crew
from sparseshift.runtime.progress import stage
from sparseshift.runtime.threads import using_workers
from sparseshift.shifts.options import TRUNCATIONS
from sparseshift.shifts.scalar import analytic, stacked
from sparseshift.shifts.scalar.factor import Factor, exact_factor, sampled_factor
from sparseshift.shifts.scalar.objective import Objective, Sides, Solved, Terms
from sparseshift.shifts.scalar.resampled import bootstrap, taylor
from sparseshift.shifts.scalar.truncated import truncated
from sparseshift.shifts.signs import random_signs
from sparseshift.systems import NoisySystem
from sparseshift.systems.stacked import STACKED_DRAWS, StackableSystem

_SIZE_FOR_BASIS = 32
_SIZE_FOR_EXACT_ATOMS = 1000

_ESTIMATORS: dict[str, Callable[[Objective, NoisySystem, Sides[Solved]], Terms]] = {
    "bootstrap": bootstrap,
    "taylor": taylor,
    "taylor-published": taylor,
    **dict.fromkeys(TRUNCATIONS, truncated),
}


class _Plan(NamedTuple):
    """Samples in the first round, in one task, and in all."""

    fewest: int
    per_batch: int
    most: int


class _Batch(NamedTuple):
    estimator: str
    number: int
    samples: int


def estimate_factor(objective: Objective, estimator: str) -> Factor:
    problem = objective.problem
    size, wanted = problem.system.size, problem.options.samples
    if estimator == "analytic":
        if wanted is None and analytic.has_exact_traces(objective):
            return exact_factor(objective, analytic.exact_terms(objective))
    elif problem.system.atoms is not None and (objective.own is not None or size <= _SIZE_FOR_EXACT_ATOMS):
        return exact_factor(objective, _drawn_terms(objective, estimator, None))

    goal, per_batch, most = _plan(objective, estimator)
    goal, most, done = wanted or goal, wanted or most, 0
    terms: list[np.ndarray] = []
    _ = problem.seed
    alone = using_workers(1) if size < SIZE_FOR_THREADS else nullcontext()  # threads would only fight for the GIL
    with alone, Crew(objective, problem.executor) as crew, stage("sampling", wanted, "sample") as advance:
        while True:
            sizes = [min(per_batch, most - start) for start in range(done, goal, per_batch)]
            batches = [_Batch(estimator, len(terms) + k, samples) for k, samples in enumerate(sizes)]
            for batch, found in zip(batches, crew.map(_run_batch, batches), strict=True):
                terms.append(found)
                done += batch.samples
                advance(batch.samples)
            # Rounds are sized from results alone, so the number of workers cannot change where sampling stops.
            factor = sampled_factor(objective, np.concatenate(terms, axis=1))
            if done >= most or factor.shortfall <= 1:
                return factor
            goal = min(most, math.ceil(done * min(factor.shortfall, 2)))


def _plan(objective: Objective, estimator: str) -> _Plan:
    """Traces average over the unknowns, so a large system needs few samples, and can afford few."""
    size = objective.problem.system.size
    most = min(max(20_000_000 // size, 32), 512)
    if estimator == "bootstrap" and stacked.suits(objective):
        return _Plan(STACKED_DRAWS, STACKED_DRAWS, most)
    if estimator != "analytic":
        fewest = 16 if size < 2000 else 8 if size < 50_000 else 4 if size < 500_000 else 2
        return _Plan(fewest, max(1, min(8, SIZE_FOR_THREADS // size)), most)
    fewest = 2 if analytic.row_groups(objective) > 1 else 8 if size < 50_000 else 4
    # Wide blocks cost less for each probe, and a count given in advance is known to be needed.
    return _Plan(fewest, 8 if objective.problem.options.samples and size < 500_000 else fewest, most)


def _run_batch(objective: Objective, batch: _Batch) -> np.ndarray:
    system, rng = objective.problem.system, objective.problem.generator(batch.number)
    with np.errstate(over="ignore", invalid="ignore"):  # reported as an error once the terms are added up
        if batch.estimator == "analytic":
            return analytic.probed_terms(objective, batch.samples, rng)
        if batch.estimator == "bootstrap" and isinstance(system, StackableSystem) and stacked.suits(objective):
            sides = _sides(objective, rng, STACKED_DRAWS)
            terms = stacked.bootstrap(objective, system.redraw_stacked(rng), sides)[:, : batch.samples, None]
            return terms if objective.own is not None else terms.sum(axis=-1, keepdims=True)
        return np.concatenate([_drawn_terms(objective, batch.estimator, rng) for _ in range(batch.samples)], axis=1)


def _drawn_terms(objective: Objective, estimator: str, rng: np.random.Generator | None) -> np.ndarray:
    """One sample: a draw, or all the atoms, with the right-hand sides or probes. No `rng` asks for exact traces."""
    system, sides = objective.problem.system, _sides(objective, rng)
    draws = system.atoms or [system.redraw(rng)]
    terms = np.sum([_ESTIMATORS[estimator](objective, draw, sides) for draw in draws], axis=0)
    return (terms if objective.own is not None else terms.sum(axis=1)).reshape(3, 1, 1, -1)


def _sides(objective: Objective, rng: np.random.Generator | None, draws: int = 1) -> Sides[Solved]:
    """The right-hand sides or probes of so many draws. Column j is for draw ``j % draws``."""
    size, own = objective.problem.system.size, objective.own
    if own is None and rng is not None and size > _SIZE_FOR_BASIS:
        return objective.sides(random_signs(size, draws * (4 if size < 20_000 else 1), rng))
    shared = objective.whole_basis if own is None else Sides(own, own, own)
    return shared if draws == 1 else shared.map(lambda side: side.columns(np.arange(side.width).repeat(draws)))
