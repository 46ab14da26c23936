"""Honest values of learned policies, and differences between policies."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sparseshift import UnsampledWarning, compare_policies, count_episodes, count_transitions, improve_policy
from sparseshift.chains.control.folds import folds


def scores(found, truths):
    """Coverage, the mean standard error over the true error, and the bias over it."""
    value, stderr, low, high = np.transpose(found)
    error = np.sqrt(np.mean((value - truths) ** 2))
    return np.mean((low <= truths) & (truths <= high)), stderr.mean() / error, np.mean(value - truths) / error


def walk(world, policy, episodes, seed):
    """Counts that know their episodes, all of which begin in state 0."""
    rng, (size, actions), found = np.random.default_rng(seed), world.R.shape, []
    for _ in range(episodes):
        states, taken = [0], []
        while states[-1] < size:
            taken.append(rng.choice(actions, p=policy[states[-1]]))
            states.append(np.searchsorted(world.P[states[-1], taken[-1]].cumsum(), rng.random()))
        found.append((states, taken, world.R[states[:-1], taken] + rng.normal(size=len(taken))))
    states, taken, rewards = zip(*found, strict=True)
    return count_episodes(states, actions=taken, rewards=rewards, terminated=True)


@pytest.mark.parametrize("shift", ["adaptive", "none"])
def test_choosing_among_equal_actions_is_not_reported_as_a_gain(World, shift):
    world, start = World(np.zeros((20, 8, 20)), np.zeros((20, 8))), np.full(20, 0.05)
    results = [improve_policy(world.log(10, seed), gamma=0.9, shift=shift, rng=seed) for seed in range(40)]
    assert np.mean([best.plugin.mean() for best in results]) > 0.4
    for found in ([best.value_of(start) for best in results], [best.gain(start) for best in results]):
        assert abs(np.mean([each.value for each in found])) < 0.05
        assert scores(found, 0)[0] >= 0.85


@pytest.mark.parametrize("horizon", [None, 5])
def test_intervals_hold_the_chosen_policys_value_and_its_gain(World, horizon):
    world, logger, found, truths = World.random(0, 10), np.full((10, 3), 1 / 3), [], []

    def value(policies):
        if horizon is None:
            return world.values(policies[0], 0.8)[0]
        values = np.zeros(10)
        for policy in policies[::-1]:
            values = (policy * (world.R + 0.8 * world.P @ values)).sum(axis=1)
        return values[0]

    for seed in range(30):
        samples = np.random.default_rng(seed).multinomial(45, logger)
        best = improve_policy(world.log(samples, seed, noise=2), gamma=0.8, horizon=horizon, rng=seed)
        truth = value([best.policy] if horizon is None else np.eye(3)[best.schedule])
        found.append([best.value_of(0), best.gain(0)])
        truths.append([truth, truth - value([logger] * 5)])
    for k in (0, 1):
        coverage, width, bias = scores(np.array(found)[:, k], np.array(truths)[:, k])
        assert coverage >= 0.85
        assert width < 1.5
        assert abs(bias) < 0.6


def test_the_folds_add_up_to_the_log_and_their_rewards_vary_as_samples_do(World):
    problem = improve_policy(World.random(0, 30, ending=0.3).log(40, 0, noise=3), gamma=0.9)._problem
    whole, parts = problem.samples, list(folds(problem, np.random.default_rng(0)))
    assert abs(sum(held.counts for _, held in parts) - whole.counts).max() < 1e-9
    np.testing.assert_allclose(sum(held.totals * held.mean_rewards for _, held in parts), 40 * whole.mean_rewards)
    for rest, held in parts:
        np.testing.assert_allclose(rest.samples.totals + held.totals, 40)
    squares = [(held.totals * (held.mean_rewards - whole.mean_rewards) ** 2).mean() for _, held in parts]
    assert np.mean(squares) == pytest.approx(0.9 * 3**2, rel=0.15)


def test_one_seed_gives_one_honest_value_on_any_executor(World):
    log = World.random(0).log(5, 0)
    with ThreadPoolExecutor(2) as pool:
        assert improve_policy(log, gamma=0.9, rng=1, executor=pool).gain(0) == improve_policy(
            log, gamma=0.9, rng=1
        ).gain(0)


def test_starts_in_every_form(World):
    best = improve_policy(World.random(0).log(20, 0), gamma=0.9, rng=0)
    assert best.value_of([0, 0, 1]) == best.value_of({0: 2, 1: 1})
    with pytest.warns(UnsampledWarning, match="start states 99"):
        assert best.values.min() - 1 < best.value_of(99).value < best.values.max()
    with pytest.raises(ValueError, match="do not say where episodes began"):
        best.value_of()


def test_probabilities_give_an_exact_value_and_no_gain(World):
    world = World.random(0)
    best = improve_policy(world.P, world.R, gamma=0.9, shift="none")
    assert best.value_of(3) == (best.values[3], 0, best.values[3], best.values[3])
    with pytest.raises(ValueError, match="no logging policy"):
        best.gain(3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_episodes_supply_the_folds_and_the_start(World):
    world, logger = World.random(1, 5, 2, ending=0.4), np.full((5, 2), 0.5)
    log = walk(world, logger, 400, 0)
    best = improve_policy(log, gamma=1, rng=0)
    truth, baseline = world.values(best.policy[:5], 1)[0], world.values(logger, 1)[0]
    for found, exact in ((best.value_of(), truth), (best.gain(), truth - baseline)):
        assert abs(found.value - exact) < 3 * found.stderr < 1.5
    held_out = compare_policies(walk(world, logger, 400, 1), best, gamma=1, rng=0)
    assert abs(held_out.value - (truth - baseline)) < 3 * held_out.stderr < 1.5


@pytest.mark.parametrize("against_logger", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_intervals_hold_the_difference_of_similar_policies(World, against_logger, given):
    world, second = World.random(2, 8), np.tile([0.5, 0.3, 0.2], (8, 1))
    first, found = 0.9 * second + 0.1 * np.eye(3)[2], []
    for seed in range(40):
        log = world.log(np.random.default_rng(seed).multinomial(200, second), seed)
        rest = {"gamma": 0.9, "start": 0, "rewards": world.R if given else None, "rng": 0}
        found.append(compare_policies(log, first, None if against_logger else second, **rest))
    coverage, width, _ = scores(found, world.values(first, 0.9)[0] - world.values(second, 0.9)[0])
    assert coverage >= 0.87
    assert width < 1.5


def test_a_difference_of_two_arms_has_the_textbook_error():
    log = count_transitions(
        ["s"] * 4,
        ["end"] * 4,
        action=list("aabb"),
        reward=[1, 0, 1, 0],
        terminated=[True] * 4,
        weight=[200, 800, 300, 700],
    )
    gap = compare_policies(log, lambda state: "b", {"s": "a"}, gamma=1, start="s", shift="none")
    assert gap.value == pytest.approx(0.1)
    assert gap.stderr == pytest.approx(np.sqrt((0.16 + 0.21) / 1000), rel=0.01)
    same = compare_policies(log, {"s": "a"}, {"s": "a"}, gamma=1)
    assert same == pytest.approx((0, 0, 0, 0), abs=1e-8)
    with pytest.warns(UnsampledWarning):
        assert compare_policies(log, {"s": {"a": 0.5, "c": 0.5}}, {"s": "a"}, gamma=1, start="s").stderr > 0.02


def test_judging_a_learned_policy_on_its_own_log_is_warned_of(World):
    log = World.random(0).log(5, 0)
    with pytest.warns(UserWarning, match="learned from the same log"):
        compare_policies(log, improve_policy(log, gamma=0.9), gamma=0.9)
    with pytest.raises(ValueError, match="counts with actions"):
        compare_policies(log.without_actions(), None, gamma=0.9)
