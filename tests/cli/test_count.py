import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from pandas.testing import assert_frame_equal

from sparseshift.counts import TransitionCounts
from sparseshift.io.log_format import LogFormat
from sparseshift.io.sources import count_inputs

LOGS = {
    f"log{k}.csv": "state,next_state,reward\n" + "".join(f"{i % 3},{(i * k) % 4},{i}\n" for i in range(5 + k))
    for k in range(3)
}
NAMES = " ".join(LOGS)


def frame(path):
    return TransitionCounts.load(path).to_frame()


@pytest.mark.parametrize("total", [2, 4], ids=["by file", "by row"])
def test_shards_add_up_to_the_whole_in_any_order_of_the_files(command, total):
    command(f"count {NAMES} -o whole.npz", LOGS)
    for k in range(total):
        command(f"count {' '.join(np.roll(list(LOGS), k))} --shard {k}/{total} -o part{k}.npz")
    command(f"count {' '.join(f'part{k}.npz' for k in range(total))} -o merged.npz")
    assert_frame_equal(frame("merged.npz"), frame("whole.npz"))


def test_missing_repeated_and_foreign_shards_are_named(command):
    for k in range(2):
        command(f"count {NAMES} --shard {k}/3 -o part{k}.npz", LOGS)
    shutil.copy("part1.npz", "again.npz")
    printed = command("count part0.npz part1.npz again.npz -o all.npz", code=2).err
    assert "missing shards: 2/3; repeated shards: 1/3 in again.npz, 1/3 in part1.npz" in printed
    command(f"count {NAMES} --shard 2/3 -o part2.npz", {"log0.csv": LOGS["log1.csv"]})
    assert "'part2.npz' came from other logs" in command("count part0.npz part1.npz part2.npz -o all.npz", code=2).err
    assert not Path("all.npz").exists()


def test_an_executor_gives_the_same_counts(command):
    command(f"count {NAMES} -o whole.npz", LOGS)
    with ThreadPoolExecutor(2) as executor:
        log = count_inputs(list(LOGS), LogFormat({"reward": "reward"}), executor)
    assert_frame_equal(log.counts.to_frame(), frame("whole.npz"))
    assert [reading.rows for reading in log.readings] == [5, 6, 7]


def test_a_file_of_integer_labels_merges_with_one_of_text(command):
    command("count a.csv -o a.npz", {"a.csv": "state,next_state\n7,10\n"})
    command("count a.npz b.csv -o c.npz --report r.json", {"b.csv": "state,next_state,note\n7,007,\n7,10,\n"})
    assert frame("c.npz")[["state", "next_state", "count"]].to_numpy().tolist() == [["7", "007", 1], ["7", "10", 2]]
    report = json.loads(Path("r.json").read_text())
    assert (report["version"], report["transitions"], report["inputs"][1]["unused"]) == (1, 3, ["note"])


@pytest.mark.parametrize(("column", "missed"), [("reward", "rewards"), ("terminated", "a column of endings")])
def test_a_column_that_only_some_logs_have_is_refused(command, column, missed):
    files = {"a.csv": "state,next_state\na,b\n", "b.csv": f"state,next_state,{column}\na,b,1\n"}
    assert f"b.csv has {missed}, but a.csv has none" in command("count a.csv b.csv -o c.npz", files, code=2).err


def test_matrices_of_counts_are_read(command):
    matrix = scipy.sparse.coo_array([[0, 2], [3, 1]])
    scipy.io.mmwrite("a.mtx", matrix)
    scipy.sparse.save_npz("b.npz", matrix.tocsc())
    np.save("c.npy", matrix.toarray())
    command("count a.mtx b.npz c.npy -o all.npz")
    assert TransitionCounts.load("all.npz").counts.toarray().tolist() == [[0, 6], [9, 3]]
    np.save("c.npy", -matrix.toarray())
    assert "row 1, column 2: a count is negative" in command("count c.npy -o all.npz", code=2).err
