"""What `estimate_values` makes of a log, a policy and labelled arguments, against dense algebra on the raw log."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift import UnsampledWarning, count_transitions, estimate_values

STATES, ACTIONS, GAMMA = 6, 3, 0.9
RNG = np.random.default_rng(0)
POLICY = RNG.dirichlet(np.ones(ACTIONS), STATES)
NAMES, MOVES = np.array(list("fbdaec")), np.array(["up", "down", "stay"])


@dataclass
class Log:
    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    @classmethod
    def draw(cls, length=600, seed=1):
        rng = np.random.default_rng(seed)
        state, action = rng.integers(STATES, size=length), rng.choice(ACTIONS, length, p=[0.5, 0.3, 0.2])
        next_state = (state + action * rng.integers(3, size=length)) % STATES
        return cls(state, action, next_state, next_state - action + rng.normal(size=length), rng.random(length) < 0.1)

    def counts(self, **changes):
        return count_transitions(**vars(self) | changes)

    def named_counts(self):
        return self.counts(state=NAMES[self.state], next_state=NAMES[self.next_state], action=MOVES[self.action])

    def solved(self, policy, rewards=None, gamma=GAMMA):
        """The values and action values of the empirical decision process, one sample at a time."""
        P, R, N = np.zeros((STATES, ACTIONS, STATES)), np.zeros((STATES, ACTIONS)), np.zeros((STATES, ACTIONS))
        for s, a, t, r, ended in zip(*vars(self).values(), strict=True):
            N[s, a] += 1
            R[s, a] += r
            P[s, a, t] += not ended
        P, R = P / N[..., None], R / N if rewards is None else rewards
        policy = N / N.sum(axis=1, keepdims=True) if policy is None else policy
        values = np.linalg.solve(np.eye(STATES) - gamma * np.einsum("sa,sat->st", policy, P), (policy * R).sum(axis=1))
        return values, R + gamma * P @ values


LOG = Log.draw()


def plugin(counts, rewards=None, gamma=GAMMA, **arguments):
    return estimate_values(counts, rewards, gamma=gamma, shift="none", rtol=1e-12, **arguments)


@pytest.mark.parametrize("gamma", [0, GAMMA, 1])
@pytest.mark.parametrize("policy", [None, POLICY], ids=["logging policy", "target policy"])
@pytest.mark.parametrize("shape", [None, (STATES,), (STATES, ACTIONS)], ids=["logged", "by state", "by action"])
def test_values_and_action_values_are_those_of_the_empirical_process(policy, shape, gamma):
    rewards = shape and np.random.default_rng(2).normal(size=shape)
    estimate = plugin(LOG.counts(), rewards, gamma, policy=policy)
    values, action_values = LOG.solved(policy, shape and rewards.reshape(STATES, -1), gamma)
    assert_allclose(estimate.values, values, atol=1e-10)
    assert_allclose(estimate.action_values, action_values, atol=1e-10)
    assert_array_equal(estimate.visits, np.bincount(LOG.state))


@pytest.mark.parametrize("shift", ["adaptive", "scalar", "matrix"])
def test_the_policy_averages_shifted_action_values_to_the_shifted_values(shift):
    estimate = estimate_values(LOG.counts(), gamma=GAMMA, policy=POLICY, shift=shift, rng=0)
    assert_allclose(estimate.plugin, LOG.solved(POLICY)[0], rtol=1e-6)
    assert_allclose((POLICY * estimate.action_values).sum(axis=1), estimate.values)
    assert (abs(estimate.values - estimate.plugin) < 2 * estimate.stderr).all()


def test_error_bars_follow_the_samples_of_the_action_that_the_policy_takes():
    reward = np.r_[np.tile([1.0, -1.0], 5000), np.tile([1.0, -1.0], 50)]
    action, zeros = np.arange(len(reward)) >= 10_000, np.zeros(len(reward), int)
    counts = count_transitions(zeros, zeros, action=action, reward=reward, terminated=zeros + 1)
    for share in (0, 0.5, 1):
        expected = np.sqrt((1 - share) ** 2 / 10_000 + share**2 / 100)
        assert plugin(counts, policy=[[1 - share, share]]).stderr[0] == pytest.approx(expected, rel=0.05)


def test_rewards_by_action_are_as_noisy_as_the_same_rewards_logged():
    table = np.random.default_rng(3).normal(size=(STATES, ACTIONS))
    given = estimate_values(LOG.counts(), table, gamma=GAMMA, rng=0)
    logged = estimate_values(LOG.counts(reward=table[LOG.state, LOG.action]), gamma=GAMMA, rng=0)
    assert_allclose(given.values, logged.values, rtol=1e-6)
    assert_allclose(given.stderr, logged.stderr, rtol=1e-6)


def test_pooling_actions_is_counting_without_them():
    pooled, direct = LOG.counts().without_actions(), LOG.counts(action=None)
    pd.testing.assert_frame_equal(pooled.to_frame(), direct.to_frame())
    assert_allclose(pooled.rewards.scatter, direct.rewards.scatter)
    assert pooled.actions is None
    assert plugin(direct).action_values is None


FRAME = pd.DataFrame(POLICY, index=NAMES, columns=MOVES)
GREEDY = POLICY.argmax(axis=1)


@pytest.mark.parametrize(
    ("policy", "table"),
    [
        (FRAME, POLICY),
        (FRAME.to_dict("index"), POLICY),
        (FRAME.sort_index().sort_index(axis=1).to_numpy(np.float32), POLICY),
        (FRAME.idxmax(axis=1), np.eye(ACTIONS)[GREEDY]),
        (FRAME.idxmax(axis=1).to_dict(), np.eye(ACTIONS)[GREEDY]),
        (FRAME.idxmax(axis=1).sort_index().tolist(), np.eye(ACTIONS)[GREEDY]),
        (pd.DataFrame({"stay": 1}, index=NAMES), np.eye(ACTIONS)[[2] * STATES]),
    ],
    ids=["frame", "nested mapping", "sorted array", "series", "mapping", "list", "frame of one action"],
)
def test_every_form_of_a_policy_follows_the_labels(policy, table):
    estimate = plugin(LOG.named_counts(), policy=policy)
    values, action_values = LOG.solved(table)
    assert_allclose(estimate.to_frame().value[NAMES], values, rtol=1e-5)
    found = pd.DataFrame(estimate.action_values, estimate.states, estimate.actions)
    assert_allclose(found.loc[NAMES, MOVES], action_values, rtol=1e-5)


def test_an_array_of_actions_is_a_deterministic_policy():
    assert_allclose(plugin(LOG.counts(), policy=GREEDY).values, LOG.solved(np.eye(ACTIONS)[GREEDY])[0])


@pytest.mark.parametrize("rewards", [FRAME.up, FRAME.up.to_dict() | {"elsewhere": 9}, FRAME])
def test_rewards_follow_the_labels(rewards):
    expected = LOG.solved(POLICY, POLICY if rewards is FRAME else POLICY[:, :1])[0]
    assert_allclose(plugin(LOG.named_counts(), rewards, policy=FRAME).to_frame().value[NAMES], expected)


@pytest.mark.parametrize("policy", [[[0.75, 0.25], [1, 0]], {"a": {0: 0.75, 1: 0.25}, "b": 0}])
def test_mass_on_an_action_that_the_log_never_has_is_reported_and_kept(policy):
    counts = count_transitions(["a", "b"], ["b", "b"], action=[0, 0])
    with pytest.warns(UnsampledWarning, match=r"up to 0.25 .* never logged there: \(state, action\) \('a', 1\)"):
        estimate = plugin(counts, [1.0, 1.0], policy=policy)
    assert_allclose(estimate.values, 1 / (1 - GAMMA))  # dropped mass would lower a value
    assert estimate.report.details["unlogged_actions"] == [["a", 1, 0.25]]
    assert estimate.action_values.shape == (2, 2)


def test_an_unlogged_action_that_the_policy_avoids_is_no_gap():
    counts = count_transitions([0, 1], [1, 0], action=[0, 1], reward=[1, 1])
    assert_allclose(plugin(counts, policy=[0, 1]).values, 1 / (1 - GAMMA))


@pytest.mark.parametrize("shift", ["none", "adaptive", "scalar", "matrix"])
@pytest.mark.parametrize("rewards", [None, {"a": 1, "b": 2}, [1, 2, 0]])
def test_a_state_only_entered_by_an_ending_has_value_zero(rewards, shift):
    counts = count_transitions(["a", "b"] * 5, ["b", "end"] * 5, reward=[1, 2] * 5, terminated=[0, 1] * 5)
    estimate = estimate_values(counts, rewards, gamma=0.5, shift=shift, rng=0)
    assert_allclose(estimate.plugin, [2, 2, 0])
    assert (estimate.values[2], estimate.stderr[2], estimate.visits[2]) == (0, 0, 0)


def test_a_policy_needs_no_row_for_a_terminal_state():
    counts = count_transitions(["a", "a"], ["end", "a"], action=["go", "wait"], reward=[4, 0], terminated=[1, 0])
    estimate = plugin(counts, policy={"a": "go"})
    assert_allclose(estimate.action_values, [[4, 4 * GAMMA], [0, 0]])


def test_an_ending_does_not_continue_from_a_state_that_is_also_left():
    counts = count_transitions([0, 1], [1, 1], reward=[1, 1], terminated=[True, False])
    assert_allclose(plugin(counts).values, [1, 1 / (1 - GAMMA)])


@pytest.mark.parametrize("shift", ["none", "adaptive", "scalar", "matrix"])
def test_unsampled_states_keep_their_place_and_are_named_once(shift):
    counts = count_transitions([0, 0, 2, 2], [2, 1, 0, 0], reward=[3, 3, 3, 3], n_states=4)
    with pytest.warns(UnsampledWarning, match="no sample leaves states 1, 3") as caught:
        estimate = estimate_values(counts, gamma=GAMMA, shift=shift, rng=0)
    assert [warning.filename for warning in caught] == [__file__]
    assert estimate.visits.tolist() == [2, 0, 2, 0]
    assert estimate.report.details["unsampled_states"] == [1, 3]
    assert_allclose(estimate.values, 3 / (1 - GAMMA), rtol=1e-6)
    assert np.isfinite(estimate.stderr).all()


@pytest.mark.parametrize(
    "absorbing", ["lost", ["lost"], {"lost"}, np.array([False, True]), pd.Series({"lost": True, "a": False})]
)
def test_an_absorbing_state_without_samples_stays_put(absorbing):
    estimate = plugin(count_transitions(["a"], ["lost"]), {"a": 0, "lost": -1}, absorbing=absorbing)
    assert_allclose(estimate.values, np.array([-GAMMA, -1]) / (1 - GAMMA))


def test_a_fair_game_between_absorbing_states_is_won_in_proportion_to_the_stake():
    stake = np.repeat([1, 2, 3], 2)
    after = stake + np.tile([-1, 1], 3)
    counts = count_transitions(stake, after, reward=after == 4)
    assert_allclose(plugin(counts, gamma=1, absorbing=[0, 4]).values, [0, 0.25, 0.5, 0.75, 0], atol=1e-12)


def test_a_crosstab_is_read_by_its_labels():
    state, next_state = pd.Series(list("ccbb")), pd.Series(list("baba"))
    table = pd.crosstab(state, next_state).loc[["c", "b"]]  # square, but its rows and columns differ
    estimate = plugin(table, {"a": 0, "b": 1, "c": 2}, 0.5, ends={"a": 1})
    assert estimate.states.tolist() == ["c", "b", "a"]
    assert_allclose(estimate.values, [2 + 1 / 3, 4 / 3, 0], atol=1e-12)


def test_the_arguments_are_left_alone():
    counts = count_transitions([0, 0], [0, 1], action=[0, 1], terminated=[0, 1])
    rewards, policy = np.ones((2, 2)), np.array([[0.5, 0.5], [0, 0]])
    plugin(counts, rewards, policy=policy)
    assert (rewards.tolist(), policy.tolist()) == ([[1, 1], [1, 1]], [[0.5, 0.5], [0, 0]])


PLAIN = count_transitions(["a", "b"], ["b", "a"])
REFUSED = {
    "there are no rewards": (PLAIN, {}),
    "no entry for states 'b'": (PLAIN, {"rewards": {"a": 1}}),
    "names some state twice": (PLAIN, {"rewards": pd.Series([1, 2, 3], list("aba"))}),
    "rewards must be finite": (PLAIN, {"rewards": {"a": 1, "b": np.nan}}),
    r"shape \(2,\) or \(2, k\)": (PLAIN, {"rewards": [1.0]}),
    "n_states=7": (LOG.counts(), {"rewards": np.ones(7)}),
    r"shape \(6,\) or \(6, 3\)": (LOG.counts(), {"rewards": np.ones((6, 2))}),
    "no entry for actions 'stay'": (LOG.named_counts(), {"rewards": FRAME[["up", "down"]]}),
    "has its own ends": (PLAIN, {"rewards": [1, 1], "ends": [1, 1]}),
    "needs counts with actions": (PLAIN, {"rewards": [1, 1], "policy": [[1], [1]]}),
    r"policy must have shape \(6, 3\)": (LOG.counts(), {"policy": POLICY.T}),
    "give one action a state": (LOG.counts(), {"policy": [0.2, 0.3, 0.5]}),
    "states 0, 1, 2, 3, 4, 5 do not": (LOG.counts(), {"policy": POLICY / 2}),
    "states 1 do not": (LOG.counts(), {"policy": [0, None, 0, 0, 0, 0]}),
    "policy must not be negative": (LOG.counts(), {"policy": np.tile([2, -1, 0], (6, 1))}),
    "policy has no entry for states 'f'": (LOG.named_counts(), {"policy": FRAME[1:]}),
    "use the log's labels": (LOG.named_counts(), {"policy": GREEDY}),
    "names some action twice": (LOG.named_counts(), {"policy": FRAME.set_axis(["up", "up", "stay"], axis=1)}),
    "unknown absorbing state 'c'": (PLAIN, {"rewards": [1, 1], "absorbing": ["c"]}),
    r"absorbing must have shape \(2,\)": (PLAIN, {"rewards": [1, 1], "absorbing": [True]}),
    "states 'a', 'b' are trapped": (PLAIN, {"rewards": [1, 1], "gamma": 1}),
    "values are infinite": (count_transitions([0], [1]), {"rewards": [0, 1], "gamma": 1, "absorbing": 1}),
    "no transition at all": (count_transitions([], [], n_states=2), {"rewards": [0, 1]}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_named(message):
    counts, arguments = REFUSED[message]
    with pytest.raises(ValueError, match=message):
        plugin(counts, **arguments)
