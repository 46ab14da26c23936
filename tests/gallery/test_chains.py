import itertools

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import triu
from scipy.sparse.linalg import spsolve

from sparseshift import gallery
from sparseshift.counts import count_transitions
from sparseshift.errors import TooLargeError
from sparseshift.runtime.threads import using_workers

UNEVEN = gallery.Chain([[0.1, 0.6, 0.3], [0.0, 0.0, 0.75], [0.0, 0.0, 0.0]], [1.0, 2.0, 3.0], 0.9)


def true_values(chain):
    return spsolve(chain.matrix.tocsc(), chain.rewards)


@pytest.mark.parametrize(("side", "dim"), [(5, 2), (4, 3), (2, 2), (1, 3)])
def test_the_drifting_torus_is_that_of_equations_90_to_95(side, dim):
    points = list(itertools.product(range(side), repeat=dim))
    expected = np.zeros((side**dim, side**dim))
    for point, axis, sign in itertools.product(points, range(dim), (1, -1)):
        target = tuple((x - sign * (k == axis)) % side for k, x in enumerate(point))
        chance = 1 / (2 * dim) + sign * np.sin(2 * np.pi * point[axis] / side) / 8
        expected[points.index(point), points.index(target)] += chance
    chain = gallery.torus(side, dim, drift=True)
    assert_allclose(chain.P.toarray(), expected)
    assert_allclose(chain.rewards, -np.sin(2 * np.pi * np.array(points) / side).prod(axis=1))


@pytest.mark.parametrize(
    ("name", "eigenvalue"),
    [
        ("ring", (1 + np.cos(np.pi / 4)) / 2),
        ("ring-skip", 1 / 2 + np.cos(np.pi / 4) / 4),
        ("complete", 0),
        ("2d", np.cos(np.pi / 8)),
        ("3d", np.cos(np.pi / 4)),
    ],
)
def test_the_reward_of_a_symmetric_walk_is_an_eigenvector(name, eigenvalue):
    chain = gallery.paper_chain(name)
    assert_allclose(chain.P @ chain.rewards, eigenvalue * chain.rewards, atol=1e-14)


@pytest.mark.parametrize("size", [1, 2, 300])
@pytest.mark.parametrize(
    "build", [gallery.ring, gallery.star, gallery.random_graph, gallery.power_law_graph, gallery.nearly_decomposable]
)
def test_endless_chains_are_stochastic_and_repeatable(build, size):
    chain = build(size)
    assert_allclose(chain.P.sum(axis=1), np.ones(size))
    assert (chain.P != build(size).P).nnz == 0
    assert not chain.sample(5, rng=0).ends.any()


def test_the_corridor_discounts_its_one_reward():
    assert_allclose(true_values(gallery.corridor(50, gamma=0.9)), 0.9 ** np.arange(49, -1, -1))


def test_long_episodes_only_move_on():
    chain = gallery.long_episodes(200)
    assert triu(chain.P, 1).nnz == chain.P.nnz
    assert_allclose(chain.P.sum(axis=1)[:-4], 1)


def test_renumbering_permutes_the_values():
    chain = gallery.random_graph(50)
    shuffled = chain.renumbered(rng=1)
    assert not np.array_equal(shuffled.rewards, chain.rewards)
    assert_allclose(true_values(shuffled)[np.argsort(shuffled.rewards)], true_values(chain)[np.argsort(chain.rewards)])


def test_samples_follow_the_probabilities_and_the_endings():
    visits = np.array([10**8, 10**7, 3])
    sample = UNEVEN.sample(visits, rng=0)
    assert_array_equal(sample.visits, visits)
    assert_allclose(sample.counts.toarray() / visits[:, None], UNEVEN.P.toarray(), atol=1e-3)
    assert_allclose(sample.ends / visits, [0, 0.25, 1], atol=1e-3)


def test_a_large_sample_does_not_depend_on_the_threads():
    chain = gallery.torus(400)
    with using_workers(1):
        alone = chain.sample(3, rng=0)
    with using_workers(2):
        shared = chain.sample(3, rng=0)
    assert (alone.counts != shared.counts).nnz == 0
    assert_array_equal(alone.visits, 3)


def test_a_walk_follows_the_chain_and_restarts_only_between_episodes():
    log = UNEVEN.walk(200_000, rng=0)
    counted = count_transitions(**log)
    assert_allclose(counted.counts.toarray() / counted.visits[:, None], UNEVEN.P.toarray(), atol=0.01)
    going_on = ~log["terminated"][:-1]
    assert_array_equal(log["state"][1:][going_on], log["next_state"][:-1][going_on])
    cut = gallery.ring(1000).walk(30, episode_length=10, rng=0)
    assert np.flatnonzero(cut["state"][1:] != cut["next_state"][:-1]).tolist() == [9, 19]


def test_the_shortest_path_along_the_cliff_costs_thirteen_steps():
    policy = np.full((4, 12), 1)  # right
    policy[:, -1], policy[3, :-1] = 2, 0  # down the last column, up from the bottom row
    chain = gallery.from_gymnasium(gymnasium.make("CliffWalking-v1"), policy.ravel(), gamma=1.0)
    assert true_values(chain)[36] == pytest.approx(-13)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gallery.torus(1000, 3), TooLargeError, "past the gallery's limit"),
        (lambda: gallery.torus(2.5), ValueError, "side must be a positive integer"),
        (lambda: gallery.ring(8, {1: 0.7, -1: 0.7}), ValueError, "at most 1"),
        (lambda: gallery.paper_chain("4d"), ValueError, "one of ring, "),
        (lambda: gallery.Chain([[2, 1], [0, 1]], [0, 0], 0.9), ValueError, "rows 0 of P"),
        (lambda: gallery.Chain([[1]], [np.nan], 0.9), ValueError, "rewards.*state 0"),
        (lambda: gallery.corridor(5, forward=2), ValueError, "forward must be between 0 and 1"),
        (lambda: UNEVEN.sample(1.5), ValueError, "whole number"),
        (lambda: gallery.from_gymnasium(gymnasium.make("CartPole-v1")), TypeError, "toy-text"),
        (lambda: gallery.from_gymnasium(gymnasium.make("FrozenLake-v1"), [7] * 16), ValueError, "action below 4"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
