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
from sparseshift.gallery.counterexamples import (
    Counterexample,
    ill_conditioned,
    masking_outliers,
    misleading_bootstrap,
    one_right_hand_side,
)
from sparseshift.gallery.elliptic import elliptic_path, elliptic_square, perturbed_graph, social_graph, sparsified_graph
from sparseshift.gallery.toy_text import from_gymnasium
from sparseshift.gallery.walks import PAPER_CHAINS, complete, paper_chain, ring, torus

__all__ = [
    "PAPER_CHAINS",
    "Chain",
    "Counterexample",
    "complete",
    "corridor",
    "elliptic_path",
    "elliptic_square",
    "from_gymnasium",
    "ill_conditioned",
    "long_episodes",
    "masking_outliers",
    "misleading_bootstrap",
    "nearly_decomposable",
    "one_right_hand_side",
    "paper_chain",
    "perturbed_graph",
    "power_law_graph",
    "random_graph",
    "ring",
    "social_graph",
    "sparsified_graph",
    "star",
    "torus",
]
