"""Each system's closed-form moments, against its definition and against its own draws."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import sparseshift as ss
from sparseshift.chains.model import build_model

from .. import oracle

DRAWS = 1000


def weighted_chain(size, rng):
    table = rng.uniform(0.2, 1.5, (size, size + 1)) * (rng.random((size, size + 1)) < 0.5) + np.eye(size, size + 1)
    A = np.eye(size) - 0.9 * table[:, :size] / table.sum(axis=1, keepdims=True)
    system = ss.MarkovSystem(table[:, :size], gamma=0.9, ends=table[:, size])
    return oracle.Case(system, A, oracle.markov_directions(table, 0.9))


BUILDERS = oracle.CASES | {
    "weighted chain": weighted_chain,
    "gamma edges": lambda size, rng: oracle.laplacian(size, rng, law=ss.GammaNoise(0.4)),
    "dropped edges": lambda size, rng: oracle.laplacian(size, rng, law=ss.DroppedEdges(0.7)),
}


@pytest.fixture(params=BUILDERS)
def case(request):
    return BUILDERS[request.param](5, np.random.default_rng(0))


def dense(system):
    return sp.csr_array(system.matrix).toarray()


def assert_mean(samples, expected):
    samples = np.array(samples)
    stderr = samples.std(axis=0) / np.sqrt(len(samples))
    assert (abs(samples.mean(axis=0) - expected) <= 4.5 * stderr + 1e-12).all()
    assert not np.any(expected) or stderr.max() < 0.15 * abs(expected).max()


@pytest.mark.parametrize("widths", [(1, 1, 1), (3, 3, 3), (9, 9, 9), (1, 1, 5), (5, 1, 5)])
def test_against_the_definition(case, widths):
    x, y, q = (np.random.default_rng(k).standard_normal((5, width)) for k, width in enumerate(widths))
    moments = case.system.moments
    assert_allclose(dense(case.system), case.A, atol=1e-14)
    assert_allclose(moments.gram(x), sum(Z.T @ Z @ x for Z in case.directions), atol=1e-13)
    expected = sum(Z @ x * (Z @ y * q).sum(axis=0) for Z in case.directions)
    assert_allclose(moments.covariance(x, y, q), expected, atol=1e-13)


def test_against_its_own_draws(case):
    rng, system = np.random.default_rng(1), case.system
    x, y, q = rng.standard_normal((3, 5, 4))
    noise = [dense(system.redraw(rng)) - case.A for _ in range(DRAWS)]
    assert_mean(noise, 0)
    assert_mean([Z.T @ Z @ x for Z in noise], system.moments.gram(x))
    assert_mean([Z @ x * (Z @ y * q).sum(axis=0) for Z in noise], system.moments.covariance(x, y, q))
    assert_allclose(dense(system), case.A, atol=1e-14)


def test_a_pickled_system_draws_the_same(case):
    assert_array_equal(dense(pickle.loads(pickle.dumps(case.system)).redraw(3)), dense(case.system.redraw(3)))


@pytest.mark.parametrize("with_policy", [False, True])
def test_logged_rewards_and_policies_against_their_own_draws(with_policy):
    rng = np.random.default_rng(0)
    state, next_state, action = np.arange(120) % 3, rng.integers(3, size=120), rng.integers(2, size=120)
    log = {"reward": next_state + action + rng.standard_normal(120), "terminated": rng.random(120) < 0.2}
    counts = ss.count_transitions(state, next_state, action=action, **log)
    model = build_model(counts, None, 0.9, None, None, [[0.3, 0.7]] * 3 if with_policy else None)
    system = ss.MarkovSystem.asking(model.question, None)
    x, y, q = rng.standard_normal((3, 3, 1))
    draws = [system.redraw(rng) for _ in range(DRAWS)]
    noise = [(dense(draw) - dense(system), draw.rhs - system.rhs) for draw in draws]
    assert_mean([delta for _, delta in noise], 0)
    assert_mean([Z.T @ (Z @ x - delta) for Z, delta in noise], system.moments.gram(x, with_rhs=True))
    for paid in (False, True):
        products = [(Z @ x - paid * delta) * (Z @ y - delta) * q for Z, delta in noise]
        assert_mean(products, system.moments.covariance(x, y, q, (paid, True)))


def test_large_and_nearly_equal_values_do_not_cancel():
    system, x = ss.MarkovSystem([[3, 1], [1, 1]], gamma=0.5), np.array([[0.0], [1.0]])
    assert_allclose(system.moments.covariance(x + 1e12, x + 1e12, np.ones((2, 1))).ravel(), [3 / 256, 1 / 32])
    assert_array_equal(system.moments.gram(x + 1e12), system.moments.gram(x))
