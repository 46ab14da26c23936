"""``sparseshift count``: logs into saved counts, and saved counts into one."""

import argparse
from typing import Any

from sparseshift.cli.arguments import OutputFile, add_command, add_run_flags, say, shard
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.log_flags import add_log_flags

EXAMPLES = """\
examples:
  sparseshift count logs/*.parquet -o counts.npz
  sparseshift count counts.npz today.csv -o newer.npz
  sparseshift count logs/*.parquet --shard $SLURM_ARRAY_TASK_ID/8 -o part-$SLURM_ARRAY_TASK_ID.npz
  sparseshift count part-*.npz -o counts.npz
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    summary = "turn logs into saved counts, or merge saved counts"
    parser = add_command(subparsers, "count", "LOG... -o OUT.npz", summary, EXAMPLES)
    add_log_flags(parser)
    parser.add_argument("-o", "--output", required=True, type=OutputFile, metavar="OUT.npz", help="the saved counts")
    parser.add_argument("--shard", type=shard, metavar="I/N", help="count only part I of N, from 0 to N - 1")
    parser.add_argument("--report", type=OutputFile, metavar="FILE", help="write what was read, as JSON")
    add_run_flags(parser, seed=False)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift.cli import sources
    from sparseshift.cli.outputs import output, write_report

    with engine(args) as executor:
        form = sources.log_format(args)
        note = args.shard and sources.shard_note(args.logs, form, args.shard)
        counts, readings = sources.count_inputs(args.logs, form, executor, args.shard or sources.WHOLE)
    if not args.shard:  # one shard of many may well be empty
        sources.require_transitions(counts, readings)
    with output(args.output) as scratch:
        counts.save(scratch, note=note)
    if args.report:
        write_report(
            args.report, "count", sources.report_on(counts, readings) | {"shard": args.shard and str(args.shard)}
        )
    if not args.quiet:
        say(sources.describe(counts, readings))
