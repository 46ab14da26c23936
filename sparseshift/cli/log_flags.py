"""The flags with which `values` and `count` read logs."""

import argparse
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from sparseshift.cli.arguments import InputFile, say

if TYPE_CHECKING:
    from sparseshift.io.logs import LogFormat
    from sparseshift.io.sources import Log

_COLUMNS = {
    "state": "the state that a step leaves (default: state)",
    "next_state": "the state that it enters (default: next_state)",
    "reward": "its reward (default: reward, if present)",
    "action": "its action (default: action, if present)",
    "terminated": "whether it ended the episode; a time limit does not (default: terminated, if present)",
    "count": "how many times the row was seen (default: count, if present)",
    "episode": "read one state a row: rows with the same value here follow each other",
    "time": "read one state a row, in the order of these numbers or dates",
    "truncated": "with one state a row, whether the record breaks off after it (default: truncated, if present)",
}


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "logs",
        nargs="+",
        type=InputFile,
        metavar="LOG",
        help="a log (CSV, TSV, gzip, Parquet), saved counts (.npz), or a matrix of counts (.npz, .npy, .mtx)",
    )
    group = parser.add_argument_group("columns of a log", "An empty name, as in --reward '', switches a column off.")
    for role, meaning in _COLUMNS.items():
        group.add_argument(f"--{role.replace('_', '-')}", metavar="COLUMN", help=meaning)
    group.add_argument("--time-format", metavar="FORMAT", help="how dates are written, such as '%%d/%%m/%%Y'")


def named_columns(args: argparse.Namespace) -> dict[str, str]:
    return {role: getattr(args, role) for role in _COLUMNS if getattr(args, role) is not None}


def read_logs(
    args: argparse.Namespace, executor: Executor | None, *, actions: bool = True, rewards: bool = True
) -> "Log":
    """Count the inputs that the flags of `add_log_flags` name, and say what was read.

    Without `actions` or `rewards`, a command has no use for these columns, and they are passed over.
    """
    from sparseshift.io.sources import WHOLE, count_inputs

    shard = getattr(args, "shard", None)
    log = count_inputs(
        args.logs, log_format(args, with_actions=actions, with_rewards=rewards), executor, shard or WHOLE
    )
    if not shard:  # one shard of many may well be empty
        log.require_transitions()
    if not args.quiet:
        say(str(log))
    return log


def log_format(args: argparse.Namespace, **needs: bool) -> "LogFormat":
    from sparseshift.io.logs import LogFormat

    form = LogFormat(named_columns(args), args.time_format, **needs)
    if form.one_state_a_row and args.next_state:
        raise ValueError("--episode and --time read one state a row, so leave out either them or --next-state")
    for flag, needed in (("time_format", args.time), ("truncated", form.one_state_a_row)):
        if getattr(args, flag) and not needed:
            raise ValueError(f"--{flag.replace('_', '-')} applies to a log of one state a row; add --time")
    return form
