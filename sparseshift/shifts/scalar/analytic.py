"""The second-order factor from the noise's moments, with no draws.

S⁻¹ ≈ G - GZG + GZGZG, so E⟨S⁻¹u, S⁻¹v⟩ is ⟨Gu, Gv⟩, plus the *spread* E⟨GZGu, GZGv⟩, plus the *bias*
⟨Gu, G E[ZGZ] Gv⟩ of each side. The G inside either is replaced by a probe: G = E[(Gq)qᵀ].
"""

from collections.abc import Callable

import numpy as np

from sparseshift.operators import column_dots
from sparseshift.shifts.matrix import require_moments
from sparseshift.shifts.scalar.objective import (
    DENOMINATOR,
    NUMERATOR,
    Objective,
    Sides,
    Solved,
    Terms,
    basis,
    random_signs,
)

Pick = Callable[[np.ndarray], np.ndarray]


def has_exact_traces(objective: Objective) -> bool:
    """Whether it is cheap to take a whole basis for the probes. An isotropic prior needs every pair of them."""
    return objective.problem.system.size <= (40 if objective.own is None else 128)


def exact_terms(objective: Objective) -> Terms:
    size = objective.problem.system.size
    outer, inner = np.divmod(np.arange(size * size), size)
    terms = _for_probes(objective, basis(size), outer, inner)
    return Terms(*(part.mean(axis=0, keepdims=True) for part in terms))


def probed_terms(objective: Objective, count: int, rng: np.random.Generator) -> Terms:
    """Under an isotropic prior each probe is a right-hand side, and the inner probe of its neighbour."""
    probes = random_signs(objective.problem.system.size, max(count, 2), rng)
    terms = _for_probes(objective, probes, None, np.roll(np.arange(probes.shape[1]), 1))
    return Terms(*(part[:count] for part in terms))


def _for_probes(objective: Objective, probes: np.ndarray, outer: np.ndarray | None, inner: np.ndarray) -> Terms:
    own = objective.own
    if own is None:
        sides = objective.sides(probes)
        columns = [_expectations(objective, sides, sides.q)(_taking(outer), _taking(inner))]
    else:
        evaluate = _expectations(objective, Sides(own, own, own), Solved(objective, image=probes))
        columns = [evaluate(_taking(np.array([k])), _taking(None)) for k in range(own.x.shape[1])]
    return Terms(*(np.column_stack(part) for part in zip(*columns, strict=True)))


def _taking(columns: np.ndarray | None) -> Pick:
    """Select columns of a block, and do so once however often it is asked for."""
    taken: dict[int, np.ndarray] = {}

    def pick(block: np.ndarray) -> np.ndarray:
        if columns is None or block.shape[1] == 1:
            return block
        if id(block) not in taken:
            taken[id(block)] = block.take(columns, axis=1)
        return taken[id(block)]

    return pick


def _expectations(
    objective: Objective, sides: Sides[Solved], probes: Solved
) -> Callable[[Pick, Pick], tuple[np.ndarray, np.ndarray]]:
    """Do the solves, and return β's terms as a function of which right-hand side meets which probe."""
    moments = require_moments(objective.problem.system, 'estimator="analytic"')
    noisy, (q, u, v) = objective.noisy_rhs, sides
    powers = (NUMERATOR,) if objective.is_plain else (NUMERATOR, DENOMINATOR)
    pairs = {power: objective.probe_pair(probes, power) for power in powers}
    size = objective.inner(u, v, DENOMINATOR)[None]

    def evaluate(outer: Pick, inner: Pick) -> tuple[np.ndarray, np.ndarray]:
        def spread(first: Solved, second: Solved, power: int) -> np.ndarray:
            left, right = map(inner, pairs[power])
            return column_dots(left, moments.covariance(outer(first.x), outer(second.x), right, (noisy, noisy)))

        def bias(fixed: Solved, moved: Solved, power: int) -> np.ndarray:
            twice = moments.covariance(inner(probes.x), outer(moved.x), inner(probes.image), (False, noisy))
            return column_dots(outer(objective.pull_back(fixed, power)), twice)

        drift = bias(u, q, NUMERATOR)
        above = spread(u, q, NUMERATOR) + drift
        if objective.is_plain:
            return above, outer(size)[0] + above + drift
        return above, outer(size)[0] + spread(u, v, DENOMINATOR) + bias(u, v, DENOMINATOR) + bias(v, u, DENOMINATOR)

    return evaluate
