"""How much of each loan to take, by Stein's estimate of the squared error of the values.

Let G be the anchor's inverse, and e the errors of its equations, of variance D. To first order a loan moves the values
by d = G(share × gap), and removes the variance E⟨Ge, G(share × the part of that gap which e explains)⟩. The means are
taken over *probes*: e = √D z for the columns z of the identity, which is exact, or for a few of random signs.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.noise import return_covariances, typical_rows
from sparseshift.chains.priors import Evidence, Loan
from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import column_dots, side_by_side
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows
from sparseshift.shifts.adaptive.probes import count_modes
from sparseshift.shifts.adaptive.stein import Risk

EXACT_SIZE = 128
# A larger chain has more modes of noise for a trace to average over. With two loans, these fill the solver's lanes.
_PROBES = ((2_000, 29), (20_000, 13), (200_000, 5), (np.inf, 2))
_MANY_MODES = 100  # past this, one probe gives a trace to within about a seventh
_LOOSE, _ROUGH = 1e-2, 5e-2  # relative residuals: for a solve, and for one that only enters such a trace

Seed = Callable[[], int]
Solve = Callable[[np.ndarray, float, bool], np.ndarray]
"""Applies G, or its transpose, to a block, to a relative residual."""


class Steps(NamedTuple):
    sizes: np.ndarray  # (loans,): from 0 to 1
    move: np.ndarray  # (n, k): what they change the evidence's values by, to first order
    probes: int  # 0 if the traces are exact


def choose_steps(evidence: Evidence, loans: Sequence[Loan], solve: Solve, asked: int | None, seed: Seed) -> Steps:
    question, chain, samples = evidence.question, evidence.anchor.chain, evidence.samples
    total, width, weights = samples.partition.sum, evidence.values.shape[1], _loss_weights(samples)
    shares = question.row_shares(chain)
    row_noise = _row_noise(evidence) if shares is None else _row_noise(evidence) * shares
    deviations = np.sqrt(question.mix(row_noise, chain))[:, None]
    probes = _probes(evidence, deviations, solve, asked, seed)
    count, random = probes.block.shape[1], probes.block.shape[1] - probes.exact

    # The responses to the probes, and then the move of each loan.
    pushes = (question.mix(loan.share[:, None] * evidence.gap(loan), chain) for loan in loans)
    solved = solve(side_by_side([deviations * probes.block, *pushes]), _LOOSE, False)
    products = total(_inner_products(solved, weights, solved))
    modes = probes.modes(products[:count, :count])

    used = 1 if count == 2 and modes > _MANY_MODES else count
    whitened = probes.block[:, :used] / np.where(deviations > 0, deviations, np.inf)
    sources = _sources(evidence, loans, np.ascontiguousarray(solved[:, :used]), whitened, row_noise)
    del probes, whitened, deviations, row_noise  # the next solve is the peak of the call's memory
    # With many probes the transpose takes fewer columns. With two it would only add a set-up, and converge worse.
    if count == 2:
        overlaps = _inner_products(solved, weights, solve(sources, _ROUGH if used == 1 else _LOOSE, False))
    else:
        overlaps = solve(solved * weights, _LOOSE, True).T @ sources
    overlaps = total(overlaps) * (count / used)
    gains = overlaps[:used, : len(loans) * used].reshape(used, len(loans), used).trace(axis1=0, axis2=2)
    if not evidence.episodic:
        trust = _trust(evidence, modes, _variation(samples, solved)[:count].sum())
        biases = overlaps[count:, -width:].reshape(len(loans), width, width).trace(axis1=1, axis2=2)
        gains = trust * gains - max(trust, 1) * biases

    gram = products[count:, count:].reshape(len(loans), width, len(loans), width).trace(axis1=1, axis2=3)
    sizes = Risk(np.ascontiguousarray(gram), gains).best_shares()
    return Steps(*_restrained(evidence, sizes, solved, count), random)


def _sources(
    evidence: Evidence, loans: Sequence[Loan], responses: np.ndarray, whitened: np.ndarray, row_noise: np.ndarray
) -> np.ndarray:
    """Side by side: the part of each loan's push that each probe explains, and then the `_feedback`, if it counts."""
    question, chain = evidence.question, evidence.anchor.chain
    # Each row's part of its state's error, and what is left of it after the step that the row leads to.
    errors, ahead = row_noise[:, None] * evidence.samples.of_rows(whitened), chain.expected(responses)
    sources = []
    for loan in loans:
        explained = errors - loan.inherited(errors)
        explained += question.gamma * (ahead - loan.expected(responses, ahead))
        explained *= loan.share[:, None]
        sources.append(question.mix(explained, chain))
    return side_by_side(sources if evidence.episodic else [*sources, _feedback(evidence, responses, whitened)])


def _loss_weights(samples: Samples) -> np.ndarray:
    """(n, 1) Half of the error counts all visited states alike, and half weighs them by their visits."""
    visited = samples.visits > 0
    states, visits = samples.partition.sum(np.array([np.count_nonzero(visited), samples.visits.sum()]))
    return ((visited + states / visits * samples.visits) / 2)[:, None]


def _inner_products(x: np.ndarray, weights: np.ndarray, y: np.ndarray) -> np.ndarray:
    """``(weights * x).T @ y``, in pieces that stay in cache."""
    first, *others = over_rows(lambda a, b: (weights[a:b] * x[a:b]).T @ y[a:b], len(x), x.size)
    return sum(others, first)


def _row_noise(evidence: Evidence) -> np.ndarray:
    """(rows,) The variance of each row's mean return, summed over the columns, as if it had one sample more.

    Few samples also shape G, mostly so as to magnify their own noise, so that sample counts as showing none. In whole
    episodes that cannot happen to the slow modes, and it counts as one of the outcomes that the row has yet to show.
    """
    samples, noise = evidence.samples, evidence.noise.sum(axis=1)
    if not evidence.episodic:
        return np.where(samples.totals > 1, noise, noise / 2)
    typical = typical_rows(samples, evidence.anchor)(noise * samples.totals)
    return noise + evidence.free * typical * np.square(np.minimum(samples.inverse_totals, 1))


def _probes(evidence: Evidence, deviations: np.ndarray, solve: Solve, asked: int | None, seed: Seed) -> "_Probes":
    samples, partition = evidence.samples, evidence.samples.partition
    if partition.total <= (asked or EXACT_SIZE):
        return _Probes(np.eye(partition.owned, partition.total, partition.first), partition.total)
    count = max(asked or next(count for most, count in _PROBES if partition.total <= most), 2)
    signs = partition.signs(count, seed())
    signs /= np.sqrt(count)
    if count == 2:
        return _Probes(signs, 0)
    # The errors that move the values' mean can outweigh all others, so they get a probe that is not random.
    slowest = deviations * solve((samples.visits > 0)[:, None] * 1.0, _LOOSE, True)
    slowest /= np.sqrt(partition.sum(np.vdot(slowest, slowest))) or 1
    signs -= slowest * partition.sum(slowest.T @ signs)
    return _Probes(np.hstack([slowest, signs]), 1)


class _Probes(NamedTuple):
    """A `block` z with E[zzᵀ] = I. Its first `exact` columns are orthonormal, and the others random."""

    block: np.ndarray
    exact: int

    def modes(self, products: np.ndarray) -> float:
        """Over how many independent directions the variance is spread, from the responses' inner products."""
        if not (variance := products.trace()) > 0:
            return 1.0
        blocks = (products[: self.exact, : self.exact], True), (products[self.exact :, self.exact :], False)
        return 1 / sum((part.trace() / variance) ** 2 / count_modes(part, exact) for part, exact in blocks if part.size)


def _trust(evidence: Evidence, modes: float, noise: float) -> float:
    """How much to believe in the noise that a loan seems to remove. `noise` is the responses' `_variation`.

    Noise in many independent modes is believed in full. In few it cannot be told from bias, and a full step could cost
    a quarter more than none. It is then believed as far as the differences between the values look like noise.
    """
    variation = _variation(evidence.samples, evidence.values).sum()
    few = constants.TRUST + constants.ROUGH * max(noise, 0) / (max(noise, 0) + max(variation, 0) + 1e-300)
    return (modes + constants.MODES * few) / (modes + constants.MODES)


def _variation(samples: Samples, x: np.ndarray) -> np.ndarray:
    """(k,) Each column's sum of squares about its mean, over the visited states."""
    total, x = samples.partition.sum, x if samples.visits.all() else x[samples.visits > 0]
    return total(column_dots(x, x)) - np.square(total(np.ones(len(x)) @ x)) / total(len(x))


def _feedback(evidence: Evidence, responses: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """(n, k) The mean error of each equation, E[ZGZ]v: a row's noise comes back to it along the chain's cycles.

    ``responses @ whitened.T`` stands for G.
    """
    question, samples = evidence.question, evidence.samples
    shares = question.row_shares(evidence.anchor.chain)
    weights = samples.inverse_totals * np.square(samples.of_rows(1 - evidence.anchor.opening))
    weights, whitened = weights if shares is None else weights * shares**2, samples.of_rows(whitened)
    columns = [
        np.einsum("ij,ij->i", return_covariances(question, responses, unit * x[:, None], (False, True)), whitened)[
            :, None
        ]
        / unit
        for x, unit in zip(evidence.values.T, evidence.unit, strict=True)
    ]
    return samples.of_states(weights[:, None] * side_by_side(columns))


def _restrained(evidence: Evidence, sizes: np.ndarray, solved: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps and their move, cut by one factor so that well-measured values stay within their own noise.

    The states with about as many samples are judged together, since a few probes say little of one alone.
    """
    samples, starts, total = evidence.samples, evidence.question.starts, evidence.samples.partition.sum
    move = np.empty(evidence.values.shape)
    first, *others = over_rows(_move_and_tally, len(move), solved.size, samples.visits, solved, count, sizes, move)
    states, moved, noise = total(sum(others, first))[:, 1:]
    usual = noise.sum() / max(states.sum(), 1) * states + 1e-300
    # The second term is what loose solves leave.
    allowed = noise * (1 + (constants.GUARD**2 - 1) * np.minimum(noise / usual, 1)) + 1e-6 * usual
    excess = (moved / allowed).max()
    if starts is not None:
        moved, noise = (np.square(total(starts @ x)).sum() for x in (move, solved[:, :count]))
        excess = max(excess, moved / (noise + 1e-6 * usual.sum() / max(states.sum(), 1) * total(starts.sum()) ** 2))
    restraint = 1 / math.sqrt(max(excess, 1.0))
    move *= restraint
    return restraint * sizes, move


@kernel
def _move_and_tally(
    start: int, stop: int, visits: np.ndarray, solved: np.ndarray, count: int, sizes: np.ndarray, move: np.ndarray
) -> np.ndarray:
    """Fill in the `move`. For each octave of visits, return its states, their squared move and their squared noise."""
    tallies, width = np.zeros((3, 64)), move.shape[1]
    for state in range(start, stop):
        moved = noise = 0.0
        for probe in range(count):
            noise += solved[state, probe] ** 2
        for column in range(width):
            step = 0.0
            for loan in range(len(sizes)):
                step += sizes[loan] * solved[state, count + loan * width + column]
            move[state, column], moved = step, moved + step**2
        octave = min(max(math.frexp(visits[state])[1], 0), 63)
        tallies[0, octave] += 1
        tallies[1, octave] += moved
        tallies[2, octave] += noise
    return tallies
