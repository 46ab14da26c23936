"""``sparseshift values --split``: one estimate, with the states shared out among MPI ranks."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import check_files, say, shift_options
from sparseshift.cli.log_flags import read_logs

if TYPE_CHECKING:
    from sparseshift import ValueEstimate
    from sparseshift.counts.spreading import SpreadCounts
    from sparseshift.io.transition_reader import Reading
    from sparseshift.linalg.ranks import Ranks

_LISTED = 1000
_NOT_SPLIT = ("mpi", "dask", "policy", "horizon", "impossible", "action_values", "plot")


def add_split_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "under mpiexec or srun: each rank holds a part of the chain, and -o names a folder of Parquet files"
    parser.add_argument_group("one chain on many nodes").add_argument("--split", action="store_true", help=meaning)


def run_split(args: argparse.Namespace) -> None:
    """Every rank runs this. Only the first speaks, and all end with the same exit code."""
    from sparseshift.cli import _exit_code
    from sparseshift.linalg.ranks import Ranks
    from sparseshift.runtime.progress import showing_progress
    from sparseshift.runtime.threads import using_workers

    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ModuleNotFoundError(
            f"--split needs MPI: conda install -c conda-forge petsc4py mpi4py ({error})"
        ) from error
    ranks = Ranks(MPI.COMM_WORLD)
    speaks = ranks.rank == 0 and not args.quiet
    try:
        with ranks.together(), using_workers(args.workers or ranks.cores()), showing_progress(speaks):
            _run(args, ranks, speaks)
    except Exception as error:
        if ranks.rank == 0 or (code := _exit_code(error)) is None:
            raise
        sys.exit(code)


def _run(args: argparse.Namespace, ranks: "Ranks", speaks: bool) -> None:
    from sparseshift import estimate_values
    from sparseshift.io.outputs import write_report
    from sparseshift.io.split_files import read_split_rewards, write_parts

    _check_flags(args, ranks)
    options = shift_options(args)
    with _warning_once(ranks):
        spread, facts = _read(args, ranks)
        rewards = read_split_rewards(args.rewards, spread, args.default_reward) if args.rewards else None
    if speaks:
        say(f"{facts['states']:,} states and {facts['transitions']:,.12g} transitions on {ranks.size:,} ranks")
    with _warning_once(ranks):
        options |= {"absorbing": args.absorbing and _absorbing(args.absorbing, spread), "comm": ranks.comm}
        estimate = estimate_values(spread, rewards, gamma=args.gamma, **options)
        table = _table(estimate, ranks)
    found = estimate.report.to_dict()
    for key in ("unsampled_states", "opened_states"):  # each rank has listed its own
        if key in found["details"]:
            found["details"][key] = [each for some in ranks.everyones(found["details"][key][:_LISTED]) for each in some]
    if args.report and ranks.rank == 0:
        settings = {"gamma": args.gamma, "seed": args.seed, "ranks": ranks.size, "estimate": found}
        write_report(args.report, "values", facts | settings)
    write_parts(ranks, args.output, table)
    if speaks:
        warned = "unsampled_states" in found["details"]  # the last note has been printed as a warning
        say(str(replace(estimate.report, notes=found["notes"][: -1 if warned else None])))


def _check_flags(args: argparse.Namespace, ranks: "Ranks") -> None:
    from sparseshift.cli.arguments import identity
    from sparseshift.io.split_files import check_result

    if (
        ranks.size == 1 and int(os.environ.get("PMI_SIZE", os.environ.get("OMPI_COMM_WORLD_SIZE", 1))) > 1
    ):  # each would write the whole result
        raise ValueError("the ranks do not see each other; use the mpiexec of the MPI library that mpi4py loads")
    for name in _NOT_SPLIT:
        if getattr(args, name):
            raise ValueError(f"--{name.replace('_', '-')} does not work with --split; leave one of them out")
    if args.default_reward is not None and not args.rewards:
        raise ValueError("--default-reward fills in a table of rewards; give one with --rewards")
    check_result(args.output)
    check_files(argparse.Namespace(**vars(args) | {"output": None}))
    inputs = [*args.logs, *filter(None, [args.rewards, args.report])]
    if clashing := [
        path for path in inputs if identity(args.output) in map(identity, (path, os.path.dirname(path) or "."))
    ]:
        raise ValueError(f"the output {args.output} would overwrite {clashing[0]}; choose another name")


def _read(args: argparse.Namespace, ranks: "Ranks") -> tuple["SpreadCounts", dict[str, Any]]:
    """The counts of this rank's states, and what the report says of the logs."""
    from sparseshift.io.split_files import spread_log
    from sparseshift.runtime.shards import Shard

    ours = argparse.Namespace(**vars(args) | {"shard": Shard(ranks.rank, ranks.size), "quiet": True})
    log = read_logs(ours, None, actions=False, rewards=not args.rewards)
    readings = list({read.path: read for some in ranks.everyones(log.readings) for read in some}.values())
    _require_alike(readings)
    spread = spread_log(ranks, log.counts)
    local, partition = spread.local, spread.partition
    transitions, endings = partition.sum([local.counts.sum() + local.ends.sum(), local.ends.sum()]).tolist()
    if not transitions:
        raise ValueError(f"no transitions in the {len(readings):,} files: they have no rows, or every count is 0")
    if not args.rewards and local.rewards is None:
        raise ValueError("there are no rewards: name their column with --reward, or give a table with --rewards")
    facts = {"inputs": list(map(asdict, readings)), "states": partition.total, "actions": None}
    return spread, facts | {"transitions": transitions, "endings": endings}


def _require_alike(readings: list["Reading"]) -> None:
    """As the reader does for the files of one rank."""
    for role in ("reward", "terminated"):
        has = {role in read.columns: read.path for read in readings if read.rows and read.columns}
        if len(has) > 1:
            raise ValueError(
                f"{has[True]} has a column for --{role}, but {has[False]} has none; give all logs the same columns, "
                f"or switch it off with --{role} ''"
            )


def _absorbing(names: list[str], spread: "SpreadCounts") -> list[Any]:
    from sparseshift.io.split_files import find_owned

    labels, places = find_owned(spread, names if spread.partition.ranks.rank == 0 else [])
    if unknown := spread.partition.name_some(labels[places < 0]):
        raise ValueError(f"--absorbing {unknown}: no such state in the logs")
    return spread.partition.gather(spread.states[places]).tolist()


def _table(estimate: "ValueEstimate", ranks: "Ranks") -> dict[str, Any]:
    visits = estimate.visits
    whole = ranks.reduce(((visits % 1 == 0) & (visits < 2**53)).all(), "MIN")  # all parts must have one schema
    table = {"state": estimate.states, "value": estimate.values, "plugin": estimate.plugin, "stderr": estimate.stderr}
    return table | {"visits": visits.astype("int64") if whole else visits}


@contextmanager
def _warning_once(ranks: "Ranks") -> Iterator[None]:
    """The first rank gives the warnings of all."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    everyones = ranks.everyones([str(each.message) for each in caught])
    for message in dict.fromkeys(message for some in everyones for message in some) if ranks.rank == 0 else ():
        warnings.warn(message, stacklevel=1)
