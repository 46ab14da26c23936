import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from sparseshift import count_episodes, count_transitions, estimate_absorption, estimate_hitting_times, estimate_values

pytestmark = pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")


@pytest.fixture
def sparse_log(rng):
    """Few samples of a dense chain, with a false trap and a state that is never left."""
    counts = rng.multinomial(5, np.full(20, 1 / 20), 20)
    counts[18], counts[19], counts[0, 18:] = np.eye(20)[18], 0, 1
    return counts


@pytest.mark.parametrize("form", ["mask", "sparse", "pairs", "frame"])
def test_the_shift_lends_nothing_to_impossible_moves(sparse_log, rng, form):
    mask = (sparse_log == 0) & (rng.random((20, 20)) < 0.5) & (np.arange(20) > 9)[:, None]
    pairs = np.argwhere(mask)
    given = {"mask": mask, "sparse": sp.csr_array(mask), "pairs": pairs.tolist(), "frame": pd.DataFrame(pairs)}[form]
    rewards = rng.normal(size=20)
    assert estimate_values(sparse_log, rewards, gamma=0.9, rng=0).transitions.toarray()[mask].all()
    found = estimate_values(sparse_log, rewards, gamma=0.9, impossible=given, rng=0)
    P = found.transitions.toarray()
    assert not P[mask].any()
    assert (P[:10] > 0).sum() > (sparse_log[:10] > 0).sum()
    assert P[18, 18] < 1
    assert_allclose(P.sum(axis=1), 1)
    assert_allclose(found.values, rewards + 0.9 * P @ found.values)


def test_unseen_keeps_to_the_moves_of_the_log(sparse_log, rng):
    P = estimate_values(sparse_log, rng.normal(size=20), gamma=0.9, impossible="unseen", rng=0).transitions.toarray()
    assert ((P > 0) == (sparse_log > 0))[:19].all()
    assert_allclose(P.sum(axis=1), 1)
    assert 18 in estimate_hitting_times(sparse_log, 5, impossible="unseen", rng=0).never


@pytest.mark.parametrize("shift", ["none", "adaptive"])
def test_an_unlogged_action_keeps_to_them_too(shift):
    counts = count_transitions([0, 0, 1, 1, 2] * 5, [1, 0, 2, 1, 0] * 5, action=[0, 0, 0, 1, 1] * 5)
    found = estimate_values(counts, [1, 0, 3], gamma=0.9, policy=np.full((3, 2), 0.5), impossible="unseen", shift=shift)
    assert not found.transitions.toarray()[[0, 1, 2, 2], [2, 0, 1, 2]].any()
    assert_allclose(found.transitions.sum(axis=1), 1)


def test_labels_name_the_moves_and_the_log_must_agree():
    counts = count_episodes([["a", "b", "won"], ["a", "c", "lost"], ["b", "lost"], ["c", "lost"]], terminated=True)
    found = estimate_absorption(counts, impossible=[("c", "won")], rng=0)
    assert found.value_of("c").value.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"\('b', 'won'\), but the log makes them 1 times"):
        estimate_absorption(counts, impossible=[("b", "won")])


@pytest.mark.parametrize("given", ["all", [1, 2], [(0, 99)], np.zeros((2, 2), bool)])
def test_a_bad_argument_is_named(sparse_log, given):
    with pytest.raises(ValueError, match="impossible"):
        estimate_values(sparse_log, 1, gamma=0.9, impossible=given)
