"""Episodes as wide tables, as paths, and as Minari keeps them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparseshift import count_episodes, count_transitions

WIDE = {"jan": ["a", None, "a"], "feb": ["b", "b", "?"], "mar": ["c", "a", "c"], "apr": ["c", None, "b"]}


def steps(counts):
    return counts.to_frame().fillna("")[["state", "next_state", "count"]].to_numpy().tolist()


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table, lambda x: pytest.importorskip("polars").DataFrame(x)])
def test_a_wide_table_counts_no_step_across_a_gap(frame):
    counts = count_episodes(frame(WIDE), missing="?", weight=[1, 2, 1])
    assert steps(counts) == [["a", "b", 1], ["b", "a", 2], ["b", "c", 1], ["c", "b", 1], ["c", "c", 1]]
    assert counts.starts.tolist() == [2, 2, 0]
    ended = count_episodes(frame(WIDE), missing="?", terminated=True)
    assert ended.endings.toarray().tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 1]]


def test_a_wide_table_of_numbers_with_its_rewards():
    states, paid = pd.DataFrame([[0, 1, 2], [1, 0, np.nan]]), pd.DataFrame([[5, 6], [7, np.nan]])
    assert count_episodes(states, rewards=paid).to_frame().reward.tolist() == [5, 7, 6]


def test_a_column_of_ids_is_no_period():
    with pytest.raises(ValueError, match="'person' of episodes looks like ids"):
        count_episodes(pd.DataFrame({"person": range(30), "jan": 1, "feb": [1, 2] * 15}))


def test_a_gap_in_a_list_must_be_declared():
    with pytest.raises(ValueError, match=r"state\[1\] is missing.*missing="):
        count_episodes([["a", None, "b", "a"]])
    assert steps(count_episodes([["a", None, "b", "a"]], missing=[None])) == [["b", "a", 1]]


def test_weighted_paths_end_in_their_outcomes():
    counts = count_episodes(pd.Series(["ad > mail", "mail"]), separator=" > ", weight={"sale": [2, 1], "gone": [5, 0]})
    assert counts.states.tolist() == ["ad", "gone", "mail", "sale"]
    assert (counts.counts[0, 2], counts.endings.toarray()[2].tolist(), counts.starts.tolist()) == (
        7,
        [0, 5, 0, 3],
        [7, 0, 1, 0],
    )
    with pytest.raises(ValueError, match=r"episodes\[0\] must be states"):
        count_episodes(["ad >> mail"], separator=">")
    with pytest.raises(TypeError, match="separator="):
        count_episodes(["ad > mail"])


def test_an_episode_of_one_state_is_a_start_but_brings_no_state():
    counts = count_episodes([["a", "b"], ["b"], ["c"], []])
    assert (counts.states.tolist(), counts.starts.tolist()) == (["a", "b"], [1, 1])


HANDS = [(np.array([12, 19, 25]), np.array([4, 4, 4])), (np.array([20, 20]), np.array([9, 9]))]
PLAYED = [[(12, 4), (19, 4), 1], [(20, 9), (20, 9), 1]]


@pytest.mark.parametrize("space", [tuple, lambda parts: {"dealer": parts[1], "cards": parts[0]}, np.column_stack])
def test_a_minari_dataset(space):
    dataset = [
        SimpleNamespace(observations=space(HANDS[0]), actions=np.ones(2, int), rewards=[0, -1], terminations=[0, 1]),
        SimpleNamespace(observations=space(HANDS[1]), actions=np.zeros(1, int), rewards=[0], terminations=[0]),
    ]
    counts = count_episodes(iter(dataset))
    assert steps(counts) == [*PLAYED, [(19, 4), "", 1]]
    assert counts.to_frame()[["action", "reward"]].to_numpy().tolist() == [[1, 0], [0, 0], [1, -1]]


def test_tuples_of_components_are_not_read_transposed():
    assert steps(count_episodes(HANDS)) == [PLAYED[0], [(19, 4), (25, 4), 1], PLAYED[1]]
    assert steps(count_episodes(HANDS[:1], rewards=[[0, 1]]))[0] == PLAYED[0]
    assert steps(count_episodes(HANDS[:1], rewards=[[0]])) == [[(12, 19, 25), (4, 4, 4), 1]]
    with pytest.raises(ValueError, match="column_stack"):
        count_episodes(HANDS[:1])


@pytest.mark.parametrize(
    "column", [pa.array, lambda x: pa.chunked_array([x]), lambda x: pytest.importorskip("polars").Series(x)]
)
def test_long_ids_beside_a_null_stay_apart(column):
    counts = count_transitions(column([2**60 + 1, 2**60 + 2]), column([2**60 + 2, None]), terminated=[False, True])
    assert counts.states.tolist() == [2**60 + 1, 2**60 + 2]


@pytest.mark.parametrize("shape", [(200,), (200, 3)])
def test_raw_measurements_are_refused_but_points_of_a_lattice_are_not(shape):
    points = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(ValueError, match="Grid"):
        count_transitions(points[:-1], points[1:])
    with pytest.raises(ValueError, match="Grid"):
        count_episodes([points])
    assert len(count_episodes([np.linspace(0, 1, 200)]).states) == 200
