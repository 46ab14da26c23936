"""The directions from a system's anchor to its rivals and to the mean, and Stein's risk of stepping along them."""

from collections.abc import Collection, Iterator
from functools import reduce

import numpy as np

from sparseshift.linalg.operators import Operator, as_block, column_dots
from sparseshift.linalg.solvers import Inverse
from sparseshift.shifts.adaptive.probes import Probes
from sparseshift.shifts.adaptive.stein import Risk, hedge, trust
from sparseshift.shifts.problem import Problem
from sparseshift.systems.rivals import Offer, Rival

MEAN, PLUGIN = "mean", "plug-in"
_HUGE = 500_000
_SHORTEST_HEDGE = 0.08  # taken off the step toward the plug-in solution, so that a short one is dropped


class Rivalry:
    """An offer, solved for a block of right-hand sides. `start` is the anchor's solution."""

    def __init__(self, problem: Problem, offer: Offer, b: np.ndarray, plugin: np.ndarray) -> None:
        self.problem, self.offer, self._b, self._plugin = problem, offer, b, plugin
        self._movable = ~offer.exact[:, None]
        # A residual hides the slow modes. The slowest holds 1/n of a random vector, and is magnified by the horizon.
        rarity = len(b) if offer.horizon**2 > 0.1 * len(b) else offer.horizon
        self._rtol = float(np.clip(0.2 / np.sqrt(rarity), 1e-4, 5e-2))
        self._frugal = len(b) > _HUGE and problem.prior == "rhs"
        self.anchor, self.start = problem.inverse, plugin
        if (mended := offer.anchor()) is not None:
            if self._frugal:
                problem.inverse.release()
            self.anchor = self._inverse_of(mended)
            self.start = plugin + self._change(self.anchor, offer.offset, self._rtol / 10)

    def inverses(self, names: Collection[str] | None = None) -> Iterator[tuple[Rival, Inverse]]:
        """In a huge system each inverse makes room for the next, the anchor's too, so this can be run only once."""
        last, rivals = self.anchor, self.offer.rivals(self.anchor.operator)
        if self._frugal:
            del self.anchor
        for rival in rivals:
            if names is None or rival.name in names:
                if rival.build is not None:
                    if self._frugal:
                        last.release()
                    del last
                    last = self._inverse_of(rival.build())
                yield rival, last
            del rival
        if self._frugal:
            last.release()

    def directions(self, names: Collection[str]) -> dict[str, np.ndarray]:
        """The named directions alone, for steps that are already known."""
        found = {}
        for rival, inverse in self.inverses(names):
            found[rival.name] = self._change(inverse, rival.offset, self._rtol / 2)
            del rival, inverse  # or two matrices would be in memory at once
        return found | {name: to() for name, to in ((MEAN, self._to_mean), (PLUGIN, self._to_plugin)) if name in names}

    def assess(self) -> tuple[dict[str, np.ndarray], Risk | None, int]:
        """Every direction, the risk of steps along them unless there is no noise, and the number of probes."""
        offer, starts = self.offer, _columns(self.start)
        noise = reduce(np.add, map(offer.noise, starts))
        if not noise.any():
            return {}, None, 0
        probes = Probes(self.problem, self.anchor, noise, self._movable, self._rtol)
        del noise
        bias, directions, removed = self._bias(probes), {}, []
        hedging = self.anchor is not self.problem.inverse and not self._frugal and hedge(probes.modes) > 0
        for rival, inverse in self.inverses():
            directions[rival.name] = direction = self._change(inverse, rival.offset, self._rtol / 2)
            removed.append(probes.removed(inverse, map(rival.coupling, starts, _columns(self.start + direction))))
            del rival, inverse
        directions[MEAN] = to_mean = self._to_mean()
        roughness = probes.uneven / (probes.uneven + np.vdot(to_mean, to_mean) + 1e-12 * probes.variance)
        gains = trust(probes.modes, roughness) * np.r_[removed, probes.uneven]
        gains -= [np.vdot(direction, bias) for direction in directions.values()]
        if hedging:
            directions[PLUGIN] = back = self._to_plugin()
            steadier = probes.removed(self.problem.inverse, map(offer.observed, starts, _columns(self._plugin)))
            gains = np.r_[gains, hedge(probes.modes) * steadier - _SHORTEST_HEDGE * np.vdot(back, back)]
        gram = np.array([[np.vdot(one, other) for other in directions.values()] for one in directions.values()])
        return directions, Risk(gram, gains), probes.samples

    def _bias(self, probes: Probes) -> np.ndarray:
        """The error to expect of `start`: the noise's second order, and what mending added.

        Both blur the equations as the rivals do, so without it a step would go on where the anchor is already too far.
        """
        sketch = probes.sketch()
        errors = np.column_stack([self.offer.feedback(x, *sketch) for x in _columns(self.start)])
        del sketch
        if self.offer.mended.any():
            errors -= self.offer.mended[:, None] * self.problem.inverse.operator.residual(self._b, self.start)
        return self.anchor.solve(errors, rtol=self._rtol)

    def _inverse_of(self, operator: Operator) -> Inverse:
        observed = self.problem.inverse
        return Inverse(operator, observed.solver, start_with=observed.log.solver)

    def _change(self, inverse: Inverse, offset: np.ndarray | None, rtol: float) -> np.ndarray:
        """What takes `start` to another solution. A common part that both matrices agree on never enters the solve."""
        misfit = inverse.operator.residual(self._b if offset is None else self._b + offset[:, None], self.start)
        change = inverse.solve(misfit, rtol=rtol)
        change *= self._movable
        return change

    def _to_plugin(self) -> np.ndarray:
        return (self._plugin - self.start) * self._movable

    def _to_mean(self) -> np.ndarray:
        movable = as_block(self._movable)
        return (column_dots(movable, self.start) / movable.sum() - self.start) * movable


def _columns(block: np.ndarray) -> list[np.ndarray]:
    return list(np.ascontiguousarray(block.T))
