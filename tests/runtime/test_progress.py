import sys

import pytest

from sparseshift.runtime import progress
from sparseshift.runtime.progress import showing_progress, stage


def count_to(total, name="counting"):
    with stage(name, total, "sheep") as advance:
        for _ in range(total):
            advance(1)


def test_nothing_is_shown_unless_asked(capsys):
    with showing_progress(False):
        count_to(3)
    assert capsys.readouterr() == ("", "")


def test_only_the_outermost_stage_is_shown(capsys):
    with showing_progress(True), showing_progress(False), stage("outer"), showing_progress(True):
        count_to(3, "inner")
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("outer: done in")


def test_a_day_in_a_batch_log_is_a_few_hundred_plain_lines(capsys, monkeypatch):
    seconds = iter(range(10**6))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(seconds))}))
    with showing_progress():
        count_to(86_400)
    log = capsys.readouterr().err
    assert "\r" not in log
    assert 500 < log.count("\n") < 800
    assert log.splitlines()[-1].startswith("counting: 86,400/86,400 sheep done in")


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with showing_progress():
        count_to(3)
    assert "\rcounting: 100%" in capsys.readouterr().err


def test_a_stage_that_fails_does_not_claim_to_be_done(capsys):
    with pytest.raises(ZeroDivisionError), showing_progress(), stage("dividing"):
        _ = 1 / 0
    assert "done" not in capsys.readouterr().err
