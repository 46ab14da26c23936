"""``sparseshift values``: from logs to a table of values."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import (
    add_command,
    add_output_flags,
    add_run_flags,
    add_shift_flags,
    positive_number,
    say,
    shift_options,
    table_file,
)
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.model_flags import add_impossible_flag, add_model_flags, discount, read_impossible, read_model
from sparseshift.cli.split import add_split_flag, run_split

if TYPE_CHECKING:
    from sparseshift import ValueEstimate

EXAMPLES = """\
examples:
  sparseshift values log.csv --gamma 0.95 -o values.csv
  sparseshift values trips.csv --state origin --next-state destination --rewards fees.csv --gamma 0.9
  sparseshift values ratings.csv --episode id --time date --state rating --rewards loss.csv --gamma 0.9
  sparseshift values counts.npz --policy target.csv --gamma 0.99 -o values.parquet --report run.json
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    summary = "estimate the value of each state from logged transitions"
    parser = add_command(subparsers, "values", "LOG... --gamma G [-o OUT.csv]", summary, EXAMPLES)
    model = add_model_flags(parser)
    model.add_argument("--gamma", required=True, type=discount, metavar="G", help="the discount, from 0 to 1")
    model.add_argument("--horizon", type=positive_number, metavar="T", help="count only so many steps")
    add_impossible_flag(model)
    what = "the table state,value,plugin,stderr,visits, also as .tsv, .gz or .parquet"
    files = add_output_flags(parser, what, labelled=True, plot="the values and their intervals")
    files.add_argument("--action-values", type=table_file, metavar="FILE", help="write a state,action,value table")
    add_shift_flags(parser)
    add_run_flags(parser)
    add_engine_flags(parser)
    add_split_flag(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift import estimate_values
    from sparseshift.io.outputs import write_report, write_table

    if args.split:
        run_split(args)
        return
    options = shift_options(args)
    with engine(args) as executor:
        model = read_model(args, executor, actions=bool(args.action_values))
        options |= {"absorbing": model.absorbing, "policy": model.policy, "executor": executor}
        options["positions"] = model.positions
        options |= {"horizon": args.horizon, "impossible": read_impossible(args, model.counts)}
        estimate = estimate_values(model.counts, model.rewards, gamma=args.gamma, **options)
        table = _value_table(estimate)
    if args.action_values:
        write_table(args.action_values, _action_table(estimate))
    if args.plot:
        from sparseshift.cli.plots import plot_values

        plot_values(args.plot, estimate)
    if args.report:
        settings = {"gamma": args.gamma, "seed": args.seed, "estimate": estimate.report.to_dict()}
        settings |= {"horizon": args.horizon} if args.horizon else {}
        write_report(args.report, "values", model.log.report() | settings)
    write_table(args.output, table)  # last, as a reader such as `head` may end the program
    if not args.quiet:
        say(_summary(estimate))


def _summary(estimate: "ValueEstimate") -> str:
    report = estimate.report
    if "unsampled_states" in report.details:  # the last note has been printed as a warning
        report = replace(report, notes=report.notes[:-1])
    return f"{report}\nvalues from {estimate.values.min():.6g} to {estimate.values.max():.6g}"


def _value_table(estimate: "ValueEstimate") -> dict[str, Any]:
    table = {"state": estimate.states, "value": estimate.values, "plugin": estimate.plugin, "stderr": estimate.stderr}
    return table | {"visits": as_whole(estimate.visits)}


def as_whole(visits: Any) -> Any:
    """Counts as integers, where they are such."""
    return visits.astype("int64") if (visits % 1 == 0).all() and visits.max() < 2**53 else visits


def _action_table(estimate: Any) -> dict[str, Any]:
    states, actions = estimate.states, estimate.actions
    pairs = {"state": states.repeat(len(actions)), "action": actions[None].repeat(len(states), axis=0).ravel()}
    return pairs | {"value": estimate.action_values.ravel()}
