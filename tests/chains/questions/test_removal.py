import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import count_episodes, gallery, removal_effects
from sparseshift.chains.questions import removal


def refitted(P, target, start):
    """One solve for each state that is taken out."""

    def conversions(removed):
        Q = P.copy()
        Q[target] = Q[:, removed] = 0
        return (start not in removed) * np.linalg.inv(np.eye(len(P)) - Q)[start, target]

    return 1 - np.array([conversions([s]) for s in range(len(P))]) / conversions([])


def test_the_plugin_is_that_of_taking_each_state_out(closed):
    ends = np.arange(30) % 4
    found = removal_effects(closed, 11, 0, ends=ends, rng=0)
    assert_allclose(found.plugin, refitted(closed / (closed.sum(axis=1) + ends)[:, None], 11, 0), atol=1e-9)
    assert found.values[[0, 11]] == pytest.approx(1)
    assert found.credit.sum() == pytest.approx(1)
    assert not found.credit[11]


def test_a_policy_weighs_the_actions(with_actions):
    counts, policy, P = with_actions
    assert_allclose(removal_effects(counts, 13, 2, policy=policy, rng=0).plugin, refitted(P, 13, 2), atol=1e-9)


def test_the_errors_are_those_of_repeated_logs(rng):
    chain = gallery.Chain(0.85 * rng.dirichlet(np.ones(8), 8), np.zeros(8), 1)
    found = [removal_effects(chain.sample(2000, rng), 7, 0, shift="none") for _ in range(200)]
    assert_allclose(found[0].stderr, np.std([each.values for each in found], axis=0), rtol=0.25, atol=1e-5)


def test_random_walks_agree_with_solves_within_their_error(monkeypatch, rng):
    plane = gallery.torus(15, 2)
    counts = gallery.Chain(0.95 * plane.P, plane.rewards, 1).sample(64, rng)
    exact = removal_effects(counts, 100, 0, rng=0)
    monkeypatch.setattr(removal, "EXACT_SIZE", 50)
    walked = removal_effects(counts, 100, 0, rng=0)
    assert walked.report.details["walked_states"] > 200
    for ours, theirs in ((walked.values, exact.values), (walked.plugin, exact.plugin)):
        assert_allclose(ours, theirs, rtol=0.15)
        assert ours.sum() == pytest.approx(theirs.sum(), rel=0.01)
    assert 0.8 < np.median(walked.stderr / exact.stderr) < 3


def test_a_target_that_is_never_reached_is_an_error():
    with pytest.raises(ValueError, match="no sampled path leads from the start to 'won'"):
        removal_effects(count_episodes([["a", "lost"], ["b", "won"]], terminated=True), "won", "a")


def test_a_state_that_every_conversion_passes_loses_them_all(rng):
    pages = [
        [*rng.choice(list("abcdef"), 3), *(["till", "won"] if rng.random() < 0.3 else ["lost"])] for _ in range(40)
    ]
    found = removal_effects(count_episodes(pages, terminated=True), "won", rng=0)
    assert found.to_frame().value["till"] == 1
