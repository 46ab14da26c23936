"""One numbering for the labels that many ranks have seen, which no rank holds whole.

It is a sample sort. Sorted labels keep neighbouring states on one rank wherever the labels follow the geometry, and
they get the numbers that one process would give them.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sparseshift.counts.columns import as_objects
from sparseshift.counts.labels import as_labels, encode
from sparseshift.linalg.ranks import Ownership, Ranks

_SAMPLES_PER_RANK = 32


class Numbering(NamedTuple):
    ownership: Ownership  # even, to within one state
    owned: np.ndarray  # the labels of this rank's states
    numbers: np.ndarray  # the global number of each label that this rank gave

    def homes(self, labels: np.ndarray) -> np.ndarray:
        """The rank that would own each label, where all are integers or all are text. Collective."""
        firsts = self.ownership.ranks.everyones(self.owned[:1])
        holders = np.flatnonzero([*map(len, firsts)])
        return holders[np.searchsorted(np.concatenate(firsts)[1:], labels, side="right")]


def number_labels(ranks: Ranks, labels: np.ndarray) -> Numbering:
    """Collective. Any number of ranks may give the same label."""
    kinds = set().union(*ranks.everyones(set(map(type, labels if labels.dtype == object else labels[:1].tolist()))))
    numbered = kinds <= {int} and not ranks.reduce(labels.dtype == object and len(labels) > 0, "MAX")
    labels = labels.astype(np.int64 if numbered else object, copy=False)
    keys = labels if numbered or kinds == {str} else as_objects(map(_sort_key, labels), len(labels))
    splitters = _splitters(ranks, keys)
    if str in kinds and len(kinds) > 1:
        _refuse_twins(ranks, labels)

    sorted_here, offset = labels[:0], 0

    def number(asked: np.ndarray) -> np.ndarray:
        nonlocal sorted_here, offset
        sorted_here, (places,) = encode([asked], "state")
        offset = Ownership(ranks, len(sorted_here)).first
        return places + offset

    numbers = ranks.ask(np.searchsorted(splitters, keys, side="right"), labels, number)
    # The samples count a label once for each rank that saw it, so the sort's own shares are only roughly even.
    starts = np.arange(ranks.size + 1) * int(ranks.reduce(len(sorted_here), "SUM")) // ranks.size
    _, (owned,) = ranks.exchange(
        np.diff(np.clip(starts - offset, 0, len(sorted_here))), sorted_here.astype(labels.dtype)
    )
    return Numbering(Ownership(ranks, len(owned)), owned, numbers)


def _splitters(ranks: Ranks, keys: np.ndarray) -> np.ndarray:
    step = max(int(ranks.reduce(len(keys), "SUM")) // (_SAMPLES_PER_RANK * ranks.size), 1)
    samples = np.sort(np.concatenate(ranks.everyones(keys[ranks.rank * step // ranks.size :: step])))
    return samples[np.arange(1, ranks.size) * len(samples) // ranks.size] if len(samples) else samples


def _sort_key(label: Any) -> tuple[int, Any]:
    """An order for labels of any kinds, which is their own where they have one."""
    if isinstance(label, tuple):
        return 2, tuple(map(_sort_key, label))
    return (0, label) if isinstance(label, Real) else (1, label) if isinstance(label, str) else (3, repr(label))


def _refuse_twins(ranks: Ranks, labels: np.ndarray) -> None:
    """Bring each number to one rank with the text that spells it, where `as_labels` objects to the pair."""
    suspects = as_objects(label for label in labels if isinstance(label, Real | str))
    homes = np.array([sum(str(label).encode(errors="replace")) % ranks.size for label in suspects], np.int64)
    as_labels(list(set(ranks.deliver(homes, suspects)[0])), "state")
