"""``sparseshift values --split`` on real ranks, against the same command on one process."""

import json
import re
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose

from sparseshift.cli import main


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Four logs. The first has only numbers for states, so its rank reads them as integers."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(4):
        labels = [*map(str, range(20)), *["home", "=cart", "zürich"] * (number > 0)]
        steps = {name: rng.choice(labels, 120) for name in ("state", "next_state")}
        pandas.DataFrame(steps | {"reward": rng.random(120)}).to_csv(f"log-{number}.csv", index=False)
    pandas.DataFrame({"state": ["home", "7", "nowhere"], "reward": [2.0, -1.0, 5.0]}).to_csv("paid.csv", index=False)
    return [f"log-{number}.csv" for number in range(4)]


def test_the_parts_make_up_the_table_of_one_process(mpiexec, logs, tmp_path):
    job = ["values", *logs, "--gamma", "0.9", "--rewards", "paid.csv", "--default-reward", "0.5"]
    assert main([*job, "-o", "whole.parquet", "--quiet"]) == 0
    (tmp_path / "parts.parquet").mkdir()
    (tmp_path / "parts.parquet" / "part-000007.parquet").write_text("left by a run on eight ranks")
    done = mpiexec(3, "-m", "sparseshift", *job, "--split", "-o", "parts.parquet", "--report", "run.json")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("names states that the log does not have: 'nowhere'") == 1
    whole, parts = pandas.read_parquet("whole.parquet"), pandas.read_parquet("parts.parquet")
    assert parts.dtypes.equals(whole.dtypes)
    assert parts.state.tolist() == whole.state.tolist()
    assert_allclose(parts.iloc[:, 1:], whole.iloc[:, 1:], rtol=1e-5)
    report = json.loads((tmp_path / "run.json").read_text())
    assert (report["states"], report["transitions"], len(report["inputs"])) == (23, 480, 4)
    assert not list(tmp_path.glob(".partial*"))


def test_one_ranks_bad_file_ends_all_and_keeps_the_earlier_result(mpiexec, logs, tmp_path):
    (tmp_path / "values.parquet").write_text("earlier")
    with open(logs[1], "a") as log:
        log.write("home,home,plenty\n")
    done = mpiexec(2, "-m", "sparseshift", "values", *logs, "--gamma", "0.9", "--split", "-o", "values.parquet")
    assert done.returncode == 2
    assert done.stderr.count("log-1.csv, line 122") == 1
    assert (tmp_path / "values.parquet").read_text() == "earlier"


def test_a_folder_with_other_files_is_never_replaced(tmp_path):
    from sparseshift.io.split_files import check_result

    (tmp_path / "logs.parquet").mkdir()
    (tmp_path / "logs.parquet" / "monday.parquet").touch()
    with pytest.raises(ValueError, match=r"'monday\.parquet', which would be lost"):
        check_result(str(tmp_path / "logs.parquet"))
    with pytest.raises(ValueError, match=r"-o values\.parquet"):
        check_result("-")


def test_the_manuals_examples(mpiexec, logs, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/hpc.md").read_text(encoding="utf-8")
    done = mpiexec(2, "-c", re.search(r"```py\n(.*?)```", manual, re.DOTALL).group(1))
    assert done.stdout.endswith("2500 of 5000\n"), done.stderr
    command = re.search(r"sparseshift (values) logs/\* (.* --split .*)", manual)
    done = mpiexec(2, "-m", "sparseshift", command.group(1), *logs, *command.group(2).split())
    assert done.returncode == 0, done.stderr
    assert main(["values", *logs, "--gamma", "0.99", "-o", "whole.parquet", "--quiet"]) == 0
    assert_allclose(*(pandas.read_parquet(name).value for name in ("values.parquet", "whole.parquet")), rtol=1e-5)
