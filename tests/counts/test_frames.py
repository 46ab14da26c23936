"""Data frames of counts, rewards and policies are matched by label, in whichever library they come."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparseshift import count_transitions
from sparseshift.chains.arguments import is_crosstab, read_crosstab, read_policy, read_rewards

LOG = count_transitions(["a", "a", "b"], ["b", "a", "a"], action=[7, 2000, 7])


@pytest.fixture(params=["pandas", "polars", "arrow"])
def frame(request):
    return {"pandas": pd.DataFrame, "arrow": pa.table}.get(request.param) or pytest.importorskip("polars").DataFrame


@pytest.mark.parametrize(
    ("columns", "states"),
    [
        ({"from": ["b", "a"], "a": [1, 2], "b": [3, 4]}, ["b", "a"]),
        ({"from": [20, 10], "10": [1, 2], "20": [3, 4]}, [20, 10]),
        ({"b": [3, 4], "a": [1, 2]}, ["b", "a"]),
        ({"20": [3, 4], "10": [1, 2]}, [20, 10]),
    ],
)
def test_a_table_of_counts_keeps_its_labels(frame, columns, states):
    assert is_crosstab(frame(columns))
    counts = read_crosstab(frame(columns), None)
    assert (counts.states.tolist(), counts.counts.toarray().tolist()) == (states, [[3, 1], [4, 2]])


def test_a_crosstab_that_was_saved_as_text_keeps_its_labels():
    counts = read_crosstab(pd.read_csv(io.StringIO("from,2,3\n1,5,6\n2,7,8\n"), index_col=0), None)
    assert (counts.states.tolist(), counts.counts.toarray().tolist()) == ([1, 2, 3], [[0, 5, 6], [0, 7, 8], [0, 0, 0]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(np.eye(2), ["from a", "from b"], ["to b", "to a"]), "no label in common"),
        (pd.DataFrame({"a": [1, 2, 3], "b": 1}), "no label in common"),
        (pd.crosstab(pd.Series(list("aab")), pd.Series(list("aba")), margins=True), "totals under the label 'All'"),
    ],
)
def test_labels_that_do_not_fit_are_refused(table, message):
    assert is_crosstab(table)
    with pytest.raises(ValueError, match=message):
        read_crosstab(table, None)


@pytest.mark.parametrize(
    "columns",
    [
        {"state": ["b", "a"], "2000": [0.0, 0.75], "7": [1.0, 0.25]},
        {"2000": [0.75, 0], "7": [0.25, 1], "State": ["a", "b"]},
        {"state": ["b", "a", "a"], "action": [7, 2000, 7], "probability": [1.0, 0.75, 0.25]},
    ],
)
def test_a_policy(frame, columns):
    assert read_policy(frame(columns), LOG)[0].tolist() == [[0.25, 0.75], [1, 0]]


def test_a_policy_of_one_action_a_state_or_of_rows_in_order(frame):
    assert read_policy(frame({"state": ["b", "a"], "action": [7, 2000]}), LOG)[0].tolist() == [[0, 1], [1, 0]]
    assert read_policy(pa.table({"2000": [1, 0], "7": [0, 1]}), LOG)[0].tolist() == [[0, 1], [1, 0]]


def test_rewards(frame):
    assert read_rewards(frame({"state": ["b", "a"], "fee": [1, 2]}), LOG.states, LOG).tolist() == [2, 1]
    by_action = frame({"plan": ["b", "a"], "2000": [1, 2], "7": [3, 4]})
    assert read_rewards(by_action, LOG.states, LOG).tolist() == [[4, 2], [3, 1]]
    assert read_rewards(frame({"state": [1, 0], "fee": [5, 6]}), np.arange(2), None).tolist() == [6, 5]


def test_ids_that_never_occur_need_no_reward():
    counts = count_transitions([1, 900_000], [900_000, 3])
    assert read_rewards({1: 5, 3.0: 6, 900_000: 7, "x": 9}, counts.states, counts)[[0, 1, 3, -1]].tolist() == [
        0,
        5,
        6,
        7,
    ]
    with pytest.raises(ValueError, match="no entry for states 3;"):
        read_rewards({1: 5, 900_000: 7}, counts.states, counts)


@pytest.mark.parametrize(
    "answers", [{"a": 2000, "b": np.array(7)}, {"a": {2000: 1.0}, "b": 7}, {"a": np.array([0, 1]), "b": [1, 0]}]
)
def test_a_function_is_asked_only_about_visited_states(answers):
    counts = LOG + count_transitions(["b"], ["c"], action=[2000])
    assert read_policy(answers.__getitem__, counts)[0][:2].tolist() == [[0, 1], [1, 0]]
