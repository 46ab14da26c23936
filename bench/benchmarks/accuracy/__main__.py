"""Print the tables as Markdown: ``python -m bench.benchmarks.accuracy [TABLE ...]`` from the repository's top."""

import argparse
from dataclasses import replace
from unittest.mock import patch
from zlib import crc32

import numpy as np
from threadpoolctl import threadpool_limits

from sparseshift import gallery
from sparseshift.chains import constants as tuned

from .known import known_chains
from .measure import DESIGNS, geometric_mean, score_chain, score_task, score_walk
from .systems import other_systems, system_ratios, table_one
from .tasks import TASKS, load
from .unseen import unseen_chains

LOG_LENGTHS = (2_000, 6_000, 20_000, 60_000)
STEPS_PER_STATE = (4, 16, 64)
SWITCHED_OFF = {
    "STICKY": 0, "LUCK": 0, "NEARBY": 0, "EVEN": 1e-6, "POOLED": 1e-6, "LIMIT": 1e6, "TRUST": 1,
    "ROUGH": 0, "MODES": 1e6, "GUARD": 1, "BALANCE": 0, "UNSEEN": 0,
}  # fmt: skip


def generator(seed, *cell):
    """Each cell has its own stream, so it is the same in any selection of tables."""
    return np.random.default_rng([seed, crc32(repr(cell).encode())])


def trials_for(size, effort):
    return max(round(effort * (100 if size < 130 else 30 if size < 320 else 8)), 1)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_scores(columns, rows):
    """Each cell is the error of all states, and the coverage in brackets. The last two columns sum up a row."""
    print_header("", *columns, "by visits", "start")
    table = []
    for name, scores in rows:
        table.append(scores)
        others = (f"{geometric_mean(errors):.2f}" for errors in np.transpose(scores)[1:3])
        print_row(name, *(f"{each.ratio:.2f} ({each.coverage:.0%})" for each in scores), *others)
    *errors, coverages = np.reshape(table, (-1, 4)).T
    print()
    for name, ratios in zip(("all states", "by visits", "start"), errors, strict=True):
        typical = f"median {np.median(ratios):.2f}, geometric mean {geometric_mean(ratios):.2f}"
        print(f"{name}: {typical}, worst {max(ratios):.2f}")
    print(f"coverage: mean {coverages.mean():.1%}, least {coverages.min():.0%}")


def chain_table(chains, effort, seed, logged=False):
    def row(chain):
        trials = trials_for(chain.size, effort)
        return [score_chain(chain, design, trials, generator(seed, chain.name, design), logged) for design in DESIGNS]

    print_scores(DESIGNS, ((chain.name, row(chain)) for chain in chains))


def episodes(effort, seed):
    def row(task, off_policy):
        trials = trials_for(task.shape[0], effort)
        return [score_task(task, n, trials, generator(seed, task.name, n), off_policy) for n in LOG_LENGTHS]

    cases = [(name, off_policy) for off_policy in (False, True) for name in TASKS]
    rows = ((name + ", another policy" * off_policy, row(load(name), off_policy)) for name, off_policy in cases)
    print_scores([f"{steps:,}" for steps in LOG_LENGTHS], rows)


def large_chains():
    plane = gallery.torus(317, 2, drift=True)
    yield replace(plane, name="317² grid, smooth rewards")
    yield replace(plane, rewards=np.random.default_rng(0).random(plane.size), name="317² grid, random rewards")
    yield replace(gallery.torus(47, 3, drift=True), name="47³ grid")
    yield from (gallery.random_graph(100_000), gallery.power_law_graph(100_000))


def large(effort, seed):
    def row(chain):
        trials = max(round(2 * effort), 1)
        return [score_walk(chain, n, trials, generator(seed, chain.name, n)) for n in STEPS_PER_STATE]

    print_scores(STEPS_PER_STATE, ((chain.name, row(chain)) for chain in large_chains()))


def constants(effort, seed):
    """Each constant in turn at the value that switches its part of the method off."""

    def figures():
        cells = [
            score_chain(chain, design, trials_for(chain.size, effort / 3), generator(seed, chain.name, design))
            for chain in chains
            for design in (4, 16, "uneven")
        ]
        cells += [score_task(load("FrozenLake"), 2000, trials_for(64, effort), generator(seed), off) for off in (0, 1)]
        ratios, _, starts, coverages = np.transpose(cells)
        return f"{geometric_mean(ratios):.3f}", f"{ratios.max():.2f}", f"{starts.max():.2f}", f"{coverages.min():.0%}"

    chains = [chain for chain in (*known_chains(), *unseen_chains()) if chain.size < 130]
    print_header("constant", "value", "off at", "geometric mean", "worst", "worst start", "least coverage")
    print_row("all on", "", "", *figures())
    for name, off in SWITCHED_OFF.items():
        value = getattr(tuned, name)
        with patch.object(tuned, name, off):
            print_row(name, f"{value:g}", f"{off:g}", *figures())


def residual(effort, seed):
    print_header("chain", "samples a state", "over the paper's shift")
    ratios = []
    for name, visits, ratio in table_one(effort, seed):
        ratios.append(ratio)
        print_row(name, visits, f"{ratio:.2f}")
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


def systems(effort, seed):
    print_header("", "one right-hand side", "random ones")
    for name, system, b in other_systems():
        ratios = system_ratios(system, b, max(trials_for(system.size, effort), 2), seed)
        print_row(name, *(f"{ratio:.2f}" for ratio in ratios))


TABLES = {
    "known": lambda effort, seed: chain_table(known_chains(), effort, seed),
    "unseen": lambda effort, seed: chain_table(unseen_chains(), effort, seed),
    "logged": lambda effort, seed: chain_table([*known_chains(), *unseen_chains()], effort / 2, seed, logged=True),
    "episodes": episodes,
    "large": large,
    "constants": constants,
    "residual": residual,
    "systems": systems,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m bench.benchmarks.accuracy", description="Print the accuracy tables."
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"{', '.join(TABLES)}; by default all")
    parser.add_argument("--effort", type=float, default=1, help="multiplies the number of trials")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - TABLES.keys():
        parser.error(f"unknown table {', '.join(sorted(unknown))}; choose from {', '.join(TABLES)}")
    with threadpool_limits(1):
        for table in arguments.tables or TABLES:
            print(f"\n## {table}\n")
            TABLES[table](arguments.effort, arguments.seed)
