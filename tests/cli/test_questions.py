import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

PATHS = {"paths.csv": "path,won,lost\nad > mail,10,0\nad,10,0\nmail,10,10\n"}
LOG = "paths.csv --path path --outcome buy=won --outcome quit=lost"
MOVES = {"moves.csv": "state,next_state,count,reward\nup,up,90,0\nup,down,10,0\ndown,up,30,8\ndown,down,70,8\n"}


def table(printed, *index):
    return pd.read_csv(io.StringIO(printed.out), index_col=list(index or ["state"]))


def test_absorption_has_a_row_for_each_state_and_target(command):
    printed = command(f"absorption {LOG} --report r.json --plot p.png", PATHS)
    assert table(printed, "state", "target").plugin["mail"].to_dict() == pytest.approx({"buy": 2 / 3, "quit": 1 / 3})
    assert "chance of buy from the log's starts: 0.75" in printed.err
    report = json.loads(Path("r.json").read_text())
    assert report["format"] == "sparseshift-absorption-report"
    assert report["figures"]["chance of quit from the log's starts"]["value"] == pytest.approx(0.25, abs=0.01)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_hitting_times_may_be_infinite(command):
    assert table(command(f"hitting-times {LOG}", PATHS)).plugin["ad"] == 1.5
    printed = command(f"hitting-times {LOG} --target buy --report r.json --plot p.svg")
    assert np.isinf(table(printed).value["ad"])
    assert "without --target any ending counts" in printed.err
    assert "Infinity" not in Path("r.json").read_text()


def test_stationary_gives_the_average_reward(command):
    printed = command("stationary moves.csv --shift none", MOVES)
    assert_allclose(table(printed).value[["up", "down"]], [0.75, 0.25])
    assert "average reward: 2 (95% interval" in printed.err
    printed = command("stationary moves.csv --shift none --rewards r.csv", {"r.csv": "state,reward\nup,4\ndown,0\n"})
    assert "average reward: 3 " in printed.err


def test_occupancy_and_removal_effects(command):
    assert_allclose(table(command(f"occupancy {LOG}", PATHS)).plugin[["ad", "mail"]], [0.5, 0.75])
    assert table(command(f"occupancy {LOG} --start ad --gamma 0.5")).plugin["mail"] == 0.25
    effects = table(command(f"removal-effects {LOG} --target buy"))
    assert_allclose(effects.plugin[["ad", "mail"]], [5 / 9, 2 / 3])
    assert effects.credit.sum() == pytest.approx(1)


def test_values_take_a_horizon(command):
    assert table(command("values moves.csv --gamma 1 --horizon 2", MOVES)).plugin["up"] == pytest.approx(0.8)


def test_impossible_moves_come_from_a_table_or_are_all_unseen(command):
    files = {"paths.csv": "path,won,lost\na > b,1,1\na > c,0,1\nb,1,0\nc,0,1\n", "no.csv": "state,next_state\nc,buy\n"}
    for given in ("no.csv", "unseen"):
        printed = command(f"absorption {LOG} --impossible {given}", files)
        assert table(printed, "state", "target").value["c", "buy"] == 0
    files = {"no.csv": "state,next_state\nup,down\n"} | MOVES
    assert "--impossible names the moves" in command("values moves.csv --gamma 0.5 --impossible no.csv", files, 2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absorption moves.csv", "with --target,"),
        ("hitting-times moves.csv --target sideways", "--target 'sideways': no such state"),
        ("occupancy moves.csv --gamma 0.9", "with --start"),
        ("removal-effects moves.csv", "required: --target"),
        ("stationary moves.csv --shift scalar", "invalid choice"),
    ],
)
def test_what_is_missing_is_named_as_a_flag(command, line, message):
    assert message in command(line, MOVES, code=2).err
