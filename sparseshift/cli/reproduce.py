"""``sparseshift reproduce``: the paper's tables and figures, recomputed."""

import argparse
import csv
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import (
    Exit,
    InputFile,
    OutputFile,
    add_command,
    add_run_flags,
    check_files,
    finite_number,
    say,
    shard,
)
from sparseshift.cli.engines import add_engine_flags, engine, local_processes
from sparseshift.runtime.files import replacing

if TYPE_CHECKING:
    from sparseshift.studies.ledger import Ledger
    from sparseshift.studies.paper import Entry

MOST_EFFORT = 1000
TABLES = "tables.csv"
PICTURES = ("figure-1", "figure-2", "figure-4", "table-1", "table-2", "error-vs-samples")
TITLES = {1: "the paper's rewards", 2: "random rewards"}

EXAMPLES = """\
examples:
  sparseshift reproduce
  sparseshift reproduce --only ring 2d
  sparseshift reproduce --effort 25 --checkpoint run.json
  sparseshift reproduce --effort 25 --shard 0/8 --checkpoint shard-0.json
  sparseshift reproduce --merge shard-*.json

The exit code is 4 if a figure disagrees with the paper, or the matrix shift loses a cell.
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    summary = "recompute the tables and figures of Etter and Ying, beside the published ones"
    parser = add_command(subparsers, "reproduce", "[-o FOLDER]", summary, EXAMPLES)
    parser.add_argument(
        "-o", "--output", default="reproduction", metavar="FOLDER", help="for CSV and pictures (default: %(default)s)"
    )
    parser.add_argument(
        "--effort", type=_effort, default=1.0, metavar="X", help="X times the trials; 4 halves the intervals"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="PART",
        help="some chains of the tables, such as ring 2d, or curves for the chart of error against samples",
    )
    parser.add_argument("--no-plots", action="store_true", help="draw no pictures")
    batch = parser.add_argument_group("batch jobs")
    batch.add_argument("--checkpoint", type=OutputFile, metavar="FILE", help="keep finished trials here, and resume")
    batch.add_argument("--shard", type=shard, metavar="I/N", help="run part I of N, from 0, into the checkpoint")
    batch.add_argument("--merge", type=InputFile, nargs="+", metavar="FILE", help="report on finished checkpoints")
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> Exit | None:
    if args.merge and (args.shard or args.checkpoint or args.only or args.effort != 1 or args.seed):
        raise ValueError("--merge runs nothing and reads its settings from the files; give it only -o or --no-plots")
    if args.shard and not args.checkpoint:
        raise ValueError("--shard needs --checkpoint FILE, a file of its own for --merge to read")
    with engine(args) as executor:
        from sparseshift.studies.ledger import WHOLE, merge
        from sparseshift.studies.paper import run_paper

        if not args.shard:
            _prepare_folder(args)
        if args.merge:
            ledger = merge(args.merge)
        else:
            # Trials this small spend their time in Python, where threads would only take turns.
            with local_processes(unless=executor) as executor:
                settings = {"effort": args.effort, "seed": args.seed, "checkpoint": args.checkpoint}
                ledger = run_paper(args.only, executor=executor, shard=args.shard or WHOLE, **settings)
    return None if args.shard else _report(ledger, args)


def _effort(text: str) -> float:
    effort = finite_number(text)
    if not 0 < effort <= MOST_EFFORT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and at most {MOST_EFFORT}")
    return effort


def _prepare_folder(args: argparse.Namespace) -> None:
    folder = Path(args.output)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"the output {folder} is a file; name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    outputs = [OutputFile(folder / name) for name in (TABLES, *(f"{picture}.png" for picture in PICTURES))]
    check_files(argparse.Namespace(**vars(args), outputs=outputs))


def _report(ledger: "Ledger", args: argparse.Namespace) -> Exit | None:
    from sparseshift.studies.paper import table_entries
    from sparseshift.studies.study import NAME

    if NAME in ledger.rows:
        raise ValueError(f"{args.merge[0]} holds an error study; read it with sparseshift.studies.Study.load")
    entries, folder = table_entries(ledger), Path(args.output)
    verdict = _compare(entries, folder) if entries else None
    if not args.no_plots:
        _draw(ledger, entries, folder)
    return verdict


def _compare(entries: "Sequence[Entry]", folder: Path) -> Exit | None:
    rows = [asdict(entry) | {"sigmas": entry.sigmas} for entry in entries]
    with replacing(folder / TABLES) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)

    cells = [list(cell) for _, cell in groupby(entries, lambda entry: (entry.table, entry.chain, entry.visits))]
    agreeing = sum(all(entry.agrees for entry in cell) for cell in cells)
    won = sum(matrix.error < scalar.error for _, scalar, matrix in cells)
    print(*_tables(cells), sep="\n")
    print(f"{agreeing} of {len(cells)} cells agree with the paper, misprints (*) aside.")
    print(f"The matrix shift beats the scalar one in {won} of {len(cells)}.")
    return None if agreeing == won == len(cells) else Exit.CHECK_FAILED


def _tables(cells: "Sequence[Sequence[Entry]]") -> Iterator[str]:
    def line(chain: str, visits: object, *figures: str) -> str:
        return (f"{chain:<13}{visits:>3}" + "".join(f"{figure:>16}" for figure in figures)).rstrip()

    def figure(error: Any, two_sigma: Any, mark: str = " ") -> str:
        return f"{f'{error:#.3g}'.rstrip('.')} ± {two_sigma:<5.{2 if two_sigma < 10 else 1}f}{mark}"

    for table, its_cells in groupby(cells, lambda cell: cell[0].table):
        yield f"Table {table}, {TITLES[table]}: squared residual error in percent, ± 2σ"
        yield line(
            "chain",
            "N",
            *(f"{name} " for name in ("plug-in", "published", "scalar shift", "published", "matrix shift")),
        )
        notes: dict[str, None] = {}
        for cell in its_cells:
            figures = []
            for entry in cell:
                figures.append(figure(entry.error, entry.two_sigma, " " if entry.agrees else "!"))
                if entry.published is not None:
                    figures.append(figure(entry.published, entry.published_two_sigma, "*" if entry.misprint else " "))
                if entry.misprint:
                    notes[f"* {entry.chain}: {entry.misprint}"] = None
            yield line(cell[0].chain, cell[0].visits, *figures)
        yield from (*notes, "")


def _draw(ledger: "Ledger", entries: "Sequence[Entry]", folder: Path) -> None:
    from sparseshift.studies import figures
    from sparseshift.studies.paper import CURVES, studies_of

    if find_spec("matplotlib") is None:
        say("warning: no pictures were drawn; they need pip install 'sparseshift[plot]'")
        return
    drawn = {}
    if entries:
        drawn = {"figure-1": figures.figure_1(), "figure-2": figures.figure_2(), "figure-4": figures.figure_4()}
        for table in TITLES:
            its_entries = [entry for entry in entries if entry.table == table]
            drawn[f"table-{table}"] = figures.table_figure(studies_of(ledger, str(table)), its_entries)
    if curves := studies_of(ledger, CURVES):
        drawn["error-vs-samples"] = figures.value_error_figure(curves)
    for name, figure in drawn.items():
        with replacing(folder / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=100)
