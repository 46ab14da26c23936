"""Logged transitions in terms of features: their checks, their episodes and their sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np
import scipy.sparse as sp

from sparseshift.counts.columns import as_column
from sparseshift.counts.counting import read_flags, read_numbers, refuse
from sparseshift.counts.labels import MISSING, encode
from sparseshift.features.sums import GROUPS, GroupSums, Sums
from sparseshift.inputs import real_array, sparse_matrix
from sparseshift.linalg.operators import kernel_arrays, scale_rows
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.memory import require_memory
from sparseshift.runtime.threads import run_all

_FEWEST_EPISODES = 5
_PIECE_GROWTH = 1.05  # of pieces cut from a long run: none holds more than a twentieth of the log before it
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread any regular numbering evenly over the groups
_MOSTLY_ZERO = 0.05
_SQUARES_HELD = 8  # k x k arrays that a dense estimate holds at once


@dataclass(frozen=True)
class Transitions:
    """One row a transition. The features are both CSR arrays or both dense, and are zero after an ending."""

    features: Any
    next_features: Any
    reward: np.ndarray
    terminated: np.ndarray
    episode: np.ndarray | None  # uint64 keys
    gamma: float

    @property
    def entries(self) -> int:
        """The numbers stored."""
        return self.features.size + self.next_features.size + 2 * len(self.reward)

    @property
    def differences(self) -> Any:
        return self.features - self.gamma * self.next_features

    def prepared(self, rows_before: int = 0) -> "Transitions":
        """The same rows with independent episodes named, and in the order that is quickest to sum."""
        episode = self._runs(rows_before) if self.episode is None else self.episode
        if self.episode is None or len(np.unique(episode)) < _FEWEST_EPISODES:
            piece = np.log1p(rows_before + np.arange(len(episode))) / np.log(_PIECE_GROWTH)
            episode = episode * _GOLDEN + piece.astype(np.uint64)
        named = replace(self, episode=episode)
        if not sp.issparse(self.features) or self.features.nnz == 0:
            return named
        # Rows that share their first feature tend to share the rest, so that sums over them stay in the cache.
        return named._take(np.argsort(self.features.indices.take(self.features.indptr[:-1], mode="clip")))

    def sums(self) -> Sums:
        transposed = self.features.T.tocsr() if sp.issparse(self.features) else self.features.T
        gram, matrix = run_all(lambda right: transposed @ right, (self.features, self.differences))
        return Sums(
            gram,
            matrix,
            transposed @ self.reward,
            transposed @ np.ones(len(self.reward)),
            np.maximum(*run_all(_peaks, (self.features, self.next_features))),
            bool(self.features.min() < 0),
            len(self.reward),
            int(self.terminated.sum()),
        )

    def group_sums(self) -> GroupSums:
        def equations(group: int) -> tuple[Any, np.ndarray]:
            rows = self._take(np.flatnonzero(self._groups == group))
            return rows.features.T @ rows.differences, rows.features.T @ rows.reward

        matrices, rewards = zip(*run_all(equations, range(GROUPS)), strict=True)
        return GroupSums(list(matrices), np.column_stack(rewards), np.bincount(self._groups, minlength=GROUPS))

    def probes(self, weights: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """As `GroupSums.probes`."""
        differences = self._temporal_differences(weights)
        if not sp.issparse(self.features):
            return self.features.T @ (signs[self._groups] * differences[:, None])
        probes = np.zeros((len(weights), signs.shape[1]))
        _add_signed_rows(*kernel_arrays(self.features), differences, self._groups, np.ascontiguousarray(signs), probes)
        return probes

    def influences(self, weights: np.ndarray, adjoint: np.ndarray) -> np.ndarray:
        """How far each episode moves the value whose adjoint this is."""
        return np.bincount(self._numbers, (self.features @ adjoint) * self._temporal_differences(weights))

    @property
    def sizes(self) -> np.ndarray:
        """The transitions in each episode."""
        return np.bincount(self._numbers)

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.unique(np.asarray(self.episode), return_inverse=True)[1]

    @cached_property
    def _groups(self) -> np.ndarray:
        return (np.asarray(self.episode) * _GOLDEN // np.uint64(2**64 // GROUPS)).astype(np.intp)

    def _temporal_differences(self, weights: np.ndarray) -> np.ndarray:
        here, there = run_all(lambda matrix: matrix @ weights, (self.features, self.next_features))
        return self.reward + self.gamma * there - here

    def _runs(self, rows_before: int) -> np.ndarray:
        """Numbers the stretches in which each row starts where the one before it ended."""
        mixture = np.random.default_rng(0).standard_normal(self.features.shape[1])
        follows = np.isclose((self.features @ mixture)[1:], (self.next_features @ mixture)[:-1], rtol=1e-9, atol=0)
        return (rows_before + np.append(0, np.cumsum(~follows))).astype(np.uint64)

    def _take(self, rows: np.ndarray) -> "Transitions":
        features, next_features = run_all(lambda matrix: matrix[rows], (self.features, self.next_features))
        episode = np.asarray(self.episode)[rows]
        return Transitions(features, next_features, self.reward[rows], self.terminated[rows], episode, self.gamma)


def read_transitions(
    features: Any, next_features: Any, reward: Any, terminated: Any, episode: Any, gamma: float
) -> Transitions:
    """A checked copy of the user's columns."""
    if np.ndim(features) != 2 or np.shape(features) != np.shape(next_features) or 0 in np.shape(features):
        raise ValueError(
            "features and next_features must both have shape (transitions, k), with at least one of each; "
            f"got {np.shape(features)} and {np.shape(next_features)}"
        )
    length, width = np.shape(features)
    ended = np.zeros(length, bool) if terminated is None else read_flags(terminated, length).copy()
    features = features if sp.issparse(features) else real_array(features, "features")
    if not sp.issparse(next_features):  # what follows an ending may be anything, NaN included
        next_features = real_array(np.where(ended[:, None], 0.0, next_features), "next_features")
    if sp.issparse(features) or np.count_nonzero(features) < _MOSTLY_ZERO * features.size:
        features = sparse_matrix(features, "features", square=False)
        next_features = sparse_matrix(next_features, "next_features", square=False)
        next_features = scale_rows(next_features, 1.0 - ended) if ended.any() else next_features
        next_features.eliminate_zeros()
    else:
        require_memory(8 * _SQUARES_HELD * width**2, f"{width:,} dense features", "use fewer, or sparse ones")
        if sp.issparse(next_features):
            next_features = real_array(next_features, "next_features") * ~ended[:, None]
    keys = None if episode is None else _episode_keys(episode, length)
    return Transitions(features, next_features, read_numbers(reward, "reward", length).copy(), ended, keys, gamma)


def joined(batches: Sequence[Transitions]) -> Transitions:
    if len(batches) == 1:
        return batches[0]
    features, next_features, reward, terminated, episode = (
        [getattr(batch, name) for batch in batches]
        for name in ("features", "next_features", "reward", "terminated", "episode")
    )
    keys = None if episode[0] is None else np.concatenate(episode)
    columns = _stacked(features), _stacked(next_features), np.concatenate(reward), np.concatenate(terminated)
    return Transitions(*columns, keys, batches[0].gamma)


def _stacked(matrices: list[Any]) -> Any:
    return sp.vstack(list(map(sp.csr_array, matrices))) if any(map(sp.issparse, matrices)) else np.vstack(matrices)


def _peaks(matrix: Any) -> np.ndarray:
    if not sp.issparse(matrix):
        return np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    peaks = np.zeros(matrix.shape[1])
    np.maximum.at(peaks, matrix.indices, np.abs(matrix.data))
    return peaks


@kernel
def _add_signed_rows(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, differences: np.ndarray, groups: np.ndarray,
    signs: np.ndarray, probes: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(differences)):
        sign = signs[groups[row]]
        for k in range(pointers[row], pointers[row + 1]):
            term, total = entries[k] * differences[row], probes[columns[k]]
            for probe in range(len(sign)):
                total[probe] += term * sign[probe]


def _episode_keys(episode: Any, length: int) -> np.ndarray:
    """A label has the same key in every batch and every process."""
    labels, (codes,) = encode([as_column(episode, "episode")], "episode")
    if len(codes) != length:
        raise ValueError(
            f"episode must have one element for each transition, {length:,} in all, but has {len(codes):,}"
        )
    refuse(codes == MISSING, "episode", "is missing; drop the row or name its episode")
    keys = np.array([crc32(repr(label).encode()) for label in labels]) if labels.dtype == object else labels
    return keys.astype(np.uint64)[codes]
