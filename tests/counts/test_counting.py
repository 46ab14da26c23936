from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array

from sparseshift.counts import count_episodes, count_transitions
from sparseshift.errors import TooLargeError
from sparseshift.runtime.threads import using_workers

LABELS = [
    st.integers(0, 6),
    st.integers(-(2**62), 2**62),
    st.text("ab0", max_size=2),
    st.tuples(st.booleans(), st.none()),
]


def steps_of(label):
    return st.lists(
        st.tuples(label, label, st.sampled_from("lr"), st.booleans(), st.sampled_from([0, 0.5, 3]), st.floats(-9, 9)),
        min_size=1,
        max_size=30,
    )


def count(steps):
    names = ["state", "next_state", "action", "terminated", "weight", "reward"]
    return count_transitions(**{name: [step[k] for step in steps] for k, name in enumerate(names)})


@given(st.sampled_from(LABELS).flatmap(steps_of), st.integers(0, 30))
def test_two_merged_batches_match_a_dictionary_of_the_whole_log(steps, cut):
    groups = defaultdict(list)
    for state, next_state, action, ended, weight, reward in steps:
        if weight:
            groups[state, action, "end" if ended else next_state].append((weight, reward))
    counts = count(steps[:cut]) + count(steps[cut:])
    states, actions = counts.states.tolist(), counts.actions.tolist()
    means = counts.counts.copy()
    means.data = counts.rewards.means
    scatter = np.zeros(len(counts.ends))
    for (state, action, next_state), samples in groups.items():
        weight, reward = np.transpose(samples)
        row, mean = states.index(state) * len(actions) + actions.index(action), np.average(reward, weights=weight)
        scatter[row] += weight @ (reward - mean) ** 2
        if next_state == "end":
            found = counts.ends[row], counts.rewards.end_means[row]
        else:
            found = counts.counts[row, states.index(next_state)], means[row, states.index(next_state)]
        assert_allclose(found, (weight.sum(), mean), atol=1e-12)
    assert counts.counts.nnz + np.count_nonzero(counts.ends) == len(groups)
    assert_allclose(counts.rewards.scatter, scatter, atol=1e-10)


@pytest.mark.parametrize("n", [1, 2, 64, 1000, 300_000, 3_000_000])
def test_a_long_log_matches_scipy_with_any_number_of_threads(n):
    rng = np.random.default_rng(n)
    state, next_state = (n * rng.random((2, 400_000)) ** 3).astype(int)
    ended, reward = rng.random(400_000) < 0.1, rng.normal(size=400_000)
    results = []
    for workers in (1, 3):
        with using_workers(workers):
            results.append(count_transitions(state, next_state, terminated=ended, reward=reward, n_states=n))
    one, three = results
    expected = coo_array((1 + 1j * reward[~ended], (state[~ended], next_state[~ended])), shape=(n, n)).tocsr()
    assert_array_equal(three.counts.indptr, expected.indptr)
    assert_array_equal(three.counts.indices, expected.indices)
    assert_array_equal(three.counts.data, expected.data.real)
    assert_array_equal(three.ends, np.bincount(state[ended], minlength=n))
    assert_allclose(three.rewards.means, expected.data.imag / expected.data.real, atol=1e-12)
    assert_array_equal(one.rewards.means, three.rewards.means)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        iter,
        pd.Series,
        lambda x: pd.Series(x, dtype="Int16"),
        pd.Categorical,
        lambda x: np.array(x)[:, None],
    ]
    + [lambda x, dtype=dtype: np.array(x, dtype) for dtype in ("i1", "u1", ">i4", "u8", "f4", object)],
)
def test_integers_keep_their_numbering_in_any_container(convert):
    counts = count_transitions(convert([5, 2, 5]), convert([2, 100, 2]))
    assert_array_equal(counts.states, np.arange(101))
    assert (counts.counts[5, 2], counts.counts[2, 100], counts.counts.nnz) == (2, 1, 2)


def test_n_states_and_n_actions_add_unseen_ones():
    counts = count_transitions([1], [0], action=[0], n_states=4, n_actions=3)
    assert counts.counts.shape == (12, 4)
    assert counts.visits.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("ids", [[7, 10**9], [-3, 5], [2**62, 2**62 + 1], [1, 2**64 - 1], [1, 10**30]])
def test_sparse_ids_take_one_place_each(ids):
    counts = count_transitions(ids, ids[::-1])
    assert counts.states.tolist() == ids
    assert counts.counts.toarray().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, lambda x: x, lambda x: list(map(np.array, x))])
def test_rows_of_observations_are_tuples(convert):
    counts = count_transitions(convert([[1, 0], [0, 2]]), convert([[0, 2], [0, 2]]))
    assert counts.states.tolist() == [(0, 2), (1, 0)]
    assert counts.index_of([(1, 0)]).tolist() == [1]


def test_text_and_mixed_labels_are_kept_as_they_are():
    assert count_transitions(pd.Series(["NA", "007"]), np.array(["7", "NA"])).states.tolist() == ["007", "7", "NA"]
    assert count_transitions([1, 2], [2, "end"]).states.tolist() == [1, 2, "end"]


def test_only_a_state_that_is_never_left_nor_entered_alive_is_terminal():
    counts = count_transitions(list("aaaad"), list("bccda"), terminated=[1, 1, 0, 1, 0])
    assert counts.terminal.tolist() == [False, True, False, False]
    assert not (counts + count_transitions(["a"], ["b"])).terminal.any()


@pytest.mark.parametrize("next_state", [[1, None], [1, np.nan], pd.array([1, None]), np.ma.array([1, 9], mask=[0, 1])])
def test_an_ending_needs_no_next_state(next_state):
    counts = count_transitions([0, 1], next_state, terminated=[False, True])
    assert (counts.states.tolist(), counts.ends.tolist(), counts.ended_in.any()) == ([0, 1], [0, 1], False)


def test_constant_rewards_have_exact_means_and_no_scatter():
    weight = np.random.default_rng(0).random(1000)
    batch = count_transitions([0] * 1000, [0] * 1000, reward=[0.1] * 1000, weight=weight, terminated=weight < 0.3)
    rewards = (batch + batch).rewards
    assert (rewards.means.tolist(), rewards.end_means.tolist(), rewards.scatter.tolist()) == ([0.1], [0.1], [0])


def test_scatter_survives_a_large_mean():
    counts = count_transitions([0] * 3, [0] * 3, reward=1e12 + np.array([-1, 0, 1]))
    assert counts.rewards.scatter[0] == pytest.approx(2)


def test_the_callers_arrays_are_neither_changed_nor_kept():
    log = {"state": np.array([1, 0]), "next_state": np.array([0, 1]), "weight": np.array([2.0, 3.0])}
    counts = count_transitions(**log)
    assert [column.tolist() for column in log.values()] == [[1, 0], [0, 1], [2, 3]]
    assert all(column.flags.writeable and not np.shares_memory(column, counts.counts.data) for column in log.values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"next_state": [1]}, "next_state must have one element for each transition"),
        ({"state": [0, None]}, r"state\[1\] is missing"),
        ({"state": [(0, np.nan), (0, 1)]}, r"state\[0\] is missing"),
        ({"next_state": [np.nan, 0]}, r"next_state\[0\] is missing"),
        ({"action": pd.Series(["a", None])}, r"action\[1\] is missing"),
        ({"next_state": ["1", "0"]}, "both as a number and as text"),
        ({"reward": [0, np.inf]}, r"reward\[1\] is missing or infinite"),
        ({"reward": ["a", 1]}, "reward must hold real numbers"),
        ({"reward": np.array([1j, 1])}, "reward must hold real numbers"),
        ({"weight": [1, -1]}, r"weight\[1\] is negative"),
        ({"terminated": [0, 2]}, r"terminated\[1\] is neither true nor false"),
        ({"terminated": ["False", "True"]}, "terminated must hold"),
        ({"n_states": 1}, "allows states 0 to 0, but the log has 1"),
        ({"n_states": 5, "state": [-1, 0]}, "the log has -1"),
        ({"n_states": 5, "state": ["a", "b"]}, "n_states needs integer states"),
        ({"n_states": 2.5}, "positive integer"),
        ({"n_actions": 2}, "without action"),
        ({"state": [0, 0], "next_state": [0, 0], "reward": [1e200, -1e200]}, "overflows"),
        ({"state": [0, 0], "next_state": [0, 0], "weight": [1e308, 1e308]}, "overflows"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        count_transitions(**{"state": [0, 1], "next_state": [1, 0]} | changes)


@pytest.mark.parametrize("state", [3, "ab", {1, 2}, [{}, {}]])
def test_what_is_no_sequence_of_labels_is_refused(state):
    with pytest.raises(TypeError, match="state"):
        count_transitions(state, [0, 1])


@pytest.mark.parametrize("size", [{"n_states": 10**12}, {"n_states": 10**6, "action": [999]}])
def test_sizes_past_the_limit_are_refused_before_they_are_allocated(size):
    with pytest.raises(TooLargeError, match="limit"):
        count_transitions([0], [1], **size)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series])
def test_episodes_are_never_joined_and_only_terminated_ones_end(convert):
    episodes, rewards = [[0, 1, 2], [], [3], [1, 0]], [[1, 2], [], [], [5]]
    counts = count_episodes(map(convert, episodes), rewards=rewards, terminated=[True, True, True, False])
    assert counts.to_frame().to_dict("list") == {
        "state": [0, 1, 1],
        "next_state": [1, 0, None],
        "terminated": [False, False, True],
        "count": [1, 1, 1],
        "reward": [1, 5, 2],
    }


def test_episodes_of_observations_with_actions():
    counts = count_episodes([np.eye(2, dtype=int), np.eye(2, dtype=int)[::-1]], actions=[["up"], ["down"]])
    assert counts.to_frame()[["state", "action"]].to_numpy().tolist() == [[(0, 1), "down"], [(1, 0), "up"]]


def test_mistaken_episodes_are_named():
    with pytest.raises(ValueError, match="episode 1 has 2 states, so it needs 1 rewards, not 2"):
        count_episodes([[0, 1], [0, 1]], rewards=[[1], [1, 1]])
    with pytest.raises(ValueError, match="one element for each episode"):
        count_episodes([[0, 1], [0, 1]], terminated=[True])
    with pytest.raises(TypeError, match="wrap a single episode"):
        count_episodes([0, 1, 2])


NAMES = np.char.add("é", np.arange(5000).astype(str))
CELLS = np.column_stack(np.divmod(np.arange(5000), 70))
CONTAINERS = {
    "sparse ids": lambda codes: codes * 10**12 - 7,
    "sparse int32 ids": lambda codes: (codes * 400_000).astype(np.int32),
    "floats with two zeros": lambda codes: (codes - 1) / 2 * np.resize([1, -1], len(codes)),
    "text array": lambda codes: NAMES[codes],
    "text column": lambda codes: pd.Series(NAMES[codes].tolist()),
    "categories, some unused": lambda codes: pd.Categorical.from_codes(codes, [*NAMES, "unused"]),
    "nullable integers": lambda codes: pd.array(codes + 2**60, "Int64"),
    "rows": lambda codes: CELLS[codes],
    "rows of bytes, by column": lambda codes: np.asfortranarray(CELLS[codes], np.uint8),
    "frame of floats": lambda codes: pd.DataFrame(CELLS[codes] / 4),
}


@pytest.mark.parametrize("spell", CONTAINERS.values(), ids=CONTAINERS)
def test_a_long_column_in_any_container_matches_a_dictionary(spell):
    columns = [spell(codes) for codes in np.random.default_rng(0).integers(5000, size=(2, 20_000))]
    plain = [np.asarray(column, object).tolist() for column in columns]
    expected = Counter(zip(*(map(tuple, c) if isinstance(c[0], list) else c for c in plain), strict=True))
    counts = count_transitions(*columns)
    assert counts.states.tolist() == sorted({label for pair in expected for label in pair})
    frame = counts.to_frame()
    assert dict(zip(zip(frame.state, frame.next_state, strict=True), frame["count"], strict=True)) == expected


@pytest.mark.parametrize("dtype", [float, "Int64", "category"])
def test_a_gap_in_a_long_column_is_named_by_its_row(dtype):
    column = pd.Series([3] * 19_999 + [None], dtype=dtype)
    with pytest.raises(ValueError, match=r"next_state\[19999\] is missing"):
        count_transitions(np.zeros(20_000, int), column)
    assert count_transitions(np.zeros(20_000, int), column, terminated=column.isna()).counts[0, 3] == 19_999
