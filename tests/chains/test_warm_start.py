"""A warm start saves work, and leaves the answer as it would have been."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import count_transitions, estimate_values, gallery

CHAIN = gallery.torus(110, drift=True)


def estimate(counts, **options):
    return estimate_values(counts, CHAIN.rewards, **{"gamma": CHAIN.gamma, "rng": 0} | options)


def grown(counts, steps):
    log = CHAIN.walk(steps, episode_length=50, rng=1)
    return counts + count_transitions(log["state"], log["next_state"], n_states=CHAIN.size)


def test_after_a_small_batch_it_gives_the_same_values_with_less_work():
    counts = CHAIN.sample(12, rng=0)
    cold, warm = estimate(grown(counts, 1000)), estimate(grown(counts, 1000), warm_start=estimate(counts))
    assert_allclose(warm.plugin, cold.plugin, atol=1e-6 * np.ptp(cold.plugin))
    assert np.linalg.norm(warm.values - cold.values) < 0.3 * np.linalg.norm(cold.values - cold.plugin)
    assert warm.report.samples == 0 < cold.report.samples


@pytest.mark.parametrize(("steps", "gamma"), [(100_000, CHAIN.gamma), (10, 0.9)])
def test_steps_are_fitted_again_once_the_problem_has_changed(steps, gamma):
    counts = CHAIN.sample(12, rng=0)
    cold = estimate(grown(counts, steps), gamma=gamma)
    warm = estimate(grown(counts, steps), gamma=gamma, warm_start=estimate(counts))
    assert_allclose(warm.values, cold.values, atol=1e-4 * np.ptp(cold.values))


def test_new_labels_may_come_between_the_old_ones():
    first = count_transitions(list("bdbd"), list("dbbd"), reward=[1, 2, 3, 4])
    total = first + count_transitions(list("acdb"), list("cbac"), reward=[0, 5, 2, 1])
    warm = estimate_values(total, gamma=0.9, warm_start=estimate_values(first, gamma=0.9))
    assert_allclose(warm.values, estimate_values(total, gamma=0.9).values, rtol=1e-6)


def test_anything_but_an_earlier_result_is_refused():
    with pytest.raises(TypeError, match="warm_start must be an earlier result"):
        estimate_values([[1, 1], [1, 1]], [1, 2], gamma=0.9, warm_start=np.zeros(2))
