"""States that the log never enters or leaves. Nothing depends on them, so they stay outside the equations.

Each earns its reward and continues like the average sample.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.chains import constants
from sparseshift.chains.model import Model
from sparseshift.chains.starts import Starts
from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, unwrap

_MOST_POOLED_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class Outside:
    """Where the states outside a model's question lead, and what they earn.

    Attributes
    ----------
    law : ndarray
        The chance that such a state leads to each of the question's states.
    usual : ndarray
        The mean reward of a sample, for each column.
    """

    model: Model
    law: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, model: Model, typical: bool) -> Self:
        """All samples count alike, as in the plug-in chain, or those of a `typical` row, as in the anchor."""
        question, samples = model.question, model.question.samples
        votes = np.minimum(samples.totals, constants.POOLED) if typical else samples.totals
        votes = votes / model.partition.sum(votes.sum())
        if samples.mean_rewards is None:
            usual = samples.of_states(votes) @ question.right_hand_side(question.observed)
        else:
            usual = np.array([votes @ samples.mean_rewards])
        return cls(model, samples.arrivals(votes * samples.inverse_totals), model.partition.sum(usual))

    @property
    def rewards(self) -> np.ndarray:
        """What broadcasts to a reward for every state."""
        return self.usual if self.model.rewards is None else self.model.rewards

    def extended(self, values: np.ndarray) -> np.ndarray:
        """The values of all states, from those of the question's."""
        return self.model.widened(values, self.rewards + self._ahead(values))

    def unnamed(self, values: np.ndarray) -> np.ndarray:
        """The value of a state that has no reward of its own either."""
        return self.usual + self._ahead(values)

    def _ahead(self, values: np.ndarray) -> np.ndarray:
        return self.model.question.gamma * self.model.partition.sum(self.law @ values)

    def folded(self, starts: Starts) -> tuple[np.ndarray, float]:
        """Weights on the question's states with the same errors as `starts`, and the weight of `Doubts.anywhere`."""
        weights, outside = self.model.narrowed(starts.weights), np.array(list(starts.unknown.values()))
        share, squares = outside.sum(), outside @ outside
        if self.model.used is not None:
            unused = np.delete(starts.weights, self.model.used)
            share, squares = self.model.partition.sum(np.array([unused.sum(), unused @ unused])) + np.array(
                [share, squares]
            )
        if not share:
            return weights, 0.0
        together = constants.UNSEEN * (share**2 - squares)  # one guess stands for them all
        return weights + self.model.question.gamma * share * self.law, squares + together

    def transitions(self, operator: Operator) -> Any:
        """The question's chain for all states, as a CSR array if that is small, and else as a ``LinearOperator``."""
        base, updates = unwrap(operator)
        matrix, model = sp.csr_array(base.explicit()), self.model
        terms = [(each.left, each.right, each.parts) for each in updates]
        if model.used is not None:
            steps, size = matrix.tocoo(), len(model.visits)
            matrix = sp.csr_array((steps.data, (model.used[steps.row], model.used[steps.col])), shape=(size, size))
            terms = [(model.widened(u), model.widened(v), None if p is None else model.widened(p)) for u, v, p in terms]
            terms.append((model.widened(0 * self.law, 1), model.widened(self.law), None))
        factors = [_factors(*term) for term in terms]
        if (
            sum(np.diff(left.indptr) @ np.diff(right.indptr).astype(float) for left, right in factors)
            > _MOST_POOLED_ENTRIES
        ):
            whole: Operator = SparseOperator(matrix)
            for term in terms:
                whole = RankOneUpdate(whole, *term)
            return whole.explicit()
        matrix = sp.csr_array(sum((left.T @ right for left, right in factors), matrix))
        matrix.eliminate_zeros()
        return matrix


def _factors(left: np.ndarray, right: np.ndarray, parts: np.ndarray | None) -> tuple[sp.csr_array, sp.csr_array]:
    """Two matrices with a row for each part, such that ``first.T @ second`` is the outer product within parts."""
    labels = np.zeros(len(left), int) if parts is None else parts
    shape = labels.max() + 1, len(left)
    first, second = (sp.csr_array((x[x != 0], (labels[x != 0], np.flatnonzero(x))), shape=shape) for x in (left, right))
    return first, second
