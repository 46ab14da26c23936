"""An estimate on many ranks is the estimate of one process."""

import warnings
from functools import reduce
from operator import add

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import sparseshift as ss
from sparseshift import gallery
from sparseshift.errors import TooLargeError, UnsampledWarning


def rows_of(comm, size, empty=None):
    """Uneven shares. The rank `empty` gets none, unless it is alone."""
    weights = np.array([(rank + 2) * (rank != empty or comm.size == 1) for rank in range(comm.size)])
    return slice(*(np.r_[0, weights.cumsum()] * size // weights.sum())[comm.rank : comm.rank + 2])


def both(comm, whole, share, **options):
    """The estimates from the arguments of one process and of this rank. They must warn alike."""
    found = []
    for arguments in (whole, share | {"comm": comm}):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnsampledWarning)
            found.append((ss.estimate_values(**arguments, **options, rng=0), [str(each.message) for each in caught]))
    (one, expected), (split, warned) = found
    assert warned == expected
    return one, split


def in_blocks(comm, counts, rewards, ends=None, empty=None, **options):
    whole, mine = {"counts": sp.csr_array(counts), "rewards": rewards, "ends": ends}, rows_of(comm, len(rewards), empty)
    return both(comm, whole, {name: given[mine] for name, given in whole.items() if given is not None}, **options)


def assert_same(one, split, starts, tolerance=1e-5):
    gathered = split.gather(root=None)
    assert gathered.states.tolist() == one.states.tolist()
    assert split.report.notes == one.report.notes
    for name in ("visits", "plugin", "values", "stderr"):
        expected = getattr(one, name)
        assert_allclose(getattr(gathered, name), expected, rtol=tolerance, atol=tolerance * abs(expected).max())
    for start in starts:
        assert_allclose(split.value_of(start), one.value_of(start), rtol=10 * tolerance, atol=tolerance)


@pytest.mark.parametrize(("shift", "empty"), [("adaptive", None), ("adaptive", 0), ("none", 1)])
def test_traps_gaps_and_unused_states_in_no_order(comm, shift, empty):
    """Two samples a state leave many traps, and the shuffle makes them straddle ranks."""
    rng, grid = np.random.default_rng(1), gallery.torus(9, drift=True).sample(2, rng=0).counts.tolil()
    grid[[5, 40]] = 0
    pair, unused = np.array([[0, 3], [3, 0]]), np.zeros((3, 3))
    order = rng.permutation(88)
    counts = sp.block_diag([grid, pair, 100 * pair, unused], format="csr")[order][:, order]
    one, split = in_blocks(comm, counts, rng.random((88, 2)), empty=empty, gamma=0.95, shift=shift)
    assert shift == "none" or "look trapped" in split.report.notes[0]
    assert_same(one, split, [3, [0, 87, 87], {1: 0.5, int(order.argmax()): 0.5}, np.full(88, 1 / 88)], 1e-4)


def test_a_chain_that_petsc_iterates_on(comm):
    chain = gallery.torus(11, 3, drift=True, gamma=0.9)
    one, split = in_blocks(comm, chain.sample(8, rng=0).counts, chain.rewards, gamma=0.9)
    assert split.report.solver == "petsc sweeps"
    mine = rows_of(comm, chain.size)
    assert_allclose(split.plugin, one.plugin[mine], atol=1e-6)
    # The steps and the error bars rest on solves to two digits.
    assert_allclose(split.values, one.values[mine], atol=0.05 * abs(one.values - one.plugin).max())
    assert_allclose(split.stderr, one.stderr[mine], rtol=0.05)
    weights = np.arange(chain.size) % 3
    assert_allclose(split.value_of(weights[mine]), one.value_of(weights), rtol=0.02, atol=0.002)


def test_without_a_discount(comm):
    counts = sp.diags_array([14.0, 6.0], offsets=[-1, 1], shape=(40, 40)).tolil()
    counts[39, 38], ends = 0, 14.0 * (np.arange(40) == 0)
    rewards = 0.3 * (np.arange(40) == 38)
    one, split = in_blocks(comm, counts, rewards, ends, gamma=1, absorbing=[39])
    assert_same(one, split, [0])
    assert_allclose(split.gather(root=None).values, one.values, rtol=1e-4)
    mine = rows_of(comm, 40)
    with pytest.raises(ValueError, match="states 0, 1, 2, 3, 4, 5, 6, 7 and 32 more are trapped"):
        ss.estimate_values(sp.csr_array(counts)[mine], rewards[mine], gamma=1, comm=comm)


def journeys(seed):
    rng = np.random.default_rng(seed)
    walks = [np.cumsum(rng.integers(-1, 3, rng.integers(2, 9))) % 14 for _ in range(12)]
    return [[*(f"page {k:02}" for k in walk), rng.choice(["bought", "left"]).item()] for walk in walks]


@pytest.mark.parametrize("rewards", [{"bought": 1.0, "left": 0.0} | {f"page {k:02}": 0.0 for k in range(14)}, 1.0])
def test_shares_of_a_log_of_episodes(comm, rewards):
    shares = [ss.count_episodes(journeys(rank), terminated=True) for rank in range(comm.size)]
    one, split = both(comm, {"counts": reduce(add, shares)}, {"counts": shares[comm.rank]}, rewards=rewards, gamma=1)
    assert_same(one, split, [None, "page 03", ["page 01", "page 13"]], 1e-4)


def test_logged_rewards_and_actions_with_an_empty_share(comm):
    def share(rank):
        rng = np.random.default_rng(rank)
        state, action = rng.integers([[30], [2]], size=(2, 0 if rank == 1 else 150))
        paid = 1e40 * rng.normal(state % 3)
        return ss.count_transitions(state, (state + action + 1) % 31, action=action, reward=paid)

    shares = [share(rank) for rank in range(comm.size)]
    one, split = both(comm, {"counts": reduce(add, shares)}, {"counts": shares[comm.rank]}, gamma=0.9)
    assert_same(one, split, [7], 1e-4)
    assert (split.gather() is None) == (comm.rank > 0)
    assert split.to_frame().index.tolist() == split.states.tolist()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"counts": np.full((2, 1), np.nan)}, r"counts of rank \d must be finite"),
        ({"counts": np.ones((3, 1))}, "rows together"),
        ({"rewards": [1.0]}, "an entry for each of its 2 rows"),
        ({"gamma": 2}, "gamma must be between"),
        ({"absorbing": [99]}, "unknown absorbing state 99"),
        ({"shift": "scalar"}, 'shift="scalar" does not work with comm='),
        ({"policy": [0, 1]}, "policy= does not work with comm="),
        ({"solver": "cholesky"}, "solver"),
    ],
)
def test_one_ranks_bad_input_is_refused_on_all(comm, fault, message):
    arguments = {"counts": np.ones((2, 1)), "rewards": [1.0, 2.0], "gamma": 0.9}
    arguments |= fault if comm.rank == comm.size - 1 else {}
    arguments["counts"] = np.tile(arguments["counts"], 2 * comm.size)
    with pytest.raises(ValueError, match=message) as raised:
        ss.estimate_values(**arguments, comm=comm)
    assert len(set(comm.allgather(str(raised.value)))) == 1


def test_ranks_must_agree_and_fit_petsc(comm, ranks):
    if comm.size > 1:
        with pytest.raises(ValueError, match="differ in their gamma"):
            ss.estimate_values(np.ones((1, comm.size)), [1.0], gamma=0.5 + comm.rank / 10, comm=comm)
    if ranks.petsc.IntType is np.int32:
        with pytest.raises(TooLargeError, match="64-bit"):
            ss.estimate_values(sp.csr_array((1, 2**31)), [1.0], gamma=0.5, comm=comm)
