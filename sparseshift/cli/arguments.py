"""Flags, exit codes and messages that the commands share. Nothing here imports numerics."""

import argparse
import math
import os
import sys
from contextlib import suppress
from enum import IntEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from sparseshift.runtime.shards import Shard

STANDARD_OUTPUT = "-"

_NOT_WRITTEN = (".xlsx", ".xls", ".json", ".jsonl", ".feather", ".h5", ".mat", ".pkl", ".zip", ".bz2", ".xz", ".zst")
_METHOD = ("shift", "norm", "prior", "estimator", "samples", "solver", "rtol")


class Exit(IntEnum):
    DONE = 0
    MACHINE_FAILED = 1
    BAD_INPUT = 2
    NO_CONVERGENCE = 3
    CHECK_FAILED = 4


class InputFile(str):
    """The ``type=`` of an argument that is read. It is checked before any work starts, and never overwritten."""

    def __new__(cls, text: str) -> Self:
        return super().__new__(cls, "/dev/stdin" if text == "-" else text)


class OutputFile(str):
    """The ``type=`` of an argument that is written. It is checked before any work starts."""


def numbers_file(text: str, refused: tuple[str, ...] = ()) -> OutputFile:
    """The ``type=`` of a result. CSV under another format's name would open nowhere."""
    if (ending := Path(text.lower().removesuffix(".gz")).suffix) in (*_NOT_WRITTEN, *refused):
        raise argparse.ArgumentTypeError(f"this result cannot be written as {ending}; use .csv, .tsv or .parquet")
    return OutputFile(text)


def table_file(text: str) -> OutputFile:
    """The ``type=`` of a result with labels, which the formats of matrices cannot hold."""
    return numbers_file(text, (".npy", ".npz", ".mtx"))


def plot_file(text: str) -> OutputFile:
    """The ``type=`` of ``--plot``, which fails now and not after the job."""
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png, .svg or .pdf")
    if find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("plots need Matplotlib: pip install 'sparseshift[plot]'")
    return OutputFile(text)


def whole_number(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive_number(text: str) -> int:
    return whole_number(text, 1)


def shard(text: str) -> Shard:
    try:
        return Shard.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def finite_number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.95")


def add_command(subparsers: Any, name: str, usage: str, summary: str, examples: str) -> argparse.ArgumentParser:
    """A subcommand whose usage is one line, so that an error is not lost under a list of flags."""
    return subparsers.add_parser(
        name, usage=f"%(prog)s {usage} [options]", help=summary, description=summary, epilog=examples
    )


def add_output_flags(
    parser: argparse.ArgumentParser, what: str, *, labelled: bool = False, plot: str | None = None
) -> Any:
    """Add ``-o``, ``--report`` and, if there is something to draw, ``--plot``. Returns their group."""
    group = parser.add_argument_group("output", "A file's ending gives its format: CSV unless it names another.")
    meaning = f"{what} (default: standard output)"
    kind = table_file if labelled else numbers_file
    group.add_argument("-o", "--output", type=kind, default=STANDARD_OUTPUT, metavar="FILE", help=meaning)
    group.add_argument("--report", type=OutputFile, metavar="FILE", help="write what was read and done, as JSON")
    if plot:
        group.add_argument("--plot", type=plot_file, metavar="FILE", help=f"draw {plot}: .png, .svg or .pdf")
    return group


def add_run_flags(parser: argparse.ArgumentParser, *, seed: bool = True) -> Any:
    """Add ``--workers`` and ``--quiet``, which `main` applies, and ``--seed``. Returns their group."""
    group = parser.add_argument_group("running")
    if seed:
        group.add_argument("--seed", type=whole_number, default=0, help="seed of the random draws (default: 0)")
    group.add_argument("--workers", type=positive_number, metavar="N", help="threads (default: every granted core)")
    group.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    return group


def add_shift_flags(parser: argparse.ArgumentParser, *, chains_only: bool = False) -> None:
    """Add the options of `sparseshift.solve`. The library checks them and holds their defaults."""
    group = parser.add_argument_group("method")
    if chains_only:  # the other shifts give no valid chain
        group.add_argument("--shift", choices=["adaptive", "none"], help="default: adaptive")
        parser.set_defaults(norm=None, prior=None, estimator=None)
    else:
        group.add_argument("--shift", help="adaptive (default), scalar, matrix or none")
        group.add_argument("--norm", help="the error to minimise: l2 (default), residual or energy")
        group.add_argument("--prior", choices=["rhs", "isotropic"], help="fit to this input (default) or to any")
        group.add_argument("--estimator", help="auto (default), analytic, taylor, bootstrap, ...")
    group.add_argument("--samples", type=positive_number, metavar="N", help="random draws (default: until enough)")
    group.add_argument("--solver", help="auto (default), lu, cholesky, krylov, multigrid or petsc")
    group.add_argument("--rtol", type=float, help="tolerance of the relative residual (default: 1e-8)")


def shift_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `sparseshift.solve`, checked now and not after a long log has been read."""
    from sparseshift.shifts.options import Options

    options = {name: getattr(args, name) for name in _METHOD if getattr(args, name) is not None} | {"rng": args.seed}
    Options.from_keywords(options)
    return options


def check_files(args: argparse.Namespace) -> None:
    """Refuse inputs that cannot be read, and outputs that cannot be written or would replace another named file."""
    given = [item for value in vars(args).values() for item in (value if isinstance(value, list) else [value])]
    if sum(isinstance(item, OutputFile) and item == STANDARD_OUTPUT for item in given) > 1:
        raise ValueError("only one result can go to standard output; name a file with -o")
    taken = {}
    for path in (item for item in given if isinstance(item, InputFile)):
        if os.path.isdir(path):
            raise ValueError(f"{path} is a folder; name the files in it, as in {os.path.join(path, '*')}")
        if not os.access(path, os.R_OK):
            raise ValueError(f"{path}: {'permission denied' if os.path.exists(path) else 'no such file'}")
        taken[identity(path)] = f"the input {path}"
    for output in (item for item in given if isinstance(item, OutputFile) and item != STANDARD_OUTPUT):
        if Path(output).is_char_device() or Path(output).is_fifo():
            continue
        folder = os.path.dirname(os.path.realpath(output))
        if identity(output) in taken:
            raise ValueError(f"the output {output} would overwrite {taken[identity(output)]}; choose another name")
        if os.path.isdir(output) or not os.path.basename(output):
            raise ValueError(f"the output {output!r} is a folder; name a file")
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise ValueError(f"cannot write {output}: the folder {folder} does not exist or is read-only")
        taken[identity(output)] = f"the output {output}"


def identity(path: str) -> object:
    """What all the names of one file have in common, links included."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def say(message: str) -> None:
    """Print to standard error. Control characters from a user's file must not drive their terminal."""
    print("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in message), file=sys.stderr, flush=True)
