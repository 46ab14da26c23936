"""What counts remember of episodes: their starts, their final states, and sums by group."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift.counts import TransitionCounts, count_episodes, count_transitions
from sparseshift.counts.episode_sums import GROUPS

FIXTURES = Path(__file__).with_name("fixtures")


def games():
    return count_episodes(
        [["a", "b", "won"], ["a", "b", "lost"], ["b", "won"], ["b", "a"]],
        rewards=[[0, 1], [0, -1], [3], [5]],
        actions=[["l", "l"], ["r", "l"], ["r"], ["l"]],
        terminated=[True, True, True, False],
    )


def random_log(episodes, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 7, episodes)
    return {
        "episodes": [rng.integers(6, size=length) * 10**9 for length in lengths],
        "rewards": [rng.normal(size=length - 1) for length in lengths],
        "actions": [rng.integers(2, size=length - 1) for length in lengths],
        "terminated": rng.random(episodes) < 0.5,
    }


def assert_same(found, expected):
    assert_array_equal(found.states, expected.states)
    for name in ("counts", "endings"):
        assert_allclose(getattr(found, name).toarray(), getattr(expected, name).toarray())
    for name in ("ends", "starts", "ended_in"):
        assert_allclose(getattr(found, name), getattr(expected, name))
    for name, values in vars(expected.rewards).items():
        assert_allclose(getattr(found.rewards, name), values, atol=1e-9)


def whole(counts):
    return counts.of_groups(np.ones(counts.episodes.groups, bool))


def test_starts_and_final_states_are_remembered():
    counts = games().without_actions()
    assert counts.states.tolist() == ["a", "b", "lost", "won"]
    assert counts.starts.tolist() == [2, 2, 0, 0]
    assert counts.endings.toarray()[1].tolist() == [0, 0, 1, 2]
    assert counts.rewards.ending_means.tolist() == [-1, 2]
    assert counts.episodes.sizes.tolist() == [1, 1, 1, 1]


def test_a_log_of_transitions_knows_its_final_states_only():
    counts = count_transitions([0, 0, 0], [1, None, 1], terminated=[True, True, False])
    assert (counts.starts, counts.episodes, counts.endings.toarray()[0].tolist()) == (None, None, [0, 1])
    assert (counts + count_episodes([[0, 1]])).starts is None


@pytest.mark.parametrize("episodes", [9, 1000])
def test_batches_files_and_actions_keep_everything(episodes, tmp_path):
    log = random_log(episodes)
    expected = count_episodes(**log)
    parts = [slice(0, 1), slice(1, 4), slice(4, None)]
    sum(count_episodes(**{name: each[part] for name, each in log.items()}) for part in parts).save(tmp_path / "c.npz")
    merged = TransitionCounts.load(tmp_path / "c.npz")
    assert merged.episodes.groups == min(episodes, GROUPS)
    assert_same(merged, expected)
    assert_same(whole(merged), expected)
    assert_same(whole(merged.with_actions([-1]).without_actions()), count_episodes(**log | {"actions": None}))


def test_sums_past_their_limit_are_dropped_and_the_rest_is_kept(monkeypatch):
    monkeypatch.setattr("sparseshift.counts.episode_sums.MOST_ENTRIES", 11)
    with pytest.warns(UserWarning, match="past 11 entries"):
        total = games() + games()
    assert (total.episodes, total.starts.sum()) == (None, 8)


def test_folds_add_up_to_the_whole():
    counts = count_episodes(**random_log(500), weight=np.resize([1, 0, 3, 0.4, 900], 500))
    odd = np.arange(counts.episodes.groups) % 2 == 1
    assert_same(counts.of_groups(odd) + counts.of_groups(~odd), counts)


def test_version_1_files_merge_with_later_counts():
    old = TransitionCounts.load(FIXTURES / "counts-v1.npz")
    assert (old.starts, old.endings, old.episodes) == (None, None, None)
    total = old + count_episodes([["007", "won"]], rewards=[[1]], actions=[[0]], terminated=True)
    assert (total.ends.sum(), total.endings, total.starts) == (2, None, None)


def test_version_2_files_open():
    saved = TransitionCounts.load(FIXTURES / "counts-v2.npz")
    assert_same(saved, games())
    assert_same(whole(saved), games())


@pytest.mark.parametrize("name", ["episode_row", "episode_column", "episode_group", "endings_indices"])
def test_a_damaged_index_is_refused(name, tmp_path):
    with np.load(FIXTURES / "counts-v2.npz") as archive:
        np.savez(tmp_path / "bad.npz", **dict(archive) | {name: archive[name] + 99})
    with pytest.raises(ValueError, match="cannot read"):
        TransitionCounts.load(tmp_path / "bad.npz")


def chance_of_winning(counts):
    """The variance of the share of one-step episodes that end in state 1."""
    return counts.episodes.variance(1 / np.maximum(counts.visits, 1), np.zeros(3), 1, final_values=np.array([0, 1, 0]))


def test_the_variance_of_a_share_is_the_binomial_one():
    counts = count_episodes([[0, 1]] * 12 + [[0, 2]] * 28, terminated=True)
    assert chance_of_winning(counts) == pytest.approx((0.3 * 0.7 / 39, 39))
    assert chance_of_winning(count_episodes([[0, 1], [0, 2]], terminated=True, weight=[12, 28]))[0] == pytest.approx(
        0.3 * 0.7 / 39
    )


@pytest.mark.parametrize(
    "count",
    [
        lambda: count_episodes([[0, 1]] * 3000 + [[0, 2]] * 7000, terminated=True),
        lambda: count_episodes([[0, 1], [0, 2]], terminated=True, weight=[3000, 7000]),
        lambda: count_episodes([[0, 1], [0, 2]] * 100, terminated=True, weight=[30, 70] * 100),
        lambda: sum(count_episodes([[0, 1 + (k % 10 > 2)]], terminated=True, n_states=3) for k in range(300)),
    ],
    ids=["sorted", "heavy", "light", "one at a time"],
)
def test_groups_of_many_episodes_give_the_same_variance(count):
    counts = count()
    assert chance_of_winning(counts)[0] == pytest.approx(0.3 * 0.7 / counts.visits[0], rel=0.35)


def test_episodes_that_differ_widen_the_variance():
    paid = np.random.default_rng(0).normal(size=60)
    counts = count_episodes([[0] * 11] * 60, rewards=paid[:, None].repeat(10, axis=1))
    assert counts.episodes.variance(np.array([1 / 600]), np.zeros(1), 0)[0] == pytest.approx(paid.var(ddof=1) / 60)
    assert counts.episodes.variance(np.array([1 / 600]), np.zeros(1), 0, logged=False)[0] == 0


def test_the_noise_of_the_starts_and_of_a_single_episode():
    counts, values = count_episodes([[0, 2]] * 3 + [[1, 2]] * 7, terminated=True), np.array([1.0, 0, 0])
    assert counts.episodes.variance(np.zeros(3), values, 1, own_starts=True)[0] == pytest.approx(0.3 * 0.7 / 9)
    assert count_episodes([[0, 1, 0, 0]]).episodes.variance(np.ones(2), np.array([1.0, 0]), 1) == (0, 0)
