"""What version 1 of each format holds. The fixtures were written by that version, and are never rewritten."""

import json
from pathlib import Path

import pytest

from sparseshift import TransitionCounts

FIXTURES = Path(__file__).parent / "fixtures"
FILES = {
    "log.csv": "state,next_state,reward,terminated\na,b,1,0\nb,a,2,0\nb,c,4,1\na,a,0,0\n",
    "A.csv": "4,-1\n-1,4\n",
    "b.csv": "1\n2\n",
}


def fields(report, prefix=""):
    """Each field's path and type. The details behind a report's notes are not part of the format."""
    for name, value in report.items():
        yield prefix + name, type(value)
        if isinstance(value, dict) and name != "details":
            yield from fields(value, f"{prefix}{name}.")


@pytest.mark.parametrize(
    "line", ["count log.csv -o c.npz", "values log.csv --gamma 0.5", "solve A.csv b.csv --std 0.2"]
)
def test_a_report_still_has_every_field(command, line):
    command(f"{line} --report report.json", FILES)
    stored = json.loads((FIXTURES / f"{line.split()[0]}-report-v1.json").read_text(encoding="utf-8"))
    assert set(fields(stored)) <= set(fields(json.loads(Path("report.json").read_text(encoding="utf-8"))))


def test_stored_shards_still_merge_and_are_still_missed(command):
    first, second = (f"'{FIXTURES / f'shard-{k}-v1.npz'}'" for k in (0, 1))
    command(f"count {first} {second} -o whole.npz")
    whole = TransitionCounts.load("whole.npz")
    assert whole.states.tolist() == ["a", "b", "c"]
    assert whole.counts.toarray().tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert whole.ends.tolist() == [0, 1, 0]
    assert "missing shards: 1/2" in command(f"count {first} -o half.npz", code=2).err
