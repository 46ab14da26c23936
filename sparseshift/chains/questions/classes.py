"""The closed classes of a fitted chain: the sets of states that all reach each other, and are never left."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.question import Question
from sparseshift.chains.questions.traps import ending_chances
from sparseshift.chains.samples import Samples
from sparseshift.chains.structure import Structure
from sparseshift.linalg.operators import RankOneUpdate

TRANSIENT = -1


@dataclass(frozen=True, eq=False)
class Classes:
    """`labels`, (n,), number the `count` closed classes from 0. Every other state is `TRANSIENT`."""

    labels: np.ndarray
    count: int

    @classmethod
    def of(cls, question: Question, chain: FittedChain) -> Self:
        size = question.samples.size
        if chain is not question.observed or chain.jumps:  # jumps pass through states of their own
            steps = question.transitions(chain)
            links = abs(sp.csr_array((steps.bordered() if isinstance(steps, RankOneUpdate) else steps).explicit()))
            links.eliminate_zeros()
            question = Question(Samples.of(links, np.pad(ending_chances(steps), (0, links.shape[0] - size))), 1.0)
        structure = Structure(question)
        labels = structure.classes.labels[:size]
        closed = structure.closed & (np.bincount(labels, minlength=structure.classes.count) > 0)
        return cls(np.where(closed, np.cumsum(closed) - 1, TRANSIENT)[labels], int(closed.sum()))

    def sums(self, x: np.ndarray) -> np.ndarray:
        """(count, ...) Each class's sum."""
        inside = self.labels != TRANSIENT
        if self.count == 1:
            return (inside @ x)[None]
        states = np.flatnonzero(inside)
        return sp.csr_array((np.ones(len(states)), (self.labels[states], states)), (self.count, len(inside))) @ x

    def spread(self, by_class: np.ndarray, elsewhere: float = 0.0) -> np.ndarray:
        """(n, ...) Each state's class's entry."""
        return np.concatenate([by_class, np.full((1, *by_class.shape[1:]), elsewhere)])[self.labels]

    def shares(self, x: np.ndarray) -> np.ndarray:
        """(n,) Scaled to add up to 1 in each class."""
        return x * self.spread(1 / self.sums(x))

    def largest(self, x: np.ndarray) -> np.ndarray:
        """(count,) The state of each class at which `x` is largest."""
        if self.count == 1:
            return np.where(self.labels == TRANSIENT, -np.inf, x).argmax(axis=0, keepdims=True)
        order = np.lexsort((x, self.labels))
        return order[np.searchsorted(self.labels[order], np.arange(self.count), "right") - 1]
