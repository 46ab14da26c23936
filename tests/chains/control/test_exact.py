"""With probabilities, improve_policy is an exact solver."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

from sparseshift import TooLargeError, improve_policy


def solve(P, R, gamma, **arguments):
    return improve_policy(P, R, gamma=gamma, shift="none", **arguments)


def linear_program(P, R, gamma, allowed=None):
    """The least V with V ≥ r + γPV for every allowed pair."""
    size, actions = R.shape
    kept = np.arange(R.size) if allowed is None else np.flatnonzero(allowed)
    rows = (gamma * P - sp.kron(sp.eye_array(size), np.ones((actions, 1)))).tocsr()[kept]
    return linprog(np.ones(size), rows, -R.ravel()[kept], bounds=(None, None)).x


def maze(side, slip=0.2):
    x, y = np.divmod(np.arange(side**2), side)
    moves = [
        np.clip(x + i, 0, side - 1) * side + np.clip(y + j, 0, side - 1) for i, j in ((0, 1), (1, 0), (0, -1), (-1, 0))
    ]
    chances, rows = np.tile(((1 - slip) * np.eye(4) + slip / 4).ravel(), side**2), np.arange(4 * side**2).repeat(4)
    return sp.csr_array((chances, (rows, np.repeat(np.transpose(moves), 4, axis=0).ravel())))


@pytest.mark.parametrize("size", [3, 40, 200])
@pytest.mark.parametrize(("gamma", "ending"), [(0, 0), (0.9, 0), (0.9999, 0), (0.95, 0.3), (1, 0.1)])
def test_it_agrees_with_a_linear_program(World, size, gamma, ending):
    world, rng = World.random(size, size, ending=ending), np.random.default_rng(0)
    allowed = (rng.random(world.R.shape) < 0.7) | np.eye(3, dtype=bool)[rng.integers(3, size=size)]
    best = solve(world.matrix, world.R, gamma, allowed=allowed)
    np.testing.assert_allclose(best.values, linear_program(world.matrix, world.R, gamma, allowed), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(best.values, world.values(best.policy, gamma), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(best.action_values, np.where(allowed, world.R + gamma * world.P @ best.values, -np.inf))
    assert abs(best.action_values.max(axis=1) - best.values).max() <= 1e-8 * abs(world.R).max()
    assert not best.policy[~allowed].any()
    assert best.report.residual <= 1e-8


def test_it_agrees_with_quantecon(World):
    markov = pytest.importorskip("quantecon.markov")
    world = World.random(0, 150, 5)
    peer = markov.DiscreteDP(world.R, world.P, 0.97)
    best, theirs = solve(world.P, world.R, 0.97), peer.solve("policy_iteration")
    np.testing.assert_allclose(best.values, theirs.v, rtol=1e-7)
    np.testing.assert_array_equal(best.best_actions, theirs.sigma)
    values, schedule = markov.backward_induction(peer, 7)
    limited = solve(world.P, world.R, 0.97, horizon=7)
    np.testing.assert_allclose(limited.values, values[0])
    np.testing.assert_array_equal(limited.schedule, schedule)
    np.testing.assert_allclose(limited.action_values.max(axis=1), values[0])


@pytest.mark.parametrize("solver", ["auto", "lu", "krylov"])
def test_a_maze_with_one_reward_and_many_ties(solver):
    P, R = maze(20), np.zeros((400, 4))
    R[210] = 1
    best = solve(P, R, 0.999, solver=solver)
    np.testing.assert_allclose(best.values, linear_program(P, R, 0.999), rtol=1e-6)
    assert best.report.details["rounds"] < 12


@pytest.mark.parametrize("cost", [0, 1])
@pytest.mark.parametrize("slip", [0, 0.2])
def test_an_undiscounted_maze_is_left_although_staying_in_it_may_be_free(cost, slip):
    P, R = sp.diags_array(1.0 * (np.arange(900) >= 4)) @ maze(15, slip), np.full((225, 4), -1.0 * cost)
    R[0] = 1
    best = solve(P, R, 1)
    chosen = P.tocsr()[np.arange(225) * 4 + best.best_actions].toarray()
    np.testing.assert_allclose(np.linalg.solve(np.eye(225) - chosen, R[:, 0]), best.values, atol=1e-6)
    np.testing.assert_allclose(best.values, linear_program(P, R, 1), atol=1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_undiscounted_it_finds_the_best_of_the_policies_that_end(World, seed):
    rng = np.random.default_rng(seed)
    world = World.random(seed, 5, 3, branches=1 + seed % 2)
    world.R = -rng.integers(0, 2, (5, 3)) * 1.0
    world.P[:, 2] *= rng.integers(0, 2, (5, 1)) / 2
    world.R[:, 2] -= rng.integers(0, 5, 5)
    policies = [np.eye(3)[list(choice)] for choice in itertools.product(range(3), repeat=5)]
    proper = [p for p in policies if abs(np.linalg.eigvals(np.einsum("sa,sat->st", p, world.P))).max() < 1 - 1e-9]
    best = solve(world.P, world.R, 1)
    assert any((best.policy == p).all() for p in proper)
    np.testing.assert_allclose(best.values, np.max([world.values(p, 1) for p in proper], axis=0), atol=1e-7)


def test_a_loop_that_pays_forever_is_named_and_the_next_best_action_taken():
    P, R = [[1.0], [0.0], [0.5]], [[5.0, 1.0, 2.0]]
    with pytest.warns(UserWarning, match="states 0 .* loop that never ends"):
        best = solve(P, R, 1)
    assert (best.best_actions[0], best.values[0]) == (2, pytest.approx(4))
    assert best.action_values.argmax() == 2


def test_a_trap_is_named_and_avoided_unless_it_is_declared_an_ending():
    P, R = [[0, 1], [0, 0], [0, 1], [0, 1]], [[0, -1], [0, 0]]
    with pytest.warns(UserWarning, match="states 1 are trapped"):
        best = solve(P, R, 1)
    assert (best.best_actions[0], best.values.tolist()) == (1, [-1, 0])
    assert best.report.details["trapped_states"] == [1]
    assert solve(P, R, 1, absorbing=[1]).values.tolist() == [0, 0]
    with pytest.raises(ValueError, match="states 1 are trapped"):
        solve(P, [[0, -1], [-1, -1]], 1)


def test_without_recorded_endings_states_that_earn_nothing_more_are_the_endings():
    P = [[0.5, 0.5], [0, 1], [0, 1], [0, 1]]
    np.testing.assert_allclose(solve(P, [[-1, -3], [0, 0]], 1).values, [-2, 0])
    with pytest.raises(ValueError, match="states 0, 1 can never reach"):
        solve(P, [[-1, -3], [1, 1]], 1)
    assert solve(P, [[-1, -3], [1, 1]], 1, horizon=4).values[1] == 4


@pytest.mark.parametrize("unit", [0, 1e-200, 1e200])
def test_the_unit_of_the_rewards_does_not_matter(World, unit):
    world = World.random(1, 200)
    np.testing.assert_allclose(
        solve(world.P, unit * world.R, 0.9).values, unit * solve(world.P, world.R, 0.9).values, 1e-6
    )


def test_a_warm_start_saves_rounds_and_changes_nothing():
    P, R = maze(20), np.random.default_rng(0).random((400, 4)) ** 50
    cold = solve(P, R, 0.99)
    warm = solve(P, R, 0.99, warm_start=cold)
    assert warm.report.details["rounds"] == 1 < cold.report.details["rounds"]
    np.testing.assert_allclose(warm.values, cold.values, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"counts": np.ones((3, 2))}, ValueError, r"shape \(states \* actions, states\)"),
        ({"counts": np.full((4, 2), 0.5), "shift": "adaptive"}, ValueError, 'probabilities pass shift="none"'),
        ({"counts": np.zeros((4, 2)), "shift": "adaptive"}, ValueError, "no transition"),
        ({"rewards": None}, ValueError, "there are no rewards"),
        ({"rewards": np.ones((2, 3))}, ValueError, "rewards must have shape"),
        ({"rewards": [[1, np.nan], [0, 0]]}, ValueError, "rewards must be finite"),
        ({"allowed": [[1, 1]]}, ValueError, r"allowed must have shape \(2, 2\)"),
        ({"allowed": [[1, 2], [1, 1]]}, ValueError, "True or False"),
        ({"allowed": {1: []}}, ValueError, "leaves states 1 none"),
        ({"allowed": {"x": [0]}}, ValueError, "'x'"),
        ({"ends": [1, 2, 3]}, ValueError, "ends must have shape"),
        ({"horizon": 2.5}, ValueError, "whole number"),
        ({"horizon": 10**9}, TooLargeError, "past the limits"),
        ({"gamma": 1.1}, ValueError, "gamma"),
        ({"shift": "scalar"}, ValueError, "no meaning"),
        ({"warm_start": 1}, TypeError, "earlier result"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        improve_policy(
            **{"counts": np.ones((4, 2)), "rewards": np.ones((2, 2)), "gamma": 0.9, "shift": "none"} | arguments
        )


def test_a_discount_within_rounding_of_one_still_finds_the_best_average_reward(World):
    world = World.random(5, 200)
    np.testing.assert_array_equal(solve(world.P, world.R, 1 - 1e-10).policy, solve(world.P, world.R, 1 - 1e-6).policy)
