import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose

import sparseshift as ss

EXAMPLE = Path(__file__).parents[2] / "data" / "subscriptions.csv"
# With gamma 0.5: v(NA) = 4, and v(007) = 1 + (v(007) + v(NA)) / 4 = 8/3.
LOG = {"log.csv": "state,next_state,reward,terminated\n007,007,0,0\n007,NA,2,0\nNA,end,4,1\n"}
VALUES = {"007": 8 / 3, "NA": 4, "end": 0}
CHOICES = {"log.csv": "state,action,next_state,reward\na,stay,a,1\na,go,b,0\nb,stay,b,3\nb,go,a,0\n"}


def table(source, **options):
    return pd.read_csv(source, dtype={"state": str}, keep_default_na=False, index_col="state", **options)


@pytest.fixture
def values(command):
    return lambda flags, files=None: table(io.StringIO(command(f"values {flags} --gamma 0.5", files).out))


def test_the_example_log_gives_what_python_gives(command):
    printed = command(f"values '{EXAMPLE}' --gamma 0.95 -o values.csv")
    log = pd.read_csv(EXAMPLE)
    counts = ss.count_transitions(log.state, log.next_state, reward=log.reward, terminated=log.terminated)
    expected = ss.estimate_values(counts, gamma=0.95, rng=0).to_frame()
    assert Path("values.csv").read_text().startswith("state,value,plugin,stderr,visits\nbasic,")
    assert_allclose(table("values.csv").loc[expected.index], expected, rtol=1e-9)
    assert printed.out == ""
    assert "8 states, 1,000 transitions, 66 of them endings" in printed.err
    assert len(printed.err.splitlines()) <= 8


def test_labels_stay_text_and_values_are_right(values):
    found = values("log.csv", LOG)
    assert found.plugin.to_dict() == pytest.approx(VALUES)
    assert found.visits.tolist() == [2, 1, 0]


def test_saved_counts_and_several_logs_add_up(command, values):
    command("count log.csv -o counts.npz", LOG)
    found = values("counts.npz log.csv.gz", {"log.csv.gz": gzip.compress(LOG["log.csv"].encode())})
    assert found.plugin.to_dict() == pytest.approx(VALUES)
    assert found.visits.tolist() == [4, 2, 0]


def test_flags_choose_columns_and_a_table_replaces_logged_rewards(values):
    files = {"log.csv": "from,to,n,reward\na,b,3,x\na,a,1,x\nb,b,5,x\n", "r.csv": "Reward;State\n2;b\n"}
    found = values("log.csv --state from --next-state to --count n --rewards r.csv --default-reward -1", files)
    assert found.plugin.to_dict() == pytest.approx({"a": 4 / 7, "b": 4})


def test_one_state_a_row(values):
    log = "id,day,state\n2,2024-01-02,b\n1,2024-01-02,b\n1,2024-01-01,a\n2,2024-01-01,b\n"
    found = values(
        "log.csv --episode id --time day --rewards r.csv", {"log.csv": log, "r.csv": "state,reward\na,0\nb,1"}
    )
    assert found.plugin.to_dict() == pytest.approx({"a": 1, "b": 2})


@pytest.mark.parametrize("rewards", ["r.npy", "r.csv"])
@pytest.mark.parametrize("counts", ["c.mtx", "c.npz"])
def test_a_matrix_of_counts(values, counts, rewards):
    matrix = scipy.sparse.csr_array([[1, 1], [0, 2]])
    scipy.io.mmwrite("c.mtx", matrix)
    scipy.sparse.save_npz("c.npz", matrix)
    np.save("r.npy", [1, 2])
    found = values(f"{counts} --rewards {rewards}", {"r.csv": "state,reward\n1,2\n0,1\n"})
    assert_allclose(found.plugin, [8 / 3, 4])


def test_a_vector_of_rewards_is_indexed_by_state(values):
    np.save("r.npy", [9, 1, 9, 2])
    assert_allclose(values("log.csv --rewards r.npy", {"log.csv": "state,next_state\n1,3\n3,3\n"}).plugin, [3, 4])


@pytest.mark.parametrize(
    "policy", ["state,action\nb,stay\na,go\n", "state,action,probability\na,go,0.999\na,stay,0\nb,stay,1\n"]
)
def test_a_policy_and_its_action_values(values, policy):
    found = values("log.csv --policy p.csv --action-values q.csv --shift none", CHOICES | {"p.csv": policy})
    assert found.value.to_dict() == pytest.approx({"a": 3, "b": 6})
    pairs = table("q.csv").set_index("action", append=True).value.to_dict()
    assert pairs == pytest.approx({("a", "go"): 3, ("a", "stay"): 2.5, ("b", "go"): 1.5, ("b", "stay"): 6})


@pytest.mark.parametrize(("new", "named"), [("1", 1), ("jump", "jump")])
def test_an_action_never_logged_is_reported(command, new, named):
    files = {"log.csv": "state,action,next_state,reward\na,0,a,1\n"}
    files["p.csv"] = f"state,action,probability\na,0,0.75\na,{new},0.25\n"
    printed = command("values log.csv --policy p.csv --gamma 0.5 --report r.json", files)
    assert printed.err.count("never logged") == 1
    assert json.loads(Path("r.json").read_text())["estimate"]["details"]["unlogged_actions"] == [["a", named, 0.25]]
    assert table(io.StringIO(printed.out)).plugin["a"] == pytest.approx(2)


def test_a_state_without_samples_is_named_unless_it_is_absorbing(command, values):
    files = {"log.csv": "state,next_state\n1,2\n", "r.csv": "state,reward\n1,0\n2,1\n"}
    printed = command("values log.csv --rewards r.csv --gamma 0.5 -q", files).err
    assert printed.startswith("warning: no sample leaves states 2;")
    assert printed.endswith("with --terminated or --absorbing.\n")
    assert command("values log.csv --rewards r.csv --gamma 0.5 -q --absorbing 2").err == ""
    assert_allclose(values("log.csv --rewards r.csv --absorbing 2").plugin, [1, 2])


@pytest.mark.parametrize(("table", "value"), [("end,10", -1 + 0.5 * 10), ("007,5", -1)])
def test_a_final_state_pays_its_own_reward_and_not_the_default(values, table, value):
    found = values("log.csv --rewards r.csv --default-reward -1", LOG | {"r.csv": f"state,reward\n{table}\n"})
    assert found.plugin["NA"] == pytest.approx(value)


@pytest.mark.parametrize("name", ["v.tsv", "v.csv.gz", "v.TSV.gz", "v.parquet"])
def test_the_ending_gives_the_format(command, name):
    command(f"values log.csv --gamma 0.5 -o {name}", LOG)
    separator = "\t" if "tsv" in name.lower() else ","
    found = pd.read_parquet(name).set_index("state") if "parquet" in name else table(name, sep=separator)
    assert found.plugin.to_dict() == pytest.approx(VALUES)


def test_a_label_is_never_written_as_a_formula_and_reads_back(command, values):
    command("values log.csv --gamma 0.5 -o v.csv", {"log.csv": 'state,next_state,reward\n"=A1,x;@y","=A1,x;@y",1\n'})
    assert table("v.csv").index.tolist() == ["'=A1,x;'@y"]
    table("v.csv").plugin.rename("reward").to_csv("r.csv")
    assert values("log.csv --rewards r.csv").plugin.tolist() == pytest.approx([4])


def test_tuple_labels_saved_from_python_are_written_as_text(values):
    ss.count_transitions([(0, 1)], [(0, 1)], reward=[1]).save("c.npz")
    assert values("c.npz --absorbing '(0, 1)'").plugin.to_dict() == pytest.approx({"(0, 1)": 2})


def test_the_report_and_the_plot(command):
    files = {"log.csv": LOG["log.csv"].replace("NA", r"$\frac$")}
    command("values log.csv --gamma 0.5 -o v.csv --report r.json --plot v.png --shift scalar --seed 3", files)
    report = json.loads(Path("r.json").read_text())
    assert (report["format"], report["version"]) == ("sparseshift-values-report", 1)
    assert (report["states"], report["transitions"], report["endings"], report["seed"]) == (3, 3, 1, 3)
    assert report["estimate"]["shift"] == "scalar"
    assert Path("v.png").read_bytes().startswith(b"\x89PNG")


def test_the_seed_fixes_the_result_for_any_workers(values):
    flags = f"'{EXAMPLE}' --shift scalar --estimator bootstrap --samples 4"
    first, again, other = (values(f"{flags} {more}").value for more in ("--workers 1", "--workers 2", "--seed 1"))
    assert_allclose(again, first, rtol=1e-9)
    assert not np.allclose(other, first, rtol=1e-9)


REFUSED = {
    "missing.csv: no such file": "missing.csv",
    ". is a folder": ".",
    "would overwrite the input log.csv": "log.csv -o ./log.csv",
    "would overwrite the input r.csv": "log.csv --rewards r.csv --report r.csv",
    "would overwrite the output v.csv": "log.csv --report v.csv",
    "does not exist": "log.csv --report nowhere/r.json",
    "only one result can go to standard output": "log.csv -o - --report -",
    "1.5 is not between 0 and 1": "log.csv --gamma 1.5",
    "'0,9' is not a number": "log.csv --gamma 0,9",
    "cannot be written as .xlsx": "log.csv -o v.xlsx",
    "cannot be written as .npy": "log.csv --action-values q.npy",
    "must end in .png": "log.csv --plot v.bmp",
    "shift must be one of": "log.csv --shift big",
    "--estimator soft is for --norm energy": "log.csv --estimator soft",
    "there are no rewards": "log.csv --reward ''",
    "has no reward for the states 'b'": "log.csv --rewards r.csv",
    "line 3: column 'reward' holds '2', which differs": "log.csv --rewards twice.csv",
    "give one with --rewards": "log.csv --default-reward 0",
    "a state,reward table": "log.csv --rewards r.npy",
    "need the log's actions": "log.csv --action '' --policy p.csv",
    "states 'a', 'b' do not add up to 1": "log.csv --policy p.csv",
    "no such state": "log.csv --absorbing c",
    "record endings with --terminated": "log.csv --gamma 1",
    "leave out either them or --next-state": "log.csv --episode action --next-state next_state",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_is_named_and_leaves_every_file_as_it_was(command, message):
    files = CHOICES | {"v.csv": "earlier", "r.csv": "state,reward\na,1\n", "twice.csv": "state,reward\na,1\na,2\n"}
    files["p.csv"] = "state,action,probability\na,go,0.5\n"
    np.save("r.npy", [1, 2])
    assert message in command(f"values --gamma 0.5 -o v.csv {REFUSED[message]}", files, code=2).err
    assert {name: Path(name).read_text() for name in os.listdir() if name != "r.npy"} == files


def test_no_convergence_has_its_own_exit_code(command):
    assert "residual" in command(f"values '{EXAMPLE}' --gamma 0.95 --rtol 1e-30 -o v.csv", code=3).err
    assert os.listdir() == []
