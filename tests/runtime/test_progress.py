import sys
import time

import pytest

from sparseshift.runtime import progress
from sparseshift.runtime.progress import showing_progress, stage


@pytest.fixture
def shown(capsys, monkeypatch):
    """Makes every call a long one, and waits until it has printed something."""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)

    def wait(seconds=30):
        deadline = time.monotonic() + seconds
        while not (printed := capsys.readouterr()).err and time.monotonic() < deadline:
            time.sleep(0.005)
        assert printed.out == ""
        return printed.err

    return wait


def test_nothing_is_shown_unless_asked(shown):
    with showing_progress(False), stage("counting"):
        assert shown(seconds=0.05) == ""


def test_only_the_outermost_stage_is_shown_even_without_steps(shown):
    with showing_progress(True), showing_progress(False), stage("outer"), showing_progress(True), stage("inner", 3):
        assert shown().split()[2] == "outer"


def test_a_terminal_gets_a_bar_that_is_wiped_when_its_stage_ends(shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with showing_progress():
        with stage("counting", 4, "sheep") as advance:
            advance(3)
            assert any("\rcounting:  75%" in shown() for _ in range(3))
        assert capsys.readouterr().err.endswith(" \r")


def batch_log(capsys, seconds, seconds_a_stage):
    display = progress._Display()
    for start in range(0, seconds, seconds_a_stage):
        with display.showing(progress._Stage("counting", seconds_a_stage, "sheep")) as advance:
            for second in range(start, start + seconds_a_stage):
                display.tick(second)
                advance(1)
    return capsys.readouterr().err.splitlines()


def test_a_short_call_prints_nothing(capsys):
    assert batch_log(capsys, seconds=2, seconds_a_stage=1) == []


def test_a_long_call_of_short_stages_is_neither_silent_nor_chatty(capsys):
    assert batch_log(capsys, 60, 1) == [f"[{second} s] counting: 0/1 sheep" for second in (2, 4, 8, 16, 32)]


def test_a_day_in_a_batch_log_is_a_few_hundred_plain_lines(capsys):
    lines = batch_log(capsys, 86_400, 86_400)
    assert 500 < len(lines) < 800
    assert lines[-1] == "[86288 s] counting: 86,288/86,400 sheep"
