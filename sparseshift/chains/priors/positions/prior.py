"""How widely and how much rows borrow, by the risk of the values.

The sampled chain is too rough to linearise about, so a *pilot* chain, smoothed a little, stands in for the true one.
Its inverse carries each bandwidth's change of the rows, and random draws of their noise, to the values. A bandwidth's
bias is as much of its distance from any narrower one as noise cannot explain (the rule of Goldenshluger and Lepski).

The pilot is blind to what smoothing itself destroys, such as a maze of thin walls. So the smoothed chain's values are
then held against the sampled chain's, and if they lie further apart than noise allows, the rows borrow less (Stein).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from sparseshift.chains.anchor import Anchor
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.lattice import Lattice
from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.field import MoveField, Offer
from sparseshift.chains.question import Question
from sparseshift.linalg.operators import as_block, column_dots
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.progress import stage
from sparseshift.shifts.adaptive.probes import count_modes

_LOOSE, _DRAFT = 2e-2, 1e-2  # of a draw of the noise, and of the change from a chain's values to the next one's
_GUESSED_SHARE = 0.99  # of a row with no sample; the rest leads somewhere sampled, so that no guess makes a trap
_NEARLY_ONE = 1.25  # a step of its inverse gains too little over a full one to be worth more solves
_MOST_COLUMNS = 2  # more are fitted through so many random mixtures
# Up to so many states: the probes, and the bandwidths to try. A larger chain has more modes of noise to average over.
_EFFORT = ((5_000, 15, 12), (50_000, 7, 6), (300_000, 3, 4), (np.inf, 1, 3))


class Solved(NamedTuple):
    chain: FittedChain
    inverse: Inverse
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Borrowing:
    """A chain whose rows have borrowed from their neighbours.

    Attributes
    ----------
    solved : Solved
        The chain, its inverse, and a guess at its values.
    weights : dict
        The part that each level of bandwidth has in it.
    shares : (rows,) ndarray
        How much of each row was replaced.
    step : float
        From 0 to 1, the share of the noise that was replaced.
    excess : float
        The share of the values' squared move that looks like bias.
    """

    field: MoveField
    solved: Solved
    weights: dict[int, float]
    shares: np.ndarray
    step: float
    excess: float
    probes: int

    @property
    def bandwidth(self) -> float:
        """In cells of the lattice."""
        return 2.0 ** sum(level * weight for level, weight in self.weights.items())


def borrow_moves(
    question: Question, lattice: Lattice, anchor: Anchor, mended: np.ndarray, observed: Solved, seed: int
) -> Borrowing | None:
    """From the anchor with its values, `mended`, and the `observed` chain. ``None`` if the positions are of no use."""
    with stage("borrowing from neighbours"):
        if (field := MoveField.fit(question, lattice, anchor)) is None:
            return None
        start, rng = observed, np.random.default_rng(seed)
        if many := observed.values.shape[1] > _MOST_COLUMNS:
            mixtures = _mixtures(observed.values)
            question = replace(question, rewards=question.right_hand_side(observed.chain) @ mixtures)
            start, mended = observed._replace(values=observed.values @ mixtures), mended @ mixtures
        found = _Search(question, field, start, mended, rng).run()
        field.smoother.pyramid.release()
    if found.step < constants.WORTHWHILE and not (question.samples.unsampled & field.free).any():
        return None
    return replace(found, solved=found.solved._replace(values=observed.values)) if many else found


class _Trials(NamedTuple):
    """What the pilot makes of some bandwidths. All sizes are squared lengths of values, in `units`."""

    weights: dict[int, float]
    units: np.ndarray  # (k,): one over each column's noise
    noise: np.ndarray  # (rows,): the variance of each row's mean return
    sampled: float  # the variance of the sampled chain's values
    kept: float  # their covariance with the smoothed chain's
    left: float  # the variance of those
    modes: float


@dataclass(frozen=True, eq=False)
class _Search:
    question: Question
    field: MoveField
    start: Solved
    mended: np.ndarray  # the values of the sampled chain with its false traps opened
    rng: np.random.Generator

    @property
    def probes(self) -> int:
        return next(probes for most, probes, _ in _EFFORT if self.question.samples.size <= most)

    def run(self) -> Borrowing:
        field = self.field
        offer = field.offer({field.smoother.level_with(constants.PILOT): 1.0})
        pilot = self._solved(offer, self._shares(offer), self.start)
        trials = self._try_bandwidths(pilot, offer)
        offer, pilot = field.offer(trials.weights, offer.chances), pilot._replace(chain=self.start.chain)
        pilot.inverse.release()
        solved = self._solved(offer, shares := self._shares(offer), pilot)

        step, excess, start = self._step(trials, solved, offer)
        asked, whole = step, self._distance(solved.values, start, trials)
        for _ in range(2 * (step < 1)):
            shares = self._shares(offer, _strength(asked, self.question.samples.totals, trials.noise))
            solved = self._solved(offer, shares, solved)
            # A little leak through a wall moves the values almost as far as a large one.
            if (reached := np.sqrt(self._distance(solved.values, start, trials) / whole)) <= _NEARLY_ONE * step:
                break
            asked *= step / reached
        return Borrowing(field, solved, trials.weights, shares, step, excess, self.probes)

    def _distance(self, values: np.ndarray, others: np.ndarray, trials: _Trials) -> float:
        move = (values - others) * self._counted
        return float(column_dots(move, move) @ trials.units)

    def _shares(self, offer: Offer, strength: float = constants.STRONGEST) -> np.ndarray:
        """(rows,) How much of each row so many pseudo-samples replace."""
        samples = self.question.samples
        shares = strength / (samples.totals + strength)
        if self.question.gamma == 1:
            shares[samples.unsampled] = _GUESSED_SHARE
        shares *= offer.likeness
        return shares

    def _solved(self, offer: Offer, shares: np.ndarray, near: Solved) -> Solved:
        chain = self.field.rows.lend(self.start.chain, shares, offer.chances)
        inverse = near.inverse.nearby(self.question.operator(chain))
        misfit = inverse.operator.residual(as_block(self.question.right_hand_side(chain)), near.values)
        return Solved(
            chain, inverse, near.values + inverse.solve(misfit, rtol=_DRAFT**2 if self.probes > 1 else _DRAFT)
        )

    def _try_bandwidths(self, pilot: Solved, offer: Offer) -> _Trials:
        question, field, probes = self.question, self.field, self.probes
        levels, width, ahead = self._levels(), pilot.values.shape[1], question.gamma * pilot.values
        variances = self._noise(offer, pilot.values)
        totals, floor = variances.sum(axis=0), 1e-16 * column_dots(ahead, ahead) + 1e-300
        units = 1 / np.maximum(totals, floor)
        errors = self._draws(noise := variances @ units)

        # For each level, narrowest last: its change of the equations, then draws of their errors.
        block = np.empty((len(levels) * (width + probes) + probes, question.samples.size), np.float32).T
        block[:, -probes:] = question.mix(errors, pilot.chain)
        reference = field.rows.returns(offer.chances, ahead)
        own = self.start.chain.expected(ahead)
        if (paid := self.start.chain.expected_rewards()) is not None:
            own += paid
        own[question.samples.unsampled] = reference[question.samples.unsampled]
        for level, borrowed in field.smoothed(errors):
            if level in levels:
                first, trial = levels.index(level) * (width + probes), field.offer({level: 1.0}, offer.chances)
                shares = self._shares(trial)[:, None]
                # Measured from the pilot, the part that all levels share does not use up the solver's tolerance.
                change = shares * (field.rows.returns(trial.chances, ahead) - own) + (own - reference)
                block[:, first : first + width] = question.mix(change * np.sqrt(units), pilot.chain)
                left = errors + shares * (borrowed - errors)
                block[:, first + width : first + width + probes] = question.mix(left, pilot.chain)
        products = self._products(pilot.inverse, block)

        square = products[:-probes, :-probes].reshape(len(levels), width + probes, len(levels), width + probes)
        by_column = np.einsum("acbc->cab", square)
        weights = _weigh(by_column[:width].sum(axis=0), by_column[width:] * probes)
        with_sampled = np.einsum("app->a", products[:-probes, -probes:].reshape(len(levels), -1, probes)[:, width:])
        sampled = products[-probes:, -probes:]
        return _Trials(
            {level: weight for level, weight in zip(levels, weights.tolist(), strict=True) if weight},
            units,
            noise,
            np.trace(sampled),
            weights @ with_sampled,
            weights @ by_column[width:].sum(axis=0) @ weights,
            count_modes(sampled, exact=False) if probes > 1 else np.inf,
        )

    def _step(self, trials: _Trials, solved: Solved, offer: Offer) -> tuple[float, float, np.ndarray]:
        """Stein's step, the share of its move that looks like bias, and the unsmoothed values that it starts from."""

        start, unsampled = self.start, self.question.samples.unsampled
        margin, distance = (
            1 + constants.MARGIN * np.sqrt(2 / trials.modes),
            self._distance(solved.values, self.mended, trials),
        )
        if distance <= max(margin, _NEARLY_ONE) * (trials.sampled - trials.kept):
            return 1.0, 0.0, self.mended
        if unsampled.any():  # such rows borrow whatever the step, and the observed chain's guess for them is no noise
            start = self._solved(offer, self._shares(offer) * unsampled, start)
        nearer = min(self.mended, start.values, key=lambda values: self._distance(solved.values, values, trials))
        distance = self._distance(solved.values, nearer, trials)
        # The sampled chain's error is exactly its own inverse times the noise at the true values, and also the true
        # inverse times the noise at its own. Both catch the growth that the first order misses, and both run high.
        noise = self._noise(offer, start.values) @ trials.units
        sampled = min(
            np.trace(self._products(inverse, self.question.mix(self._draws(variances), solved.chain)))
            for inverse, variances in ((start.inverse, trials.noise), (solved.inverse, noise))
        )
        gain = margin * max(sampled - trials.kept, 0.0)
        step = min(float(gain / distance), 1.0)
        risk = sampled - 2 * step * gain / margin + step**2 * distance
        variance = (1 - step) ** 2 * sampled + 2 * step * (1 - step) * trials.kept + step**2 * trials.left
        excess = 0.0 if step in (0, 1) else float(np.clip((risk - variance) / (step**2 * distance), 0, 1))
        return step, excess, nearer

    def _levels(self) -> list[int]:
        """From the widest to the narrowest."""
        levels = self.field.smoother.levels
        most = next(most for size, _, most in _EFFORT if self.question.samples.size <= size)
        if len(levels) > most:  # the widest serve mainly as a base for the others
            levels = levels[min(2, len(levels) - most) :]
        return [levels[place] for place in np.linspace(0, len(levels) - 1, min(most, len(levels))).round().astype(int)]

    def _noise(self, offer: Offer, values: np.ndarray) -> np.ndarray:
        return self.field.noise(offer.chances, self.question.gamma * values)

    def _draws(self, variances: np.ndarray) -> np.ndarray:
        """(rows, probes) Errors whose squares add up to the `variances`."""
        return np.sqrt(variances / self.probes)[:, None] * self.field.signs(self.probes, self.rng)

    def _products(self, inverse: Inverse, block: np.ndarray) -> np.ndarray:
        """The inner products of the changes in the values that these changes of the equations make."""
        changes = inverse.solve(as_block(block), rtol=_LOOSE / self.probes)
        changes *= self._counted
        return changes.T @ changes

    @property
    def _counted(self) -> np.ndarray:
        """(n, 1) The states whose values are judged: the sampled chain has none to speak of for the others."""
        return (self.question.samples.visits > 0)[:, None]


def _weigh(answers: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """A weight for each bandwidth, widest first, from the inner products of their answers and of each draw's errors."""

    def apart(products: np.ndarray) -> np.ndarray:
        squares = np.diagonal(products, axis1=-2, axis2=-1)
        return squares[..., None] + squares[..., None, :] - 2 * products

    by_chance = apart(draws).mean(axis=0) + apart(draws).std(axis=0)
    risks = draws.mean(axis=0).diagonal() + np.triu(apart(answers) - by_chance).max(axis=1).clip(0) + 1e-300
    weights = (risks.min() / risks) ** constants.SHARPNESS
    weights[weights < 0.01] = 0
    return weights / weights.sum()


def _strength(step: float, totals: np.ndarray, noise: np.ndarray) -> float:
    """The pseudo-samples a row that replace this share of what the most would of the rows' `noise`."""
    some = slice(None, None, len(totals) // 20_000 | 1)

    def replaced(strength: float) -> float:
        return noise[some] @ (strength / (totals[some] + strength))

    wanted, least = step * replaced(constants.STRONGEST), 1e-9
    return least if wanted <= replaced(least) else brentq(lambda x: replaced(x) - wanted, least, constants.STRONGEST)


def _mixtures(values: np.ndarray) -> np.ndarray:
    spread = values.std(axis=0)
    scales = 1 / np.where(spread > 1e-9 * abs(values).max(axis=0), spread, np.inf)
    return scales[:, None] * np.random.default_rng(0).standard_normal((len(spread), _MOST_COLUMNS))
