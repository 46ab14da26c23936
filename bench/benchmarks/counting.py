"""Counting in Python beside its peers: columns of labels, ragged episodes, events, merging and saving."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import sparseshift as ss

from .workloads import LONG

MILLIONS = [10**6, 10**7] if LONG else [10**6]


def walk(length, states, reach=3, seed=0):
    """One trajectory on a ring, in steps of at most `reach`. A reach of `states` makes nearly every pair distinct."""
    rng = np.random.default_rng(seed)
    return rng.permutation(states)[rng.integers(-reach, reach + 1, length + 1).cumsum() % states]


def sampled(length, states, seed=0):
    """Transitions in no order, as from a replay buffer: each state has seven successors."""
    rng = np.random.default_rng(seed)
    state = rng.integers(states, size=length)
    return state, (state + rng.integers(-3, 4, length)) % states


def _deeptime():
    try:
        from deeptime.markov import TransitionCountEstimator
    except ImportError:
        raise NotImplementedError("deeptime is not installed") from None
    return TransitionCountEstimator(1, "sliding", sparse=True).fit_fetch


class _Warm:
    """`prepare` returns the call to time, which runs once first so that nothing is compiled on the clock."""

    number, repeat, warmup_time, timeout = 1, 3, 0, 600

    def setup(self, *params):
        self.call = self.prepare(*params)
        self.call()

    def time_count(self, *_):
        self.call()


class Integers(_Warm):
    """One trajectory, since deeptime takes nothing else."""

    params = (
        [10**4, *MILLIONS] if LONG else MILLIONS,
        ["1,000 states", "local steps", "any step"],
        ["sparseshift", "scipy", "deeptime"],
    )
    param_names = ("transitions", "chain", "library")

    def prepare(self, length, chain, library):
        states = 1000 if chain == "1,000 states" else length // 10
        path = walk(length, states, 3 if chain == "local steps" else states)
        if library == "deeptime":
            estimate = _deeptime()
            return lambda: estimate(path)
        if library == "scipy":
            return lambda: scipy.sparse.coo_array((np.ones(length), (path[:-1], path[1:])), (states, states)).tocsr()
        return lambda: ss.count_transitions(path[:-1], path[1:], n_states=states)


class Labels(_Warm):
    """Labels other than 0, 1, ..., a hundred transitions a state. The peer is pandas' factorize, then SciPy."""

    params = (
        [10**4, *MILLIONS] if LONG else [10**5],
        ["sparse ids", "strings", "string array", "string column", "categories", "tuples", "observation rows"],
        ["sparseshift", "pandas"],
    )
    param_names = ("transitions", "labels", "library")

    def prepare(self, length, kind, library):
        number = np.arange(length // 100)
        names, cells = np.char.add("state-", number.astype(str)), np.column_stack(np.divmod(number, 100))
        spell = {
            "sparse ids": lambda codes: codes * 10**12 + 7,
            "strings": lambda codes: names[codes].tolist(),
            "string array": lambda codes: names[codes],
            "string column": lambda codes: pd.Series(names[codes].tolist()),
            "categories": lambda codes: pd.Series(pd.Categorical.from_codes(codes, names)),
            "tuples": lambda codes: list(map(tuple, cells[codes].tolist())),
            "observation rows": lambda codes: cells[codes],
        }[kind]
        columns = list(map(spell, sampled(length, len(number))))
        return lambda: (ss.count_transitions if library == "sparseshift" else _count_with_pandas)(*columns)


def _count_with_pandas(state, next_state):
    if isinstance(state, np.ndarray) and state.ndim == 2:
        codes = pd.DataFrame(np.concatenate([state, next_state])).groupby([0, 1]).ngroup().to_numpy()
    else:
        codes = pd.concat([pd.Series(state), pd.Series(next_state)], ignore_index=True).factorize(sort=True)[0]
    return scipy.sparse.coo_array((np.ones(len(state)), tuple(np.split(codes, 2)))).tocsr()


class Episodes(_Warm):
    """Ragged episodes of 20 steps on average."""

    params = ([10**4, *MILLIONS] if LONG else [10**5], ["arrays", "lists"], ["sparseshift", "deeptime"])
    param_names = ("transitions", "episodes", "library")

    def prepare(self, length, kind, library):
        cuts = np.unique(np.random.default_rng(0).integers(1, length // 2, length // 20)) * 2
        episodes = np.split(walk(length, length // 100), cuts)
        if kind == "lists":
            episodes = [episode.tolist() for episode in episodes]
        count = ss.count_episodes if library == "sparseshift" else _deeptime()
        if kind == "lists" and library == "deeptime":
            return lambda: count(list(map(np.array, episodes)))
        return lambda: count(episodes)


def shuffled_events(length):
    """Twenty events a user, on 200 pages with text labels, in no order."""
    rng = np.random.default_rng(0)
    place = rng.permutation(length)
    pages = pd.Series([f"page-{k}" for k in range(200)]).array.take(rng.integers(200, size=length))
    moment = (1_700_000_000_000_000 + place * 10**6).astype("datetime64[us]")
    return pd.DataFrame({"user": place // 20, "at": moment, "page": pages})


def _events_with_pandas(log):
    log = log.sort_values(["user", "at"], ignore_index=True)
    return pd.crosstab(log.page, log.groupby("user").page.shift(-1))


def _events_with_polars(log):
    """Comparing neighbours is faster than a shift over each user."""
    import polars as pl

    steps = log.lazy().sort("user", "at").with_columns(next=pl.col("page").shift(-1))
    return steps.filter(pl.col("user").shift(-1) == pl.col("user")).group_by("page", "next").len().collect()


class Events(_Warm):
    """Each library is given its own kind of table. The recipes keep no starts and no sums by episode."""

    params = ([10**4, 10**7], ["sparseshift on pandas", "sparseshift on polars", "pandas", "polars"])
    param_names = ("events", "library")
    repeat = 3 if LONG else 1

    def prepare(self, length, library):
        if library == "pandas" and length > 10**6 and not LONG:
            raise NotImplementedError("a long case")
        log = shuffled_events(length)
        if library.endswith("polars"):
            try:
                import polars as pl
            except ImportError:
                raise NotImplementedError("polars is not installed") from None
            log = pl.from_pandas(log)
        if library.startswith("sparseshift"):
            return lambda: ss.count_events(log, state="page", episode="user", time="at")
        return lambda: (_events_with_pandas if library == "pandas" else _events_with_polars)(log)


class Merging(_Warm):
    """A total and one more batch of a hundredth of its size, with logged rewards. The batch has one new state."""

    params = ([10**4, *MILLIONS] if LONG else [10**5], ["numbered", "strings"])
    param_names = ("transitions", "labels")

    def prepare(self, length, kind):
        states = length // 10
        labels = np.arange(states + 1)
        labels = labels if kind == "numbered" else np.char.add("state-", labels.astype(str))

        def count(size, among):
            state, next_state = sampled(size, among)
            state[0] = among - 1
            reward = np.random.default_rng(1).normal(size=size)
            return ss.count_transitions(labels[state], labels[next_state], reward=reward)

        total, batch = count(length, states), count(length // 100, states + 1)
        return lambda: total + batch


class Saving:
    params = ([10**4, 10**7] if LONG else [10**5],)
    param_names = ("transitions",)

    def setup(self, length):
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.counts = (
            Path(self.folder.name, "counts.npz"),
            ss.count_transitions(*sampled(length, length // 10)),
        )
        self.counts.save(self.path)

    def teardown(self, _):
        self.folder.cleanup()

    def time_save(self, _):
        self.counts.save(self.path)

    def time_load(self, _):
        ss.TransitionCounts.load(self.path)
