import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift.linalg.partition import Partition

LINKS = sp.csr_array((np.ones(5), ([0, 1, 1, 3, 4], [1, 0, 2, 4, 4])), shape=(5, 5))


def test_parts_sum_over_their_states():
    whole, x = Partition(5), 10.0 ** np.arange(5)
    weak, strong = whole.weak_parts(LINKS), whole.strong_parts(LINKS)
    assert_array_equal(weak.sums(x)[weak.labels], [111, 111, 111, 11000, 11000])
    assert_array_equal(strong.sums(np.c_[x, -x])[strong.labels, 1], [-11, -11, -100, -1000, -10000])
    named = whole.groups(np.array([4, 2, 4, 2, 2]))
    assert_array_equal(named.sums(x), [11010, 101])


def test_signs_are_uncorrelated_and_follow_the_global_number():
    signs = Partition(40_000).signs(70, seed=3)
    both = np.c_[signs[1:], signs[:-1], Partition(39_999).signs(2, seed=4), np.ones(39_999)]
    assert_allclose(both.T @ both / len(both), np.eye(143), atol=0.025)
    later = Partition(100)
    later.first = 500
    assert_array_equal(later.signs(70, seed=3), signs[500:600])


def test_a_sample_is_bounded_and_follows_no_column_of_a_grid():
    assert_array_equal(Partition(7).sample(10), np.arange(7))
    sample = Partition(10**6).sample(1000)
    assert len(np.unique(sample)) == 1000
    assert len(np.unique(sample % 1000)) > 500
