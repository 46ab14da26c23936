"""What a prior is shown, and what it offers in return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.anchor import Anchor
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.question import Question
from sparseshift.chains.samples import Samples
from sparseshift.runtime.caching import cached_property


@dataclass(frozen=True, eq=False)
class Evidence:
    """A question, and its anchor's answer.

    Attributes
    ----------
    values : (n, k) ndarray
        The anchor's values. Each column has been scaled so that all are about equally noisy.
    unit : (k,) ndarray
        What each was divided by. Logged rewards are not.
    noise : (rows, k) ndarray
        The variance of each row's mean return.
    episodic : bool
        Whether the log is made of whole episodes of the question's policy, so that its flows are worth keeping.
    """

    question: Question
    anchor: Anchor
    values: np.ndarray
    unit: np.ndarray
    noise: np.ndarray
    episodic: bool

    @property
    def samples(self) -> Samples:
        return self.question.samples

    @cached_property
    def ahead(self) -> np.ndarray:
        """(rows, k) The anchor's mean of `values` at each row's next state."""
        return self.anchor.chain.expected(self.values)

    @cached_property
    def free(self) -> np.ndarray:
        """(rows,) The rows that have samples, and are not known exactly."""
        return ~(self.samples.known | self.samples.unsampled)

    def gap(self, loan: "Loan") -> np.ndarray:
        """(rows, k) The mean return of the loan's pseudo-samples, less that of the row."""
        gap = loan.expected(self.values, self.ahead) - self.ahead
        gap *= self.question.gamma
        if loan.rewards is not None and (own := self.anchor.chain.expected_rewards()) is not None:
            gap += (loan.rewards[:, None] - own) / self.unit
        return gap

    def limited(self, loan: "Loan") -> np.ndarray:
        """(rows,) The loan's share, cut where a row's own samples speak against it.

        The cut falls off like that of a prior with heavy tails, so a row far from the prior is hardly moved at all.
        """
        moves = np.square(self.gap(loan))
        moves /= constants.LIMIT**2 * self.noise + 1e-24 * self.ahead**2 + 1e-150  # a gap of rounding is none
        return loan.share / (1 + loan.share**2 * (moves[:, 0] if moves.shape[1] == 1 else moves.max(axis=1)))


class Loan(ABC):
    """Pseudo-samples on offer. Each is a whole outcome: a next state or an ending, and a reward.

    Attributes
    ----------
    name : str
        Its key in ``report.details["steps"]``.
    share : (rows,) ndarray
        How much of each row they replace at a full step, below 1. Stein's estimate of the risk chooses the step.
    rewards : (rows,) ndarray or None
        Their mean reward, if rewards were logged.
    """

    name: str
    share: np.ndarray
    rewards: np.ndarray | None

    @abstractmethod
    def expected(self, x: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """(rows, k) Their mean of `x`, (n, k), at the next state. `ahead` is the same for the anchor's rows."""

    @abstractmethod
    def inherited(self, errors: np.ndarray) -> np.ndarray | float:
        """(rows, k) The error to expect of their mean return, given those of the rows that they are made from."""

    @abstractmethod
    def lend(self, chain: FittedChain, share: np.ndarray) -> FittedChain:
        """The chain with this `share` of each row replaced."""


Prior = Callable[[Evidence], Iterable[Loan]]
