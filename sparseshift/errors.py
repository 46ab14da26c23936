"""The exceptions and warnings of the package. Bad input is a plain ``ValueError`` or ``TypeError``."""

from collections.abc import Sequence

import numpy as np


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
