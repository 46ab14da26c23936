"""Policies learned from logs."""

import numpy as np
import pandas as pd
import pytest

from sparseshift import UnsampledWarning, count_transitions, improve_policy


def shop(**more):
    """Offering a discount sells more often, but for less."""
    steps = [
        ("browse", "wait", "cart", 0, False, 300), ("browse", "wait", "left", 0, True, 700),
        ("browse", "mail", "cart", -0.1, False, 600), ("browse", "mail", "left", -0.1, True, 400),
        ("cart", "wait", "paid", 10, True, 500), ("cart", "wait", "left", 0, True, 500),
        ("cart", "offer", "paid", 5, True, 700), ("cart", "offer", "left", 0, True, 300),
    ]  # fmt: skip
    state, action, after, reward, ended, weight = map(list, zip(*steps, strict=True))
    return count_transitions(
        state, after, **{"action": action, "reward": reward, "terminated": ended, "weight": weight} | more
    )


def dense_shrinkage(steps, gamma, size, actions):
    """The method of docs/policies.md, by value iteration on dense arrays."""
    pair = steps["state"] * actions + steps["action"]
    N = np.bincount(pair).reshape(size, actions)
    visits = N.sum(axis=1, keepdims=True)

    def mean(table):
        return (N * table).sum(axis=1, keepdims=True) / visits

    def own_values(V):
        returns = steps["reward"] + gamma * V[steps["next_state"]] * ~steps["terminated"]
        q = np.bincount(pair, returns) / N.ravel()
        return q.reshape(N.shape), np.bincount(pair, (returns - q[pair]) ** 2).reshape(N.shape)

    def fit(V):
        q, scatter = own_values(V)
        gap, favour = q - mean(q), (N - mean(N)) / (visits + actions)
        total = (scatter + N * gap**2).sum(axis=1, keepdims=True)
        sd = np.sqrt((total + total.sum() / (visits - 1).sum()) / visits)
        gap, scatter = gap / sd, scatter / sd**2
        noise, slope = scatter.sum() / (N - 1).sum(), (N * favour * gap).sum() / (N * favour**2).sum()
        doubt = ((N * favour * (gap - slope * favour)).sum(axis=1) ** 2).sum() / (N * favour**2).sum() ** 2
        lean = slope * max(1 - 2 * doubt / slope**2, 0)
        excess = (N * (gap - lean * favour) ** 2).sum() - noise * size * (actions - 1)
        signal = max(excess / (visits - mean(N)).sum(), 0.01 * noise)
        pooled = max(0.2 * noise / signal, 1)
        error = (scatter + pooled * noise) / (N - 1 + pooled) / N
        prior = (lean * favour).clip(gap.min(axis=1, keepdims=True), gap.max(axis=1, keepdims=True))
        own = np.maximum(signal / (signal + error), 1 - 3 * np.sqrt(error) / abs(gap - prior).clip(1e-99))
        anchor = np.where(prior > 0, gap.argmax(axis=1)[:, None], gap.argmin(axis=1)[:, None])
        return own, prior / np.take_along_axis(gap, anchor, 1), anchor

    V, blend = np.zeros(size), (1, 0, np.zeros_like(N))
    for _ in range(3):
        own, tilt, anchor = blend
        for _ in range(150):
            q = own_values(V)[0]
            Q = own * q + (1 - own) * (mean(q) + tilt * (np.take_along_axis(q, anchor, 1) - mean(q)))
            V = Q.max(axis=1)
        blend = fit(V)
    return Q


@pytest.mark.parametrize(("seed", "size"), [(0, 10), (1, 30), (2, 150)])
def test_the_default_is_the_documented_rule(World, seed, size):
    world, rng = World.random(seed, size, ending=0.1), np.random.default_rng(seed)
    samples = rng.integers(1, 8, world.R.shape) + 10 * (seed > 0) * (world.R.max(axis=1, keepdims=True) == world.R)
    steps = world.steps(samples, seed, noise=2)
    best, table = improve_policy(count_transitions(**steps), gamma=0.9), dense_shrinkage(steps, 0.9, size, 3)
    np.testing.assert_allclose(best.action_values, table, atol=2e-3)
    np.testing.assert_allclose(best.values, best.action_values.max(axis=1), atol=1e-6)
    np.testing.assert_array_equal(best.policy.argmax(axis=1), best.action_values.argmax(axis=1))


@pytest.mark.parametrize(("favour", "bar"), [(12, 0.5), (0, 1.05)])
def test_it_has_less_regret_than_certainty_equivalence(World, favour, bar):
    world = World.random(3, 40, 5)
    optimum, regrets = improve_policy(world.P, world.R, gamma=0.9, shift="none"), np.zeros(2)
    for seed in range(10):
        samples = 1 + np.random.default_rng(seed).poisson(2 + favour * optimum.policy)
        best = improve_policy(world.log(samples, seed, noise=3), gamma=0.9)
        regrets += [(optimum.values - world.values(policy, 0.9)).mean() for policy in (best.policy, best.plugin_policy)]
    assert regrets[0] < bar * regrets[1]


def test_a_logger_that_favours_bad_actions_is_not_followed(World):
    world = World.random(3, 40, 5)
    worst = improve_policy(world.P, -world.R, gamma=0.9, shift="none").policy
    best = improve_policy(world.log(2 + 12 * worst.astype(int), 0, noise=3), gamma=0.9)
    assert (best.policy * worst).sum() <= 2


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("gamma", "horizon"), [(0.95, None), (1, None), (1, 6)])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_chances_stay_chances_on_sparse_logs_and_only_logged_actions_are_chosen(World, seed, gamma, horizon):
    world, rng = World.random(seed, 15, ending=0.2, branches=2), np.random.default_rng(seed)
    steps = world.steps(rng.poisson(1.2 + seed, world.R.shape) * (rng.random((15, 1)) < 0.9), seed)
    steps["reward"] = steps["terminated"] * (steps["reward"] > 0)
    log = count_transitions(**steps, n_states=15)
    best = improve_policy(log, gamma=gamma, horizon=horizon, rng=0)
    for values in (best.values, np.array([best.value_of(state).value for state in range(15)])):
        assert (abs(values - 0.5) <= 0.5 + 1e-7).all()
    assert not best.policy[(best.samples == 0) & (best.visits > 0)[:, None]].any()
    np.testing.assert_allclose(best.policy.sum(axis=1), 1)
    assert 0 < best.gain(0).stderr < np.inf or log.terminal[0]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_undiscounted_policies_end_in_the_log_even_if_every_step_pays(World, seed):
    world = World.random(seed, 30, ending=0.15, branches=2)
    log = world.log(2, seed)
    best = improve_policy(log, 1.0 - 2 * (seed % 2), gamma=1)
    chosen = log.counts.toarray().reshape(30, 3, 30)[np.arange(30), best.best_actions] / 2
    chosen[best.report.details.get("trapped_states", [])] = 0
    assert abs(np.linalg.eigvals(chosen)).max() < 1 - 1e-9
    assert np.isfinite(best.value_of(0)).all()


def test_relabelling_rescaling_and_unused_states_change_nothing(World):
    steps, order = World.random(0, 20).steps(np.random.default_rng(0).integers(1, 9, (20, 3)), 0), np.arange(20)[::-1]
    best = improve_policy(count_transitions(**steps), gamma=0.9)
    steps |= {"state": order[steps["state"]], "next_state": order[steps["next_state"]], "action": 2 - steps["action"]}
    with pytest.warns(UnsampledWarning, match="states 20, 21"):
        other = improve_policy(count_transitions(**steps | {"reward": 1e-9 * steps["reward"]}, n_states=22), gamma=0.9)
    np.testing.assert_array_equal(other.policy[order, ::-1], best.policy)
    np.testing.assert_allclose(other.values[order], 1e-9 * best.values, rtol=1e-3)
    np.testing.assert_allclose(other.policy[20:], 1 / 3)


def test_a_log_without_noise_is_solved_exactly(World):
    world = World.random(0, 20, branches=1)
    exact = improve_policy(world.P, world.R, gamma=0.9, shift="none")
    np.testing.assert_allclose(improve_policy(world.log(3, 0, noise=0), gamma=0.9).values, exact.values, rtol=1e-6)


def test_given_rewards_and_a_matrix_give_what_the_log_gives(World):
    world = World.random(0, 20, ending=0.2)
    log = world.log(6, 0, noise=0)
    best = improve_policy(log, gamma=1)
    np.testing.assert_allclose(improve_policy(log, world.R, gamma=1).values, best.values, rtol=1e-6)
    np.testing.assert_allclose(improve_policy(log.counts, world.R, gamma=1, ends=log.ends).values, best.values, 1e-6)


def test_labels_throughout():
    best = improve_policy(shop(), gamma=1, shift="none")
    frame = best.to_frame().loc[["browse", "cart"]]
    assert frame["action"].tolist() == ["mail", "wait"]
    np.testing.assert_allclose(
        frame[["value", "advantage", "visits", "samples"]], [[2.9, 0.7, 2000, 1000], [5, 0.75, 2000, 1000]]
    )
    assert improve_policy(shop(), gamma=1, horizon=2).schedule[:, 0].tolist() == ["mail", "wait"]
    assert "4 states and 3 actions" in repr(best)


@pytest.mark.parametrize(
    "allowed",
    [{"cart": ["offer", "call"]}, {"cart": "offer"}, pd.DataFrame({"wait": [False], "offer": [True]}, index=["cart"])],
)
def test_allowed_actions_by_label(allowed):
    best = improve_policy(shop(), gamma=1, allowed=allowed, shift="none")
    assert best.best_actions[:2].tolist() == ["mail", "offer"]
    assert best.gain("browse").value == pytest.approx(2.0 - (0.45 * 4.25 - 0.05), abs=1e-4)


def test_a_state_whose_allowed_actions_were_never_logged_is_named():
    with pytest.warns(UnsampledWarning, match="states 'cart'"):
        best = improve_policy(shop(), gamma=1, allowed={"cart": ["mail"]})
    assert best.to_frame().loc["cart", "action"] == "mail"


def test_a_reward_given_to_a_terminal_state_is_paid():
    best = improve_policy(shop(reward=None), {"paid": 1, "browse": 0, "cart": 0}, gamma=1, shift="none")
    assert best.best_actions[:2].tolist() == ["mail", "offer"]
    assert best.value_of("browse").value == pytest.approx(0.6 * 0.7, abs=1e-3)


def test_a_warm_start_follows_the_labels_as_the_log_grows():
    earlier = improve_policy(shop(), gamma=0.9)
    grown = shop() + count_transitions(["ad"], ["browse"], action=["wait"], reward=[0])
    warm, cold = (improve_policy(grown, gamma=0.9, warm_start=start) for start in (earlier, None))
    np.testing.assert_allclose(warm.values, cold.values, rtol=1e-4)


def test_counts_without_actions_are_refused():
    with pytest.raises(ValueError, match="count the log with action="):
        improve_policy(shop(action=None), gamma=0.9)


def slippery_hill(World, side):
    """Four moves that often slip, and a reward that peaks in the middle. Also the positions."""
    x, y = np.divmod(np.arange(side**2), side)
    P = np.zeros((side**2, 4, side**2))
    for move, (i, j) in enumerate(((0, 1), (1, 0), (0, -1), (-1, 0))):
        after = (x + i).clip(0, side - 1) * side + (y + j).clip(0, side - 1)
        P[np.arange(side**2), :, after] += 0.15 + 0.4 * (np.arange(4) == move)
    return World(P, np.outer(-np.hypot(x - side / 2, y - side / 2), np.ones(4))), np.column_stack([x, y])


@pytest.mark.parametrize("horizon", [None, 8])
@pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")
def test_positions_let_each_action_borrow_from_the_same_action_nearby(World, horizon):
    world, positions = slippery_hill(World, 14)
    log = world.log(np.random.default_rng(0).poisson(3, world.R.shape), 0, noise=0)
    plain, near = (improve_policy(log, gamma=0.9, horizon=horizon, positions=each, rng=0) for each in (None, positions))
    optimum = improve_policy(world.P, world.R, gamma=0.9, shift="none").values
    regrets = [(optimum - world.values(best.policy, 0.9)).mean() for best in (plain, near)]
    assert regrets[1] < 0.4 * regrets[0]
    np.testing.assert_allclose(near.plugin, plain.plugin, rtol=1e-6)
    np.testing.assert_array_equal(near.samples, plain.samples)
    truth = np.zeros(196)
    for choice in [near.best_actions] * 200 if horizon is None else near.schedule[::-1]:
        truth = (world.R + 0.9 * world.P @ truth)[np.arange(196), choice]
    found = near.value_of(np.full(196, 1 / 196))
    assert abs(found.value - truth.mean()) < 3 * found.stderr
