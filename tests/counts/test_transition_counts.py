import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from sparseshift.counts import TransitionCounts, count_episodes, count_transitions

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def counts():
    return count_transitions(
        ["007", "007", "007", ("é", 1)],
        [("é", 1), ("é", 1), "007", "won"],
        action=[0, 0, 1, 1],
        reward=[1, 3, -1, 10],
        terminated=[False, False, False, True],
    )


def test_merging_aligns_states_and_actions():
    total = count_transitions(["b"], ["c"], action=["up"]) + count_transitions(
        ["a", "b"], ["b", "c"], action=["go", "up"]
    )
    rows = total.to_frame()[["state", "action", "next_state", "count"]].to_numpy().tolist()
    assert rows == [["a", "go", "b", 1], ["b", "up", "c", 2]]


def test_counts_grow_from_nothing_and_leave_their_parts_alone(counts):
    before = counts.to_frame()
    total = sum([count_transitions([], []), counts, count_episodes([]), counts])
    assert_array_equal(total.visits, 2 * counts.visits)
    assert_frame_equal(counts.to_frame(), before)


@pytest.mark.parametrize("extra", ["reward", "action"])
def test_logs_with_other_columns_do_not_merge(extra):
    with pytest.raises(ValueError, match=f"that have {extra}s"):
        count_transitions([0], [1]) + count_transitions([0], [1], **{extra: [1]})


def test_an_empty_batch_pools_its_actions():
    assert count_transitions([], [], action=[], reward=[]).without_actions().counts.shape == (0, 0)


def test_an_unknown_label_is_named(counts):
    with pytest.raises(ValueError, match="unknown state 'lost'"):
        counts.index_of(["won", "lost"])


def test_version_1_files_open():
    saved = TransitionCounts.load(FIXTURES / "counts-v1.npz")
    assert saved.states.tolist() == ["007", ("é", 1), "won"]
    assert saved.actions.tolist() == [0, 1]
    assert saved.counts.toarray().tolist() == [[0, 2, 0], [1, 0, 0]] + [[0, 0, 0]] * 4
    assert saved.ends.tolist() == [0, 0, 0, 1, 0, 0]
    assert saved.terminal.tolist() == [False, False, True]
    assert saved.rewards.means.tolist() == [2, -1]
    assert saved.rewards.end_means.tolist() == [0, 0, 0, 10, 0, 0]
    assert saved.rewards.scatter.tolist() == [2, 0, 0, 0, 0, 0]


def test_saving_and_pickling_keep_everything(counts, tmp_path):
    for original in (counts, count_transitions([10**12], [3]), count_transitions([], [])):
        original.save(tmp_path / "named freely")
        for copy in (TransitionCounts.load(tmp_path / "named freely"), pickle.loads(pickle.dumps(original))):
            assert_frame_equal(copy.to_frame(), original.to_frame())
            assert_array_equal(copy.terminal, original.terminal)


def test_labels_that_cannot_be_saved_leave_the_earlier_file(tmp_path):
    (tmp_path / "counts.npz").write_text("earlier")
    with pytest.raises(TypeError, match="can be saved as labels"):
        count_transitions([frozenset()], [frozenset()]).save(tmp_path / "counts.npz")
    assert (tmp_path / "counts.npz").read_text() == "earlier"


def header(**changes):
    fields = {"format": "sparseshift-counts", "version": 1, "labels": {"states": ["a", "b", "c"]}} | changes
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": header(version=3)}, "upgrade sparseshift"),
        ({"header": header(format="other")}, "not written by"),
        ({"header": header(labels={"states": ["a", "a", "c"]})}, "not distinct"),
        ({"indices": np.array([1, 3])}, "indices"),
        ({"indptr": np.array([0, 2, 1, 2, 2, 2, 2])}, "non-decreasing"),
        ({"indptr": np.array([0, 9, 0, 0, 0, 0, 0])}, "out of order"),
        ({"indptr": np.array([0, 2, 2, 2, 2, 2, 2])}, "out of order"),
        ({"data": np.array([2, np.nan])}, "'data' is damaged"),
        ({"means": np.zeros(1)}, "'means' is damaged"),
        ({"ends": np.array([None] * 6)}, "allow_pickle"),
    ],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    with np.load(FIXTURES / "counts-v1.npz") as archive:
        np.savez(tmp_path / "bad.npz", **dict(archive) | changes)
    with pytest.raises(ValueError, match=f"bad.npz.*{message}"):
        TransitionCounts.load(tmp_path / "bad.npz")


@pytest.mark.parametrize("kept", [0, 3, 500, -10])
def test_a_file_cut_short_is_refused(kept, tmp_path):
    (tmp_path / "cut.npz").write_bytes((FIXTURES / "counts-v1.npz").read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.npz"):
        TransitionCounts.load(tmp_path / "cut.npz")
