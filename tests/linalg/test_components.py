import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from sparseshift import gallery
from sparseshift.linalg.components import strong_components

GRAPHS = {
    **{f"random {n} {d}": (n, d) for n in (1, 40, 9000) for d in (0.7, 1.5, 3)},
    "grid": gallery.torus(90, drift=True),
    "shuffled grid": gallery.torus(90, drift=True).renumbered(0),
    "shuffled ring": gallery.ring(6000).renumbered(0),
    "acyclic": gallery.long_episodes(6000),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("rows", [1, 0.9])
def test_parts_are_scipys_in_an_order_that_follows_the_links(name, rows):
    if isinstance(made := GRAPHS[name], tuple):
        graph = sp.random_array((made[0],) * 2, density=min(made[1] / made[0], 1), format="csr", rng=0)
    else:
        graph = made.sample(60 if "ring" in name else 3, rng=0).counts
    graph = graph[: int(rows * graph.shape[0])]
    count, labels = strong_components(graph)
    graph.resize((len(labels),) * 2)
    expected_count, expected = connected_components(graph, connection="strong")
    assert count == expected_count == len(set(zip(labels, expected, strict=True))) == labels.max() + 1
    assert len(np.unique(labels)) == count
    sources, targets = graph.tocoo().coords
    assert (labels[sources] >= labels[targets]).all()
