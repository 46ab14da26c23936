"""The program as a whole process: help, pipes, signals and a full disk."""

import os
import re
import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sparseshift
from sparseshift.cli import build_parser

PROGRAM = [sys.executable, "-m", "sparseshift"]
RING = "state,next_state,reward\n" + "".join(f"{k},{(k + 1) % 5000},1\n" for k in range(5000))


def test_the_version_and_the_commands(command):
    assert command("--version").out == f"sparseshift {sparseshift.__version__}\n"
    assert "exit codes" in command("", code=2).err


@pytest.mark.parametrize("name", build_parser()._subparsers._group_actions[0].choices)
def test_help_has_examples_that_parse(command, name):
    examples = re.findall(rf"^  sparseshift ({name}\b[^#\n]*)", command(f"{name} --help").out, re.MULTILINE)
    assert examples
    for example in examples:
        assert build_parser().parse_args(shlex.split(re.sub(r"\$\w+", "0", example))).run


def test_help_loads_no_numerics():
    script = "import sys, sparseshift.cli as cli; cli.build_parser(); print({'numpy', 'duckdb'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_it_works_between_two_pipes_and_stops_quietly_when_its_reader_does(tmp_path):
    line = f"set -o pipefail; {shlex.join(PROGRAM)} values - --gamma 0.3 --shift none -q --report r.json | head -2"
    done = subprocess.run(["bash", "-c", line], input=RING, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("state,value,plugin,stderr,visits\n0,1.428571")
    assert (tmp_path / "r.json").exists()


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_killed_job_leaves_earlier_output_intact(tmp_path, stop, code):
    (tmp_path / "counts.npz").write_text("earlier")
    (tmp_path / "scratch").mkdir()
    job = subprocess.Popen(
        [*PROGRAM, "count", "-", "-o", "counts.npz"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch")},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    )
    with job:
        job.stdin.write(RING.encode() * 10)  # more than a pipe holds, so the job is now reading
        job.stdin.flush()
        job.send_signal(stop)
        assert b"Traceback" not in job.communicate(timeout=30)[1]
    assert job.returncode == code
    assert (tmp_path / "counts.npz").read_text() == "earlier"
    assert stop == signal.SIGKILL or not os.listdir(tmp_path / "scratch")


@pytest.mark.parametrize("arguments", ["count -o out", "values --gamma 0.3 --shift none -o out"])
def test_a_full_disk_is_named_and_leaves_earlier_output_intact(command, arguments):
    command("count log.csv -o counts.npz", {"log.csv": RING, "out": "earlier"})
    command(f"{arguments} counts.npz -o {os.devnull}")  # what is compiled on the full disk could not be kept
    done = subprocess.run(
        [*PROGRAM, *arguments.split(), "counts.npz"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert done.returncode == 1
    assert done.stderr.endswith("error: out: cannot write (File too large); any earlier file is unchanged\n")
    assert Path("out").read_text() == "earlier"
    assert sorted(os.listdir()) == ["counts.npz", "log.csv", "out"]


@pytest.mark.parametrize(("stop", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_during_a_query_gives_its_exit_code(tmp_path, stop, code):
    (tmp_path / "log.csv").write_text(RING)
    script = f"""
import os, signal, sys, threading
from sparseshift.cli import main
from sparseshift.io.tables import Table
def endless(table, *_):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.{stop}]).start()
    table.rows("SELECT sum(hash(i)) FROM range(10000000000000) t(i)")
Table.select = endless
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(["count", "log.csv", "-o", "counts.npz"]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (code, "sparseshift: interrupted\n" * (stop == "SIGINT"))
