"""Progress of long calls, on standard error: a bar on a terminal, a few plain lines in a batch log.

Loops only count their steps. A thread looks in on them, so short calls print nothing, and a stage without steps, such
as a factorization, still shows its time. A step is also where a task learns that its work is no longer wanted.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

Advance = Callable[..., object]

QUIET_SECONDS = 2.0
LONGEST_SILENCE_SECONDS = 120.0
TICK_SECONDS = 0.2


@dataclass
class _Stage:
    name: str
    total: int | None
    unit: str
    done: int = 0

    def advance(self, steps: int = 1) -> None:
        self.done += steps


class _Display:
    """Shows whichever stage of one call is running, once the call has lasted `QUIET_SECONDS`."""

    def __init__(self) -> None:
        self._start, self._due = time.monotonic(), QUIET_SECONDS
        self._lock = threading.Lock()
        self._stage: _Stage | None = None
        self._bar: Any = None

    @contextmanager
    def showing(self, stage: _Stage) -> Iterator[Advance]:
        self._stage = stage
        try:
            with silenced():
                yield stage.advance
        finally:
            with self._lock:  # the bar must be gone before the caller prints anything
                bar, self._bar, self._stage = self._bar, None, None
                if bar is not None:
                    bar.close()

    def watch(self, over: threading.Event) -> None:
        while not over.wait(TICK_SECONDS):
            self.tick(time.monotonic() - self._start)

    def tick(self, elapsed: float) -> None:
        with self._lock:
            if self._stage is not None and elapsed >= self._due:
                if sys.stderr.isatty():
                    self._draw_bar(self._stage)
                else:
                    self._write_line(self._stage, elapsed)

    def _draw_bar(self, stage: _Stage) -> None:
        from tqdm import tqdm

        if self._bar is None:
            counts = {"total": stage.total, "initial": stage.done, "unit": f" {stage.unit}"}
            self._bar = tqdm(desc=stage.name, **counts, miniters=0, smoothing=0, leave=False, dynamic_ncols=True)
        self._bar.update(stage.done - self._bar.n)

    def _write_line(self, stage: _Stage, elapsed: float) -> None:
        """Lines ever further apart, so that a job of a day logs a few hundred."""
        self._due = elapsed + min(elapsed, LONGEST_SILENCE_SECONDS)
        of_total = f"/{stage.total:,}" if stage.total else ""
        count = f": {stage.done:,}{of_total} {stage.unit}" if stage.done or stage.total else ""
        print(f"[{elapsed:.0f} s] {stage.name}{count}", file=sys.stderr, flush=True)


# None while progress is off, a display while it is on, and otherwise the `advance` of stages that must stay quiet.
_audience: ContextVar[_Display | Advance | None] = ContextVar("audience", default=None)
_UNWATCHED: AbstractContextManager[Advance] = nullcontext(lambda steps=1: None)


@contextmanager
def _reporting_to(audience: _Display | Advance) -> Iterator[None]:
    token = _audience.set(audience)
    try:
        yield
    finally:
        _audience.reset(token)


def showing_progress(show: bool = True) -> AbstractContextManager[None]:
    """Show the stages of the enclosed code. ``False`` leaves the choice with the caller's caller."""
    return _watching() if show and _audience.get() is None else nullcontext()


@contextmanager
def _watching() -> Iterator[None]:
    display, over = _Display(), threading.Event()
    threading.Thread(target=display.watch, args=[over], name="sparseshift-progress", daemon=True).start()
    try:
        with _reporting_to(display):
            yield
    finally:
        over.set()


def silenced(stop: threading.Event | None = None) -> AbstractContextManager[None]:
    """Keep the stages of the enclosed code quiet, and make their next step raise once `stop` is set."""

    def check(steps: int = 1) -> None:
        if stop is not None and stop.is_set():
            raise CancelledError

    return _reporting_to(check)


def stage(name: str, total: int | None = None, unit: str = "it") -> AbstractContextManager[Advance]:
    """One stretch of work, as a context that gives ``advance(steps)``. Stages inside it stay quiet.

    >>> with stage("solving", total=3) as advance:
    ...     advance(3)
    """
    audience = _audience.get()
    if isinstance(audience, _Display):
        return audience.showing(_Stage(name, total, unit))
    return _UNWATCHED if audience is None else nullcontext(audience)
