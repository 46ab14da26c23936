"""``sparseshift count``: logs into saved counts, and saved counts into one."""

import argparse
from typing import Any

from sparseshift.cli.arguments import OutputFile, add_command, add_run_flags, shard
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.log_flags import add_log_flags, log_format, read_logs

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
    from sparseshift.io.outputs import output, write_report
    from sparseshift.io.sources import shard_note

    with engine(args) as executor:
        note = args.shard and shard_note(args.logs, log_format(args), args.shard)
        log = read_logs(args, executor)
    with output(args.output) as scratch:
        log.counts.save(scratch, note=note)
    if args.report:
        write_report(args.report, "count", log.report() | {"shard": args.shard and str(args.shard)})
