import csv
import json
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from sparseshift.cli import main
from sparseshift.studies import paper

SMALL = ["reproduce", "--only", "ring-drift", "--quiet", "--no-plots"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(folder="reproduction"):
    with open(f"{folder}/tables.csv") as file:
        return list(csv.DictReader(file))


def test_all_54_cells_agree_and_the_matrix_shift_wins_them(capsys, tmp_path):
    assert main(["reproduce"]) == 0
    rows = table()
    compared = [float(row["sigmas"]) for row in rows if row["sigmas"]]
    assert len(compared) == 108 - 9  # nine figures are misprints
    assert max(map(abs, compared)) < 3.5
    errors = {
        method: [float(row["error"]) for row in rows if row["method"] == method] for method in paper.TABLE_METHODS
    }
    assert [matrix < scalar < plugin for plugin, scalar, matrix in zip(*errors.values(), strict=True)] == [True] * 54
    printed = capsys.readouterr().out
    assert "54 of 54 cells agree" in printed
    assert "166 ± 13.5" in printed
    assert len(list(tmp_path.glob("reproduction/*.png"))) == 6


def test_a_wrong_method_is_caught(monkeypatch, capsys):
    monkeypatch.setitem(paper.TABLE_METHODS, "scalar", {"shift": "scalar", "prior": "isotropic"})
    assert main(["reproduce", "--only", "2d", "--effort", "0.25", "--workers", "1", "--no-plots"]) == 4
    assert "!" in capsys.readouterr().out


def test_the_curves_can_be_drawn_alone(tmp_path):
    assert main(["reproduce", "--only", "curves", "--effort", "0.01", "--workers", "1"]) == 0
    assert [path.name for path in tmp_path.glob("reproduction/*")] == ["error-vs-samples.png"]


def test_shards_merge_into_the_same_tables(capsys):
    quick = [*SMALL, "--effort", "0.05", "--workers", "1"]
    for i in range(3):
        assert main([*quick, "--shard", f"{i}/3", "--checkpoint", f"{i}.json"]) == 0
    main([*quick, "-o", "whole"])
    main(["reproduce", "--merge", "2.json", "0.json", "1.json", "--no-plots"])
    assert table() == table("whole")
    assert main(["reproduce", "--merge", "0.json", "1.json", "1.json"]) == 2
    assert "missing shards: 2/3; repeated shards: 1/3" in capsys.readouterr().err
    assert main([*quick, "--seed", "1", "--shard", "0/3", "--checkpoint", "0.json"]) == 2
    assert "other settings" in capsys.readouterr().err


def trials_saved():
    try:
        with open("run.json") as file:
            return sum(len(each["rows"]) for each in json.load(file)["experiments"].values())
    except FileNotFoundError:
        return 0


@contextmanager
def job_in_progress(command):
    """A process that has just added to its checkpoint. It saves after every batch, so that the run can be short."""
    script = (
        "import sys; from sparseshift.cli import main; from sparseshift.studies import running;"
        "running.CHECKPOINT_SECONDS, running.CHECKPOINT_SHARE, running.BATCH_SECONDS = 0, 1, 0.01; sys.exit(main())"
    )
    before, deadline = trials_saved(), time.monotonic() + 120
    with psutil.Popen([sys.executable, "-c", script, *command], stderr=subprocess.PIPE, text=True) as job:
        try:
            while trials_saved() == before:
                assert job.poll() is None, job.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.01)
            yield job
        finally:
            if job.poll() is None:
                job.kill()


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_tables():
    command = [*SMALL, "--effort", "0.4", "--checkpoint", "run.json", "--workers"]
    main([*SMALL, "--effort", "0.4", "--workers", "1", "-o", "unbroken"])

    with job_in_progress([*command, "2"]) as job:
        job.terminate()
        assert (job.communicate(timeout=30)[1], job.returncode) == ("", 128 + signal.SIGTERM)

    with job_in_progress([*command, "2"]) as job:
        job.kill()
        job.communicate(timeout=30)  # the pipe closes only once the workers have followed their parent

    with job_in_progress([*command, "2"]) as job:
        next(child for child in job.children() if "spawn_main" in " ".join(child.cmdline())).kill()
        assert "sparseshift: error: a worker process died" in job.communicate(timeout=30)[1]
        assert job.returncode == 1

    assert trials_saved() < sum(int(row["trials"]) for row in table("unbroken")) / 3
    main([*command, "1"])
    assert table() == table("unbroken")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "5d"], "one of ring, "),
        (["--shard", "0/2"], "--shard needs --checkpoint"),
        (["--shard", "2/2", "--checkpoint", "a.json"], "i from 0 to n - 1"),
        (["--effort", "0"], "above 0"),
        (["--checkpoint", "tables.csv", "-o", "."], "would overwrite"),
        (["--merge", __file__], "not the checkpoint of a study"),
        (["--merge", __file__, "--effort", "2"], "--merge runs nothing"),
    ],
)
def test_a_mistake_is_named_before_any_work(flags, message, command):
    assert message in command(shlex.join(["reproduce", "--workers", "1", *flags]), code=2).err
