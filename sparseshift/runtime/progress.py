"""Progress of long calls, on standard error: a bar on a terminal, a few plain lines in a batch log.

Every long loop reports its steps here, so this is also where a thread learns that its work is no longer wanted.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[..., object]

FIRST_LINE_SECONDS = 2.0
LONGEST_SILENCE_SECONDS = 120.0


def _ignore(steps: int = 1) -> None:
    pass


# None while progress is off, _DRAW while it is on, and otherwise what stands in for a stage that must stay quiet.
_DRAW = nullcontext(_ignore)
_QUIET = nullcontext(_ignore)
_display: ContextVar[AbstractContextManager[Advance] | None] = ContextVar("display", default=None)


@contextmanager
def _displaying(display: AbstractContextManager[Advance]) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def showing_progress(show: bool = True) -> AbstractContextManager[None]:
    """Show the stages of the enclosed code. ``False`` leaves the choice with the caller's caller."""
    return _displaying(_DRAW) if show and _display.get() is None else nullcontext()


def stopping_on(stop: threading.Event) -> AbstractContextManager[None]:
    """Keep the stages of the enclosed code quiet, and make their next step raise once `stop` is set."""

    def check(steps: int = 1) -> None:
        if stop.is_set():
            raise CancelledError

    return _displaying(nullcontext(check))


def stage(name: str, total: int | None = None, unit: str = "it") -> AbstractContextManager[Advance]:
    """One stretch of work, as a context that gives ``advance(steps)``. Stages inside it stay quiet.

    >>> with stage("solving", total=3) as advance:
    ...     _ = advance(3)
    """
    display = _display.get()
    return _drawn_stage(name, total, unit) if display is _DRAW else display or _QUIET


@contextmanager
def _drawn_stage(name: str, total: int | None, unit: str) -> Iterator[Advance]:
    with _displaying(_QUIET):
        if sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(desc=name, total=total, unit=f" {unit}", dynamic_ncols=True) as bar:
                yield bar.update
        else:
            lines = _Lines(name, total, unit)
            yield lines.advance
            lines.write("done in")


class _Lines:
    """Lines ever further apart, so that a job of a day logs a few hundred."""

    def __init__(self, name: str, total: int | None, unit: str) -> None:
        self._name, self._total, self._unit = name, total, unit
        self._done = 0
        self._start = time.monotonic()
        self._due = FIRST_LINE_SECONDS

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        elapsed = time.monotonic() - self._start
        if elapsed >= self._due:
            self._due = elapsed + min(elapsed, LONGEST_SILENCE_SECONDS)
            self.write("after")

    def write(self, when: str) -> None:
        of_total = "" if self._total is None else f"/{self._total:,}"
        count = f"{self._done:,}{of_total} {self._unit} " if self._done or self._total else ""
        print(f"{self._name}: {count}{when} {time.monotonic() - self._start:.1f} s", file=sys.stderr, flush=True)
