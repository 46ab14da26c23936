"""Problems whose truth is known, for error studies, tests and benchmarks."""

from sparseshift.gallery.awkward import (
    corridor,
    long_episodes,
    nearly_decomposable,
    power_law_graph,
    random_graph,
    star,
)
from sparseshift.gallery.chain import Chain
from sparseshift.gallery.toy_text import from_gymnasium
from sparseshift.gallery.walks import PAPER_CHAINS, complete, paper_chain, ring, torus

__all__ = [
    "PAPER_CHAINS",
    "Chain",
    "complete",
    "corridor",
    "from_gymnasium",
    "long_episodes",
    "nearly_decomposable",
    "paper_chain",
    "power_law_graph",
    "random_graph",
    "ring",
    "star",
    "torus",
]
