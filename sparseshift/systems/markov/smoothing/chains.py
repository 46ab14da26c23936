"""The chains that the adaptive shift mixes. Each is the log plus some pseudo-counts, so each has valid values."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from sparseshift.errors import name_some
from sparseshift.linalg.operators import Operator
from sparseshift.runtime.threads import ENTRIES_PER_THREAD, current_workers, thread_pool
from sparseshift.systems.markov.smoothing.borrowing import pooled_actions, pooled_rewards, stand_ins
from sparseshift.systems.markov.smoothing.pooling import Survey
from sparseshift.systems.markov.smoothing.rows import Amount, Prior, Rows, Spread
from sparseshift.systems.markov.smoothing.traps import openings
from sparseshift.systems.rivals import Coupling, Offer, Rival

# The report names a state from this pseudo-count up, which is about 0.6 returns a sample.
_NOTABLE = 0.1
# The second order overstates the bias at few samples, which is where it matters.
_FEEDBACK = 0.45


class SmoothedChains(Offer):
    """The anchor has its traps opened, and a state's logged actions standing in for its unlogged ones.

    Its rivals restart at random, pool the rows, pool a state's actions and pool the logged rewards. A jump to a random
    state is scaled by how far real steps move the values: where they vary smoothly over a large world, the least
    chance of such a jump would ruin them.

    Parameters
    ----------
    rewards : (n,) ndarray or None
        ``None`` asks for chains that suit any rewards.
    plugin : (n, k) ndarray
        Plug-in values, for the `rewards` or for random ones.
    suspects : (n,) ndarray of bool, or None
        The only states that can be traps.
    """

    def __init__(
        self,
        rows: Rows,
        labels: np.ndarray | None,
        rewards: np.ndarray | None,
        plugin: np.ndarray,
        suspects: np.ndarray | None,
    ) -> None:
        self.rows, self._plugin = rows, plugin
        self.logged = rewards is not None and rows.samples.logged is not None
        self.exact = rows.stops | rows.absorbing | (False if rewards is None else rows.stuck & (rewards == 0))
        self.shares = stand_ins(rows, self.exact)
        self.free = rows.sampled & (self.shares > 0) & ~rows.of_rows(self.exact)
        self.bounds, self.horizon = self._bounds(rewards), 1 / max(1 - rows.gamma, 1e-16)
        self.offset, self.notes, self.details = self._earned(self.shares), [], {}
        self.opening = self.fitted = Prior()
        self.reach, self.mended = 0.0, np.zeros(rows.size, bool)
        self._near_share: float | None = None
        if not self.free.any():
            return

        survey, opening = _side_by_side(
            partial(Survey, rows, self.free), partial(openings, rows, self.shares, suspects), rows
        )
        opening *= self.free * np.minimum(2 / rows.outcomes, 1)  # many outcomes are seldom all inside by luck
        self.fitted, self._novelty = survey.prior(), survey.novelty()
        self.reach, novel_reach = survey.reach(plugin, opening)
        if opening.any():
            # Only a group that is all but closed needs a way out beyond its neighbours.
            self.opening = Prior(near=opening, far=min(2.25 * novel_reach, 1.5) * np.square(np.square(opening)))
            self.mended = rows.of_states(opening) > 0
            self._report(np.flatnonzero(rows.of_states(opening) >= _NOTABLE), labels)

    def anchor(self) -> Operator | None:
        if not self.mended.any() and self.shares is self.rows.shares:
            return None
        return self.rows.chain(self.shares, self.opening)

    def rivals(self, anchor: Operator) -> Iterator[Rival]:
        rows, free = self.rows, self.free
        if not free.any():
            return
        offset = self.offset
        kept: Amount = 1.0
        if self.logged and (pooling := pooled_rewards(rows, free)):
            change, kept = rows.of_states(self.shares * pooling[0]), pooling[1]
            offset = change if offset is None else offset + change
            yield Rival("pooled rewards", None, offset, partial(self._coupling, self.shares, Prior(), kept))

        shares = pooled_actions(rows, self.shares, free, self._plugin, self.logged) if rows.actions > 1 else None
        if shares is not None:
            coupling = partial(self._coupling, shares, Prior(), 1.0)
            yield Rival("pooled actions", partial(rows.chain, shares, self.opening), self._earned(shares), coupling)

        if self.reach > 0:
            jumps = Prior(far=self.reach * (self.opening.near + free * (self.shares + self.fitted.far)))
            chance = rows.of_states(self.shares * jumps.far / (self._anchored + jumps.far))
            build = partial(rows.restarted, anchor, chance)
            yield Rival("restarts", build, offset, partial(self._coupling, self.shares, jumps, kept))
            del jumps, chance, build

        del anchor  # the last rival needs its memory
        pooled = self.fitted._replace(far=self.reach * self.fitted.far)
        yield Rival(
            "pooled rows",
            lambda: rows.chain(self.shares, self.opening.plus(pooled.times(free))),
            offset,
            partial(self._coupling, self.shares, pooled, kept),
        )

    def observed(self, x: np.ndarray, y: np.ndarray) -> Coupling:
        values, rewards, _ = self.rows.spread(x, y, Prior(), self.logged)
        return Coupling(self.rows.of_states(self._precision * (values + rewards)))

    def noise(self, x: np.ndarray) -> np.ndarray:
        (spread,) = self._spreads(x, [x])
        return np.maximum(self.rows.of_states(self._precision * (spread.values + spread.rewards)), 0)

    def feedback(self, x: np.ndarray, responses: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """In a trajectory, a step that leads back to a state also earns it another sample, which cancels the bias."""
        rows, spreads = self.rows, self._spreads(x, map(np.ascontiguousarray, responses.T))
        total = sum(spread.values * rows.of_rows(error) for spread, error in zip(spreads, errors.T, strict=True))
        return _FEEDBACK * rows.imbalance * rows.of_states(self._precision * total)

    def posterior(self) -> tuple[Operator, Callable[[np.ndarray], np.ndarray]]:
        """Each row is a Dirichlet draw, whose covariance is a sample's over its total count plus one.

        The fitted prior counts for less, since its errors lean the same way in every row, as when it flattens a drift.
        """
        rows, prior = self.rows, self.opening.plus(self.fitted.times(0.6 * self.free))
        chain = rows.chain(self.shares, prior)
        weights = rows.of_states(self.free * self.shares**2 / (rows.visits + prior.total + 1))[:, None]
        arrivals = rows.gamma * (weights - chain.T @ weights)

        def gram(x: np.ndarray) -> np.ndarray:
            ahead = weights * chain.residual(x, x)
            return arrivals * x - chain.T.residual(ahead, ahead)

        return chain, gram

    @property
    def _precision(self) -> np.ndarray:
        """(rows,) What turns the variance of a row's samples into its part in that of the equation, without bias."""
        return self.free * self.shares**2 / np.maximum(self.rows.visits - 1, 1.0)

    @property
    def _anchored(self) -> np.ndarray:
        return self.rows.visits + self.opening.total + ~self.rows.sampled

    @cached_property
    def _lone(self) -> np.ndarray | None:
        """(rows,) How far each row falls short of the two samples that a variance needs."""
        lone = self.free & (self.rows.visits < 2)
        return lone * np.minimum(2 - self.rows.visits, 1) if lone.any() else None

    def _spreads(self, x: np.ndarray, others: Iterable[np.ndarray]) -> Iterator[Spread]:
        """One sample shows no spread, so it borrows its neighbours', as far as better sampled rows bear that out.

        An opening counts half, since it is a guess at what the row hides.
        """
        rows, lone = self.rows, self._lone
        for spread in rows.spreads(x, others, self.opening.times(0.5), self.logged, with_near=lone is not None):
            if lone is not None:
                if self._near_share is None:  # the first spread asked for is a variance
                    self._near_share = self._borne_out(spread)
                np.add(spread.values, self._near_share * lone * rows.of_rows(spread.near), out=spread.values)
            yield spread

    def _borne_out(self, spread: Spread) -> float:
        """The variance that well sampled rows show, as a share of that among their neighbours."""
        rows = self.rows
        weights = self.free * np.clip(rows.visits - 1, 0, 8)
        seen = weights @ (spread.values * rows.visits / np.maximum(rows.visits - 1, 1))
        near = rows.of_states(weights) @ spread.near
        return float(np.clip(seen / near, 0, 1)) if near > 0 else 0.0

    def _coupling(self, shares: Amount, prior: Prior, kept: Amount, x: np.ndarray, y: np.ndarray) -> Coupling:
        """For a rival with these `shares` and pseudo-counts, which has `kept` so much of each row's mean reward."""
        rows, own = self.rows, self._anchored
        ((values, rewards, _),) = self._spreads(x, [y])
        total = own + prior.total
        if np.any(prior.own) or np.any(prior.near):
            # A sample also sways the targets: an outcome seen once is in them only because it was seen.
            own += prior.own * rows.singletons / rows.outcomes
            own += self._novelty * prior.near * rows.singletons / rows.of_rows(rows.neighbours)
        own *= values
        own /= total
        own += kept * rewards
        own *= self._precision
        if shares is not self.shares:
            own *= shares / np.where(self.free, self.shares, 1)
        if not np.any(prior.far):
            return Coupling(rows.of_states(own))
        # The overall distribution is a mean of all rows, and hands their noise to the rows that borrow from it.
        borrowers = np.divide(self.free * shares * prior.far, total, out=total)
        values *= self.free * self.shares / np.maximum(rows.visits - 1, 1)
        values *= rows.votes
        return Coupling(rows.of_states(own), (rows.of_states(borrowers), rows.of_states(values)))

    def _earned(self, shares: Amount) -> np.ndarray | None:
        """(n,) What taking the rows in these `shares` adds to the logged rewards."""
        if not self.logged or shares is self.rows.shares:
            return None
        return self.rows.of_states((shares - self.rows.shares) * self.rows.samples.mean_rewards)

    def _bounds(self, rewards: np.ndarray | None) -> tuple[float, float]:
        rows = self.rows
        if rewards is None:
            return -np.inf, np.inf
        low, high = rewards.min(), rewards.max()
        if self.logged:
            low, high = min(low, rows.samples.mean_rewards.min()), max(high, rows.samples.mean_rewards.max())
        if rows.gamma == 1:
            return -np.inf if low < 0 else low, np.inf if high > 0 else high
        if rows.ends.any():
            return min(low, low / (1 - rows.gamma)), max(high, high / (1 - rows.gamma))
        return low / (1 - rows.gamma), high / (1 - rows.gamma)

    def _report(self, opened: np.ndarray, labels: np.ndarray | None) -> None:
        if len(opened):
            states = opened if labels is None else labels[opened]
            self.details["opened_states"] = states.tolist()
            self.notes.append(
                f"the samples return to states {name_some(states)} so often that they may be false traps, so each was "
                "given a way out; absorbing= declares a true one"
            )


def _side_by_side(
    survey: Callable[[], Survey], search: Callable[[], np.ndarray], rows: Rows
) -> tuple[Survey, np.ndarray]:
    """The survey transposes the counts, which keeps only one thread busy."""
    if rows.counts.nnz < ENTRIES_PER_THREAD or current_workers() == 1:
        return survey(), search()
    pending = thread_pool().submit(survey)
    found = search()
    return survey() if pending.cancel() else pending.result(), found
