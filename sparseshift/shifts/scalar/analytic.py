"""The second-order factor from the noise's moments, with no draws.

S⁻¹ ≈ G - GZG + GZGZG, so E⟨S⁻¹u, S⁻¹v⟩ is ⟨Gu, Gv⟩, plus the *spread* E⟨GZGu, GZGv⟩, plus the *bias*
⟨Gu, G E[ZGZ] Gv⟩ of each side. The G inside either is replaced by a probe: G = E[(Gq)qᵀ].

Terms come as arrays of shape (3, samples, groups, factors), where a group is a range of rows.
"""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from sparseshift.errors import option
from sparseshift.linalg.operators import column_dots
from sparseshift.shifts.matrix import require_moments
from sparseshift.shifts.scalar.objective import DENOMINATOR, NUMERATOR, Objective, Sides, Solved, Terms
from sparseshift.shifts.signs import random_signs
from sparseshift.systems import NoiseMoments

_SIZE_FOR_BASIS = 128
_SIZE_FOR_ALL_PAIRS = 32
_SIZE_FOR_GROUPS = 10_000
_GROUPS = 16


def has_exact_traces(objective: Objective) -> bool:
    """Whether it is cheap to take a whole basis for the probes. An isotropic prior may need every pair of them."""
    system, by_rows = objective.problem.system, _moments(objective).independent_rows
    return system.size <= (_SIZE_FOR_BASIS if by_rows or objective.own is not None else _SIZE_FOR_ALL_PAIRS)


def row_groups(objective: Objective) -> int:
    """Into how many ranges of rows the terms split. Their scatter gives two probes a standard error."""
    system, by_rows = objective.problem.system, _moments(objective).independent_rows
    return _GROUPS if by_rows and system.size >= _SIZE_FOR_GROUPS else 1


def exact_terms(objective: Objective) -> np.ndarray:
    system, sides = objective.problem.system, objective.whole_basis
    if objective.own is not None:
        return _for_own_columns(objective, objective.own, sides.q).sum(axis=1, keepdims=True)
    if _moments(objective).independent_rows:
        return np.array(_RowTraces(objective, sides.q).terms(sides)).reshape(3, 1, 1, 1)
    outer, inner = np.divmod(np.arange(system.size**2), system.size)
    every = sides.map(lambda side: side.columns(outer))
    terms = _Pairs(objective, sides.q.columns(inner)).terms(every)
    return np.array(terms).sum(axis=-1).reshape(3, 1, 1, 1)


def probed_terms(objective: Objective, count: int, rng: np.random.Generator) -> np.ndarray:
    """Under an isotropic prior each probe is a right-hand side, and the inner probe of its neighbour."""
    size = objective.problem.system.size
    if objective.own is not None:
        return _for_own_columns(objective, objective.own, Solved(random_signs(size, count, rng), objective.solve))
    width = max(count, 2)
    sides = objective.sides(random_signs(size, width, rng))
    neighbours = sides.q.columns(np.arange(-1, width - 1))
    return np.array(_Pairs(objective, neighbours).terms(sides)).swapaxes(1, 2)[:, :count, :, None]


def _moments(objective: Objective) -> NoiseMoments:
    return require_moments(objective.problem.system, option("estimator", "analytic"))


def _for_own_columns(objective: Objective, own: Solved, probes: Solved) -> np.ndarray:
    pairs, width = _Pairs(objective, probes), own.width
    if width > 1 and objective.norm == "l2":  # one solve for the block, instead of one for each column
        for power in (NUMERATOR, DENOMINATOR):
            objective.pull_back(own, power)
    columns = [own] if width == 1 else (own.columns(np.array([k])) for k in range(width))
    return np.array([pairs.terms(Sides(one, one, one)) for one in columns]).transpose(1, 3, 2, 0)


class _Expansion(ABC):
    """The expectations over the noise, with `probes` in place of the inner G."""

    def __init__(self, objective: Objective, probes: Solved) -> None:
        self.objective, self.probes, self.noisy = objective, probes, objective.noisy_rhs
        self.moments = _moments(objective)
        powers = (NUMERATOR,) if objective.is_plain else (NUMERATOR, DENOMINATOR)
        self.pairs = {power: objective.probe_pair(probes, power) for power in powers}

    @abstractmethod
    def size(self, first: Solved, second: Solved) -> np.ndarray: ...

    @abstractmethod
    def spread(self, first: Solved, second: Solved, power: int) -> np.ndarray: ...

    @abstractmethod
    def bias(self, fixed: Solved, moved: Solved, power: int) -> np.ndarray: ...

    def terms(self, sides: Sides[Solved]) -> Terms:
        q, u, v = sides
        error, drift = self.spread(u, q, NUMERATOR), self.bias(u, q, NUMERATOR)
        if self.objective.is_plain:
            change = error + 2 * drift
        else:
            change = self.spread(u, v, DENOMINATOR) + self.bias(u, v, DENOMINATOR) + self.bias(v, u, DENOMINATOR)
        return Terms(error + drift, self.size(u, v) + change, error)


class _Pairs(_Expansion):
    """Column k of the right-hand sides meets column k of the probes. Each term has shape (groups, k)."""

    def __init__(self, objective: Objective, probes: Solved) -> None:
        super().__init__(objective, probes)
        self._groups = row_groups(objective)

    def size(self, first: Solved, second: Solved) -> np.ndarray:
        return self.objective.inner(first, second, DENOMINATOR) / self._groups

    def spread(self, first: Solved, second: Solved, power: int) -> np.ndarray:
        left, right = self.pairs[power]
        return self._dots(left, self.moments.covariance(first.x, second.x, right, (self.noisy, self.noisy)))

    def bias(self, fixed: Solved, moved: Solved, power: int) -> np.ndarray:
        twice = self.moments.covariance(self.probes.x, moved.x, self.probes.image, (False, self.noisy))
        return self._dots(self.objective.pull_back(fixed, power), twice)

    def _dots(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self._groups == 1:
            return column_dots(x, y)[None]
        bounds = pairwise(len(x) * group // self._groups for group in range(self._groups + 1))
        return np.array([column_dots(x[start:stop], y[start:stop]) for start, stop in bounds])


class _RowTraces(_Expansion):
    """Sums over all pairs from a basis. Independent rows make covariances diagonal, so that the sums factor."""

    def size(self, first: Solved, second: Solved) -> np.ndarray:
        return self.objective.inner(first, second, DENOMINATOR).sum() * len(first.x)

    def spread(self, first: Solved, second: Solved, power: int) -> np.ndarray:
        left, right = self.pairs[power]
        return self.moments.covariance(first.x, second.x, np.vecdot(left, right)[:, None]).sum()

    def bias(self, fixed: Solved, moved: Solved, power: int) -> np.ndarray:
        gathered = moved.x @ self.objective.pull_back(fixed, power).T
        return self.moments.covariance(self.probes.x, gathered, self.probes.image).sum()
