"""The default in the residual norm on the paper's Table 1, and in the l2 norm on systems that are not chains."""

import numpy as np
import scipy.sparse as sp

from sparseshift import EntrySystem, WishartSystem, error_study, gallery
from sparseshift.studies.paper import published_rows


def table_one(effort, seed):
    """For each cell, the default's squared residual over that of the paper's shift as published."""
    for row in published_rows():
        if (row["table"], row["method"]) == ("1", "scalar"):
            chain, visits = gallery.paper_chain(row["chain"]), int(row["visits"])
            trials = max(round(effort * (100 if chain.size < 100 else 5)), 2)
            study = error_study(
                chain.system(visits), chain.rewards, "adaptive", norm="residual", trials=trials, rng=seed
            )
            yield chain.name, visits, 100 * study.error[0] / float(row["error"])


def other_systems():
    """Names, true systems and a right-hand side for each."""
    rng = np.random.default_rng(0)
    mixing = (
        sp.eye_array(200) + sp.random_array((200, 200), density=0.02, rng=rng, data_sampler=rng.standard_normal) / 3
    )
    systems = {
        "elliptic path": gallery.elliptic_path(),
        "elliptic square": gallery.elliptic_square(32),
        "perturbed graph": gallery.perturbed_graph(),
        "sparsified graph": gallery.sparsified_graph(),
        "noisy entries": EntrySystem(mixing.tocsr(), 0.2 * abs(mixing.tocsr())),
        "sample covariance": WishartSystem(np.diag(np.geomspace(1, 30, 20)), dof=60),
    }
    for name, system in systems.items():
        yield name, system, 1 + rng.standard_normal(system.size)
    for build in (gallery.one_right_hand_side, gallery.masking_outliers, gallery.ill_conditioned):
        system, b, _ = build()
        yield build.__name__.replace("_", " "), system, np.ones(2) if b is None else b
    yield "misleading bootstrap", gallery.misleading_bootstrap().system, np.ones(2)


def system_ratios(system, b, trials, seed):
    """The default's error over the plug-in's: for `b`, then for random right-hand sides."""
    return [error_study(system, rhs, ["none", "adaptive"], trials=trials, rng=seed).ratio[1] for rhs in (b, None)]
