import json
from pathlib import Path

import pandas as pd
import pytest

LOG = """\
state,action,next_state,reward,terminated,count
browse,wait,cart,0,0,300
browse,wait,left,0,1,700
browse,mail,cart,-0.1,0,600
browse,mail,left,-0.1,1,400
cart,wait,paid,10,1,500
cart,wait,left,0,1,500
cart,offer,paid,5,1,700
cart,offer,left,0,1,300
"""


def table(name):
    return pd.read_csv(name, index_col="state")


def test_values_reads_the_policy_that_it_writes(command):
    printed = command("policy log.csv --gamma 1 --start browse -o policy.csv --report run.json", {"log.csv": LOG})
    assert table("policy.csv")["action"].to_dict() == {"browse": "mail", "cart": "wait"}
    assert "gain over the logger: 1.0" in printed.err
    report = json.loads(Path("run.json").read_text())
    assert report["value"]["low"] < 2.9 < report["value"]["high"]
    assert report["gain"]["value"] == pytest.approx(2.9 - (0.45 * 4.25 - 0.05), abs=0.02)
    command("values log.csv --gamma 1 --policy policy.csv --shift none -o values.csv")
    assert table("values.csv").loc["browse", "value"] == pytest.approx(2.9)


def test_allowed_actions_and_a_schedule(command):
    files = {"log.csv": LOG, "allowed.csv": "Action;State\noffer;cart\n"}
    command("policy log.csv --gamma 1 --horizon 2 --allowed allowed.csv --schedule steps.csv -o policy.csv", files)
    assert table("policy.csv")["action"].to_dict() == {"browse": "mail", "cart": "offer"}
    assert table("steps.csv").loc["browse", "action"].tolist() == ["mail", "wait"]


def test_a_state_without_samples_shares_its_probability(command):
    printed = command("policy log.csv --gamma 0.9 -o policy.csv", {"log.csv": LOG + "cart,wait,help,0,0,1\n"})
    assert printed.err.count("no allowed action has a sample in states 'help'") == 1
    assert table("policy.csv").loc["help", "probability"].tolist() == pytest.approx([1 / 3] * 3)
    command("values log.csv --gamma 0.9 --policy policy.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--action ''", "--action"),
        ("--schedule steps.csv", "give one with --horizon"),
        ("--start nowhere", "--start 'nowhere'"),
        ("--allowed strange.csv", "strange.csv has the actions 'fly'"),
        ("--allowed log.csv -o log.csv", "would overwrite"),
    ],
)
def test_bad_input_is_named(command, flags, message):
    files = {"log.csv": LOG, "strange.csv": "state,action\ncart,fly\n"}
    assert message in command(f"policy log.csv --gamma 0.9 {flags}", files, code=2).err
