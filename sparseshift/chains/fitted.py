"""A valid chain, by state and action: samples plus pseudo-samples. It holds no discount and no policy."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import as_block, kernel_arrays, scale_rows
from sparseshift.linalg.partition import Groups, Partition
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows


class Parts(NamedTuple):
    """The sets of states that may lend to each other. Without `groups`, all are one part."""

    partition: Partition
    groups: Groups | None = None

    def sums(self, weights: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """For each state, its part's sum of `weights`, or of `weights` times `x`, which is (n,) or (n, k)."""
        if self.groups is None:
            total = self.partition.sum(weights.sum() if x is None else weights @ x)
            return np.asarray(total)[None].repeat(len(weights), axis=0)
        return self.groups.of_states(self.groups.sums(weights) if x is None else self.groups.sums(x, weights))

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """The weights, scaled to add up to 1 in each part that has any."""
        return weights / np.maximum(self.sums(weights), 1e-300)


class Jump(NamedTuple):
    """With its `chance`, a row goes to a state drawn by the `law` of its part. What a law lacks of 1 is an ending."""

    chance: np.ndarray  # (rows,)
    law: np.ndarray  # (n,)
    parts: Parts


@dataclass(frozen=True, eq=False)
class FittedChain:
    """A row moves by ``scale * counts`` or takes one of the `jumps`, and otherwise ends its episode.

    Attributes
    ----------
    counts : (rows, n) csr_array
    scale : (rows,) ndarray
    rewards : (rows,) ndarray or None
        The mean reward of those outcomes, if rewards were logged.
    borrowed : (rows,) ndarray or None
        The chance that a row takes none of its own outcomes, but those of an action drawn from its state's samples.
    """

    samples: Samples
    counts: sp.csr_array
    scale: np.ndarray
    rewards: np.ndarray | None
    jumps: tuple[Jump, ...] = ()
    borrowed: np.ndarray | None = None

    @classmethod
    def sampled(cls, samples: Samples) -> Self:
        """The samples alone. A row with none ends."""
        return cls(samples, samples.counts, samples.inverse_totals, samples.mean_rewards)

    @classmethod
    def observed(cls, samples: Samples) -> Self:
        """The plug-in chain. A row with no sample continues like the average one, as an ending would pull toward 0."""
        chain = cls.sampled(samples)
        if not samples.partition.any(samples.unsampled):
            return chain
        return chain.jumping(samples.unsampled * 1.0, samples.totals, Parts(samples.partition))

    def expected(self, x: np.ndarray) -> np.ndarray:
        """(rows, k) The mean of `x`, (n, k), at each row's next state. An ending counts as 0."""
        ahead = row_products(self.counts, self.scale, self.samples.partition.with_ghosts(x))
        for chance, law, parts in self.jumps:
            ahead += chance[:, None] * self.samples.of_rows(parts.sums(law, x))
        return self._with_borrowed(ahead)

    def expected_rewards(self) -> np.ndarray | None:
        """(rows, 1) The mean logged reward of each row."""
        return None if self.rewards is None else self._with_borrowed(self.rewards[:, None])

    def _with_borrowed(self, by_row: np.ndarray) -> np.ndarray:
        if self.borrowed is None:
            return by_row
        return by_row + self.borrowed[:, None] * (state_means(self.samples, by_row) - by_row)

    def thinned(self, share: np.ndarray, rewards: np.ndarray | None) -> Self:
        """The chain with a `share` of each row set free for pseudo-samples, whose mean `rewards` it already holds."""
        kept = 1 - share
        jumps = tuple(jump._replace(chance=kept * jump.chance) for jump in self.jumps)
        mixed = None if self.rewards is None or rewards is None else kept * self.rewards + share * rewards
        return replace(self, scale=kept * self.scale, rewards=mixed, jumps=jumps)

    def jumping(self, share: np.ndarray, votes: np.ndarray, parts: Parts, rewards: np.ndarray | None = None) -> Self:
        """The chain with a `share` of each row drawn from a pool of its part, into which each row puts `votes` samples.

        A pooled sample pays `rewards`, (rows,); by default what it paid in the log.
        """
        samples = self.samples
        weights = pool_weights(samples, votes, parts)
        if rewards is None and samples.mean_rewards is not None:
            rewards = pool_means(samples, weights, parts, samples.mean_rewards)
        chain, law = self, samples.arrivals(weights * samples.inverse_totals)
        if samples.impossible is not None and (bound := samples.bound & (share > 0)).any():
            moves = samples.impossible.jumps(
                bound, law, None if parts.groups is None else parts.groups.labels, samples.visits
            )
            going, sums = samples.of_rows(parts.sums(law)), moves.sum(axis=1)
            # A row that has nothing possible to jump to keeps its samples, or else ends.
            moves = scale_rows(moves, going / np.maximum(sums, 1e-300))
            chain, share = self.moving(share * (sums > 0), moves, rewards), share * ~bound
        thinned = chain.thinned(share, rewards)
        return replace(thinned, jumps=(*thinned.jumps, Jump(share, law, parts)))

    def moving(self, share: np.ndarray, moves: sp.csr_array, rewards: np.ndarray | None) -> Self:
        """The chain with a `share` of each row drawn from `moves`, (rows, n) chances, which pay mean `rewards`."""
        if (impossible := self.samples.impossible) is not None:  # what it would have lent to those stays with the row
            possible = impossible.possible(moves, self.samples.visits)
            kept = 1 - (moves.sum(axis=1) - possible.sum(axis=1))
            share, moves = share * kept * (kept > 1e-12), scale_rows(possible, 1 / np.maximum(kept, 1e-12))
        thinned, scale = self.thinned(share, rewards), np.ones(len(share))
        own, lent = self.counts.copy(), moves.copy()
        own.data *= thinned.scale.repeat(np.diff(own.indptr))
        lent.data *= share.repeat(np.diff(lent.indptr))
        return replace(thinned, counts=own + lent, scale=scale)

    def borrowing(self, share: np.ndarray) -> Self:
        """The chain with a `share` of each row drawn from all the samples of its state."""
        return replace(self, borrowed=share if self.borrowed is None else share + (1 - share) * self.borrowed)


def pool_weights(samples: Samples, votes: np.ndarray, parts: Parts) -> np.ndarray:
    """(rows,) Each row's share of the `votes` in its part."""
    return votes / samples.of_rows(np.maximum(parts.sums(samples.of_states(votes)), 1e-300))


def pool_means(samples: Samples, weights: np.ndarray, parts: Parts, by_row: np.ndarray) -> np.ndarray:
    """For each row, the mean over its part of `by_row`, (rows,) or (rows, k), under `pool_weights`."""
    if samples.actions == 1:
        return parts.sums(weights, by_row)
    return samples.of_rows(parts.sums(np.ones(samples.size), samples.of_states((weights * by_row.T).T)))


def state_means(samples: Samples, by_row: np.ndarray) -> np.ndarray:
    """For each row, the mean of `by_row`, (rows, k), over all the samples of its state."""
    return samples.of_rows(samples.of_states(samples.frequencies[:, None] * by_row))


def row_products(matrix: sp.csr_array, scale: np.ndarray, x: np.ndarray, most: float = np.inf) -> np.ndarray:
    """``diag(scale) @ minimum(matrix, most) @ x`` for a matrix of any shape, on the call's threads."""
    out = np.empty((len(scale), x.shape[1]))
    over_rows(_multiply, len(out), matrix.nnz + out.size, *kernel_arrays(matrix), scale, most, as_block(x), out)
    return out


@kernel
def _multiply(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    most: float, x: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    width = x.shape[1]
    for row in range(start, stop):
        for column in range(width):
            total = 0.0
            for k in range(pointers[row], pointers[row + 1]):
                total += min(entries[k], most) * x[columns[k], column]
            out[row, column] = scale[row] * total
