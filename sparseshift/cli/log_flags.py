"""The flags with which `values` and `count` read logs."""

import argparse

from sparseshift.cli.arguments import InputFile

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
