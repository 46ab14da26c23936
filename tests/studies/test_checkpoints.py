import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift import gallery
from sparseshift.studies import Study, error_study

RING = gallery.ring()
FIXTURE = Path(__file__).with_name("checkpoint-v1.json")


def study(**changes):
    settings = {"system": RING.system(8), "b": RING.rewards, "methods": ["none", "matrix"], "trials": 9, "rng": 1}
    return error_study(**settings | {"workers": 1} | changes)


class Interruptible:
    """A method that counts its calls, and presses Ctrl-C during one of them."""

    def __init__(self, interrupt_at=None, factor=1.0):
        self.calls, self.interrupt_at, self.factor = 0, interrupt_at, factor

    def __call__(self, observed, b, rng):
        self.calls += 1
        if self.calls == self.interrupt_at:
            raise KeyboardInterrupt
        return self.factor * b * rng.random()


@pytest.mark.parametrize("rng", [1, None])
def test_an_interrupted_study_resumes_where_it_stopped(tmp_path, rng):
    path = tmp_path / "run.json"
    with pytest.raises(KeyboardInterrupt):
        study(methods=[Interruptible(interrupt_at=6)], checkpoint=path, rng=rng)
    with pytest.raises(ValueError, match="unfinished shards: 0/1"):
        Study.load(path)
    stored = json.loads(path.read_text())["experiments"]["study"]
    resumed = study(methods=[method := Interruptible()], checkpoint=path, rng=rng)
    assert method.calls == 1 + 9 - len(stored["rows"]) < 10  # one call identifies the method
    unbroken = study(methods=[Interruptible()], rng=stored["settings"]["seed"])
    assert_array_equal(resumed.squared_errors, unbroken.squared_errors)
    assert_array_equal(Study.load(path).squared_errors, unbroken.squared_errors)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rng": 2}, "seed: 1, not 2"),
        ({"trials": 10}, "trials: 9, not 10"),
        ({"norm": "residual"}, "norm: l2, not residual"),
        ({"shard": "0/2"}, "shard: 0/1, not 0/2"),
        ({"b": RING.rewards + 1e-6}, "change in the b"),
        ({"system": gallery.ring(gamma=0.990001).system(8)}, "change in the matrix"),
        ({"system": RING.system(9)}, "change in the noise"),
        ({"methods": {"a": "matrix", "b": Interruptible()}}, "change in the methods"),
        ({"methods": {"a": "none", "b": Interruptible(factor=1.01)}}, "change in the methods"),
    ],
)
def test_a_checkpoint_from_other_settings_is_refused_and_kept(tmp_path, change, message):
    original = {"methods": {"a": "none", "b": Interruptible()}, "checkpoint": tmp_path / "run.json"}
    study(**original)
    before = original["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=f"other settings.*{message}"):
        study(**original | change)
    assert original["checkpoint"].read_bytes() == before


def test_trials_of_two_releases_are_never_mixed(tmp_path, monkeypatch):
    study(checkpoint=tmp_path / "run.json")
    monkeypatch.setattr("sparseshift.studies.experiment.__version__", "99.0")
    with pytest.raises(ValueError, match=r"sparseshift version: .*, not 99\.0"):
        study(checkpoint=tmp_path / "run.json")


def test_shards_merge_into_the_whole_study_exactly_once(tmp_path):
    paths = [tmp_path / f"{name}.json" for name in "abc"]
    assert [study(shard=f"{i}/3", checkpoint=path, trials=7).trials for i, path in enumerate(paths)] == [3, 2, 2]
    assert_array_equal(Study.load(*paths[::-1]).squared_errors, study(trials=7).squared_errors)
    with pytest.raises(ValueError, match=r"missing shards: 1/3; repeated shards: 0/3 in .*a.json"):
        Study.load(paths[0], paths[0], paths[2])
    study(shard="1/3", checkpoint=tmp_path / "other.json", trials=7, rng=2)
    with pytest.raises(ValueError, match=r"other.json was made with other settings"):
        Study.load(paths[0], tmp_path / "other.json", paths[2])


def test_a_full_disk_leaves_the_checkpoint_intact(tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "run.json"
    with pytest.raises(KeyboardInterrupt):
        study(methods=[Interruptible(interrupt_at=3)], checkpoint=path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write.*run.json"):
            study(methods=[Interruptible()], checkpoint=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_version_1_still_opens():
    stored = Study.load(FIXTURE)
    assert (stored.methods, stored.norm, stored.trials) == (("none", "matrix"), "l2", 3)
    rows = np.array(json.loads(FIXTURE.read_text())["experiments"]["study"]["rows"])
    assert_allclose(stored.error, rows[:, 1:].sum(axis=0) / rows[:, 0].sum())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "state,value\n", "not the checkpoint"),
        (lambda text: "[]", "not the checkpoint"),
        (lambda text: text.replace('"rows": [[', '"rows": [[1.0, '), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2; upgrade"),
    ],
)
def test_another_file_is_never_taken_for_a_checkpoint_or_overwritten(tmp_path, spoil, message):
    path = tmp_path / "run.json"
    path.write_text(text := spoil(FIXTURE.read_text()))
    with pytest.raises(ValueError, match=message):
        study(checkpoint=path)
    assert path.read_text() == text
