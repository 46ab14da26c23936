"""Two probes take forward solves alone, and many take the transpose. Both estimate the same risk."""

import numpy as np
import pytest

import sparseshift as ss
from sparseshift import gallery
from sparseshift.chains import risk


@pytest.mark.parametrize("many_modes", [0, np.inf], ids=["one probe for the gains", "both"])
@pytest.mark.parametrize("columns", [1, 2])
def test_two_probes_find_the_steps_of_many(monkeypatch, many_modes, columns):
    monkeypatch.setattr(risk, "_MANY_MODES", many_modes)
    chain = gallery.random_graph(20_000)
    counts, rewards = chain.sample(8, rng=0), np.random.default_rng(0).random((chain.size, columns))
    few, many = (
        ss.estimate_values(counts, rewards, gamma=0.9, samples=probes, rng=0).report.details["steps"][0]
        for probes in (2, 13)
    )
    assert all(0.05 < step < 0.95 for step in many.values())
    assert few == pytest.approx(many, rel=0.15)
