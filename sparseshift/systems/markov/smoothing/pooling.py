"""What the rows of a log say about each other: how far to smooth them, toward what, and how far a step jumps."""

from functools import cache
from itertools import product

import numpy as np

from sparseshift.systems.markov.smoothing.rows import Prior, Rows

# A handful of numbers is fitted, so a large log is surveyed at about this many entries.
_MOST_ENTRIES = 30_000
# A row weighs as much as its samples up to this number, so that a few busy rows do not decide for all.
_MOST_WEIGHT = 32
_STRENGTHS = 2.0 ** np.arange(-6, 9.5, 0.5)


class Survey:
    """The outcomes of some evenly spread rows, one entry each. The end of an episode is state number n."""

    def __init__(self, rows: Rows, eligible: np.ndarray) -> None:
        chosen = np.flatnonzero(eligible)
        wanted = max(int(_MOST_ENTRIES / max(rows.outcomes[chosen].mean(), 1)), 1000)
        if wanted < len(chosen):  # steps of the golden ratio never fall in line with a grid
            chosen = chosen[np.unique((np.arange(wanted) * 0.6180339887498949 % 1 * len(chosen)).astype(int))]
        counts, ending = rows.counts[chosen], np.flatnonzero(rows.ends[chosen])
        self.rows, self.chosen, self.states = rows, chosen, chosen // rows.actions
        self.row = np.r_[np.repeat(np.arange(len(chosen)), np.diff(counts.indptr)), ending]
        self.origin, self.target = self.states[self.row], np.r_[counts.indices, np.full(len(ending), rows.size)]
        self.count = np.r_[counts.data, rows.ends[chosen[ending]]]
        self.stayed = self.origin == self.target

        self.links = rows.links[self.states]
        linked = self.links[self.row[: counts.nnz], counts.indices] if counts.nnz else np.empty(0)
        linked = np.r_[linked, rows.of_states(rows.ends)[self.states[ending]]]
        self.novel = linked <= 1 + self.stayed  # without this one sample, the outcome would be no neighbour

    def novelty(self) -> float:
        """The share of outcomes seen once in their row that nothing else marks as neighbours."""
        return float(self.novel.sum() / max((self.count <= 1).sum(), 1))

    def reach(self, x: np.ndarray, openings: np.ndarray) -> tuple[float, float]:
        """How far a step moves the values `x`, (n, k): 0 not at all, 1 as far as a jump to a random state.

        The first figure is for all steps. The second counts only novel ones, which stand for those not seen yet.
        """
        trust = (1.001 - openings[self.chosen]) / self.rows.outcomes[self.chosen]
        weights = trust[self.row] * ~self.stayed / self.count
        before, ended = x[self.origin], self.target == self.rows.size
        after = x[np.where(ended, 0, self.target)] * ~ended[:, None]
        if not weights.any():
            return 0.0, 0.0
        middle = weights @ (before + after) / (2 * weights.sum())
        scattered = weights @ (np.square(before - middle) + np.square(after - middle)).sum(axis=1)
        if scattered <= 1e-18 * weights.sum() * (middle @ middle):  # the values are equal but for rounding
            return 0.0, 0.0
        moved = weights * np.square(after - before).sum(axis=1) / scattered
        return min(moved.sum(), 1.0), min(moved[self.novel].sum(), 1.0)

    def prior(self) -> Prior:
        """The pseudo-counts under which the other samples best predict each sample (its Brier score).

        The scores of a grid of priors are averaged over as a likelihood would be, since in a small log the best one
        is largely luck.
        """
        visits = self.rows.visits[self.chosen]
        left = np.maximum(visits[self.row] - 1, 0)
        weights = self.count * np.minimum(1, _MOST_WEIGHT / visits)[self.row]
        # Rows with about as many samples get the same share of prior, so their sums can be taken first.
        _, group = np.unique(np.rint(4 * np.log2(1 + left)), return_inverse=True)
        member = (group == np.arange(group.max() + 1)[:, None]) * weights
        overlaps, hits = self._left_out_predictions()
        overlaps, hits = (member @ overlaps.reshape(25, -1).T).reshape(-1, 5, 5), member @ hits.T
        moved = _STRENGTHS[:, None] / (member @ left / member.sum(axis=1) + _STRENGTHS[:, None])

        mixtures, products = _mixtures()
        scores = (moved**2 @ overlaps[:, 1:, 1:].reshape(-1, 16)) @ products.T
        scores += 2 * ((moved * (1 - moved)) @ overlaps[:, 0, 1:] - moved @ hits[:, 1:]) @ mixtures.T
        scores += ((1 - moved) ** 2 @ overlaps[:, 0, 0] - 2 * (1 - moved) @ hits[:, 0])[:, None]

        typical = np.median(visits)
        shares = _STRENGTHS / (_STRENGTHS + typical)
        impurity = 1.02 - np.square(self.count / visits[self.row]).sum() / len(visits)
        belief = np.exp(np.maximum(-4 * (scores - scores.min()) / impurity, -50)) * (shares * (1 - shares))[:, None]
        mean = shares @ belief @ mixtures / belief.sum()
        return Prior(*(mean * typical / (1 - mean.sum())))

    def _left_out_predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entry, five predictions made without one of its samples: the row's counts, then `Prior`'s four.

        Returns their inner products, (5, 5, entries), and the chance that each gives the sample, (5, entries).
        """
        rows, size, ones = self.rows, len(self.chosen), np.ones(len(self.row))
        overall = np.append(rows.overall, max(1 - rows.overall.sum(), 0))
        neighbours, links = rows.neighbours[self.states], self.links
        at_sample = np.stack([self.count, ones, ones, overall[self.target], self.stayed])
        one = np.minimum(self.count, 1)
        removed = np.stack([one, self.novel, self.count <= 1, 0 * one, 0 * one])
        removed[3] = np.minimum(one * (rows.votes[self.chosen] / rows.visits[self.chosen])[self.row], at_sample[3])

        # The counts and the row's own outcomes lie within the entries, so their products are sums over those.
        whole = np.zeros((5, 5, size))
        for first, second in product((0, 2), range(5)):
            sums = np.bincount(self.row, at_sample[first] * at_sample[second], size)
            whole[first, second] = whole[second, first] = sums
        owner = np.repeat(np.arange(size), np.diff(links.indptr))
        near_overall = np.bincount(owner, overall[links.indices], size)
        whole[1, 3] = whole[3, 1] = near_overall + overall[-1] * (neighbours - np.diff(links.indptr))
        whole[1, 4] = whole[4, 1] = rows.loops[self.states]
        whole[3, 4] = whole[4, 3] = overall[self.states]
        whole[1, 1], whole[3, 3], whole[4, 4] = neighbours, overall @ overall, 1

        totals = np.stack([whole[0, 2], neighbours, whole[2, 2], np.ones(size), np.ones(size)])[:, self.row] - removed
        scale = 1 / np.where(totals > 1e-9, totals, np.inf)
        kept = at_sample - removed
        overlaps = whole[:, :, self.row] + kept[:, None] * kept - at_sample[:, None] * at_sample
        return overlaps * (scale[:, None] * scale), kept * scale


@cache
def _mixtures() -> tuple[np.ndarray, np.ndarray]:
    """A grid of shares for the four targets, and their products in pairs."""
    grid = np.array([point for point in product((0, 0.03, 0.1, 0.3, 1), repeat=4) if max(point) == 1])
    grid /= grid.sum(axis=1, keepdims=True)
    return grid, (grid[:, :, None] * grid[:, None]).reshape(-1, 16)
