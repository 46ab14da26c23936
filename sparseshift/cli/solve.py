"""``sparseshift solve``: a noisy matrix and right-hand sides, from files."""

import argparse
from typing import Any

from sparseshift.cli.arguments import (
    InputFile,
    add_command,
    add_output_flags,
    add_run_flags,
    add_shift_flags,
    finite_number,
    numbers_file,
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
    usage = "MATRIX RHS (--std S | --relative-std SHARE | --dof N) [-o OUT.csv]"
    parser = add_command(subparsers, "solve", usage, "solve A x = b, where A was measured with noise", EXAMPLES)
    parser.add_argument(
        "matrix", type=InputFile, metavar="MATRIX", help="the observed matrix: .mtx, .npz, .npy or a table"
    )
    parser.add_argument("rhs", type=InputFile, metavar="RHS", help="the right-hand sides, one a column")
    parser.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, where a table leaves it open"
    )
    noise = parser.add_argument_group("noise (give one)").add_mutually_exclusive_group(required=True)
    noise.add_argument(
        "--std",
        type=_number_or_file,
        metavar="NUMBER|FILE",
        help="independent noise on the stored entries: one standard deviation, or a matrix of them",
    )
    noise.add_argument("--relative-std", type=finite_number, metavar="SHARE", help="the same, as a share of each entry")
    noise.add_argument("--dof", type=positive_number, metavar="N", help="a sample covariance with N degrees of freedom")
    files = add_output_flags(parser, "x, also as .tsv, .gz, .npy, .mtx or .parquet", plot="both solutions")
    files.add_argument("--plugin", type=numbers_file, metavar="FILE", help="write the unshifted solution too")
    add_shift_flags(parser)
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift import solve
    from sparseshift.io.matrices import read_system
    from sparseshift.io.outputs import write_numbers, write_report

    options = shift_options(args)
    with engine(args) as executor:
        matrix, b, names = read_system(args.matrix, args.rhs, args.decimal)
        single = b.shape[1] == 1
        solution = solve(_system(args, matrix), b[:, 0] if single else b, executor=executor, **options)
    if args.plugin:
        write_numbers(args.plugin, solution.plugin, names)
    if args.report:
        settings = {"size": len(b), "right_hand_sides": b.shape[1], "seed": args.seed}
        write_report(args.report, "solve", settings | {"solution": solution.report.to_dict()})
    if args.plot:
        from sparseshift.cli.plots import plot_solution

        plot_solution(args.plot, solution.x.reshape(b.shape), solution.plugin.reshape(b.shape))
    write_numbers(args.output, solution.x, names)  # last, as a reader such as `head` may end the program
    if not args.quiet:
        say(str(solution.report))


def _number_or_file(text: str) -> float | InputFile:
    try:
        return float(text)
    except ValueError:
        return InputFile(text)


def _system(args: argparse.Namespace, matrix: Any) -> Any:
    from sparseshift import EntrySystem, WishartSystem
    from sparseshift.io.matrices import read_matrix

    if args.dof is not None:
        return WishartSystem(matrix, args.dof)
    if args.relative_std is not None:
        return EntrySystem(matrix, args.relative_std * abs(matrix))
    return EntrySystem(matrix, read_matrix(args.std) if isinstance(args.std, InputFile) else args.std)
