"""From each rank's arguments to its part of one model. Every function is collective."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.model import Model, by_step, checked, model_of
from sparseshift.chains.samples import Samples
from sparseshift.chains.starts import Starts, read_starts
from sparseshift.counts import TransitionCounts
from sparseshift.counts.columns import as_objects
from sparseshift.counts.labels import MISSING, as_labels
from sparseshift.counts.spreading import SpreadCounts, spread_counts
from sparseshift.errors import name_some
from sparseshift.inputs import MOST_UNKNOWNS, real_array, real_number, sparse_matrix
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.partition import Partition
from sparseshift.linalg.petsc import require_indices
from sparseshift.linalg.ranks import Ownership, Ranks, SplitPartition


def split_model(ranks: Ranks, counts: Any, rewards: Any, gamma: float, ends: Any, absorbing: Any) -> Model:
    """`counts` is a block of rows, a share of a log, or such a share after `spread_counts`."""
    gamma, labelled = real_number(gamma, "gamma", 0, 1), isinstance(counts, TransitionCounts | SpreadCounts)
    require_alike(ranks, {"gamma": gamma, "kind of counts": labelled, "choice of rewards=None": rewards is None})
    if labelled and ends is not None:
        raise ValueError("a TransitionCounts has its own ends; leave ends= out, and count with terminated=")
    log, share = None, counts if isinstance(counts, TransitionCounts) else None
    if labelled:
        spread = counts if share is None else spread_counts(ranks, share)
        log = spread.local if rewards is None else spread.local.with_rewards(None)
        nowhere = np.zeros(len(log.states), bool)
        samples = Samples(log.counts, log.ends, log.rewards, spread.terminal, nowhere, spread.partition)
    else:
        samples = _read_block(ranks, counts, ends)
    partition = samples.partition
    states = partition.first + np.arange(partition.owned) if log is None else log.states

    if rewards is None and samples.logged is None:
        raise ValueError(
            "there are no rewards: pass rewards=, or count the log with count_transitions(..., reward=...)"
        )
    if np.isscalar(rewards):
        rewards = np.full(partition.owned, real_array(rewards, "rewards"))
    elif rewards is not None and (share is not None or hasattr(rewards, "items")):
        if partition.any(share is not None and share.actions is not None and np.ndim(rewards) == 2):
            raise ValueError("rewards by action do not work with comm=; count the log with reward=")
        named, numbers = (states, partition.numbers) if share is None else (share.states, spread.numbering.numbers)
        rewards = _spread_rewards(ranks, rewards, named, numbers, samples, states)
    elif rewards is not None:
        rewards = _one_a_row(ranks, rewards, "rewards", partition.owned, (1, 2))
    if rewards is not None:
        rewards = by_step(_same_width(ranks, rewards), samples.terminal, partition)
    mask = _absorbing(partition, absorbing, states) if partition.any(absorbing is not None) else None
    return checked(model_of(samples, gamma, log, rewards, mask))


def require_alike(ranks: Ranks, settings: dict[str, Any]) -> None:
    first, *others = ranks.everyones(settings)
    for rank, theirs in enumerate(others, 1):
        if differing := [name for name in first if theirs[name] != first[name]]:
            raise ValueError(f"ranks 0 and {rank} differ in their {differing[0]}; all ranks must pass the same")


def split_starts(ranks: Ranks, start: Any, model: Model) -> Starts:
    """Labels are the same on every rank. An array has a weight for each state of this rank, or for each of all."""
    partition, states = model.partition, model.states
    is_array = isinstance(start, np.ndarray | list) and all(isinstance(each, float) for each in start[:1])
    is_array |= isinstance(start, np.ndarray) and start.ndim == 1 and start.dtype.kind in "biuf"
    for length, first in ((partition.owned, 0), (partition.total, partition.first)):
        if partition.min(is_array and len(start) == length):
            weights = real_array(start, "start", item="state", nonnegative=True)[first:][: partition.owned]
            total = partition.sum(weights.sum())
            if not total or (partition.any(weights % 1) and abs(total - 1) > 1e-5 and total <= 2):
                raise ValueError(
                    f"start must hold counts, or probabilities that sum to 1 over all ranks; got {total:g}"
                )
            return Starts(weights / total, {})
    if partition.any(is_array and np.asarray(start).dtype.kind == "f" and len(start) > 0):
        raise ValueError("start must have a weight for each state of its rank, or be a mapping from labels")
    if not hasattr(start, "items"):
        start = Counter(list(start) if isinstance(start, list | np.ndarray) else [start])
    require_alike(ranks, {"start": (start := dict(start.items()))})
    # Reading it against the few states that it names gives the same checks as on one process.
    places = np.union1d(_find(list(start), states), [0] * (partition.first == 0 and partition.owned > 0))
    places = places[places != MISSING].astype(np.int64)
    named = ranks.everyones(states[places].tolist())
    found = read_starts(start, as_labels([label for some in named for label in some], "state"), True)
    weights = np.zeros(partition.owned)
    weights[places] = found.weights[sum(map(len, named[: ranks.rank])) :][: len(places)]
    return found._replace(weights=weights)


def _read_block(ranks: Ranks, counts: Any, ends: Any) -> Samples:
    if len(shape := np.shape(counts)) != 2:
        raise ValueError(f"with comm=, counts must be a block of rows or a TransitionCounts; got shape {shape}")
    require_indices(ranks.petsc, shape[1], "states")
    ownership = Ownership(ranks, shape[0])
    if ownership.total != shape[1]:
        raise ValueError(
            f"with comm=, each rank passes its own consecutive rows of counts, with all columns; but the ranks have "
            f"{ownership.total:,} rows together, and rank {ranks.rank} has {shape[1]:,} columns"
        )
    name = f"counts of rank {ranks.rank}"
    if not shape[0]:
        rows = sp.csr_array(shape)
    elif shape[1] <= MOST_UNKNOWNS:
        rows = sparse_matrix(counts, name, nonnegative=True, square=False)
    else:  # the checks take 32-bit columns
        given = sp.csr_array(counts)
        columns, places = np.unique(given.indices, return_inverse=True)
        rows = sp.csr_array((given.data, places, given.indptr), shape=(shape[0], len(columns) + 1))
        rows = sparse_matrix(rows, name, nonnegative=True, square=False)
        rows = sp.csr_array((rows.data, columns[rows.indices], rows.indptr), shape=shape)
    rows, ghosts = ownership.localize(rows, both_ways=True)
    ends = np.zeros(shape[0]) if ends is None else _one_a_row(ranks, ends, "ends", shape[0], (1,))
    nowhere = np.zeros(shape[0], bool)
    return Samples(rows, ends, None, nowhere, nowhere, SplitPartition(ownership, ghosts))


def _one_a_row(ranks: Ranks, values: Any, name: str, rows: int, dimensions: tuple[int, ...]) -> np.ndarray:
    array = real_array(values, f"{name} of rank {ranks.rank}", nonnegative=name == "ends")
    if array.ndim not in dimensions or len(array) != rows or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} of rank {ranks.rank} must have an entry for each of its {rows:,} rows; got {array.shape}"
        )
    return array


def _same_width(ranks: Ranks, rewards: np.ndarray) -> np.ndarray:
    """A rank with no rows need not say how many columns there are."""
    shapes = set(ranks.everyones(rewards.shape[1:] if len(rewards) else None)) - {None}
    if len(shapes) > 1:
        raise ValueError("rewards must have the same number of columns on every rank")
    return rewards.reshape(len(rewards), *next(iter(shapes), ()))


def _spread_rewards(
    ranks: Ranks, rewards: Any, named: np.ndarray, numbers: np.ndarray, samples: Samples, states: np.ndarray
) -> np.ndarray:
    """Send what a rank knows of the rewards of the states that it has `named`, by their global `numbers`."""
    partition = samples.partition
    if hasattr(rewards, "columns"):
        raise ValueError("with comm=, rewards must be an array or a mapping from labels, not a table")
    if hasattr(rewards, "items"):
        given = rewards if isinstance(rewards, Mapping) else dict(rewards.items())
        known = np.flatnonzero([label in given for label in named.tolist()])
        values, numbers = real_array([given[label] for label in named[known].tolist()], "rewards"), numbers[known]
    elif len(values := real_array(rewards, "rewards", item="state").reshape(np.shape(rewards) or 1)) != len(named):
        if len(values) != partition.total:
            raise ValueError(
                f"rewards of rank {ranks.rank} must have an entry for each of the {len(named):,} states of its counts, "
                f"or for each of all {partition.total:,}, or be a mapping from labels; got shape {values.shape}"
            )
        values = values[numbers]
    ownership = Ownership(ranks, partition.owned)
    numbers, values = ranks.deliver(ownership.owners(numbers), numbers, _same_width(ranks, values))
    places, table = numbers - partition.first, np.full((partition.owned, *values.shape[1:]), np.nan)
    table[places] = values
    if names := partition.name_some(states[np.unique(places[as_block(table[places] != values).any(axis=1)])]):
        raise ValueError(f"the ranks give different rewards for the states {names}")
    needed = (samples.visits > 0) | (samples.arrivals(np.ones(partition.owned)) > 0)
    if names := partition.name_some(states[needed & np.isnan(as_block(table)[:, 0])]):
        raise ValueError(f"rewards has no entry for states {names}; give one for each")
    return np.nan_to_num(table)


def _absorbing(partition: Partition, absorbing: Any, states: np.ndarray) -> np.ndarray:
    """From labels, which any rank may give, or from a mask of this rank's rows."""
    named = [] if absorbing is None else [absorbing] if np.isscalar(absorbing) else list(absorbing)
    mask = np.zeros(partition.owned, bool)
    if named and all(isinstance(each, bool | np.bool_) for each in named):
        if len(named) != partition.owned:
            raise ValueError(f"with comm=, absorbing must be labels, or a mask of a rank's own {len(mask):,} rows")
        mask[:], named = named, []
    labels = list(dict.fromkeys(partition.gather(as_objects(named)).tolist()))
    places = _find(labels, states)
    if unknown := [label for label, held in zip(labels, partition.max(places != MISSING), strict=True) if not held]:
        raise ValueError(f"unknown absorbing state {name_some(unknown)}; no rank's counts have it")
    mask[places[places != MISSING]] = True
    return mask


def _find(labels: list[Any], states: np.ndarray) -> np.ndarray:
    """Where each label stands among this rank's sorted states, or ``MISSING``."""
    if states.dtype == object:
        wanted = set(labels)
        place = {label: k for k, label in enumerate(states.tolist()) if label in wanted}
    else:
        whole: list[Any] = [each for each in labels if isinstance(each, Real) and abs(float(each)) < 2**63]
        near = np.searchsorted(states, np.array(whole, np.int64)).tolist()
        place = {states[k].item(): k for k in near if k < len(states)}
    return np.array([place.get(label, MISSING) for label in labels], np.int64)
