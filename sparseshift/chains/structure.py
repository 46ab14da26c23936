"""Which states reach which: closed classes, and the parts of a log that may lend to each other.

A *class* is a largest set of states that all reach each other. It is *closed* if no sample leaves it or ends in it.
"""

from dataclasses import dataclass

import numpy as np

from sparseshift.chains.fitted import Parts
from sparseshift.chains.question import Question
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.linalg.partition import Groups
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows


@dataclass(frozen=True, eq=False)
class Structure:
    """The classes of the sampled steps under a question's policy."""

    question: Question

    @cached_property
    def classes(self) -> Groups:
        return self.question.samples.partition.strong_parts(self.question.links[0])

    @cached_property
    def is_one_class(self) -> bool:
        return bool(self.question.samples.partition.sum(self.classes.counted_here.sum()) == 1)

    @cached_property
    def crossings(self) -> tuple[np.ndarray, np.ndarray]:
        """The states and the next states of the links that lead from one class to another."""
        matrix = self.question.links[0]
        crosses = np.empty(matrix.nnz, bool)
        labels = self.classes.column_labels.astype(np.int32, copy=False)
        over_rows(_mark_crossings, matrix.shape[0], matrix.nnz, *kernel_arrays(matrix)[:2], labels, crosses)
        entries = np.flatnonzero(crosses).astype(matrix.indptr.dtype)
        return np.searchsorted(matrix.indptr, entries, "right") - 1, matrix.indices[entries]

    @cached_property
    def ending(self) -> np.ndarray:
        """(n,) The states in which an episode can end."""
        question = self.question
        return (question.mix(question.samples.ends, question.sampled) > 0) | question.stops

    @cached_property
    def closed(self) -> np.ndarray:
        """(classes,) Whether each is closed."""
        question, samples = self.question, self.question.samples
        leaving = (question.mix(samples.ends, question.sampled) > 0) | (samples.visits == 0)
        leaving[self.crossings[0]] = True
        return self.classes.sums(leaving) == 0

    @cached_property
    def sizes(self) -> np.ndarray:
        """(classes,) The number of states in each."""
        return self.classes.sums(np.ones(self.question.samples.size))

    def linked_parts(self) -> Parts:
        """The states that some links join, whichever way they point."""
        return self._joined(np.ones(len(self.crossings[0]), bool))

    def lending_parts(self, sealed: np.ndarray) -> tuple[Parts, np.ndarray]:
        """The parts left when each `sealed` class stands alone, and the states, (n,), whose samples keep to theirs.

        A sealed class of one state lends nothing, so it may join the part that leads to it, if only one does.
        """
        classes, (sources, targets) = self.classes, self.crossings
        entered = classes.column_labels[targets]
        parts = self._joined(~sealed[entered])
        if parts.groups is not None and self.question.samples.partition.any(sinks := sealed & (self.sizes == 1)):
            feeders, extremes = parts.groups.names[parts.groups.labels[sources]], np.full((2, classes.count), -np.inf)
            np.maximum.at(extremes[0], entered, feeders)
            np.maximum.at(extremes[1], entered, -feeders)
            one_feeder = classes.greatest(extremes[0]) == -classes.greatest(extremes[1])
            parts = self._joined(~sealed[entered] | (sinks & one_feeder)[entered])
        inside = np.ones(len(classes.labels), bool)
        if parts.groups is not None:
            inside[sources[parts.groups.labels[sources] != parts.groups.column_labels[targets]]] = False
        return parts, inside

    def _joined(self, chosen: np.ndarray) -> Parts:
        """The classes, joined by the `chosen` crossings."""
        partition, (sources, targets) = self.question.samples.partition, self.crossings
        return Parts(partition, partition.joined(self.classes, sources[chosen], targets[chosen]))


def never_ending(question: Question) -> np.ndarray:
    """(n,) The states from which the plug-in chain cannot reach an ending."""
    samples, stops, partition = question.samples, question.stops, question.samples.partition
    ending = stops | (question.mix(samples.ends) > 0)
    if partition.any(samples.ends) or partition.any(samples.arrivals(np.ones(len(samples.ends)))[stops]):
        ending |= question.mix(samples.unsampled) > 0
    return ~(partition.reaching(question.moves(question.observed)[0], ending) if partition.any(~ending) else ending)


@kernel
def _mark_crossings(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, labels: np.ndarray, crosses: np.ndarray
) -> None:
    for row in range(start, stop):
        for k in range(pointers[row], pointers[row + 1]):
            crosses[k] = labels[columns[k]] != labels[row]
