"""Logs in other shapes than one transition a row, and tables whose labels are numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparseshift.counts import TransitionCounts


@pytest.fixture
def count(command):
    def run(log, flags, name="log.csv"):
        command(f"count {name} {flags} -o counts.npz", log and {name: log})
        return TransitionCounts.load("counts.npz")

    return run


def steps(counts):
    return counts.to_frame().fillna("")[["state", "next_state", "count"]].to_numpy().tolist()


SHAPES = {
    "--wide jan mar --count n --missing NA": "id,jan,feb,mar,n,note\n1,a,b,,2,x\n2,NA,b,a,1,y\n3,a,NA,a,9,z\n",
    "--path path --count n": "path;n\na > b;1\nb>a>b;1\n",
    "--path path --path-separator /": "path\na/b\nb/a/b\n",
    "--crosstab": "Table 1\n,b,a\na,2,\nb,0,1\n",
    "--columns state,next_state,count": "# from to n\na b 2\nb a 1\n",
    "--columns state,,next_state": "a,0,b\na,0,b\nb,0,a\n",
    "--missing ?": "state,next_state\na,b\na,?\n?,a\nb,a\na,b\n",
    "--time t --step 1": "t,state\n1,a\n2,b\n3,a\n7,a\n8,b\n",
}


@pytest.mark.parametrize("flags", SHAPES)
def test_each_shape_gives_the_same_counts(count, flags):
    assert steps(count(SHAPES[flags], flags)) == [["a", "b", 2], ["b", "a", 1]]


def test_paths_end_in_their_outcomes_and_their_shards_are_exact(count, command):
    log, flags = "path;won;lost\nad > mail;200;500\nmail;1;0\n", "--path path --outcome sale=won --outcome lost"
    counts = count(log, flags)
    assert counts.states.tolist() == ["ad", "lost", "mail", "sale"]
    assert (counts.endings.toarray()[2].tolist(), counts.starts.tolist()) == ([0, 500, 0, 201], [700, 0, 1, 0])
    for k in range(3):
        command(f"count log.csv {flags} --shard {k}/3 -o {k}.npz")
    merged = count(None, "", "0.npz 1.npz 2.npz")
    np.testing.assert_allclose(merged.episodes.weight, counts.episodes.weight)


def test_final_states_end_a_log_of_transitions(count):
    counts = count("state,next_state\na,D\nD,D\na,a\n", "--ends-in D")
    assert (steps(counts), counts.states[counts.terminal].tolist()) == ([["a", "a", 1], ["a", "", 1]], ["D"])


def test_gyms_done_leaves_out_the_time_limits(count):
    log = "state,next_state,done,TimeLimit.truncated\na,b,1,1\na,c,1,0\n"
    assert steps(count(log, "--terminated done")) == [["a", "b", 1], ["a", "", 1]]


def test_an_episode_goes_on_in_the_next_file(command):
    files = {"a.csv": "id,day,state\n1,01/02/2024,a\n", "b.csv": "state;id;day\nb;1;13/02/2024\nb;2;13/02/2024\n"}
    assert (
        "into another 1 times"
        in command("count b.csv a.csv --episode id --time day -o c.npz --report r.json", files).err
    )
    assert steps(TransitionCounts.load("c.npz")) == [["a", "b", 1]]
    assert [each["rows"] for each in json.loads(Path("r.json").read_text())["inputs"]] == [2, 1]


def test_several_columns_make_tuples(count):
    log = "x,gear,x2,gear2,terminated\n10,low,9,high,0\n9,high,,,1\n"
    counts = count(log, "--state x --state gear --next-state x2 --next-state gear2")
    assert steps(counts) == [[(10, "low"), (9, "high"), 1], [(9, "high"), "", 1]]


def test_bins_stand_for_their_centres(count):
    assert steps(count("t,x\n1,0\n2,1\n3,-9\n4,NA\n", "--time t --state x --bins 2 --missing -9 --missing NA")) == [
        [0.25, 0.75, 1]
    ]
    log = "t,x,v\n1,0.0,-3\n2,0.3,0.1\n3,1.0,0.9\n"
    assert steps(count(log, "--time t --state x --bins 2")) == [[0.25, 0.25, 1], [0.25, 0.75, 1]]
    assert count(log, "--time t --state x --state v --bins 2,-1:1:2").states.tolist() == [
        (0.25, -0.5),
        (0.25, 0.5),
        (0.75, 0.5),
    ]


REFUSED = {
    "--wide, --path and --crosstab": ("a,b\nc,d\n", ""),
    "has totals under 'All'": (",a,All\na,1,1\nAll,1,1\n", "--crosstab"),
    "each state once in the first column": ("0,1,2\n.9,.1,0\n.2,.7,.1\n0,0,1\n", "--crosstab"),
    "line 3: a cell holds 'x'": (",a,b\na,1,2\nb,x,3\n", "--crosstab"),
    "line 3: column 'n' holds '-1'": ("p,n\na>b>c,1\na>b,-1\n", "--path p --count n"),
    "named first to last": ("a,b\n1,2\n", "--wide b a"),
    "leave out --reward": ("p\na>b\n", "--path p --reward r"),
    "no line with the 3 fields": ("a,b\n", "--columns state,next_state,count"),
    "add --missing NA, or --missing ''": ("t,state\n1,a\n2,NA\n", "--time t"),
    "bin continuous observations with --bins": (
        "t,state\n" + "".join(f"{k},{k**0.5}\n" for k in range(99)),
        "--time t",
    ),
    "line 3: column 'state' holds 'fast'": ("t,state\n1,0.5\n2,fast\n", "--time t --bins 3"),
    "as many times as --state": ("x,y\n1,2\n", "--state x --state y"),
    "--last-ends applies": ("state,next_state\na,b\n", "--last-ends"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause(command, message):
    log, flags = REFUSED[message]
    assert message in command(f"count log.csv {flags} -o c.npz", {"log.csv": log}, code=2).err


def test_parquet_keeps_its_own_names_and_its_nans(count):
    columns = {"info": [{"state": 5, "r": 5}] * 2, "state": [0, 1], "next_state": [1, np.nan], "R": [5, 5], "r": [1, 2]}
    for more in ({}, {"file_row_number": [7, 7]}):
        pq.write_table(pa.table(columns | more | {"terminated": [False, True]}), "log.parquet")
        counts = count(None, "--reward r", "log.parquet")
        assert (steps(counts), counts.to_frame().reward.tolist()) == ([[0, 1, 1], [1, "", 1]], [1, 2])


X = np.random.default_rng(0).normal(size=(40, 3))
DAYS = pd.date_range("2024-01-01", periods=40, name="Date")
DOUBTFUL = {
    "years": (pd.DataFrame(X, pd.Index(["x"] * 40, name="kind"), [2019, 2020, 2021]), "--header yes"),
    "wavelengths": (pd.DataFrame(X, pd.Index(["x"] * 40, name="kind"), [400.5, 401.0, 401.5]), "--header yes"),
    "serial dates": (pd.DataFrame(X, pd.Index(range(43831, 43871), name="Day"), list("abc")), "--skip-column Day"),
    "a panel's ids": (pd.DataFrame(X, pd.Index([1, 2] * 20, name="ID"), list("abc")), "--skip-column ID"),
}


@pytest.mark.parametrize(("frame", "flags"), DOUBTFUL.values(), ids=DOUBTFUL)
@pytest.mark.filterwarnings("ignore:.*hold text or dates")
def test_labels_that_are_numbers_are_not_taken_for_data(command, frame, flags):
    frame.to_csv("x.csv")
    assert flags in command("covariance x.csv", code=2).err.replace("'", "")
    command(f"covariance x.csv {flags} --intensity 0 -o c.npy")
    np.testing.assert_allclose(np.load("c.npy"), np.cov(X.T))


@pytest.mark.filterwarnings("ignore:.*hold text or dates")
def test_an_index_and_odd_names_need_no_flag(command):
    pd.DataFrame(X, columns=["<= 0", "Low", "High"]).to_csv("x.csv")
    pd.DataFrame(X, DAYS.rename(None), [7203, 6758, 9984]).to_csv("y.csv")
    pd.DataFrame(X, pd.Index(np.arange(40) ** 2, name="k"), list("abc")).to_parquet("z.parquet")
    pd.DataFrame(X, DAYS, [7203, 6758, 9984]).to_csv("w.csv", date_format="%d %b %Y")
    for name in ("w.csv", "x.csv", "y.csv", "z.parquet"):
        command(f"covariance {name} --intensity 0 -o c.npy")
        np.testing.assert_allclose(np.load("c.npy"), np.cov(X.T))


@pytest.mark.parametrize("column", [0, 1, 2])
def test_a_variable_that_starts_late_is_named(command, column):
    frame = pd.DataFrame(np.tile(X, (30, 1)), pd.date_range("2020-01-01", periods=1200, name="Date"), list("abc"))
    frame.iloc[:1100, column] = np.nan
    frame.to_csv("x.csv")
    assert f"line 2: column {'abc'[column]!r} is empty" in command("covariance x.csv", code=2).err


def test_decimal_commas_in_one_column_must_be_settled(command):
    files = {"A.csv": "2;0\n0;0,5\n", "b.csv": "1,5\n2,25\n"}
    assert "--decimal" in command("solve A.csv b.csv --std 0", files, code=2).err
    for mark, x in ((",", [0.75, 4.5]), (".", [[0.5, 2.5], [4, 50]])):
        command(f"solve A.csv b.csv --std 0 --decimal {mark} -o x.npy")
        np.testing.assert_allclose(np.load("x.npy"), x)


def test_parquet_output_loses_no_column_to_a_repeated_name(command):
    pd.DataFrame(X, columns=list("aba")).to_csv("x.csv", index=False)
    assert "a name of its own" in command("covariance x.csv -o c.parquet", code=2).err


def test_more_variables_than_rows(command):
    np.savetxt("x.csv", X.reshape(5, 24))
    assert "5 observations of 24 variables; singular" in command("covariance x.csv -o c.npy").err


def test_many_labels_of_text(count):
    counts = count("state,next_state\n" + "".join(f"s{k},s{k + 1}\n" for k in range(20_000)), "")
    assert counts.counts[tuple(counts.index_of(["s9999", "s10000"]))] == 1 == counts.counts.nnz / 20_000
