"""The chains that the adaptive shift mixes. Each is the log plus some pseudo-counts, so each has valid values."""

from functools import cached_property

import numpy as np

from sparseshift.systems.rivals import Coupling, Rival, Rivals
from sparseshift.systems.smoothing.pooling import Survey
from sparseshift.systems.smoothing.rows import Prior, Rows, Spread
from sparseshift.systems.smoothing.traps import openings

# The report names a state from this pseudo-count up, which is about 0.6 returns a sample.
_NOTABLE = 0.1


class Smoothing:
    """What does not depend on the values: the traps and the fitted prior. `fixed`, (n,) bool, is left alone."""

    def __init__(self, rows: Rows, fixed: np.ndarray) -> None:
        self.rows, self.fixed = rows, fixed
        self.free = rows.sampled & ~rows.of_rows(fixed)

    @cached_property
    def openings(self) -> np.ndarray:
        return openings(self.rows) * self.free

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.rows, self.free)

    @cached_property
    def prior(self) -> Prior:
        return self.survey.prior()

    def doubt(self, x: np.ndarray) -> np.ndarray:
        rows, spread = self.rows, self.rows.spread(x, Prior())
        unseen = np.clip(2 - rows.visits, 0, 1) * x.var()
        return ~self.fixed * rows.of_states(
            rows.shares**2 / rows.repeats * (np.maximum(spread.values[0] + spread.rewards, 0) + unseen)
        )

    def rivals(self, plugin: np.ndarray) -> "SmoothedChains":
        """The offer for an (n, k) block of plug-in values."""
        return SmoothedChains(self, plugin)


class SmoothedChains(Rivals):
    """The anchor has its traps opened. Its rivals pool the rows, restart at random, and pool the logged rewards.

    A jump to a random state is scaled by how far real steps move the values: where they vary smoothly over a large
    world, the least chance of such a jump would ruin them.
    """

    def __init__(self, smoothing: Smoothing, plugin: np.ndarray) -> None:
        self.rows, self.exact, self._free = smoothing.rows, smoothing.fixed, smoothing.free
        rows, opening, fitted, free = self.rows, smoothing.openings, smoothing.prior, smoothing.free
        reach, novel_reach = smoothing.survey.reach(plugin, 1.001 - opening)
        self._novelty = smoothing.survey.novelty()
        self._opening = Prior(near=opening, far=min(1.5 * novel_reach, 1) * opening)
        self.anchor = rows.chain(self._opening) if opening.any() else None
        self.opened = np.flatnonzero(rows.of_states(opening) >= _NOTABLE)

        pooled = Prior(*(free * amount for amount in fitted._replace(far=reach * fitted.far)))
        restarted = Prior(far=reach * (opening + free * (rows.shares + fitted.far)))
        self._priors = {"pooled rows": pooled, "restarts": restarted}
        offset, self._kept_rewards = self._pooled_rewards()
        self.rivals = [Rival(name, rows.chain(self._opening.plus(p)), offset) for name, p in self._priors.items()]
        if offset is not None:
            self._priors["pooled rewards"] = Prior()
            self.rivals.append(Rival("pooled rewards", None, offset))

    def couplings(self, solutions: np.ndarray) -> list[Coupling]:
        rows, spread = self.rows, self.rows.spread(solutions, self._opening)
        scale = self._free * rows.shares**2 / rows.repeats
        # One sample shows no spread, so it borrows that of its neighbours, as far as better sampled rows bear it out.
        values = spread.values
        if (lone := self._free * np.clip(2 - rows.visits, 0, 1)).any():
            lone *= self.share_of_near_spread(spread)
            values = [own + lone * rows.of_rows(near) for own, near in zip(values, spread.near, strict=True)]
        couplings = [Coupling(rows.of_states(scale * (values[0] + spread.rewards)))]

        anchored = rows.visits + self._opening.total + ~rows.sampled
        # A sample also sways the targets: an outcome seen once is in them only because it was seen.
        lone_outcomes = rows.sum_entries(1.0 * (rows.counts.data <= 1)) + ((rows.ends > 0) & (rows.ends <= 1))
        for prior, covariance in zip(self._priors.values(), values[1:], strict=True):
            echo = prior.own / rows.outcomes + self._novelty * prior.near / rows.of_rows(rows.neighbours)
            total = anchored + prior.total
            own = scale * ((anchored + echo * lone_outcomes) / total * covariance + self._kept_rewards * spread.rewards)
            # The overall distribution is a mean of all samples, and hands their noise to the rows that borrow from it.
            borrowers = rows.of_states(rows.shares * prior.far / total)
            lenders = rows.of_states(self._free * rows.shares * rows.visits / rows.repeats * covariance)
            couplings.append(Coupling(rows.of_states(own), borrowers, lenders / rows.visits.sum()))
        return couplings

    def feedback(self, x: np.ndarray, probes: np.ndarray, responses: np.ndarray) -> np.ndarray:
        return self.rows.feedback(x, probes, responses)

    def share_of_near_spread(self, spread: Spread) -> float:
        """The rows' variance as a share, up to 1, of what it would be if all neighbours were equally likely."""
        rows = self.rows
        weights = self._free * np.clip(rows.visits - 1, 0, 8)
        seen, near = weights @ (spread.values[0] * rows.visits / rows.repeats), rows.of_states(weights) @ spread.near[0]
        return float(np.clip(seen / near, 0, 1)) if near > 0 else 0.0

    def _pooled_rewards(self) -> tuple[np.ndarray | None, np.ndarray | float]:
        """Move each row's mean reward toward the mean of all by its share of noise: the change, and the share kept."""
        rows, free = self.rows, self._free
        if rows.rewards is None or not (repeats := free @ np.maximum(rows.visits - 1, 0)):
            return None, 1.0
        within = (free * rows.visits) @ rows.spread(np.zeros((rows.size, 1)), Prior()).rewards / repeats
        weights = free * np.minimum(rows.visits, 8)
        weights /= weights.sum()
        excess = rows.mean_rewards - weights @ rows.mean_rewards
        if within <= 1e-24 * (weights @ rows.mean_rewards**2):  # only rounding
            return None, 1.0
        noise = free * within / np.where(free, rows.visits, 1)
        between = max(weights @ (excess**2 - noise), 0.1 * weights @ noise)
        moved = noise / (noise + between)
        return rows.of_states(-rows.shares * moved * excess), 1 - moved
