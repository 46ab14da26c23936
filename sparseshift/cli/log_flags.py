"""The flags with which commands read logs."""

import argparse
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import InputFile, finite_number, positive_number, say

if TYPE_CHECKING:
    from sparseshift.io.log_format import LogFormat
    from sparseshift.io.sources import Log

_COLUMNS = {
    "state": "the state that a step leaves (default: state); repeat it for a state of several columns",
    "next_state": "the state that it enters (default: next_state)",
    "reward": "its reward (default: reward, if present)",
    "action": "its action (default: action, if present)",
    "terminated": "whether it ended the episode; a time limit does not (default: terminated, if present)",
    "count": "how many times the row was seen (default: count, if present)",
    "episode": "read one state a row: rows with the same value here follow each other",
    "time": "read one state a row, in the order of these numbers or dates",
    "truncated": "with one state a row, whether the record breaks off after it (default: truncated, if present)",
    "path": "read one episode a row, written as in 'ad > mail > shop'",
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
        action = "append" if role.endswith("state") else "store"
        group.add_argument(f"--{role.replace('_', '-')}", action=action, metavar="COLUMN", help=meaning)
    meaning = "names for the columns of a file without a header, such as state,next_state,count"
    group.add_argument("--columns", type=lambda text: text.split(","), default=(), metavar="NAMES", help=meaning)
    meaning = "bin states that are numbers: N or LOW:HIGH:N, once, or for each column with commas between"
    group.add_argument("--bins", type=_bins, default=(), help=meaning)

    group = parser.add_argument_group("episodes")
    meaning = "a final state, entering which ends the episode; repeatable"
    group.add_argument("--ends-in", action="append", default=[], metavar="STATE", help=meaning)
    group.add_argument("--last-ends", action="store_true", help="the last row of each episode ends it")
    meaning = "a label that marks a missed wave, or '' if none does; repeatable"
    group.add_argument("--missing", action="append", default=[], metavar="LABEL", help=meaning)
    group.add_argument(
        "--step", metavar="PERIOD", help="a panel's period, such as 1 or '1 month'; a longer wait is a gap"
    )
    group.add_argument("--ids", choices=["shared", "per-file"], help="whether an id means the same in every file")
    group.add_argument("--time-format", metavar="FORMAT", help="how dates are written, such as '%%d/%%m/%%Y'")

    group = parser.add_argument_group("other shapes of log")
    meaning = "read one episode a row, with one column a period from FIRST to LAST"
    group.add_argument("--wide", nargs=2, default=(), metavar=("FIRST", "LAST"), help=meaning)
    group.add_argument(
        "--path-separator", default=">", metavar="TEXT", help="between the states of --path (default: >)"
    )
    meaning = "how many of a row's episodes went on to end in STATE; repeatable"
    group.add_argument("--outcome", type=_outcome, action="append", default=[], metavar="STATE=COLUMN", help=meaning)
    meaning = "read a table of counts, with states down its first column and along its header"
    group.add_argument("--crosstab", action="store_true", help=meaning)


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


def log_format(args: argparse.Namespace, **needs: Any) -> "LogFormat":
    from sparseshift.io.log_format import LogFormat

    named = {role: getattr(args, role) for role in _COLUMNS if getattr(args, role) is not None}
    shapes = [f"--{name}" for name in ("wide", "path", "crosstab") if getattr(args, name)]
    others = shapes[1:] + [f"--{role.replace('_', '-')}" for role in named if role not in ("path", "count")]
    if shapes and others:
        raise ValueError(f"{shapes[0]} says where the states are, so leave out {others[0]}")
    events = bool(args.episode or args.time or args.wide or args.path)
    if events and any(args.next_state or ()):
        raise ValueError("--episode and --time read one state a row, so leave out either them or --next-state")
    if args.last_ends and not events:
        raise ValueError("--last-ends applies to a log of one state a row; add --episode")
    if args.outcome and (args.count or not (args.wide or args.path)):
        raise ValueError("--outcome takes the place of --count, in a log that is read with --path or --wide")
    if events:
        named.pop("next_state", None)
    settings = "time_format step missing ends_in last_ends ids bins columns wide path_separator crosstab"
    given = {name: getattr(args, name) for name in settings.split()}
    return LogFormat(named, events, outcomes=dict(args.outcome), **given, **needs)


def _outcome(text: str) -> tuple[str, str]:
    state, _, column = text.partition("=")
    return state, column or state


def _bins(text: str) -> list[tuple[float | None, float | None, int]]:
    axes = [axis.split(":") for axis in text.split(",")]
    if any(len(axis) not in (1, 3) for axis in axes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 20, or -1:1:20, or 20,0:5:10")
    bounds = [(finite_number(axis[0]), finite_number(axis[1])) if axis[1:] else (None, None) for axis in axes]
    return [(low, high, positive_number(axis[-1])) for (low, high), axis in zip(bounds, axes, strict=True)]
