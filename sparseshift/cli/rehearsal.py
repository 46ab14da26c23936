"""Calls on made-up problems, which between them reach every kernel with each signature that it can have.

Sizes and options are the least that lead a call down each of its paths. The answers are thrown away.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.sparse as sp

import sparseshift as ss
from sparseshift import gallery
from sparseshift.chains.questions.returns import walked_escapes
from sparseshift.counts.columns import LONG_COLUMN
from sparseshift.inputs import as_operator
from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.partition import Partition
from sparseshift.linalg.solvers import Inverse
from sparseshift.linalg.solvers.multigrid import Multigrid
from sparseshift.runtime.progress import stage

Call = Callable[[], object]


def rehearse() -> None:
    calls = [
        *_counting(),
        *_solvers(),
        *_values(),
        *_questions(),
        *_policies(),
        *_positions(),
        *_systems(),
        *_features(),
    ]
    with warnings.catch_warnings(), stage("compiling", len(calls), "calls") as advance:
        warnings.simplefilter("ignore", ss.UnsampledWarning)
        for call in calls:
            call()
            advance()


def _counting() -> Iterator[Call]:
    rng = np.random.default_rng(0)
    for states, index in product((5, 70_000), ("int32", "int64")):
        state, next_state = rng.integers(states, size=(2, LONG_COLUMN)).astype(index)
        yield partial(_count_twice, state, next_state, reward=rng.random(len(state)))
    labels = rng.choice(["a", "b"], LONG_COLUMN)
    yield partial(_count_twice, labels, labels[::-1])
    yield _count_events
    yield partial(gallery.ring().walk, 100, rng=0)
    for real in ("float32", "float64"):
        yield partial(ss.Grid(0, 1, [2, 2]), np.zeros((2, 2), real))


def _count_twice(*columns: np.ndarray, **options: Any) -> object:
    counts = ss.count_transitions(*columns, **options)
    return counts + counts


def _count_events() -> None:
    with TemporaryDirectory() as folder:
        log = Path(folder, "events.csv")
        log.write_text("id,day,state\n" + "".join(f"{row % 999},{-row},s{row % 7}\n" for row in range(LONG_COLUMN)))
        for time in ("day", None):
            ss.count_events(log, state="state", episode="id", time=time)


def _solvers() -> Iterator[Call]:
    """Each shape of chain leads to another method, and each number of columns to another width of kernel."""
    for solver, gamma, columns in product(("lu", "krylov"), (0.9, 0.9999), (1, 3, 8)):  # single and double precision
        yield partial(_estimate, gallery.torus(12, drift=True, gamma=gamma), columns, shift="none", solver=solver)
    for cautious, columns in product((False, True), (1, 3)):
        yield partial(_multigrid, cautious, columns)
    stiff = gallery.torus(70, drift=True, gamma=0.9999)
    for chain in (gallery.ring(500), gallery.corridor(500), gallery.star(500), stiff, stiff.renumbered(0)):
        yield partial(_estimate, chain, shift="none")
    yield _tiny_entries
    yield partial(Partition(2).signs, 1, 0)


def _multigrid(cautious: bool, columns: int) -> object:
    """Called directly, since only a stall leads to the cautious cycle. Two samples a state leave traps."""
    counts = gallery.torus(64, drift=True).sample(2, rng=0).counts
    method = Multigrid(SparseOperator(counts, np.full(64**2, -0.99 / 2), 1.0), [], cautious=cautious)
    b = np.random.default_rng(0).random((64**2, columns))
    return [method.solve(b, transpose=transpose, rtol=np.full(columns, 0.1)) for transpose in (False, True)]


def _tiny_entries() -> object:
    """A solution that falls by a factor of ten from each entry to the next, asked for to all its digits."""
    operator = as_operator(sp.diags_array([-1.0, 10.0, -1.0], offsets=[-1, 0, 1], shape=(200, 200)), "matrix")
    return Inverse(operator, "krylov").solve(np.eye(200, 1), rtol=1e-8, entrywise=True)


def _values() -> Iterator[Call]:
    for chain, columns in product((gallery.ring(), gallery.torus(16, drift=True)), (1, 2, 4)):
        for shift in ("adaptive", "scalar", "matrix"):
            yield partial(_estimate, chain, columns, shift=shift)
    yield partial(_estimate, gallery.torus(28, 3, gamma=0.9))
    yield partial(_estimate, gallery.nearly_decomposable(500))


def _estimate(chain: gallery.Chain, columns: int = 1, **options: Any) -> object:
    rewards = np.random.default_rng(0).random((chain.size, columns))
    estimate = ss.estimate_values(chain.sample(4, rng=0), rewards, gamma=chain.gamma, rng=0, **options)
    return estimate.stderr, estimate.value_of(0)


def _questions() -> Iterator[Call]:
    for side in (4, 16):
        counts = gallery.torus(side, drift=True).sample(32, rng=0)
        yield partial(_with_error_bars, ss.estimate_absorption, counts, [0, 5])
        yield partial(_with_error_bars, ss.estimate_hitting_times, counts, [0])
        yield partial(_with_error_bars, ss.estimate_stationary, counts)
        yield partial(_with_error_bars, ss.estimate_occupancy, counts, 0, gamma=0.9)
    # `removal_effects` turns to random walks only on a large chain.
    yield partial(walked_escapes, Inverse(gallery.ring().system(8).operator), np.arange(2), 0)


def _log(states: int) -> Any:
    """The counts of episodes with two actions, in which each step moves a little way along a line."""
    rng = np.random.default_rng(0)
    state, action = rng.integers([[states], [2]], size=(2, 20 * states))
    next_state = (state + action + rng.integers(-2, 3, len(state))) % states
    reward, terminated = rng.random(len(state)), rng.random(len(state)) < 0.05
    return ss.count_transitions(state, next_state, action=action, reward=reward, terminated=terminated)


def _policies() -> Iterator[Call]:
    for counts in (_log(10), _log(300)):
        policy = np.full((len(counts.states), 2), 0.5)
        yield partial(_with_error_bars, ss.estimate_values, counts, gamma=1, policy=policy)
        for shift, horizon in product(("adaptive", "none"), (None, 3)):
            yield partial(ss.improve_policy, counts, gamma=0.9, shift=shift, horizon=horizon, rng=0)


def _positions() -> Iterator[Call]:
    """A smooth world, so that its positions are used, with a wall across it and some states that were never seen."""
    chain, grid = gallery.torus(40, drift=True, gamma=0.9), ss.Grid(0, 40, [40, 40], periodic=True)
    visits = 4 * (np.arange(chain.size) % 97 > 0)
    walled = sp.lil_array(chain.P)
    walled[800:840] = sp.eye_array(40, chain.size, k=800)
    for P, columns in ((chain.P, 1), (sp.csr_array(walled), 2)):
        counts, rewards = replace(chain, P=P).sample(visits, rng=0), np.tile(chain.rewards[:, None], columns)
        yield partial(_with_error_bars, ss.estimate_values, counts, rewards, gamma=0.9, positions=grid)
    yield partial(ss.improve_policy, _log(300), gamma=0.9, positions=np.arange(300.0)[:, None] ** 1.1, rng=0)


def _with_error_bars(estimate: Callable[..., Any], *arguments: Any, **options: Any) -> object:
    return estimate(*arguments, **options, rng=0).stderr


def _systems() -> Iterator[Call]:
    for side, solver in product((8, 24), ("auto", "krylov")):
        system, b = gallery.elliptic_square(side), np.ones(side**2)
        yield partial(ss.solve, system, b, shift="scalar", norm="energy", solver=solver, rng=0)
        yield partial(ss.solve, ss.EntrySystem(system.matrix, 0.01), b, solver=solver, rng=0)


def _features() -> Iterator[Call]:
    for size in (10, 3000):
        state, next_state = np.random.default_rng(0).integers(size, size=(2, 10 * size))
        features = sp.eye_array(size, format="csr")
        yield partial(ss.estimate_linear_values, features[state], features[next_state], state % 2, gamma=0.9, rng=0)
