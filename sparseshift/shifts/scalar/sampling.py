"""Averages an estimator's terms into β, and decides when it has enough of them."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.runtime.threads import using_workers
from sparseshift.shifts.options import TRUNCATIONS
from sparseshift.shifts.scalar import analytic
from sparseshift.shifts.scalar.objective import Objective, Sides, Solved, Terms, basis, random_signs
from sparseshift.shifts.scalar.resampled import Ratio, bootstrap, taylor
from sparseshift.shifts.scalar.truncated import truncated
from sparseshift.systems import NoisySystem

# A wrong β loses (error / β)² of the gain. The margin below 10% covers the error of the standard error itself.
_PRECISION = 0.07
_SIZE_FOR_THREADS = 2000
_SIZE_FOR_BASIS = 32
_SIZE_FOR_EXACT_ATOMS = 1000

_ESTIMATORS: dict[str, Callable[[Objective, NoisySystem, Sides[Solved]], Ratio]] = {
    "bootstrap": bootstrap,
    "taylor": taylor,
    "taylor-published": taylor,
    **dict.fromkeys(TRUNCATIONS, truncated),
}


class Factor(NamedTuple):
    """β and its standard error, each of shape (factors,). `defined` is false where the denominator is not positive."""

    beta: np.ndarray
    stderr: np.ndarray
    samples: int
    defined: np.ndarray


class _Batch(NamedTuple):
    estimator: str
    number: int
    samples: int


def estimate_factor(objective: Objective, estimator: str) -> Factor:
    problem = objective.problem
    size, wanted = problem.system.size, problem.options.samples
    if estimator == "analytic":
        if wanted is None and analytic.has_exact_traces(objective):
            return _average([analytic.exact_terms(objective)], exact=True)
    elif problem.system.atoms is not None and (objective.own is not None or size <= _SIZE_FOR_EXACT_ATOMS):
        return _average([_drawn_terms(objective, estimator, None)], exact=True)

    # Traces average over the unknowns, so a large system needs few samples, and can afford few.
    fewest = 16 if size < 2000 else 8 if size < 50_000 else 4
    most = wanted or int(np.clip(20_000_000 // size, 32, 1000))
    per_batch = min(fewest, 8) if estimator == "analytic" else max(1, min(8, _SIZE_FOR_THREADS // size))
    if estimator == "analytic" and size < 2000:
        per_batch = 16
    terms: list[Terms] = []
    done, goal = 0, wanted or fewest
    _ = problem.seed
    alone = using_workers(1) if size < _SIZE_FOR_THREADS else nullcontext()  # threads would only fight for the GIL
    with alone, Crew(objective, problem.executor) as crew, stage("sampling", wanted, "sample") as advance:
        while True:
            sizes = [min(per_batch, most - start) for start in range(done, goal, per_batch)]
            batches = [_Batch(estimator, len(terms) + k, samples) for k, samples in enumerate(sizes)]
            for batch, found in zip(batches, crew.map(_run_batch, batches), strict=True):
                terms.append(found)
                done += batch.samples
                advance(batch.samples)
            factor = _average(terms, exact=False)
            # Rounds are sized from results alone, so the number of workers cannot change where sampling stops.
            shortfall = _shortfall(factor)
            if done >= most or shortfall <= 1:
                return factor
            goal = min(most, math.ceil(done * min(shortfall, 4)))


def _run_batch(objective: Objective, batch: _Batch) -> Terms:
    rng = objective.problem.generator(batch.number)
    if batch.estimator == "analytic":
        return analytic.probed_terms(objective, batch.samples, rng)
    return _stacked([_drawn_terms(objective, batch.estimator, rng) for _ in range(batch.samples)])


def _drawn_terms(objective: Objective, estimator: str, rng: np.random.Generator | None) -> Terms:
    """One sample: a draw, or all the atoms, with the right-hand sides or with probes. No `rng` asks for exact traces."""
    system, own = objective.problem.system, objective.own
    if own is not None:
        sides = Sides(own, own, own)
    elif rng is None or system.size <= _SIZE_FOR_BASIS:
        sides = objective.sides(basis(system.size))
    else:
        sides = objective.sides(random_signs(system.size, 4 if system.size < 20_000 else 1, rng))
    draws = system.atoms or [system.redraw(rng)]
    above, below = np.mean([_ESTIMATORS[estimator](objective, draw, sides) for draw in draws], axis=0)
    return Terms(above[None], below[None]) if own is not None else Terms(*np.mean([[[above]], [[below]]], axis=-1))


def _stacked(parts: list[Terms]) -> Terms:
    return parts[0] if len(parts) == 1 else Terms(*map(np.concatenate, zip(*parts, strict=True)))


def _average(parts: list[Terms], exact: bool) -> Factor:
    """A ratio of means, with its standard error by the delta method."""
    above, below = _stacked(parts)
    count, scale = len(above), below.sum(axis=0)
    if not np.isfinite(above.sum() + scale.sum()):
        raise ValueError("the shift factor overflows: rescale the matrix toward 1, or lower the order of the series")
    defined = scale > 0
    scale = np.where(defined, scale, np.inf)
    beta = above.sum(axis=0) / scale
    if exact or count == 1:
        stderr = np.full_like(beta, 0 if exact else np.inf)
    else:
        stderr = np.sqrt((((above - beta * below) / scale) ** 2).sum(axis=0) * count / (count - 1))
    return Factor(beta, stderr, 0 if exact else count, defined | ~above.any(axis=0))


def _shortfall(factor: Factor) -> float:
    """By what factor the samples must grow. Near β = 1 little error is left, so a wrong β weighs more."""
    size = np.abs(factor.beta)
    allowed = _PRECISION**2 * size * np.where(size < 1, np.minimum(size, np.maximum(1 - size, 0.05)), size)
    return float(np.max(np.where(factor.defined, factor.stderr**2 / (allowed + 1e-24), np.inf)))
