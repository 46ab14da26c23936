"""A log's samples together with those that its rows borrow, for a caller that has no policy yet."""

from dataclasses import replace

import numpy as np

from sparseshift.chains.arguments import proportions
from sparseshift.chains.fit import anchored
from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.prior import Borrowing, Solved, borrow_moves
from sparseshift.chains.question import Question
from sparseshift.chains.samples import Samples
from sparseshift.counts import LoggedRewards
from sparseshift.linalg.operators import as_block, scale_rows
from sparseshift.linalg.solvers import Inverse, Solver

_MOST_GAMMA = 0.999  # the logger need not reach an ending


def with_neighbours(
    samples: Samples, gamma: float, rewards: np.ndarray | None, solver: str | Solver = "auto", seed: int = 0
) -> Samples:
    """The samples that each row is worth once it has borrowed; the same ones if positions are missing or of no use.

    The bandwidth suits the values of a first greedy policy, under the given `rewards`, (rows,), or else the
    logged ones. A row with no sample gets some only if its neighbours have logged its action.
    """
    policy = proportions(samples.totals.reshape(samples.size, -1)).ravel()
    gamma = min(gamma, _MOST_GAMMA)
    found = _borrow(samples, gamma, policy, rewards, solver, seed)
    if found is not None and samples.actions > 1:  # the logger's mixture can hide how the actions differ
        chain = found.solved.chain
        paid = chain.rewards if rewards is None else rewards
        worth = paid + gamma * chain.expected(found.solved.values)[:, 0]
        worth = np.where(found.field.free, worth, worth.min() - 1).reshape(samples.size, -1)
        greedy = np.eye(samples.actions)[worth.argmax(axis=1)].ravel()
        found = _borrow(samples, gamma, greedy, rewards, solver, seed)
    if found is None:
        return samples

    chain, shares, totals = found.solved.chain, found.shares, samples.totals
    around = found.field.smoother.support(found.weights)
    lent = np.minimum(totals * shares / np.maximum(1 - shares, 1e-9), np.maximum(around - totals, 0))
    worth = np.where(samples.unsampled, around * (around >= constants.INERTIA) * (shares > 0), totals + lent)
    counts = scale_rows(chain.counts, worth)
    counts.eliminate_zeros()
    ends = worth - counts @ np.ones(samples.size)
    ends *= ends > 1e-10 * worth
    if samples.logged is None or chain.rewards is None:
        return replace(samples, counts=counts, ends=ends)
    # Rewards are each row's own, so more samples of its moves must not make them look less noisy.
    scatter = samples.logged.scatter * np.square(worth * samples.inverse_totals)
    logged = LoggedRewards(chain.rewards.repeat(np.diff(counts.indptr)), chain.rewards, scatter)
    return replace(samples, counts=counts, ends=ends, logged=logged)


def _borrow(
    samples: Samples, gamma: float, policy: np.ndarray, rewards: np.ndarray | None, solver: str | Solver, seed: int
) -> Borrowing | None:
    if samples.lattice is None:
        return None
    given = None if rewards is None else as_block(samples.of_states(policy * rewards))
    question = Question(samples, gamma, policy, given)
    inverse = Inverse(question.operator(question.observed), solver)
    plugin = inverse.solve(as_block(question.right_hand_side(question.observed)), rtol=1e-6)
    start, observed = anchored(question, inverse, plugin), Solved(question.observed, inverse, plugin)
    return borrow_moves(question, samples.lattice, start.anchor, start.values, observed, seed)
