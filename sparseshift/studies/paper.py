"""The experiments of Etter and Ying's §9 beside their published results, and curves of value error."""

import csv
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from importlib.resources import files
from math import hypot, log
from zlib import crc32

from sparseshift import gallery
from sparseshift.runtime.shards import Shard
from sparseshift.studies.experiment import Experiment
from sparseshift.studies.ledger import WHOLE, FilePath, Ledger
from sparseshift.studies.running import run_experiments
from sparseshift.studies.study import Study

# The tables came from eq. 68 as printed.
PAPERS_SHIFT = {"shift": "scalar", "norm": "residual", "estimator": "taylor-published"}
TABLE_METHODS = {"plugin": "none", "scalar": PAPERS_SHIFT, "matrix": {"shift": "matrix", "rtol": 1e-4}}

# Small chains vary most from draw to draw, and cost least.
TRIALS_BY_SIZE = {16: 100, 256: 16, 512: 12}

# Of 108 comparisons, five would be two standard errors apart by chance, and one in twenty runs has one at 3.5.
AGREEMENT_SIGMAS = 3.5

CURVES = "curves"
CURVE_METHODS = {"plug-in": "none", "the paper's shift": PAPERS_SHIFT, "adaptive shift (default)": "adaptive"}
CURVE_VISITS = (2, 4, 8, 16, 32)
CURVE_TRIALS = 24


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
        # Means of squared errors are skewed: a low one also understates its spread. Their logarithms are less so.
        spread = hypot(self.two_sigma / self.error, self.published_two_sigma / self.published)
        return 2 * log(self.error / self.published) / spread

    @property
    def agrees(self) -> bool:
        return abs(self.sigmas or 0) <= AGREEMENT_SIGMAS


def run_paper(
    only: Sequence[str] = (),
    *,
    effort: float = 1.0,
    seed: int = 0,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    shard: Shard = WHOLE,
) -> Ledger:
    """Run both tables' cells for each chain and the `CURVES` of value error, or `only` some of these."""
    parts = [*gallery.PAPER_CHAINS, CURVES]
    if unknown := [name for name in only if name not in parts]:
        raise ValueError(f"a part to reproduce is one of {', '.join(parts)}; got {unknown[0]!r}")
    chosen = [part for part in parts if part in only or not only]
    experiments = {}

    def add(name: str, chain: gallery.Chain, visits: int, rhs: bool, methods: dict, norm: str, trials: int) -> None:
        own_seed = seed << 32 | crc32(name.encode())  # cells are independent, and the same in any selection
        b, trials = chain.rewards if rhs else None, max(2, round(effort * trials))
        experiments[name] = Experiment(chain.system(visits), b, methods, norm, trials, own_seed)

    for table in (1, 2):
        for chain in (gallery.paper_chain(part) for part in chosen if part != CURVES):
            for visits in gallery.PAPER_CHAINS[chain.name]:
                trials = TRIALS_BY_SIZE[chain.size]
                add(f"{table}:{chain.name}:{visits}", chain, visits, table == 1, TABLE_METHODS, "residual", trials)
    for title, chain in _curve_chains().items() if CURVES in chosen else ():
        for visits in CURVE_VISITS:
            add(f"{CURVES}:{title}:{visits}", chain, visits, True, CURVE_METHODS, "l2", CURVE_TRIALS)
    return run_experiments(experiments, executor, checkpoint, shard)


def _curve_chains() -> dict[str, gallery.Chain]:
    """One of the paper's, one with no geometry, and one on which the plug-in solve has no bias to remove."""
    return {
        "3D walk with drift": gallery.paper_chain("3d-drift", 5),
        "random graph": gallery.random_graph(100, gamma=0.9),
        "episodes without loops": gallery.long_episodes(100),
    }


def published_rows() -> list[dict[str, str]]:
    """The paper's figures, one for each table, chain, sample count and method."""
    lines = files(__package__).joinpath("published-errors.csv").read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def table_entries(ledger: Ledger) -> list[Entry]:
    """Every figure of the tables in a finished run."""
    published = {(row["table"], row["chain"], row["visits"], row["method"]): row for row in published_rows()}
    entries = []
    for table in ("1", "2"):
        for chain, studies in studies_of(ledger, table).items():
            for visits, study in studies.items():
                for method, error, spread in zip(study.methods, study.error, study.two_sigma, strict=True):
                    entry = Entry(int(table), chain, visits, method, study.trials, 100 * error, 100 * spread)
                    if row := published.get((table, chain, str(visits), method)):
                        theirs, two_sigma = float(row["error"]), float(row["two_sigma"])
                        entry = replace(
                            entry, published=theirs, published_two_sigma=two_sigma, misprint=row["misprint"]
                        )
                    entries.append(entry)
    return entries


def studies_of(ledger: Ledger, part: str) -> dict[str, dict[int, Study]]:
    """The studies of table "1", table "2" or the `CURVES`, by chain and then by samples a state."""
    studies: dict[str, dict[int, Study]] = {}
    for name in ledger.rows:
        if name.startswith(f"{part}:"):
            _, chain, visits = name.split(":")
            studies.setdefault(chain, {})[int(visits)] = Study.from_ledger(ledger, name)
    return studies
