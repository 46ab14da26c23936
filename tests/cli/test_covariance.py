import io
import json

import numpy as np
import pandas as pd
import pytest

from sparseshift.cli import main
from sparseshift.dense import shrink_covariance

X = np.random.default_rng(0).standard_normal((30, 3)) * [1, 2, 5] + 7


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["a", "b", "c"]).to_csv("data.csv", index=False)


def test_writes_the_covariance_its_inverse_and_a_report(capsys):
    assert main(["covariance", "data.csv", "--precision", "precision.npy", "--report", "report.json"]) == 0
    printed = capsys.readouterr()
    covariance = pd.read_csv(io.StringIO(printed.out))
    assert list(covariance.columns) == ["a", "b", "c"]
    np.testing.assert_allclose(covariance, shrink_covariance(X).covariance, rtol=1e-12)
    np.testing.assert_allclose(np.load("precision.npy") @ covariance.to_numpy(), np.eye(3), atol=1e-12)
    assert "30 observations of 3 variables" in printed.err
    with open("report.json") as file:
        report = json.load(file)
    assert (report["format"], report["version"], report["dof"]) == ("sparseshift-covariance-report", 1, 29)
    np.testing.assert_allclose(report["location"], X.mean(axis=0))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--intensity", "0"], np.cov(X.T)),
        (["--intensity", "1", "--assume-centered"], np.mean(X**2) * np.eye(3)),
        (["--rule", "linear"], shrink_covariance(X, rule="linear").covariance),
    ],
)
def test_rules(flags, expected, capsys):
    assert main(["covariance", "data.csv", "-q", "-o", "out.npy", *flags]) == 0
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-10)
    assert capsys.readouterr() == ("", "")


def test_a_covariance_needs_its_sample_size(capsys):
    np.savetxt("S.txt", np.cov(X.T))
    assert main(["covariance", "S.txt"]) == 2
    assert "--observations" in capsys.readouterr().err
    assert main(["covariance", "S.txt", "--observations", "30", "-o", "out.npy"]) == 0
    np.testing.assert_allclose(np.load("out.npy"), shrink_covariance(X).covariance)


@pytest.mark.parametrize(
    ("column", "header", "message"),
    [
        (X[:, 0] + X[:, 2], True, "among 'a', 'c', 'd',"),
        (np.full(30, 2.5), False, "constant columns: 4"),
        (np.where(np.arange(30) == 8, np.nan, X[::-1, 0]), True, "line 10"),
    ],
)
def test_bad_data_is_named_and_nothing_is_written(column, header, message, tmp_path, capsys):
    pd.DataFrame(np.c_[X, column], columns=list("abcd")).to_csv("bad.csv", index=False, header=header)
    assert main(["covariance", "bad.csv", "-o", "out.csv"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_a_labelled_covariance_keeps_its_names():
    pd.read_csv("data.csv").cov().to_csv("S.csv")
    assert main(["covariance", "S.csv", "--observations", "30", "-o", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")[["a", "b", "c"]], shrink_covariance(X).covariance)


def test_two_results_cannot_share_standard_output(capsys):
    assert main(["covariance", "data.csv", "--report", "-"]) == 2
    assert "only one result" in capsys.readouterr().err
