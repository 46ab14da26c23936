"""``sparseshift covariance``: a shrunk covariance matrix from a table of observations."""

import argparse
from typing import Any

from sparseshift.cli.arguments import (
    InputFile,
    add_command,
    add_output_flags,
    add_run_flags,
    numbers_file,
    positive_number,
    say,
)

EPILOG = """\
examples:
  sparseshift covariance data.csv -o covariance.csv --precision precision.csv
  sparseshift covariance sample-covariance.npy --observations 250 -o covariance.npy
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    summary = "estimate a covariance matrix, shrunk by Stein's risk estimate"
    parser = add_command(subparsers, "covariance", "DATA [-o OUT.csv]", summary, EPILOG)
    parser.add_argument(
        "data", type=InputFile, metavar="DATA", help="numbers, one observation a row, with or without a header"
    )
    parser.add_argument(
        "--observations",
        type=positive_number,
        metavar="N",
        help="the file is not data but the covariance of N observations, with divisor N - 1 (N if --assume-centered)",
    )
    parser.add_argument("--header", choices=["yes", "no"], help="whether the first row names the columns, if in doubt")
    meaning = "a column that is no variable, such as a date; repeatable"
    parser.add_argument("--skip-column", action="append", default=[], metavar="NAME", help=meaning)
    parser.add_argument("--assume-centered", action="store_true", help="the mean is known to be zero")
    rule = parser.add_mutually_exclusive_group()
    rule.add_argument("--rule", choices=["nonlinear", "linear"], help="which rule to tune (default: nonlinear)")
    rule.add_argument("--intensity", type=float, metavar="X", help="shrink linearly by this fixed amount, from 0 to 1")
    files = add_output_flags(parser, "the covariance, also as .tsv, .gz, .npy, .mtx or .parquet")
    files.add_argument("--precision", type=numbers_file, metavar="FILE", help="write its inverse too")
    add_run_flags(parser, seed=False)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift import dense
    from sparseshift.io.matrices import read_observations
    from sparseshift.io.outputs import write_numbers, write_report

    rule = (args.rule or "nonlinear") if args.intensity is None else dense.LinearShrinkage(args.intensity)
    numbers, names = read_observations(args.data, args.header and args.header == "yes", args.skip_column)
    labels = range(1, numbers.shape[1] + 1) if names is None else names
    options: dict[str, Any] = {"assume_centered": args.assume_centered, "rule": rule, "names": labels}
    try:
        if args.observations is None:
            estimate = dense.shrink_covariance(numbers, **options)
        else:
            estimate = dense.shrink_sample_covariance(numbers, args.observations, **options)
    except ValueError as error:
        raise ValueError(f"{args.data}: {error}") from error

    observations = args.observations or len(numbers)
    if args.precision:
        write_numbers(args.precision, estimate.precision, names)
    if args.report:
        fields = {name: getattr(estimate, name) for name in ("dof", "location", "sample_eigenvalues", "eigenvalues")}
        write_report(
            args.report, "covariance", {"rule": str(rule), "observations": observations, "names": names} | fields
        )
    write_numbers(args.output, estimate.covariance, names)  # last, as a reader such as `head` may end the program
    if not args.quiet:
        sample, shrunk = estimate.sample_eigenvalues, estimate.eigenvalues
        before = (
            f"condition number {sample.max() / sample.min():.3g} ->"
            if sample.min() > 0
            else "singular -> condition number"
        )
        say(f"{observations:,} observations of {len(labels):,} variables; {before} {shrunk.max() / shrunk.min():.3g}")
