import json

import numpy as np
import pytest

from sparseshift.cli import main


@pytest.mark.parametrize("flags", [["--positions"], ["--bins", "0:15:30"], []], ids=str)
def test_state_columns_serve_as_positions(flags, tmp_path):
    x = np.arange(30).repeat(8)
    after = np.clip(x + np.random.default_rng(0).integers(-1, 2, len(x)), 0, 29)
    log, report = tmp_path / "log.csv", tmp_path / "report.json"
    rows = np.column_stack([x / 2 + 0.25, after / 2 + 0.25, np.sin(x / 5)])
    np.savetxt(log, rows, "%.2f", ",", header="state,next_state,reward", comments="")
    outputs = ["-o", str(tmp_path / "values.csv"), "--report", str(report)]
    assert main(["values", str(log), "--gamma", "0.9", *flags, *outputs]) == 0
    assert ("bandwidth" in json.loads(report.read_text())["estimate"]["details"]) == bool(flags)
