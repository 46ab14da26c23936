"""The exceptions and warnings of the package. Bad input is a plain ``ValueError`` or ``TypeError``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from shlex import quote

import numpy as np

IN_FLAGS = ContextVar("in_flags", default=False)


class ConvergenceError(RuntimeError):
    """No solver brought the true residual down to the tolerance."""


class SingularMatrixError(np.linalg.LinAlgError):
    """A matrix that must be inverted is singular to working precision. Also a ``ValueError``."""


class NotPositiveDefiniteError(np.linalg.LinAlgError):
    """A matrix that must be symmetric positive definite is not. Also a ``ValueError``."""


class TooLargeError(ValueError):
    """The job is past a stated limit, or would not fit in memory."""


class UnsampledWarning(UserWarning):
    """Some states, or actions that the policy takes, have no sample."""


def name_some(labels: Sequence[object] | np.ndarray, most: int = 8) -> str:
    """List the first few of many labels, for a message.

    >>> name_some(range(100), most=3)
    '0, 1, 2 and 97 more'
    """
    shown = ", ".join(repr(label.item() if isinstance(label, np.generic) else label) for label in labels[:most])
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most:,} more"


def option(name: str, value: object = None) -> str:
    """An option for a message, as its reader would type it: a keyword in Python, a flag on the command line.

    >>> with speaking_in_flags():
    ...     option("ends_in"), option("solver", "lu")
    ('--ends-in', '--solver lu')
    >>> option("ends_in"), option("solver", "lu")
    ('ends_in=', 'solver="lu"')
    """
    if IN_FLAGS.get():
        return "--" + name.replace("_", "-") + ("" if value is None or value is True else f" {quote(str(value))}")
    return f"{name}=" + ("" if value is None else f'"{value}"' if isinstance(value, str) else repr(value))


@contextmanager
def speaking_in_flags(flags: bool = True) -> Iterator[None]:
    """Make `option` spell flags in the enclosed code."""
    token = IN_FLAGS.set(flags)
    try:
        yield
    finally:
        IN_FLAGS.reset(token)
