"""Tables, matrices and saved counts as users keep them, for the library and the command line alike."""

from sparseshift.io.events import count_events

__all__ = ["count_events"]
