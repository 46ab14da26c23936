"""A Markov chain whose truth is known, to sample from and to measure errors against."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, eye_array

from sparseshift.chains.multinomial import sample_rows
from sparseshift.chains.system import MarkovSystem
from sparseshift.counts import TransitionCounts
from sparseshift.errors import TooLargeError, name_some
from sparseshift.gallery.trajectory import follow
from sparseshift.inputs import MOST_ENTRIES, real_array, real_number
from sparseshift.shifts import solve


@dataclass(frozen=True, eq=False, repr=False)
class Chain:
    """A true model: transition probabilities, a reward for leaving each state, and a discount.

    Attributes
    ----------
    P : (n, n) csr_array
        The transition probabilities. What a row lacks of 1 is its chance of ending the episode.
    rewards : (n,) ndarray
    gamma : float
    name : str

    Examples
    --------
    >>> coin = Chain([[0.5, 0.0], [1.0, 0.0]], [1.0, 0.0], gamma=1.0)
    >>> coin.sample(visits=10, rng=0).visits
    array([10., 10.])
    """

    P: csr_array
    rewards: np.ndarray
    gamma: float
    name: str = "chain"

    def __post_init__(self) -> None:
        P, rewards = csr_array(self.P, dtype=float), real_array(self.rewards, "rewards", item="state")
        P.check_format(full_check=True)
        if not P.has_canonical_format:
            P = P.copy()
            P.sum_duplicates()
        if rewards.ndim != 1 or P.shape != (len(rewards), len(rewards)):
            raise ValueError(f"P must be n x n and rewards (n,); got shapes {P.shape} and {rewards.shape}")
        if not P.data.min(initial=0) >= 0:
            raise ValueError("P must hold probabilities; it has a negative or NaN entry")
        if len(overfull := np.flatnonzero(P @ np.ones(len(rewards)) > 1 + 1e-6)):
            raise ValueError(f"rows {name_some(overfull)} of P sum to more than 1; divide counts by their row sums")
        real_number(self.gamma, "gamma", 0, 1)
        object.__setattr__(self, "P", P)
        object.__setattr__(self, "rewards", rewards)

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.rewards)

    @property
    def matrix(self) -> csr_array:
        """(n, n) The true I - gamma * P."""
        return csr_array(eye_array(self.size, format="csr") - self.gamma * self.P)

    def sample(self, visits: ArrayLike, rng: Any = None) -> TransitionCounts:
        """Count `visits` transitions out of every state: one whole number, or one for each state."""
        each = np.asarray(visits)
        if each.shape not in ((), (self.size,)) or not np.all((each >= 0) & (each < 2**53) & (each == np.floor(each))):
            raise ValueError(f"visits must be a whole number from 0, or {self.size:,} of them; got {visits!r}")
        each = np.broadcast_to(each.astype(np.int64), self.size)
        counts, ends = sample_rows(self.P, each, np.random.default_rng(rng))
        return TransitionCounts(np.arange(self.size), None, counts, ends, np.zeros(self.size, bool))

    def walk(self, steps: int, *, episode_length: int | None = None, rng: Any = None) -> dict[str, np.ndarray]:
        """Log one trajectory, whose visits are as uneven as real ones.

        An episode starts in a state chosen uniformly, and is cut short after `episode_length` steps. The result holds
        ``state``, ``next_state``, ``reward`` and ``terminated``, each (steps,): keywords for `count_transitions`.
        """
        check_counts(steps=steps, episode_length=steps if episode_length is None else episode_length)
        rng = np.random.default_rng(rng)
        state, next_state, terminated = np.empty(steps, np.int64), np.empty(steps, np.int64), np.empty(steps, bool)
        rows = self.P.indptr.astype(np.int64), self.P.indices.astype(np.int64), np.r_[0, np.cumsum(self.P.data)]
        draws = rng.random(steps), rng.integers(self.size, size=steps + 1)
        follow(*rows, *draws, int(episode_length or steps), state, next_state, terminated)
        return {"state": state, "next_state": next_state, "reward": self.rewards[state], "terminated": terminated}

    def system(self, visits: ArrayLike) -> MarkovSystem:
        """The true system, with the noise of `visits` samples a state: what an error study starts from."""
        return MarkovSystem.from_probabilities(self.P, visits, gamma=self.gamma)

    def values(self) -> np.ndarray:
        """(n,) The true values."""
        return solve(self.system(1), self.rewards, shift="none").x

    def renumbered(self, rng: Any = None) -> Self:
        """The same chain with its states in random order, which hides any locality from a solver."""
        order = np.random.default_rng(rng).permutation(self.size)
        return replace(self, P=self.P[order][:, order], rewards=self.rewards[order], name=f"renumbered {self.name}")

    def __repr__(self) -> str:
        return f"<Chain {self.name!r}: {self.size:,} states, {self.P.nnz:,} entries, gamma {self.gamma:g}>"


def check_counts(**arguments: object) -> None:
    """Each argument must be a positive integer."""
    for name, value in arguments.items():
        if not isinstance(value, Integral) or value < 1:
            raise ValueError(f"{name} must be a positive integer; got {value!r}")


def check_entries(entries: int) -> None:
    """The gallery indexes with 32 bits."""
    if entries > MOST_ENTRIES:
        raise TooLargeError(
            f"{entries:,} entries are past the gallery's limit of {MOST_ENTRIES:,}; choose a smaller size"
        )


def from_rows(columns: np.ndarray, probabilities: np.ndarray) -> csr_array:
    """A transition matrix from two (n, width) tables, whose memory it takes over. Repeated columns add up."""
    size, width = columns.shape
    indptr = np.arange(0, size * width + 1, width, dtype=np.int32)
    P = csr_array((probabilities.ravel(), columns.astype(np.int32, copy=False).ravel(), indptr), shape=(size, size))
    P.sum_duplicates()
    P.eliminate_zeros()
    return P
