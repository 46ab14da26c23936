"""How much of each loan to take, by Stein's estimate of the squared error of the values.

Let G be the anchor's inverse, and e the errors of its equations, of variance D. To first order a loan moves the values
by d = G(share × gap), and removes the variance E⟨Ge, G(share × the part of that gap which e explains)⟩. The means are
taken over *probes*: e = √D z for the columns z of the identity, which is exact, or for a few of random signs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.noise import return_covariances, typical_rows
from sparseshift.chains.priors import Evidence, Loan
from sparseshift.chains.samples import Samples
from sparseshift.shifts.adaptive.probes import count_modes
from sparseshift.shifts.adaptive.stein import Risk

EXACT_SIZE = 128
# A larger chain has more modes of noise for a trace to average over. With two loans, these fill the solver's lanes.
_PROBES = ((2_000, 29), (20_000, 13), (200_000, 5), (np.inf, 2))

Solve = Callable[[np.ndarray, bool], np.ndarray]
"""Applies G, or its transpose, to a block. Two digits are enough."""


class Steps(NamedTuple):
    sizes: np.ndarray  # (loans,): from 0 to 1
    move: np.ndarray  # (n, k): what they change the evidence's values by, to first order
    probes: int  # 0 if the traces are exact


def choose_steps(evidence: Evidence, loans: Sequence[Loan], solve: Solve, asked: int | None, seed: int) -> Steps:
    question, chain, samples = evidence.question, evidence.anchor.chain, evidence.samples
    partition, width = samples.partition, evidence.values.shape[1]
    shares = question.row_shares(chain)
    row_noise = _row_noise(evidence) if shares is None else _row_noise(evidence) * shares
    deviations = np.sqrt(question.mix(row_noise, chain))[:, None]
    weights = _loss_weights(samples)
    probes = _probes(evidence, deviations, solve, asked, seed)
    signs, count = probes.block, probes.block.shape[1]

    pushes = [question.mix(loan.share[:, None] * evidence.gap(loan), chain) for loan in loans]
    solved = solve(np.hstack([deviations * signs, *pushes]), False)
    counted = solved * weights
    adjoints = solve(counted, True)
    responses, moves = np.ascontiguousarray(solved[:, :count]), solved[:, count:].reshape(-1, len(loans), width)
    products = partition.sum(solved.T @ counted)

    # Each row's part of its state's error, and what is left of it after the step that the row leads to.
    signs /= np.where(deviations > 0, deviations, np.inf)
    errors, ahead = row_noise[:, None] * samples.of_rows(signs), chain.expected(responses)
    removed = np.empty(len(loans))
    for k, loan in enumerate(loans):
        explained = errors - loan.inherited(errors) + question.gamma * (ahead - loan.expected(responses, ahead))
        explained *= loan.share[:, None]
        removed[k] = np.einsum("ij,ij->", adjoints[:, :count], question.mix(explained, chain))
    gains = partition.sum(removed)
    if not evidence.episodic:
        gains *= _trust(evidence, probes.modes(products[:count, :count]), responses)
        feedback = _feedback(evidence, responses, signs)
        gains -= partition.sum(np.einsum("ilk,ik->l", adjoints[:, count:].reshape(moves.shape), feedback))

    gram = np.einsum("lkmk->lm", products[count:, count:].reshape(len(loans), width, len(loans), width))
    sizes = Risk(np.ascontiguousarray(gram), gains).best_shares()
    move = np.einsum("ilk,l->ik", moves, sizes)
    restraint = _restraint(evidence, move, responses)
    return Steps(restraint * sizes, restraint * move, count - probes.exact)


def _loss_weights(samples: Samples) -> np.ndarray:
    """(n, 1) Half of the error counts all visited states alike, and half weighs them by their visits."""
    visited = samples.visits > 0
    states, visits = samples.partition.sum(np.array([visited.sum(), samples.visits.sum()]))
    return ((visited + states / visits * samples.visits) / 2)[:, None]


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


def _probes(evidence: Evidence, deviations: np.ndarray, solve: Solve, asked: int | None, seed: int) -> "_Probes":
    samples, partition = evidence.samples, evidence.samples.partition
    if partition.total <= (asked or EXACT_SIZE):
        return _Probes(np.eye(partition.owned, partition.total, partition.first), partition.total)
    count = max(asked or next(count for most, count in _PROBES if partition.total <= most), 2)
    signs = partition.signs(count, seed)
    signs /= np.sqrt(count)
    if count == 2:
        return _Probes(signs, 0)
    # The errors that move the values' mean can outweigh all others, so they get a probe that is not random.
    slowest = deviations * solve((samples.visits > 0)[:, None] * 1.0, True)
    slowest /= np.sqrt(partition.sum(np.vdot(slowest, slowest))) or 1
    signs -= slowest * partition.sum(slowest.T @ signs)
    return _Probes(np.hstack([slowest, signs]), 1)


class _Probes(NamedTuple):
    """A `block` z with E[zzᵀ] = I. Its first `exact` columns are orthonormal, and the others random."""

    block: np.ndarray
    exact: int

    def modes(self, products: np.ndarray) -> float:
        """Over how many independent directions the variance is spread, from the responses' inner products."""
        if not (variance := np.trace(products)) > 0:
            return 1.0
        blocks = (products[: self.exact, : self.exact], True), (products[self.exact :, self.exact :], False)
        return 1 / sum(
            (np.trace(part) / variance) ** 2 / count_modes(part, exact) for part, exact in blocks if part.size
        )


def _trust(evidence: Evidence, modes: float, responses: np.ndarray) -> float:
    """How much to believe in the noise that a loan seems to remove.

    Noise in many independent modes is believed in full. In few it cannot be told from bias, and a full step could cost
    a quarter more than none. It is then believed as far as the differences between the values look like noise.
    """
    total, visited = evidence.samples.partition.sum, (evidence.samples.visits > 0) * 1.0
    noise, variation = (
        total(np.einsum("i,ij,ij->", visited, x, x)) - np.square(total(visited @ x)).sum() / total(visited.sum())
        for x in (responses, evidence.values)
    )
    few = constants.TRUST + constants.ROUGH * max(noise, 0) / (max(noise, 0) + max(variation, 0) + 1e-300)
    return (modes + constants.MODES * few) / (modes + constants.MODES)


def _feedback(evidence: Evidence, responses: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """(n, k) The mean error of each equation, E[ZGZ]v: a row's noise comes back to it along the chain's cycles.

    ``responses @ whitened.T`` stands for G.
    """
    question, samples = evidence.question, evidence.samples
    shares = question.row_shares(evidence.anchor.chain)
    weights = samples.inverse_totals * np.square(samples.of_rows(1 - evidence.anchor.opening))
    weights, whitened = weights if shares is None else weights * shares**2, samples.of_rows(whitened)
    columns = [
        np.einsum("ij,ij->i", return_covariances(question, responses, unit * x[:, None], (False, True)), whitened)
        / unit
        for x, unit in zip(evidence.values.T, evidence.unit, strict=True)
    ]
    return samples.of_states(weights[:, None] * np.column_stack(columns))


def _restraint(evidence: Evidence, move: np.ndarray, responses: np.ndarray) -> float:
    """The factor, at most 1, that keeps well-measured values within their own noise.

    The states with about as many samples are judged together, since a few probes say little of one alone.
    """
    samples, starts, total = evidence.samples, evidence.question.starts, evidence.samples.partition.sum
    octaves = np.clip(np.frexp(samples.visits)[1], 0, 63)
    figures = None, *(np.einsum("ij,ij->i", x, x) for x in (move, responses))
    states, moved, noise = total(np.stack([np.bincount(octaves, each, 64)[1:] for each in figures]))
    usual = noise.sum() / max(states.sum(), 1) * states + 1e-300
    # The second term is what loose solves leave.
    allowed = noise * (1 + (constants.GUARD**2 - 1) * np.minimum(noise / usual, 1)) + 1e-6 * usual
    excess = (moved / allowed).max()
    if starts is not None:
        moved, noise = (np.square(total(starts @ x)).sum() for x in (move, responses))
        excess = max(excess, moved / (noise + 1e-6 * usual.sum() / max(states.sum(), 1) * total(starts.sum()) ** 2))
    return 1 / np.sqrt(max(excess, 1.0))
