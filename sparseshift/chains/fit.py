"""The default shift: from the anchor, one step toward each prior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.anchor import Anchor, find_anchor
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.noise import return_variances
from sparseshift.chains.priors import PRIORS, Evidence, Prior
from sparseshift.chains.question import Question
from sparseshift.chains.risk import choose_steps
from sparseshift.linalg.operators import as_block, column_dots
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.progress import stage
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import solve_columns

_ANCHOR_RTOL = 1e-4
_MOST_COLUMNS = 4  # more are fitted through so many random mixtures


@dataclass(frozen=True, eq=False)
class Anchored:
    """A question's anchor, with its inverse and its values, (n, k), to about four digits."""

    question: Question
    anchor: Anchor
    inverse: Inverse
    values: np.ndarray

    def noise(self) -> np.ndarray:
        """(rows, k) The variance of each row's mean return in the anchor. An opening is as doubtful as a sample."""
        question, samples, opening = self.question, self.question.samples, self.anchor.opening
        variances = return_variances(question, self.anchor, self.values)
        if samples.partition.any(opening):
            middle = samples.partition.sum(self.values.sum(axis=0)) / samples.partition.total
            ahead = self.anchor.chain.expected
            mean, square = (ahead((self.values - middle) ** p - (-middle) ** p) + (-middle) ** p for p in (1, 2))
            whole = question.gamma**2 * np.maximum(square - mean**2, 0)
            variances = np.where(samples.of_rows(opening > 0)[:, None], np.maximum(variances, whole), variances)
            variances *= samples.of_rows(np.square(1 - opening))[:, None]
        variances *= (np.minimum(samples.inverse_totals, 1) * ~samples.of_rows(question.stops))[:, None]
        return variances


@dataclass(frozen=True, eq=False)
class ChainFit:
    """The shifted chain.

    Attributes
    ----------
    guess : (n, k) ndarray
        Near its values, for a solver to start from.
    steps : dict
        How much was taken of each loan, from 0 to 1.
    probes : int
        The random probes behind the steps; 0 if there were none.
    """

    chain: FittedChain
    guess: np.ndarray
    steps: dict[str, float] = field(default_factory=dict)
    probes: int = 0


def anchored(question: Question, inverse: Inverse, plugin: np.ndarray) -> Anchored:
    """From the `inverse` of the observed chain's equations and their solution."""
    anchor = find_anchor(question, plugin)
    if anchor.chain is question.observed:
        return Anchored(question, anchor, inverse, plugin)
    inverse = inverse.nearby(question.operator(anchor.chain))
    misfit = inverse.operator.residual(as_block(question.right_hand_side(anchor.chain)), plugin)
    return Anchored(question, anchor, inverse, plugin + inverse.solve(misfit, rtol=_ANCHOR_RTOL))


def fit_chain(
    start: Anchored,
    options: Options,
    seed: Callable[[], int],
    priors: Sequence[Prior] = PRIORS,
    steps: dict[str, float] | None = None,
) -> ChainFit:
    """Lend to the anchor what suits its question, or take the `steps` of an earlier fit.

    The `seed` is drawn only if there are random probes.
    """
    chain, guess = start.anchor.chain, start.values
    if (evidence := _evidence(start)) is None:
        return ChainFit(chain, guess)
    partition = start.question.samples.partition
    loans = [loan for prior in priors for loan in prior(evidence) if partition.any(loan.share)]
    if not loans:
        return ChainFit(chain, guess)

    def solve(block: np.ndarray, rtol: float, transpose: bool) -> np.ndarray:
        return solve_columns(start.inverse, block, rtol, options.executor, transpose)[0]

    probes = 0
    if steps is None:
        with stage("adaptive shift"):
            sizes, move, probes = choose_steps(evidence, loans, solve, options.samples, seed)
        steps = {loan.name: size for loan, size in zip(loans, sizes.tolist(), strict=True)}
        if move.shape == guess.shape:
            guess = guess + move * evidence.unit
    for loan in loans:
        if steps.get(loan.name):
            chain = loan.lend(chain, steps[loan.name] * loan.share)
    return ChainFit(chain, guess, steps, probes)


def _evidence(start: Anchored) -> Evidence | None:
    """``None`` if the values have no noise beyond rounding."""
    question, partition = start.question, start.question.samples.partition
    if (width := start.values.shape[1]) > _MOST_COLUMNS:
        mean = partition.sum(start.values.sum(axis=0)) / partition.total
        spread = np.sqrt(partition.sum(np.square(start.values - mean).sum(axis=0)))
        weights = 1 / np.where(spread > 1e-9 * abs(mean), spread, np.inf)
        mixtures = weights[:, None] * np.random.default_rng(0).standard_normal((width, _MOST_COLUMNS))
        rewards = question.right_hand_side(question.observed) @ mixtures
        start = replace(start, question=replace(question, rewards=rewards), values=start.values @ mixtures)
    noise = start.noise()
    totals, sizes = partition.sum(np.array([noise.sum(axis=0), column_dots(start.values, start.values)]))
    if not (noisy := totals > 1e-22 * sizes).any():
        return None
    unit = np.sqrt(np.where(noisy, totals, np.inf))
    noise /= unit**2
    unit[~noisy] = 1
    return Evidence(question, start.anchor, start.values * (noisy / unit), unit, noise, _is_episodic(question))


def _is_episodic(question: Question) -> bool:
    """Whole episodes leave each state that they enter, and end within the horizon. Other logs do not."""
    samples, total = question.samples, question.samples.partition.sum
    if question.shares is not None or not samples.partition.any((samples.ends > 0) | samples.known):
        return False
    arrivals, left = samples.arrivals(np.ones(samples.size)), (samples.totals > 0) & ~samples.known
    steps, endings = total(samples.totals @ left), total(samples.ends @ left + arrivals @ samples.known)
    surplus, noise = total(np.maximum(arrivals - samples.totals, 0) @ left), total(np.sqrt(samples.totals).sum())
    return bool(endings > (1 - question.gamma) * steps and surplus < constants.BALANCE * noise)
