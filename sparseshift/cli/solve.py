"""``sparseshift solve``: a noisy matrix and right-hand sides, from files."""

import argparse
from typing import Any

from sparseshift.cli.arguments import (
    STANDARD_OUTPUT,
    InputFile,
    OutputFile,
    add_run_flags,
    add_shift_flags,
    finite_number,
    plot_file,
    positive_number,
    say,
    shift_options,
)
from sparseshift.cli.engines import add_engine_flags, engine

EXAMPLES = """\
examples:
  sparseshift solve A.mtx b.csv --std 0.05 -o x.csv
  sparseshift solve A.npz B.npy --std std.npz -o X.npy --report run.json
  sparseshift solve covariance.csv mean.csv --dof 250 --norm energy
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "solve",
        help="solve A x = b, where A was measured with noise",
        description="Solve A x = b with a shift for the noise in A. Files are Matrix Market, .npz, .npy or tables.",
        epilog=EXAMPLES,
    )
    parser.add_argument("matrix", type=InputFile, metavar="MATRIX", help="the observed square matrix")
    parser.add_argument("rhs", type=InputFile, metavar="RHS", help="the right-hand sides, one a column")
    noise = parser.add_argument_group("noise (give one)").add_mutually_exclusive_group(required=True)
    noise.add_argument(
        "--std",
        type=_number_or_file,
        metavar="NUMBER|FILE",
        help="independent noise on the stored entries: one standard deviation, or a matrix of them",
    )
    noise.add_argument("--relative-std", type=finite_number, metavar="SHARE", help="the same, as a share of each entry")
    noise.add_argument("--dof", type=positive_number, metavar="N", help="a sample covariance with N degrees of freedom")
    files = parser.add_argument_group("output")
    files.add_argument(
        "-o",
        "--output",
        type=OutputFile,
        default=STANDARD_OUTPUT,
        metavar="OUT.csv",
        help="CSV, or by its ending .tsv, .gz, .npy, .mtx or .parquet (default: standard output)",
    )
    files.add_argument("--plugin", type=OutputFile, metavar="FILE", help="write the unshifted solution too")
    files.add_argument("--report", type=OutputFile, metavar="FILE.json", help="write what was done, as JSON")
    files.add_argument("--plot", type=plot_file, metavar="FILE.png", help="draw both solutions")
    add_shift_flags(parser)
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift import solve
    from sparseshift.cli.matrices import read_matrix, read_numbers
    from sparseshift.cli.outputs import write_numbers, write_report

    with engine(args) as executor:
        matrix, (b, names) = read_matrix(args.matrix), read_numbers(args.rhs)
        size = matrix.shape[0]
        if matrix.shape != (size, size):
            raise ValueError(f"{args.matrix} has shape {matrix.shape}, but must be square")
        if b.shape == (1, size):  # one vector, written along a line
            b, names = b.T, None
        if len(b) != size:
            raise ValueError(f"{args.rhs} has {len(b):,} rows of numbers, but {args.matrix} has {size:,}")
        single = b.shape[1] == 1
        solution = solve(_system(args, matrix), b[:, 0] if single else b, executor=executor, **shift_options(args))
    write_numbers(args.output, solution.x, names)
    if args.plugin:
        write_numbers(args.plugin, solution.plugin, names)
    if args.report:
        settings = {"size": size, "right_hand_sides": b.shape[1], "seed": args.seed}
        write_report(args.report, "solve", settings | {"solution": solution.report.to_dict()})
    if args.plot:
        from sparseshift.cli.plots import plot_solution

        plot_solution(args.plot, solution.x.reshape(b.shape), solution.plugin.reshape(b.shape))
    if not args.quiet:
        say(str(solution.report))


def _number_or_file(text: str) -> float | InputFile:
    try:
        return float(text)
    except ValueError:
        return InputFile(text)


def _system(args: argparse.Namespace, matrix: Any) -> Any:
    from sparseshift import EntrySystem, WishartSystem
    from sparseshift.cli.matrices import read_matrix

    if args.dof is not None:
        return WishartSystem(matrix, args.dof)
    if args.relative_std is not None:
        return EntrySystem(matrix, args.relative_std * abs(matrix))
    return EntrySystem(matrix, read_matrix(args.std) if isinstance(args.std, InputFile) else args.std)
