"""The values of a policy, v = r + γPv, as equations that any fitted chain can be put to."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.multinomial import ROUNDING
from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import Operator
from sparseshift.runtime.caching import cached_property


@dataclass(frozen=True, eq=False)
class Question:
    """What is asked of some samples.

    Attributes
    ----------
    gamma : float
    shares : (rows,) ndarray or None
        The policy: the chance of each row's action in its state. ``None`` where there is one row a state.
    rewards : (n, k) ndarray or None
        The reward for leaving each state, or for ending in a terminal one. ``None`` takes the logged rewards.
    starts : (n,) ndarray or None
        Where the log's episodes began, if that is known.
    settled : bool
        Whether the asker has seen to the traps: all states reach an ending once the false ones are opened. A state
        that only loops is then a trap like any other, whatever it earns.
    """

    samples: Samples
    gamma: float
    shares: np.ndarray | None = None
    rewards: np.ndarray | None = None
    starts: np.ndarray | None = None
    settled: bool = False

    @cached_property
    def observed(self) -> FittedChain:
        """The plug-in chain."""
        return FittedChain.observed(self.samples)

    @cached_property
    def sampled(self) -> FittedChain:
        """The samples alone, where a state's logged actions stand in for its others."""
        samples, chain = self.samples, FittedChain.sampled(self.samples)
        if self.shares is None:
            return chain
        return chain.borrowing((samples.unsampled & samples.of_rows(samples.visits > 0)) * 1.0)

    @cached_property
    def links(self) -> tuple[sp.csr_array, np.ndarray]:
        """A matrix and a scale for its rows: the chances of the sampled steps between states, under the policy."""
        return self.moves(self.sampled)

    @cached_property
    def taken(self) -> np.ndarray | bool:
        """(rows,) Whether the policy draws on each row. The others may lead out of its parts, so they join no pool."""
        return True if (shares := self.row_shares(self.sampled)) is None else shares > 0

    @cached_property
    def stops(self) -> np.ndarray:
        """(n,) The terminal states and, at γ = 1, the absorbing states that never move, which then count as such."""
        samples = self.samples
        if self.gamma < 1 or not samples.partition.any(samples.absorbing):
            return samples.terminal
        matrix, scale = self.links
        return samples.terminal | samples.absorbing & (scale * matrix.diagonal() > 1 - ROUNDING)

    def row_shares(self, chain: FittedChain) -> np.ndarray | None:
        """(rows,) The chance that a step from each state takes each row's own outcomes."""
        if self.shares is None or chain.borrowed is None:
            return self.shares
        samples, lent = self.samples, self.shares * chain.borrowed
        return self.shares - lent + samples.frequencies * samples.of_rows(samples.of_states(lent))

    def mix(self, by_row: np.ndarray, chain: FittedChain | None = None) -> np.ndarray:
        """(n, ...) The mean over the policy's actions or, given a `chain`, over the rows that those draw on."""
        shares = self.shares if chain is None else self.row_shares(chain)
        return by_row if shares is None else self.samples.of_states((shares * by_row.T).T)

    def moves(self, chain: FittedChain) -> tuple[sp.csr_array, np.ndarray]:
        """The chain's sparse part under the policy, as a matrix and a scale for its rows."""
        if (shares := self.row_shares(chain)) is None:
            return chain.counts, chain.scale
        size, rows = self.samples.size, len(shares)
        pointers = np.arange(size + 1, dtype=np.int32) * np.int32(self.samples.actions)
        mixing = sp.csr_array((shares * chain.scale, np.arange(rows, dtype=np.int32), pointers), shape=(size, rows))
        matrix = mixing @ chain.counts
        matrix.sort_indices()
        return matrix, np.ones(size)

    def operator(self, chain: FittedChain) -> Operator:
        """I - γP."""
        return self.combination(chain, 1.0, -self.gamma)

    def transitions(self, chain: FittedChain) -> Operator:
        """P."""
        return self.combination(chain, 0.0, 1.0)

    def right_hand_side(self, chain: FittedChain) -> np.ndarray:
        """(n, k) r."""
        if self.rewards is not None:
            return self.rewards
        if chain.rewards is None:
            raise ValueError("there are no rewards: none were given, and none were logged")
        return self.mix(chain.rewards, chain)[:, None]

    def combination(self, chain: FittedChain, identity: float, factor: float) -> Operator:
        """``identity * I + factor * P``."""
        partition, (matrix, scale) = self.samples.partition, self.moves(chain)
        scale = factor * scale
        if self.stops is not self.samples.terminal:
            scale *= ~self.stops
        operator = partition.operator(matrix, scale, identity)
        for chance, law, parts in chain.jumps:
            operator = partition.updated(operator, factor * self.mix(chance, chain), law, parts.groups)
        return operator
