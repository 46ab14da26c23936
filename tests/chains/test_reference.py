"""The default shift against a dense version of docs/adaptive.md, on small logs whose states are all linked."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.sparse.csgraph import connected_components

from sparseshift import estimate_values
from sparseshift.chains import constants as c


def rows_to_one(table):
    return table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)


def opened(C, plugin):
    """Step 1: the anchor, each state's opening, and whether some closed class was left closed."""
    n, N, P = len(C), C.sum(axis=1), rows_to_one(C)
    count, label = connected_components(C[:, :n], connection="strong")
    same, stay = label[:, None] == label, P.diagonal()
    closed = same @ (N - (C[:, :n] * same).sum(axis=1)) == 0
    size = same.sum(axis=1)
    run, sticky = same @ N / np.sqrt(size), stay[(stay > 0) & (stay < 1) & ~(closed & (2 * size <= n))]
    by_luck = np.array([(np.append(sticky, c.STICKY) ** m).sum() for m in run])
    opening = (count > 1) * closed * (by_luck > c.LUCK) / (1 + run)

    steps = P[:, :n] * ~np.eye(n, dtype=bool)
    middle = (steps * (plugin[:, None] + plugin)).sum() / (2 * steps.sum())
    apart = (plugin - middle) ** 2
    reach = (steps * (plugin[:, None] - plugin) ** 2).sum() / (steps * (apart[:, None] + apart)).sum()
    back = rows_to_one(np.c_[(C[:, :n].T > 0) & ~same, np.zeros(n)])
    jump = opening * min(reach, 1)
    returning = back.sum(axis=1) * (opening - jump)
    votes = np.minimum(N, c.POOLED) * (opening == 0)
    anchor = (1 - jump - returning)[:, None] * P + returning[:, None] * back + np.outer(jump, votes @ P / votes.sum())
    return anchor, opening, count > 1 and (closed & (opening == 0)).any()


def dense_default(C, r, gamma):
    """C is (n, n + 1), with the endings last. Returns the values and the chain, or None if the log is in parts."""
    n, N, P = len(C), C.sum(axis=1), rows_to_one(C)
    P0, opening, sealed = opened(C, np.linalg.solve(np.eye(n) - gamma * P[:, :n], r))
    if sealed or connected_components(C[:, :n])[0] > 1:
        return None
    G = np.linalg.inv(np.eye(n) - gamma * P0[:, :n])
    v = G @ r
    y = gamma * np.append(v, 0)

    # Step 2: the noise of each row.
    unbiased, outcomes = (N > 1) * N / np.maximum(N - 1, 1), (C > 0).sum(axis=1)
    surprise = y - (P @ y)[:, None]
    variance = unbiased * (P * surprise**2).sum(axis=1)
    agreement = (C * (C - 1)).sum(axis=1) / np.maximum(N * (N - 1), 1)
    typical = np.minimum(N, c.POOLED) * (N > 1) * (opening == 0)
    typical = typical / typical.sum()
    variance = np.where(outcomes == 1, typical @ variance * (typical @ agreement) ** (N - 1), variance)
    variance = np.where(opening > 0, np.maximum(variance, P0 @ y**2 - (P0 @ y) ** 2), variance)
    noise = (1 - opening) ** 2 * variance / N
    episodic = (
        C[:, n].sum() > (1 - gamma) * N.sum()
        and np.maximum(C[:, :n].sum(axis=0) - N, 0).sum() < c.BALANCE * np.sqrt(N).sum()
    )

    # Step 3: each loan as its share, its law, and the matrix that hands the rows' errors on to it.
    def limited(share, law):
        return share / (1 + (share * ((law - P0) @ y)) ** 2 / (c.LIMIT**2 * noise + 1e-150))

    def pool(share):
        weights = share * N * (opening == 0)
        return np.tile(weights / weights.sum(), (n, 1))

    taken = c.POOLED * ((C > 0) * c.STICKY ** (C - 1)).sum(axis=1)
    share = limited(taken / (N + taken), pool(taken / (N + taken)) @ P)
    loans = [(share, pool(share) @ P, pool(share))]
    if not episodic:
        even, kept = rows_to_one(1.0 * (C > 0)), (C == 1).sum(axis=1) / outcomes / np.maximum(1 - agreement, 1e-9)
        loans.insert(0, (limited((outcomes > 1) * (opening == 0) * c.EVEN / (N + c.EVEN), even), even, np.diag(kept)))

    # Step 4: Stein's estimate of the risk.
    D = np.diag(noise + typical @ (noise * N) / N**2 if episodic else np.where(N > 1, noise, noise / 2))
    covariance, W = G @ D @ G.T, np.diag(1 + N / N.mean()) / 2
    moves = np.array([G @ (share * ((law - P0) @ y)) for share, law, _ in loans])
    explained = [s[:, None] * (np.eye(n) - handed + gamma * (P0 - law)[:, :n] @ G) for s, law, handed in loans]
    gains = np.array([np.trace(W @ G @ each @ D @ G.T) for each in explained])
    if not episodic:
        modes = np.trace(W @ covariance) ** 2 / np.trace(W @ covariance @ W @ covariance)
        uneven = np.trace(covariance) - covariance.sum() / n
        few = c.TRUST + c.ROUGH * uneven / (uneven + n * v.var())
        returns = gamma * (P * surprise)[:, :n] * G.T
        bias = G @ ((D.diagonal() > 0) * (1 - opening) ** 2 * unbiased / N * returns.sum(axis=1))
        trust = (modes + c.MODES * few) / (modes + c.MODES)
        gains = trust * gains - max(trust, 1) * moves @ W @ bias
    root = np.linalg.cholesky(moves @ W @ moves.T)
    steps = lsq_linear(root.T, np.linalg.solve(root, gains), (0, 1), "bvls", tol=1e-14).x

    # Step 5: the guard.
    octave, errors = np.floor(np.log2(N)), covariance.diagonal()
    excess = [1.0]
    for group in (octave == each for each in np.unique(octave)):
        allowed = errors[group].sum() * (1 + (c.GUARD**2 - 1) * min(errors[group].mean() / errors.mean(), 1))
        excess.append(((steps @ moves)[group] ** 2).sum() / (allowed + 1e-6 * errors.mean() * group.sum()))
    steps = steps / np.sqrt(max(excess))

    # Step 6: no further than planned.
    planned = np.linalg.norm(steps @ moves)
    while True:
        chain = P0
        for step, (share, law, _) in zip(steps, loans, strict=True):
            chain = chain + (step * share)[:, None] * (law - chain)
        values = np.linalg.solve(np.eye(n) - gamma * chain[:, :n], r)
        if np.linalg.norm(values - v) <= 1.2 * planned + 1e-12:
            return values, chain[:, :n]
        steps = steps * planned / np.linalg.norm(values - v)


def local_log(rng, size, visits, ending):
    table = np.zeros((size, size + 1))
    state = np.arange(size).repeat(visits)
    after = np.where(rng.random(len(state)) < ending, size, (state + rng.integers(-2, 3, len(state))) % size)
    np.add.at(table, (state, after), 1)
    return table


def with_a_trap(rng):
    table = local_log(rng, 20, 6, 0.02)
    table[7] = 3 * (np.arange(21) == 7)
    table[6, 7] += 1
    return table


def of_episodes(rng):
    table, P = np.zeros((12, 13)), rng.dirichlet(np.full(13, 0.5), 12)
    for state in np.arange(12).repeat(2):
        while state < 12:
            table[state, state := rng.choice(13, p=0.9 * P[state] + 0.1 * (np.arange(13) == 12))] += 1
    return table


LOGS = {
    "even visits": lambda rng: local_log(rng, 16, 12, 0),
    "uneven visits": lambda rng: local_log(rng, 40, 1 + rng.geometric(0.1, 40) * (rng.random(40) < 0.9), 0.05),
    "a false trap": with_a_trap,
    "whole episodes": of_episodes,
}


@pytest.mark.parametrize("kind", LOGS)
def test_the_default_is_the_method_of_the_manual(kind):
    compared = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        table = LOGS[kind](rng)
        rewards, gamma = rng.normal(size=len(table)), rng.choice([0.8, 0.98])
        if (expected := dense_default(table, rewards, gamma)) is None:
            continue
        estimate = estimate_values(table[:, :-1], rewards, ends=table[:, -1], gamma=gamma)
        shift = abs(expected[0] - estimate.plugin).max()
        assert_allclose(estimate.values, expected[0], rtol=0, atol=1e-3 * shift + 1e-7)
        assert_allclose(estimate.transitions.toarray(), expected[1], rtol=0, atol=1e-4)
        compared += shift > 1e-3
    assert compared >= 6
