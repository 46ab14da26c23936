"""``sparseshift check-wishart``: whether the matrices in a file could be Wishart draws."""

import argparse
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import (
    STANDARD_OUTPUT,
    Exit,
    InputFile,
    OutputFile,
    add_command,
    add_run_flags,
    positive_number,
)

if TYPE_CHECKING:
    import numpy as np

EPILOG = """\
The exit code is 4 if a check fails.

examples:
  sparseshift check-wishart draws.npy --dof 5 --scale scale.csv
  sparseshift check-wishart draw.csv --dof 2 --scale scale.csv --digits 6 --report check.json
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    summary = "check one Wishart draw, or the distribution of many"
    parser = add_command(subparsers, "check-wishart", "DRAWS --dof DOF --scale FILE", summary, EPILOG)
    parser.add_argument(
        "draws",
        type=InputFile,
        metavar="DRAWS",
        help="p x p matrices: one under another, or each flattened to a row, or an (N, p, p) .npy file",
    )
    parser.add_argument("--dof", type=float, required=True, help="the degrees of freedom")
    parser.add_argument("--scale", type=InputFile, required=True, metavar="FILE", help="the mean of a draw, over dof")
    parser.add_argument("--alpha", type=float, default=0.001, help="the false-alarm rate (default: 0.001)")
    parser.add_argument(
        "--digits", type=positive_number, metavar="N", help="the significant digits, if the draws were rounded"
    )
    parser.add_argument("--report", type=OutputFile, metavar="FILE", help="write the findings as JSON")
    add_run_flags(parser, seed=False)
    return parser


def run(args: argparse.Namespace) -> Exit:
    from sparseshift.dense import check_wishart
    from sparseshift.io.matrices import read_numbers
    from sparseshift.io.outputs import write_report

    scale, _ = read_numbers(args.scale)
    eps = None if args.digits is None else 5 * 10.0**-args.digits
    report = check_wishart(_read_draws(args.draws, len(scale)), args.dof, scale, alpha=args.alpha, eps=eps)
    if args.report:
        write_report(args.report, "check-wishart", report.to_dict())
    if args.report != STANDARD_OUTPUT and not (args.quiet and report.ok):
        print(report)
    return Exit.DONE if report.ok else Exit.CHECK_FAILED


def _read_draws(path: str, p: int) -> "np.ndarray":
    """A stack of draws. Any other shape is passed on, for the check to report."""
    import numpy as np

    from sparseshift.counts.archive import reading
    from sparseshift.io.matrices import matrix_format, read_numbers

    if matrix_format(path) == "npy":  # it keeps its axes, and its dtype, which sets the tolerance
        with reading(path, "a NumPy array"):
            numbers = np.load(path, allow_pickle=False)
    else:
        numbers, _ = read_numbers(path)
    if numbers.ndim == 2 and (numbers.shape[1] == p * p or (numbers.shape[1] == p and len(numbers) % p == 0)):
        return numbers.reshape(-1, p, p)
    return numbers
