import json

import numpy as np
import pytest

from sparseshift.cli import main
from sparseshift.dense import check_wishart, sample_wishart

SCALE = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
DRAWS = sample_wishart(2, SCALE, 40, rng=0)


@pytest.fixture(autouse=True)
def scale(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("scale.csv", SCALE, delimiter=",")


def check(path, *flags):
    return main(["check-wishart", path, "--dof", "2", "--scale", "scale.csv", *flags])


@pytest.mark.parametrize(
    ("path", "draws"),
    [
        ("stack.npy", DRAWS),
        ("single-precision.npy", DRAWS.astype(np.float32)),
        ("stacked.txt", DRAWS.reshape(-1, 3)),
        ("flattened.txt", DRAWS.reshape(-1, 9)),
    ],
)
def test_every_layout_gives_the_same_findings(path, draws, capsys):
    (np.save if path.endswith(".npy") else np.savetxt)(path, draws)
    assert check(path, "--report", "-") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["ok"], report["draws"]) == ("sparseshift-check-wishart-report", True, 40)
    assert report["pvalues"] == pytest.approx(check_wishart(DRAWS, 2, SCALE).pvalues, abs=1e-3)


@pytest.mark.parametrize(("draws", "problem"), [(50 * DRAWS[0], "trace"), (2 * SCALE, "rank"), (np.eye(2), "shape")])
def test_a_problem_is_printed_even_when_quiet(draws, problem, capsys):
    np.savetxt("draw.txt", draws)
    assert check("draw.txt", "--quiet") == 4
    assert f"PROBLEM      {problem}:" in capsys.readouterr().out


def test_rounded_text_passes_with_its_digits(capsys):
    np.savetxt("draws.txt", DRAWS.reshape(-1, 3), fmt="%.6g")
    assert check("draws.txt") == 4
    assert "give its precision" in capsys.readouterr().out
    assert check("draws.txt", "--digits", "6") == 0
    assert "40 draws: ok" in capsys.readouterr().out


def test_a_bad_scale_is_bad_input_not_a_failed_check(capsys):
    np.save("draws.npy", DRAWS)
    np.savetxt("scale.csv", np.tril(SCALE), delimiter=",")
    assert check("draws.npy") == 2
    assert "scale is not symmetric" in capsys.readouterr().err
