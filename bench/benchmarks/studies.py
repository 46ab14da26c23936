"""The gallery, error studies, and ``sparseshift reproduce``."""

import subprocess
import sys
import tempfile

import numpy as np
from scipy.sparse import eye_array
from scipy.sparse.linalg import spsolve

from sparseshift import gallery
from sparseshift.studies import error_study

from .workloads import LONG


class Gallery:
    """Building and sampling a 3D chain."""

    params = ([10, 100, 300] if LONG else [50],)
    param_names = ("side",)
    timeout = 600

    def time_build_and_sample(self, side):
        gallery.torus(side, 3, drift=True).sample(8, rng=0)

    def peakmem_build_and_sample(self, side):
        self.time_build_and_sample(side)


def scipy_study(chain, visits, trials):
    """The plug-in's error as a user would measure it by hand."""
    rng, truth = np.random.default_rng(0), spsolve(chain.matrix.tocsc(), chain.rewards)
    table, errors = chain.P.data.reshape(chain.size, -1), []
    for _ in range(trials):
        P = chain.P.copy()
        P.data = rng.multinomial(visits, table).ravel() / visits
        x = spsolve((eye_array(chain.size) - chain.gamma * P).tocsc(), chain.rewards)
        errors.append(np.sum((x - truth) ** 2))
    return np.mean(errors) / np.sum(truth**2)


class ErrorStudy:
    """Twenty trials of the plug-in solve on a 2D chain."""

    params = ([4, 32, *[256] * LONG], ["sparseshift", "scipy"])
    param_names = ("side", "library")
    timeout = 600

    def setup(self, side, library):
        self.chain = gallery.torus(side, drift=True)
        error_study(self.chain.system(12), self.chain.rewards, ["none"], trials=2)

    def time_study(self, side, library):
        if library == "scipy":
            scipy_study(self.chain, 12, 20)
        else:
            error_study(self.chain.system(12), self.chain.rewards, ["none"], trials=20, rng=0)


class Reproduce:
    """The whole process, pictures included."""

    params = (["complete", *["all"] * LONG],)
    param_names = ("chains",)
    number, repeat, warmup_time, timeout = 1, 1, 0, 600

    def time_command(self, chains):
        selection = [] if chains == "all" else ["--only", chains, "--effort", "0.1", "--no-plots", "--workers", "1"]
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "sparseshift", "reproduce", "-o", folder, *selection]
            subprocess.run(command, check=True, capture_output=True)
