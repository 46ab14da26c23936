"""The experiments of Etter and Ying's §9, and the exact curves of their Figures 2 and 4."""

import csv
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from importlib.resources import files
from math import hypot
from zlib import crc32

import numpy as np

from sparseshift import gallery
from sparseshift.runtime.shards import Shard
from sparseshift.shifts import shift_factor
from sparseshift.studies.experiment import Experiment
from sparseshift.studies.ledger import WHOLE, FilePath, Ledger
from sparseshift.studies.running import run_experiments
from sparseshift.studies.study import Study

# The tables came from eq. 68 as printed.
PAPERS_SHIFT = {"shift": "scalar", "norm": "residual", "estimator": "taylor-published"}
TABLE_METHODS = {"plugin": "none", "scalar": PAPERS_SHIFT, "matrix": "matrix"}

# Small chains vary most from draw to draw, and cost least.
TRIALS_BY_SIZE = {16: 400, 256: 24, 512: 12}

# Of 108 comparisons, five would be two standard errors apart by chance, and one in twenty runs has one at 3.5.
AGREEMENT_SIGMAS = 3.5

CURVE_METHODS = {"plug-in": "none", "the paper's shift": PAPERS_SHIFT, "adaptive shift (default)": "adaptive"}
CURVE_VISITS = (2, 4, 8, 16, 32, 64)
CURVE_TRIALS = 40


@dataclass(frozen=True)
class Entry:
    """One method's squared residual error in one cell of a table, in percent, beside the published figure."""

    table: int
    chain: str
    visits: int
    method: str
    trials: int
    error: float
    two_sigma: float
    published: float | None = None
    published_two_sigma: float | None = None
    misprint: str = ""

    @property
    def sigmas(self) -> float | None:
        """How many combined standard errors lie between our figure and the published one, if that is sound."""
        if self.published is None or self.published_two_sigma is None or self.misprint:
            return None
        return 2 * (self.error - self.published) / hypot(self.two_sigma, self.published_two_sigma)

    @property
    def agrees(self) -> bool:
        return abs(self.sigmas or 0) <= AGREEMENT_SIGMAS


def run_paper(
    chains: Sequence[str] = (),
    *,
    effort: float = 1.0,
    seed: int = 0,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    shard: Shard = WHOLE,
) -> Ledger:
    """Run both tables' cells for some chains. With none named: for all, and the curves of value error too."""
    experiments = {}

    def add(name: str, chain: gallery.Chain, visits: int, rhs: bool, methods: dict, norm: str, trials: int) -> None:
        own_seed = seed << 32 | crc32(name.encode())  # cells are independent, and the same in any selection
        b, trials = chain.rewards if rhs else None, max(2, round(effort * trials))
        experiments[name] = Experiment(chain.system(visits), b, methods, norm, trials, own_seed)

    for table in (1, 2):
        for chain in map(gallery.paper_chain, chains or gallery.PAPER_CHAINS):
            for visits in gallery.PAPER_CHAINS[chain.name]:
                trials = TRIALS_BY_SIZE[chain.size]
                add(f"{table}:{chain.name}:{visits}", chain, visits, table == 1, TABLE_METHODS, "residual", trials)
    for chain in () if chains else _curve_chains():
        for visits in CURVE_VISITS:
            add(f"values:{chain.name}:{visits}", chain, visits, True, CURVE_METHODS, "l2", CURVE_TRIALS)
    return run_experiments(experiments, executor, checkpoint, shard)


def _curve_chains() -> list[gallery.Chain]:
    return [
        replace(gallery.paper_chain("2d-drift", 10), name="10 x 10 walk with drift"),
        replace(gallery.random_graph(100), name="random graph of 100 states"),
    ]


def table_entries(ledger: Ledger) -> list[Entry]:
    """Every figure of the tables in a finished run."""
    lines = files(__package__).joinpath("published-errors.csv").read_text(encoding="utf-8").splitlines()
    published = {
        (row["table"], row["chain"], row["visits"], row["method"]): row
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
    }
    entries = []
    for table in ("1", "2"):
        for chain, studies in studies_of(ledger, table).items():
            for visits, study in studies.items():
                for method, error, spread in zip(study.methods, study.error, study.two_sigma, strict=True):
                    entry = Entry(int(table), chain, visits, method, study.trials, 100 * error, 100 * spread)
                    if row := published.get((table, chain, str(visits), method)):
                        figures = {"published": float(row["error"]), "published_two_sigma": float(row["two_sigma"])}
                        entry = replace(entry, **figures, misprint=row["misprint"])
                    entries.append(entry)
    return entries


def studies_of(ledger: Ledger, part: str) -> dict[str, dict[int, Study]]:
    """The studies of table "1", table "2" or the "values" curves, by chain and then by samples a state."""
    studies: dict[str, dict[int, Study]] = {}
    for name in ledger.rows:
        if name.startswith(f"{part}:"):
            _, chain, visits = name.split(":")
            studies.setdefault(chain, {})[int(visits)] = Study.from_ledger(ledger, name)
    return studies


def lowest_eigenvalue(k: float) -> float:
    """Figure 2: the least of vᵀE[Â⁻ᵀÂ⁻¹ - Â⁻ᵀ]v over unit vectors, for the noise of §4.1."""
    inverses = np.linalg.inv([[[1, noise], [0, 1 - noise]] for noise in (k, -k)])
    moment = np.mean(inverses.mT @ inverses - (inverses + inverses.mT) / 2, axis=0)
    return float(np.linalg.eigvalsh(moment)[0])


def bootstrap_failure(omega: float) -> tuple[float, float, float, float]:
    """Figure 4: the best factor, the mean bootstrapped one, and the relative squared errors without and with it."""
    truth = gallery.misleading_bootstrap(omega).system
    observations = [gallery.misleading_bootstrap(omega + noise).system for noise in (1, -1)]
    factors = np.array([shift_factor(observed, estimator="bootstrap").beta for observed in observations])
    exact, *inverses = (np.linalg.inv(system.matrix) for system in (truth, *observations))
    plugin, shifted = (
        np.mean(np.sum(((1 - beta)[:, None, None] * inverses - exact) ** 2, axis=(1, 2))) / np.sum(exact**2)
        for beta in (np.zeros(2), factors)
    )
    return shift_factor(truth, estimator="bootstrap").beta, float(factors.mean()), float(plugin), float(shifted)
