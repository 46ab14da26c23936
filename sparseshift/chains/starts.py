"""Where episodes start, as users give it, and the value of that."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from sparseshift.counts.labels import positions_of
from sparseshift.errors import name_some
from sparseshift.inputs import real_array, real_number


class StartValue(NamedTuple):
    """A figure with its standard error and its interval. With k columns of rewards, each field has shape (k,)."""

    value: Any
    stderr: Any
    low: Any
    high: Any

    @classmethod
    def around(cls, value: Any, stderr: Any, level: float) -> Self:
        """With the normal interval that holds the truth in this share of logs."""
        quantile = NormalDist().inv_cdf(0.5 + real_number(level, "level", 1e-9, 1 - 1e-12) / 2)
        return cls(value, stderr, value - quantile * stderr, value + quantile * stderr)

    @property
    def interval(self) -> tuple[Any, Any]:
        """(low, high)."""
        return self.low, self.high

    def __float__(self) -> float:
        return float(self.value)


class Starts(NamedTuple):
    """A distribution. Its `weights`, (n,), and the chances of the labels that are `unknown` to the log add up to 1."""

    weights: np.ndarray
    unknown: dict[Any, float]


def read_starts(start: Any, states: np.ndarray, labelled: bool) -> Starts:
    """From a label, a list of labels, or weights: n of them in order, or a mapping from labels.

    A sequence of n numbers is weights, unless it is a list of integers that are all labels and do not add up to 1.
    """
    if isinstance(start, Starts):
        return start
    if isinstance(start, Mapping) or (hasattr(start, "iloc") and labelled and not _is_labels(start, states)):
        labels, weights = list(start.keys()), real_array([each for _, each in start.items()], "start", nonnegative=True)
    elif isinstance(start, tuple) or (not isinstance(start, list) and np.ndim(start) == 0):
        labels, weights = [start], np.ones(1)
    elif _is_labels(start, states):
        labels = list(start) if isinstance(start, list) else np.asarray(start).tolist()
        labels, weights = [tuple(each) if isinstance(each, list) else each for each in labels], np.ones(len(labels))
    else:
        return _normalised(real_array(start, "start", item="state", nonnegative=True), {}, states)
    unknown: dict[Any, float] = {}
    try:
        places = positions_of(labels, states, "start state") if labels else np.zeros(0, int)
    except ValueError:
        position = {label: k for k, label in enumerate(states.tolist())}
        places = np.array([position.get(label, -1) for label in labels])
        kinds = {_kind(label) for label in position}
        if not labelled or any(_kind(label) not in kinds for label in labels):  # "3" for 3 is a slip, not a new state
            raise
        for k in np.flatnonzero(places < 0):
            unknown[labels[k]] = unknown.get(labels[k], 0.0) + weights[k]
    return _normalised(np.bincount(places[places >= 0], weights[places >= 0], len(states)), unknown, states)


def _kind(label: Any) -> object:
    return (tuple, len(label)) if isinstance(label, tuple) else str if isinstance(label, str) else float


def _is_labels(start: Any, states: np.ndarray) -> bool:
    if isinstance(start, list) and any(isinstance(each, str | tuple) for each in start):
        return True
    given = np.asarray(start)
    if given.dtype.kind in "OUS" or (given.ndim == 2 and isinstance(states[0], tuple)):
        return True
    if given.dtype.kind not in "iu" or given.ndim != 1 or states.dtype.kind not in "iu" or hasattr(start, "iloc"):
        return False
    if len(given) != len(states):
        return True
    return isinstance(start, list) and given.sum() != 1 and bool(np.isin(given, states).all())


def _normalised(weights: np.ndarray, unknown: dict[Any, float], states: np.ndarray) -> Starts:
    total = weights.sum() + sum(unknown.values())
    counted = total > 0 and not (weights % 1).any() and not any(each % 1 for each in unknown.values())
    if weights.shape != states.shape or not (counted or abs(total - 1) <= 1e-5 or total > 2):
        raise ValueError(
            f"start must be a state's label such as {name_some(states[:1])}, a list of labels, or counts or "
            f"probabilities that sum to 1: a mapping from labels, or {len(states):,} numbers; got shape "
            f"{weights.shape} and sum {total:g}"
        )
    return Starts(weights / total, {label: each / total for label, each in unknown.items()})
