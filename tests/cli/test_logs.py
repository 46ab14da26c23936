"""Logs as people save them give the counts of a clean log, or a message with the cause and the line."""

import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sparseshift.counts import TransitionCounts, count_transitions
from sparseshift.io import tables

CLEAN = "state,next_state,reward,terminated\n007,NA,0.5,false\nNA,café,-2,true\n007,NA,1.5,false\n"
COUNTED = [["007", "NA", False, 2, 1], ["NA", "", True, 1, -2]]


@pytest.fixture
def count(command):
    def run(log, flags="", name="log.csv"):
        command(f"count '{name}' {flags} -o counts.npz", log and {name: log})
        return TransitionCounts.load("counts.npz")

    return run


def rows(counts):
    return counts.to_frame().fillna("").to_numpy().tolist()


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "spaces around fields": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "gzip under a plain name": gzip.compress(CLEAN.encode()),
    "byte order mark": "\ufeff" + CLEAN,
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("true\n", "true\r"),
    "title": 'The "state" log, 2024\n\nsep=,\n' + CLEAN,
    "empty rows": CLEAN.replace("true\n", "true\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header in other case": CLEAN.replace("state,next_state", "STATE ,Next State"),
    "two files joined": CLEAN.replace("true\n", "true\n" + CLEAN.splitlines(True)[0]),
    "flags spelled otherwise": CLEAN.replace("false", "", 1).replace("false", "0.0").replace("true", "YES"),
    "accent as its own character": CLEAN.replace("é", "e\u0301"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "header as a comment": "# " + CLEAN.replace(",", " "),
    "index column": "".join(f"{k or ''},{line}" for k, line in enumerate(CLEAN.splitlines(True))),
}


@pytest.mark.parametrize("log", SAME.values(), ids=SAME)
def test_the_same_log_saved_another_way(count, log):
    counts = count(log)
    assert counts.states.tolist() == ["007", "NA", "café"]
    assert rows(counts) == COUNTED


REFUSED = {
    "is empty": "\n",
    "no transitions": "state,next_state\n",
    "line 1: no column 'next_state' among 'state', 'to'; choose one with --next-state": "state,to\na,b\n",
    "columns 1 and 3 are both 'state'": "state,next_state,state\na,b,c\n",
    "line 5: column 'reward' holds 'n/a'": 'title\nstate,next_state,reward\n"a\nb",b,1\na,b,n/a\n',
    "line 4: column 'reward' holds 'inf'": "state,next_state,reward\n\n \na,b,inf\n",
    "line 3: column 'reward' holds '1,5'": 'state,next_state,reward\na,b,0.5\na,b,"1,5"\n',
    "line 2: column 'reward' holds '1,500', which may have": 'state,next_state,reward\na,b,"1,500"\n',
    "line 2: column 'reward' is empty": "state,next_state,reward\na,b,\n",
    "line 2: column 'count' holds '1.200', which may have": "state;next_state;count\na;b;1.200\n",
    "line 3: column 'count' holds '1,234.5'": "state;next_state;count\na;b;0,5\na;b;1,234.5\n",
    "line 2: column 'count' holds '-1', which is below 0": "state,next_state,count\na,b,-1\n",
    "line 3: column 'state' is empty": "state,next_state\na,b\n ,b\n",
    "line 4: column 'state' is empty": "state,next_state\n\u00a0,\u2028\na,b\n\u00a0,b\n",
    "line 2: column 'next_state' is empty": "state,next_state,terminated\na,,false\n",
    "line 2: column 'terminated' holds '2'": "state,next_state,terminated\na,b,2\n",
    "line 3: 'a,b,1,5' has more than the 3 fields": "state,next_state,reward\na,b,1\na,b,1,5\n",
    "line 3: 'a,b' has fewer than the 3 fields": "state,next_state,terminated\na,b,1\na,b",
    "has a quote that does not close": 'state,next_state\n"a,b\nc,d\n',
    "add --terminated Done": "state,next_state,Done\na,b,1\n",
    "not UTF-8": CLEAN.encode("cp1252"),
    "damaged gzip": gzip.compress(CLEAN.encode())[:-8] + bytes(8),
    "cannot read log.csv": b"PAR1 and no more",
    "line past the limit": "state,next_state\n" + "a" * 2**22,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause_and_line(command, message):
    assert message in command("count log.csv -o counts.npz", {"log.csv": REFUSED[message]}, code=2).err
    assert os.listdir() == ["log.csv"]


@pytest.mark.parametrize(
    ("separator", "first", "second"),
    [
        (",", '"1,200"', "-0.5"),
        (",", '"1,200.00"', "−0.5"),
        (",", '"1.200"', '"-0,5"'),
        (";", "1.200", "-0,5"),
        (";", "1\u00a0200,0", "-0,500"),
        (";", "1'200", "-0.500"),
        ("\t", "1 200", "-.5"),
    ],
)
def test_a_column_shows_how_its_numbers_are_written(count, separator, first, second):
    lines = [["state", "next_state", "reward"], ["a", "b", first], ["b", "a", second]]
    assert count("".join(separator.join(line) + "\n" for line in lines)).rewards.means.tolist() == [1200, -0.5]


def test_column_names_and_paths_are_only_text(count):
    log = 'a\'); DROP TABLE cells; --,"b"" $1 ?",reward\nx,y,oops\n'
    counts = count(log, """--state "a'); DROP TABLE cells; --" --next-state 'b" $1 ?' --reward ''""", "[a]*?.csv")
    assert rows(counts) == [["x", "y", False, 1]]


def test_the_database_can_load_no_extension():
    with tables.database() as (connection, _):
        settings = dict(connection.execute("SELECT name, value FROM duckdb_settings()").fetchall())
    assert settings["autoinstall_known_extensions"] == settings["autoload_known_extensions"] == "false"


def test_integer_labels_sort_as_numbers_and_gaps_take_no_place(count):
    assert count("state,next_state,terminated\n10,9.0,0\n9,,1\n").states.tolist() == [9, 10]


def test_integers_as_numpy_saves_them_are_integers(count):
    np.savetxt("log.csv", [[0, 12], [12, -3]], delimiter=",", header="state,next_state")
    assert count(None).states.tolist() == [-3, 0, 12]
    assert count("state,next_state\n1e3,1.5e+00\n").states.tolist() == ["1.5e+00", "1e3"]


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ("Home,home", "kept apart: ('Home', 'home')"),
        ("O'Hare,O’Hare", "kept apart"),
        ("7,7.0\n7,end", "kept apart: ('7', '7.0')"),
        ('7,"1,200"', "so all are read as text: '1,200'"),
        ("1,#N/A\n2,nan", "read as labels, not as gaps: '#N/A', 'nan'"),
    ],
)
def test_labels_that_may_be_slips_are_named(command, row, named):
    assert named in command("count log.csv -o c.npz", {"log.csv": f"state,next_state\n{row}\n"}).err


def test_a_pipe_is_read(count, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert rows(count(None, name="pipe")) == COUNTED


@pytest.mark.parametrize("name", ["log [1].parquet", "log.csv.gz"])
@pytest.mark.parametrize("label", [lambda s: s, lambda s: s * 10**10 - 5, lambda s: np.char.add("s", s.astype(str))])
def test_a_log_read_in_chunks_gives_the_counts_of_python(count, monkeypatch, name, label):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 700)
    rng = np.random.default_rng(0)
    state, next_state, action, weight = rng.integers([[20], [20], [3], [4]], size=(4, 2000))
    log = {"state": label(state), "next_state": label(next_state), "action": action}
    log |= {"reward": rng.normal(size=2000), "terminated": rng.random(2000) < 0.1}
    frame = pd.DataFrame(log | {"count": weight})
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(name)
    counts, expected = count(None, name=name), count_transitions(**log, weight=weight)
    assert_frame_equal(counts.to_frame(), expected.to_frame())
    np.testing.assert_allclose(counts.rewards.scatter, expected.rewards.scatter)


def test_a_fault_in_parquet_names_its_row(command):
    pd.DataFrame({"state": [0, 1], "next_state": [1, np.nan]}).to_parquet("log.parquet")
    assert "row 2: column 'next_state' is empty" in command("count log.parquet -o c.npz", code=2).err


def test_interleaved_episodes_are_ordered_and_never_joined(count):
    log = "id,t,state\nx,10,c\ny,1,b\nx,9,b\nz,0,lonely\ny,2,a\nx,-1,a\n"
    counts = count(log, "--episode id --time t")
    assert [row[:2] for row in rows(counts)] == [["a", "b"], ["b", "a"], ["b", "c"]]
    assert "lonely" in counts.states
    assert [row[:2] for row in rows(count(log, "--episode id"))] == [["b", "a"], ["c", "b"]]


def test_a_row_describes_the_step_that_leaves_it(count):
    log = "t,state,reward,terminated,truncated\n"
    log += "1,a,1,0,0\n2,b,2,1,0\n3,c,3,0,0\n4,won,,1,0\n5,d,4,0,0\n6,e,,0,1\n7,a,9,0,0\n"
    counts = count(log, "--time t")
    assert rows(counts) == [
        ["a", "b", False, 1, 1],
        ["d", "e", False, 1, 4],
        ["b", "", True, 1, 2],
        ["c", "", True, 1, 3],
    ]
    assert counts.states[counts.terminal].tolist() == ["won"]


def test_a_next_state_column_that_episodes_pass_over_is_named(command):
    printed = command("count log.csv --episode id -o c.npz", {"log.csv": "id,state,next_state\n1,a,b\n1,b,c\n"})
    assert "pass over the column 'next_state'" in printed.err


def test_a_time_format_is_only_text(count):
    spelling = "'); DROP TABLE cells; --"
    log = f"t,state\n2001{spelling},b\n2000{spelling},a\n"
    assert rows(count(log, f'--time t --time-format "%Y{spelling}"')) == [["a", "b", False, 1]]


def test_rewards_that_no_step_uses_are_named(command):
    printed = command("count log.csv --episode id -o c.npz", {"log.csv": "id,state,reward\n1,a,0\n1,won,1\n2,a,\n"})
    assert "rewards of 1 such rows are not used, the first at line 3" in printed.err


@pytest.mark.parametrize(
    ("earlier", "later", "flags"),
    [
        ("1700000000000000000", "1700000000000000001", ""),
        ("9.5", "1e1", ""),
        ("2024-01-01T12:00:00+02:00", "2024-01-01 11:00:00Z", ""),
        ("30-05-2000", "01-06-2000", ""),
        ("5/30/2000 9:00 PM", "6/1/2000 8:00 AM", ""),
        ("30 Sep 2000", "1 Oct 2000", ""),
        ("2000-9", "2000-10", ""),
        ("01/01/2000", "02/01/2000", ""),
        ("02/01/2000", "01/02/2000", "--time-format %d/%m/%Y"),
        ("31.12.99", "01.01.00", "--time-format %d.%m.%y"),
    ],
)
def test_times_give_the_order(count, earlier, later, flags):
    assert rows(count(f"t,state\n{later},b\n{earlier},a\n", f"--time t {flags}")) == [["a", "b", False, 1]]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["02/01/2000", "01/02/2000"], "could be day-first or month-first"),
        (["31/12/99", "01/01/00"], "line 2: column 't' holds '31/12/99'"),
        (["31-12-99 10:00:00.1234", "01-01-00 10:00:00.1234"], "line 2: column 't' holds '31-12-99"),
        (["30/05/2000", "05/30/2000"], "line 3"),
        (["2024-01-01", "soon"], "line 3: column 't' holds 'soon'"),
        (["1", ""], "line 3: column 't' is empty"),
    ],
)
def test_doubtful_times_are_refused(command, times, message):
    log = "t,state\n" + "".join(f"{time},a\n" for time in times)
    assert message in command("count log.csv --time t -o c.npz", {"log.csv": log}, code=2).err


def test_tied_times_keep_the_files_order_and_are_named(command):
    printed = command("count log.csv --time t -o c.npz", {"log.csv": "t,state\n2,c\n1,b\n1,a\n"})
    assert "1 rows have the same time as another row of their episode, the first at line 3" in printed.err
    assert [row[:2] for row in rows(TransitionCounts.load("c.npz"))] == [["a", "c"], ["b", "a"]]
