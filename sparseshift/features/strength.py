"""The strength of the shift, chosen by the risk of the values on the logged states.

The noise in b - Aθ is a sum over independent episodes, so giving their residuals random signs draws from it, and
solving gives draws of the noise in θ. Their size is a strength's variance. Its bias is as much of its distance from
any weaker strength's answer as noise cannot explain (the rule of Goldenshluger and Lepski).
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from sparseshift.errors import ConvergenceError, SingularMatrixError
from sparseshift.features.equations import Equations
from sparseshift.features.sums import GROUPS, GroupSums
from sparseshift.features.transitions import Transitions
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.progress import stage

PROBES = 8
_STEP = 4.0
_WEAKER_STEPS, _STRONGER_STEPS = 20, 6
_NOISE_MARGIN = 2  # times its variance that a squared distance must exceed, before it counts as bias
_UNSEEN = 0.1  # samples' worth of each feature in states that the log lacks, where noise in the weights also shows
# A step that changes the values by less than this share of the variance ends the search. Iterations grow as the
# shift weakens, so they stop sooner.
_SETTLED, _SETTLED_ITERATING = 0.003, 0.3
_GAIN = 0.03  # each solve of the search leaves this share of its residual


class Trial(NamedTuple):
    """One strength's answer in column 0, and draws of its noise in the other columns."""

    strength: float
    block: np.ndarray
    weighted: np.ndarray  # times the matrix of the norm

    @property
    def variance(self) -> float:
        return float(np.vdot(self.block[:, 1:], self.weighted[:, 1:])) / PROBES

    def apart(self, other: "Trial") -> tuple[float, float]:
        """The squared distance between the two answers' values, and the variance of their difference."""
        squares = np.einsum("ij,ij->j", self.block - other.block, self.weighted - other.weighted)
        return float(squares[0]), float(squares[1:].mean())


class Search:
    """Tries strengths a fixed factor apart, for as long as another could change the choice."""

    def __init__(self, equations: Equations, log: Transitions | GroupSums, rng: np.random.Generator) -> None:
        self._equations, self._log = equations, log
        # Orthogonal signs waste no probe. The constant column would sum the residuals, which the fit has made zero.
        self._signs = hadamard(GROUPS, float)[rng.permutation(GROUPS)][:, 1 + rng.permutation(GROUPS - 1)[:PROBES]]
        self._trials: list[Trial] = []  # from strong to weak
        self._distances: dict[tuple[float, float], tuple[float, float]] = {}

    def run(self) -> list[Trial]:
        """The trials from the chosen strength down to the weakest."""
        trials = self._trials
        with stage("choosing the shift") as advance:
            trials.append(self._first_trial())
            with suppress(ConvergenceError, SingularMatrixError):  # a weaker shift is then of no use
                while len(trials) <= _WEAKER_STEPS and not self._weak_enough():
                    trials.append(self._trial(trials[-1].strength / _STEP, trials[-1]))
                    advance(1)
            for _ in range(_STRONGER_STEPS):
                if np.argmin(list(self._risks())) > 0:
                    break
                trials.insert(0, self._trial(trials[0].strength * _STEP, trials[0]))
                advance(1)
        return trials[int(np.argmin(list(self._risks()))) :]

    def _first_trial(self) -> Trial:
        strength = self._equations.samples_per_feature / _STEP
        for _ in range(_STRONGER_STEPS):
            with suppress(ConvergenceError, SingularMatrixError):  # few samples leave the matrix indefinite
                return self._trial(strength, None)
            strength *= _STEP
        return self._trial(strength, None)

    def _trial(self, strength: float, near: Trial | None) -> Trial:
        equations, inverse = self._equations, self._equations.inverse(strength)
        solution = _improved(
            inverse, equations.rhs, near.block[:, :1] if near else inverse.solve(equations.rhs, rtol=_GAIN)
        )
        probes = equations.reduced(self._log.probes(equations.weights(solution[:, 0]), self._signs))
        draws = _improved(inverse, probes, near.block[:, 1:] if near else np.zeros_like(probes))
        block = np.hstack([solution, draws])
        weighted = equations.weigh(block)
        weighted[:, 1:] += _UNSEEN * equations.off_level(draws)
        return Trial(strength, block, weighted)

    def _weak_enough(self) -> bool:
        if len(self._trials) < 3:
            return False
        last, risks = self._trials[-1], list(self._risks())
        share = _SETTLED_ITERATING if self._equations.iterates else _SETTLED
        exact = 1e-18 * np.vdot(last.block[:, 0], last.weighted[:, 0])
        settled = self._apart(self._trials[-2], last)[0] <= share * last.variance + exact
        return bool(settled or (np.argmin(risks) < len(risks) - 2 and risks[-1] > 1.5 * min(risks)))

    def _risks(self) -> Iterator[float]:
        # A weaker shift cannot truly have less noise: its residuals have only been fitted away.
        variance = 0.0
        for place, trial in enumerate(self._trials):
            variance, bias, noise = max(variance, trial.variance), 0.0, 0.0
            for weaker in self._trials[place + 1 :]:
                distance, spread = self._apart(trial, weaker)
                noise = max(noise, spread)
                bias = max(bias, distance - _NOISE_MARGIN * noise)
            yield variance + bias

    def _apart(self, first: Trial, second: Trial) -> tuple[float, float]:
        key = first.strength, second.strength
        if key not in self._distances:
            self._distances[key] = first.apart(second)
        return self._distances[key]


def _improved(inverse: Inverse, b: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The tolerance is on the change, as the search compares answers whose residuals may all be small."""
    return guess + inverse.solve(inverse.operator.residual(b, guess), rtol=_GAIN)
