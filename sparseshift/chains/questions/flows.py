"""Questions about where a chain goes, xᵀ = bᵀG: the chain to fit for them, and their errors.

Such an answer gives the value of every reward at once, so its chain is fitted to the values of arbitrary rewards.
An error Z in the transitions sends the flow Zᵀx astray, and to first order the answer errs by γGᵀZᵀx.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import scipy.sparse as sp

from sparseshift.chains import constants
from sparseshift.chains.anchor import Anchor, find_anchor
from sparseshift.chains.episodes import LARGEST, _widening
from sparseshift.chains.error_bars import squared_rows
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model
from sparseshift.chains.question import Question
from sparseshift.chains.questions.asking import fitted, paying
from sparseshift.chains.shifting import ChainShift
from sparseshift.chains.system import MarkovSystem
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.progress import stage
from sparseshift.shifts.options import Options
from sparseshift.shifts.problem import Fit

PROBE_RTOL, _STAND_IN_RTOL = 1e-3, 1e-4
_STAND_INS = ((20_000, 4), (np.inf, 1))  # columns of rewards, by the number of states
# The probes, and how many are solved at once. p of them give a standard error to within about 1 / √(2p).
_PROBES = ((200, 1024, 64), (2_000, 256, 64), (300_000, 64, 8), (np.inf, 16, 4))


def fit_for_flows(model: Model, options: Options, start: np.ndarray | None, opened: FittedChain | None = None) -> Fit:
    if options.shift == "none":
        return fitted(model, options, solved=False)
    model = replace(model, question=replace(model.question, starts=start))
    model = paying(model, arbitrary_rewards(model.question))
    return fitted(model, replace(options, rtol=_STAND_IN_RTOL), opened)


def anchor_of(fit: Fit, question: Question) -> Anchor:
    """Error bars are taken about the anchor, with or without a shift."""
    if isinstance(fit, ChainShift):
        return fit.start.anchor
    fit.problem.system.require_noise()
    return find_anchor(replace(question, rewards=1.0 * ~question.stops[:, None]), None)


def inverse_of(fit: Fit, question: Question, chain: FittedChain) -> Inverse:
    """The fit's own inverse, if that is the one of this chain's equations."""
    if chain is question.observed and cast(MarkovSystem, fit.problem.system).question.samples is question.samples:
        return fit.problem.inverse
    return fit.problem.inverse.nearby(question.operator(chain))


def stepped(question: Question, chain: FittedChain, x: np.ndarray) -> np.ndarray:
    """(n,) Where the weights `x` are after one step: Pᵀx, without transposing P."""
    matrix, scale = question.moves(chain)
    after = matrix.T @ (scale * x)
    for chance, law, parts in chain.jumps:
        after += law * parts.sums(question.mix(chance, chain) * x)
    return after


def flow_variances(
    fit: Fit, question: Question, anchor: Anchor, flows: list[np.ndarray], respond: Callable[..., np.ndarray]
) -> np.ndarray:
    """(n,) The variance of an answer that errs by ``respond(Zᵀx, ...)``, with one block for each x of the `flows`."""
    samples = question.samples
    probes, width = next((count, width) for most, count, width in _PROBES if samples.size <= most)
    shares = question.row_shares(anchor.chain)
    weights = (
        samples.inverse_totals
        * ~samples.known
        * samples.of_rows(1 - anchor.opening)
        * (1 if shares is None else shares)
    )
    variances = np.zeros(samples.size)
    with stage("error bars", probes // width) as advance:
        for task in range(probes // width):
            bits = fit.problem.generator(3, task).integers(
                2**64, size=samples.counts.nnz + len(weights), dtype=np.uint64
            )
            blocks = [np.zeros((samples.size, width)) for _ in flows]
            for x, block in zip(flows, blocks, strict=True):
                _add_strays(
                    *kernel_arrays(samples.counts),
                    samples.ends,
                    samples.totals,
                    weights * samples.of_rows(x),
                    bits,
                    block,
                )
            variances += squared_rows(respond(*blocks))
            advance(1)
    return variances / (probes - 2)  # as for Student's t, since the estimate is noisy itself


def episode_variances(
    model: Model, anchor: Anchor, flows: list[np.ndarray], respond: Callable[..., np.ndarray], own_starts: bool = False
) -> np.ndarray | float:
    """(n,) The same from what each group of episodes sent astray, which holds where the states hide something too."""
    sums, samples = None if model.log is None else model.log.episodes, model.question.samples
    if sums is None or sums.groups <= 2 or samples.size > LARGEST or model.log is None:
        return 0.0
    shares, totals = model.question.row_shares(anchor.chain), np.bincount(sums.row, sums.weight, sums.height)
    per_sample = samples.inverse_totals * ~samples.known * (1 if shares is None else shares)
    moved, blocks = sums.column >= 0, []
    for x in flows:
        weights = model.widened((per_sample * samples.of_rows(x)).reshape(samples.size, -1)).ravel()
        sent = sums.weight * weights[sums.row]
        arrived = sp.csr_array((sent[moved], (sums.column[moved], sums.group[moved])), (len(model.states), sums.groups))
        due = sp.csr_array((sent / totals[sums.row], (sums.row, sums.group)), (sums.height, sums.groups))
        blocks.append(model.question.gamma * model.narrowed((arrived - model.log.counts.T @ due).toarray()))
    if own_starts:
        began = model.narrowed(sums.starts.T.toarray()) / sums.sizes.sum()
        blocks[0] += began - np.outer(began.sum(axis=1), began.sum(axis=0))
    return squared_rows(respond(*blocks)) * _widening(sums.groups - 1) * sums.groups / (sums.groups - 1)


def unseen_variances(question: Question, anchor: Anchor, x: np.ndarray) -> np.ndarray:
    """(n,) What the samples cannot show of each state's own flow: a way in, and how long it holds on to a visit."""
    samples = question.samples
    per_sample = x / np.maximum(samples.visits, 1)
    matrix, scale = question.links
    near = matrix @ per_sample * scale + per_sample  # a way in would come from a neighbour, or else from anywhere
    way_in = np.where(near > 0, near, unnamed_error(question, x))
    held = x * (anchor.opening > 0)  # what a false trap holds could as well be anywhere else
    return (constants.UNSEEN * way_in**2 + held**2 + held.mean() ** 2) * ~samples.terminal


def unnamed_error(question: Question, x: np.ndarray) -> float:
    """The flow of an average sample, which is what a state with no sampled way in may have missed."""
    return float(x.sum() / max(question.samples.visits.sum(), 1))


def arbitrary_rewards(question: Question) -> np.ndarray:
    """(n, k) As good as random, but made from the counts, so that the order of the states does not matter."""
    samples, (matrix, scale) = question.samples, question.links
    width = next(count for most, count in _STAND_INS if samples.size <= most)
    marks = np.log1p(samples.arrivals(np.sqrt(samples.inverse_totals))) + np.sqrt(2) * np.log1p(samples.visits)
    for weight in (np.pi, np.e):
        marks = marks + weight * scale * (matrix @ np.sin(marks))
    return np.sin(np.outer(marks, 1e3 * np.sqrt([2, 3, 5, 7][:width]))) * ~question.stops[:, None]


@kernel
def _add_strays(
    pointers: np.ndarray, columns: np.ndarray, counts: np.ndarray, ends: np.ndarray, totals: np.ndarray,
    weights: np.ndarray, bits: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Each count errs by ± its root, one bit a column of `out`, and its row's outcomes share the opposite."""
    width, one = out.shape[1], np.uint64(1)
    surplus = np.empty(width)
    for row in range(len(weights)):
        if weights[row] == 0:
            continue
        unbiased = totals[row] / max(totals[row] - 1, 1.0) if totals[row] > 1 else totals[row]
        weight = weights[row] * np.sqrt(unbiased)
        size, signs = weight * np.sqrt(ends[row]), bits[len(counts) + row]
        for lane in range(width):
            surplus[lane] = size * (1.0 - 2.0 * (signs >> np.uint64(lane) & one))
        for k in range(pointers[row], pointers[row + 1]):
            size, signs = weight * np.sqrt(counts[k]), bits[k]
            for lane in range(width):
                error = size * (1.0 - 2.0 * (signs >> np.uint64(lane) & one))
                out[columns[k], lane] += error
                surplus[lane] += error
        for k in range(pointers[row], pointers[row + 1]):
            share = counts[k] / totals[row]
            for lane in range(width):
                out[columns[k], lane] -= share * surplus[lane]
