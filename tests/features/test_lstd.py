import numpy as np
import pytest
import scipy.sparse as sp

import sparseshift as ss
from sparseshift.features import equations, lstd

GAMMA = 0.9
STATES = 30


def true_values():
    moves = sum(np.eye(STATES)[np.clip(np.arange(STATES) + step, 0, STATES - 1)] for step in (-1, 0, 1, 2)) / 4
    return np.linalg.solve(np.eye(STATES) - GAMMA * 0.95 * moves, 2 + np.sin(np.arange(STATES) / 5))


def walk(episodes, seed, noise=1.0):
    """A drifting walk on a line, which ends one time in twenty."""
    rng, rows = np.random.default_rng(seed), []
    for episode, state in enumerate(rng.integers(STATES, size=episodes)):
        for left in reversed(range(rng.geometric(0.05))):
            rows.append((state, state := min(max(state + rng.integers(-1, 3), 0), STATES - 1), left == 0, episode))
    state, next_state, terminated, episode = map(np.array, zip(*rows, strict=True))
    reward = 2 + np.sin(state / 5) + noise * rng.standard_normal(len(state))
    return state, next_state, reward, terminated, episode


TILES = np.hstack([np.eye(11)[(np.arange(STATES) + offset) // 3] for offset in range(3)])
COSINES = np.cos(np.pi * np.outer((np.arange(STATES) + 0.5) / STATES, range(STATES)))


def estimate(basis, log, **options):
    state, next_state, reward, terminated, episode = log
    options = {"gamma": GAMMA, "terminated": terminated, "episode": episode} | options
    return ss.estimate_linear_values(basis[state], basis[next_state], reward, **options)


def plain_equations(basis, log):
    state, next_state, reward, terminated, _ = log
    here = basis[state]
    return here.T @ (here - GAMMA * basis[next_state] * ~terminated[:, None]), here.T @ reward


@pytest.mark.parametrize("basis", [COSINES[:, :8], TILES], ids=["independent", "redundant"])
def test_the_plugin_is_plain_lstd(basis):
    log = walk(100, 0)
    expected = basis @ np.linalg.lstsq(*plain_equations(basis, log), rcond=1e-12)[0]
    np.testing.assert_allclose(basis @ estimate(basis, log).plugin, expected, rtol=1e-7)
    np.testing.assert_allclose(estimate(basis, log, shift="none").predict(basis), expected, rtol=1e-7)


def test_the_weights_solve_the_documented_equations():
    log = walk(30, 0)
    found, (matrix, rhs) = estimate(COSINES, log), plain_equations(COSINES, log)
    penalty = np.diag(np.append(0, abs(COSINES[np.append(log[0], log[1][~log[3]])]).max(axis=0)[1:] ** 2))
    expected = np.linalg.solve(matrix + found.report.details["strength"] * penalty, rhs)
    np.testing.assert_allclose(found.weights, expected, atol=1e-8)


@pytest.mark.parametrize("basis", [COSINES, TILES], ids=["cosines", "tiles"])
def test_the_error_is_near_that_of_the_best_ridge_and_below_the_plugin(basis):
    errors = []
    for seed in range(25):
        log = walk(25, seed, noise=3)
        found, (matrix, rhs) = estimate(basis, log), plain_equations(basis, log)
        ridges = [np.linalg.solve(matrix + ridge * np.eye(len(rhs)), rhs) for ridge in 10.0 ** np.arange(-3, 3, 0.5)]
        errors.append(((np.array([found.weights, found.plugin, *ridges]) @ basis.T - true_values()) ** 2).sum(axis=1))
    ours, plugin, *ridges = np.mean(errors, axis=0)
    assert ours < min(plugin, 1.1 * min(ridges))


def test_a_log_without_noise_gives_the_exact_values():
    ring, reward = np.eye(12), np.arange(12.0) ** 2
    here, there = np.tile(ring, (20, 1)), np.tile(np.roll(ring, 1, axis=1), (20, 1))
    found = ss.estimate_linear_values(here, there, np.tile(reward, 20), gamma=GAMMA)
    np.testing.assert_allclose(found.weights, np.linalg.solve(ring - GAMMA * there[:12], reward), rtol=1e-6)


def test_units_and_a_constant_reward_change_nothing_else():
    state, next_state, reward, _, episode = walk(30, 1)
    units = 10.0 ** np.arange(-4, 4)
    base = estimate(COSINES[:, :8], (state, next_state, reward, None, episode))
    moved = estimate(COSINES[:, :8] * units, (state, next_state, 1e6 * (reward + 50), None, episode))
    np.testing.assert_allclose(moved.weights * units / 1e6 - np.eye(8)[0] * 500, base.weights, atol=1e-7)


def test_storage_changes_nothing_and_the_input_is_left_alone():
    log = walk(40, 2)
    here, there = TILES[log[0]], TILES[log[1]]
    there[log[3]] = np.nan
    kept = there.copy()
    dense = ss.estimate_linear_values(here, there, log[2], gamma=GAMMA, terminated=log[3], episode=log[4])
    np.testing.assert_array_equal(there, kept)
    np.testing.assert_allclose(estimate(sp.csr_matrix(TILES), log).weights, dense.weights, rtol=1e-7)


def test_iterating_agrees_with_factoring(monkeypatch):
    log, basis = walk(60, 3), sp.csr_array(TILES)
    factored = estimate(basis, log)
    monkeypatch.setattr(equations, "_MOST_FACTORED", 0)
    iterated = estimate(basis, log, rtol=1e-9)
    assert iterated.report.solver == "krylov"
    np.testing.assert_allclose(iterated.weights, factored.weights, rtol=1e-6)
    np.testing.assert_allclose(iterated.value_of(basis[[4]]), factored.value_of(TILES[4]), rtol=0.02)
    np.testing.assert_allclose(TILES @ iterated.plugin, TILES @ factored.plugin, rtol=1e-5)


def test_far_more_features_than_the_log_can_fit():
    rng = np.random.default_rng(0)
    entries = [(np.ones(8000), rng.integers(6000, size=8000), 8 * np.arange(1001)) for _ in range(2)]
    here, there = (sp.csr_array(each, shape=(1000, 6000)) for each in entries)
    found = ss.estimate_linear_values(here, there, 1 + rng.standard_normal(1000), gamma=GAMMA)
    assert abs(found.predict(there) - 10).max() < 2


def test_tiles_that_the_log_lacks_get_its_level():
    log = walk(40, 4)
    found = estimate(np.eye(STATES + 1), log)
    assert found.weights[:-1].min() < found.weights[-1] < found.weights[:-1].max()
    assert found.plugin[-1] == 0
    assert f"{31 - len(np.union1d(log[0], log[1]))} of 31 features never occur" in repr(found)


@pytest.mark.parametrize("named", [True, False])
def test_intervals_cover_the_true_value_without_padding(named):
    truth, starts = true_values()[5:15].mean(), []
    for seed in range(100):
        log = walk(50, seed)
        starts.append(estimate(TILES, log, episode=log[4] if named else None).value_of(TILES[5:15]))
    value, stderr, low, high = np.transpose(starts)
    assert np.mean((low < truth) & (truth < high)) >= 0.89
    assert stderr.mean() < 1.5 * np.sqrt(np.mean((value - truth) ** 2))


def test_intervals_hold_what_the_rows_of_an_episode_share():
    luck = np.random.default_rng(0).standard_normal(40)
    episode, ones = np.tile(np.arange(40), 50), np.ones((2000, 1))
    found = ss.estimate_linear_values(ones, ones, luck[episode], gamma=0, episode=[f"user {k}" for k in episode])
    assert found.value_of([1]).stderr == pytest.approx(luck.std(ddof=1) / np.sqrt(40))


def test_one_long_run_has_an_interval():
    ones, reward = np.ones((20_000, 1)), np.random.default_rng(0).standard_normal(20_000)
    for episode in (None, np.zeros(20_000, int)):
        found = ss.estimate_linear_values(ones, ones, reward, gamma=0.5, episode=episode).value_of([1])
        assert found.stderr == pytest.approx(2 / np.sqrt(20_000), rel=0.3)


@pytest.mark.parametrize("kept", [100, 10**9], ids=["folded", "kept"])
@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_batches_and_merged_sums_give_the_answer_of_one_call(kind, kept, monkeypatch):
    monkeypatch.setattr(lstd, "_KEPT_ENTRIES", kept)
    state, next_state, reward, terminated, episode = log = walk(400, 5)
    halves, basis = [ss.LinearSums(gamma=GAMMA), ss.LinearSums(gamma=GAMMA)], kind(TILES)
    for k, rows in enumerate(np.array_split(np.arange(len(state)), 7)):
        columns = basis[state[rows]], basis[next_state[rows]], reward[rows]
        halves[k % 2].add(*columns, terminated=terminated[rows], episode=episode[rows])
    whole, summed = estimate(basis, log), (halves[0] + halves[1]).estimate()
    np.testing.assert_allclose(summed.weights, whole.weights, rtol=1e-7)
    assert summed.value_of(TILES[3]).stderr == pytest.approx(whole.value_of(TILES[3]).stderr, rel=0.35)


def test_a_refused_batch_leaves_the_sums_as_they_were():
    sums = ss.LinearSums(gamma=0.5)
    with pytest.raises(ValueError, match="add a batch first"):
        sums.estimate()
    sums.add([[1.0]], [[1.0]], [3.0])
    sums.add([], [], [])
    with pytest.raises(ValueError, match="1 columns"):
        sums.add([[1.0, 2.0]], [[1.0, 2.0]], [3.0])
    with pytest.raises(ValueError, match="every batch"):
        sums.add([[1.0]], [[1.0]], [3.0], episode=[0])
    assert sums.estimate().predict([1]) == pytest.approx(6)


def test_no_reward_is_worth_nothing():
    assert not ss.estimate_linear_values(TILES, TILES[::-1], np.zeros(STATES), gamma=GAMMA).weights.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"next_features": np.ones((3, 3))}, r"got \(3, 2\) and \(3, 3\)"),
        ({"features": [[1, 0], [np.nan, 1], [1, 1]]}, "features must be finite, but is NaN at row 1"),
        ({"features": np.zeros((3, 2))}, "zero in every row"),
        ({"features": np.full((3, 2), 1e120)}, "rescale"),
        ({"reward": [1, 2]}, "reward must have one element for each transition"),
        ({"episode": ["a", None, "b"]}, r"episode\[1\] is missing"),
        ({"gamma": 1}, "pass terminated="),
        ({"shift": "scalar"}, '"adaptive" or "none"'),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"features": np.ones((3, 2)), "next_features": np.ones((3, 2)), "reward": [1, 2, 3], "gamma": 0.5}
    with pytest.raises(ValueError, match=message):
        ss.estimate_linear_values(**(given | change))
