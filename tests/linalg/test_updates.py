"""Rank-one updates, within parts and nested, against dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparseshift import gallery
from sparseshift.linalg.operators import RankOneUpdate, SparseOperator
from sparseshift.linalg.solvers import Inverse


def jumping(chain, partitions, gamma=0.99, jump=0.05):
    """I - γP, where a share of the steps jump within their part, and the dense matrix if it is small."""
    rng, size = np.random.default_rng(0), chain.size
    operator = SparseOperator(sp.csr_array(chain.P), np.full(size, -gamma * (1 - jump * len(partitions))), 1.0)
    dense = operator.explicit().toarray() if size < 1000 else 0.0
    for parts in partitions:
        labels, weights = np.zeros(size, int) if parts is None else parts, rng.random(size)
        left, right = np.full(size, -gamma * jump), weights / np.bincount(labels, weights)[labels]
        operator = RankOneUpdate(operator, left, right, parts)
        if size < 1000:
            dense = dense + np.outer(left, right) * (labels[:, None] == labels)
    return operator, dense


def partition(kind, size):
    rng = np.random.default_rng(1)
    return {
        "whole": [None],
        "nested": [None, None],
        "runs": [np.arange(size) // 37],
        "mixed": [rng.integers(size // 3, size=size) * (rng.random(size) < 0.5), None],
    }[kind]


@pytest.mark.parametrize("kind", ["whole", "nested", "runs", "mixed"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: gallery.ring(30),
        lambda: gallery.ring(300),
        lambda: gallery.long_episodes(300),
        lambda: gallery.torus(20, 2, drift=True),
    ],
)
def test_every_solver_agrees_with_dense_algebra(make, kind):
    chain = make()
    operator, dense = jumping(chain, partition(kind, chain.size))
    np.testing.assert_allclose(operator.toarray(), dense, atol=1e-15)
    np.testing.assert_allclose(operator.diagonal(), dense.diagonal())
    for solver in ("auto", "lu", "krylov", "gmres-amg"):
        inverse = Inverse(operator, solver)
        for columns, transpose in [(1, False), (3, True), (7, False)]:
            b = np.random.default_rng(2).standard_normal((chain.size, columns))
            exact = np.linalg.solve(dense.T if transpose else dense, b)
            np.testing.assert_allclose(inverse.solve(b, rtol=1e-10, transpose=transpose), exact, atol=1e-6)
        assert inverse.log.setups == 1


@pytest.mark.parametrize("kind", ["whole", "mixed"])
@pytest.mark.parametrize("gamma", [0.99, 0.999999])
def test_an_update_costs_few_iterations_beyond_its_base(kind, gamma):
    chain = gallery.torus(150, 2, drift=True)
    operator, _ = jumping(chain, partition(kind, chain.size), gamma)
    b, base = np.random.default_rng(0).random((chain.size, 1)), jumping(chain, [], gamma * 0.95)[0]
    updated, plain = Inverse(operator), Inverse(base)
    x, _ = updated.solve(b, rtol=1e-8), plain.solve(b, rtol=1e-8)
    assert np.linalg.norm(operator @ x - b) <= 1e-8 * np.linalg.norm(b)
    assert updated.log.iterations <= 2 * plain.log.iterations


def test_a_nearby_matrix_takes_over_the_numbering(monkeypatch):
    chain = gallery.torus(100, 2).renumbered(0)
    inverse, b = Inverse(jumping(chain, [], 0.999)[0]), np.random.default_rng(0).random((chain.size, 1))
    inverse.solve(b, rtol=1e-8)
    monkeypatch.setattr("sparseshift.linalg.solvers.choice.flow_order", None)
    nearby = inverse.nearby(jumping(chain, [None])[0])
    nearby.solve(b, rtol=1e-8)
    assert (nearby.log.solver, nearby.log.switches) == ("renumbered", [])
