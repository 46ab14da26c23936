"""The default shift: from the anchor, one step toward each prior."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.anchor import Anchor, find_anchor
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.noise import return_variances
from sparseshift.chains.priors import PRIORS, Evidence, Loan, Prior
from sparseshift.chains.question import Question
from sparseshift.chains.risk import choose_steps
from sparseshift.linalg.operators import as_block, column_dots
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.progress import stage
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import solve_columns

_ANCHOR_RTOL = 1e-4
_MOVE_RTOL, _MOST_EXCESS, _MOST_CUTS = 1e-2, 1.2, 8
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
            middle = samples.partition.mean(self.values)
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
    inverse : Inverse or None
        That of its equations, if the fit has set it up.
    """

    chain: FittedChain
    guess: np.ndarray
    steps: dict[str, float] = field(default_factory=dict)
    probes: int = 0
    inverse: Inverse | None = None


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

    if steps is not None:
        return ChainFit(_lent(chain, loans, [steps.get(loan.name, 0.0) for loan in loans]), guess, steps)
    with stage("adaptive shift"):
        sizes, planned, probes = choose_steps(evidence, loans, solve, options.samples, seed)
        sizes, chain, inverse, move = _as_planned(start.inverse, evidence, loans, sizes, planned)
    steps = {loan.name: size for loan, size in zip(loans, sizes.tolist(), strict=True)}
    return ChainFit(chain, guess + move if move.shape == guess.shape else guess, steps, probes, inverse)


def _lent(chain: FittedChain, loans: Sequence[Loan], sizes: Iterable[float]) -> FittedChain:
    for loan, size in zip(loans, sizes, strict=True):
        if size:
            chain = loan.lend(chain, size * loan.share)
    return chain


def _as_planned(
    anchor: Inverse, evidence: Evidence, loans: Sequence[Loan], sizes: np.ndarray, planned: np.ndarray
) -> tuple[np.ndarray, FittedChain, Inverse, np.ndarray]:
    """The steps, cut until the values move no further than `planned`; their chain, its inverse, and the move.

    The plan is of first order. Pseudo-samples that lead away from the endings lengthen every episode, and then the
    values can move many times as far.
    """
    question, total = evidence.question, evidence.samples.partition.sum
    wanted = total(column_dots(planned, planned))
    for _ in range(_MOST_CUTS * bool(wanted.any())):
        chain = _lent(evidence.anchor.chain, loans, sizes)
        inverse = anchor.nearby(question.operator(chain))
        misfit = inverse.operator.residual(as_block(question.right_hand_side(chain)), evidence.values * evidence.unit)
        move = inverse.solve(misfit * (wanted > 0), rtol=_MOVE_RTOL)
        excess = np.sqrt(total(column_dots(move, move)) @ evidence.unit**-2 / wanted.sum())
        if excess <= _MOST_EXCESS:
            return sizes, chain, inverse, move
        sizes = sizes / excess
    return 0 * sizes, evidence.anchor.chain, anchor, 0 * planned


def _evidence(start: Anchored) -> Evidence | None:
    """``None`` if the values have no noise beyond rounding."""
    question, partition = start.question, start.question.samples.partition
    if (width := start.values.shape[1]) > _MOST_COLUMNS:
        mean = partition.mean(start.values)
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
    return Evidence(start.question, start.anchor, start.values * (noisy / unit), unit, noise, _is_episodic(question))


def _is_episodic(question: Question) -> bool:
    """Whole episodes leave each state that they enter, and end within the horizon. Other logs do not."""
    samples, total = question.samples, question.samples.partition.sum
    if question.shares is not None or not samples.partition.any((samples.ends > 0) | samples.known):
        return False
    arrivals, left = samples.arrivals(np.ones(samples.size)), (samples.totals > 0) & ~samples.known
    steps, endings = total(samples.totals @ left), total(samples.ends @ left + arrivals @ samples.known)
    surplus, noise = total(np.maximum(arrivals - samples.totals, 0) @ left), total(np.sqrt(samples.totals).sum())
    return bool(endings > (1 - question.gamma) * steps and surplus < constants.BALANCE * noise)
