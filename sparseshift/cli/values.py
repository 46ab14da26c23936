"""``sparseshift values``: from logs to a table of values."""

import argparse
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import (
    STANDARD_OUTPUT,
    InputFile,
    OutputFile,
    add_run_flags,
    add_shift_flags,
    finite_number,
    plot_file,
    say,
    shift_options,
)
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.log_flags import add_log_flags

if TYPE_CHECKING:
    from sparseshift.counts import TransitionCounts

EXAMPLES = """\
examples:
  sparseshift values log.csv --gamma 0.95 -o values.csv
  sparseshift values trips.csv --state origin --next-state destination --rewards fees.csv --gamma 0.9
  sparseshift values ratings.csv --episode id --time date --state rating --rewards loss.csv --gamma 0.9
  sparseshift values counts.npz --policy target.csv --gamma 0.99 -o values.parquet --report run.json
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "values",
        help="estimate the value of each state from logged transitions",
        description="Estimate each state's discounted value. Writes the columns state, value, plugin, stderr, visits.",
        epilog=EXAMPLES,
    )
    add_log_flags(parser)
    model = parser.add_argument_group("model")
    model.add_argument("--gamma", required=True, type=_discount, metavar="G", help="the discount, from 0 to 1")
    model.add_argument(
        "--rewards", type=InputFile, metavar="FILE", help="a state,reward table, in place of logged rewards"
    )
    model.add_argument("--default-reward", type=finite_number, metavar="R", help="for states that --rewards leaves out")
    model.add_argument("--policy", type=InputFile, metavar="FILE", help="a state,action,probability table to evaluate")
    model.add_argument(
        "--absorbing", action="append", metavar="STATE", help="a state known never to be left; repeatable"
    )
    files = parser.add_argument_group("output")
    files.add_argument(
        "-o",
        "--output",
        type=OutputFile,
        default=STANDARD_OUTPUT,
        metavar="OUT.csv",
        help="CSV, or by its ending .tsv, .gz or .parquet (default: standard output)",
    )
    files.add_argument("--action-values", type=OutputFile, metavar="FILE", help="write a state,action,value table")
    files.add_argument("--report", type=OutputFile, metavar="FILE.json", help="write what was read and done, as JSON")
    files.add_argument("--plot", type=plot_file, metavar="FILE.png", help="draw the values and their intervals")
    add_shift_flags(parser)
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift import estimate_values
    from sparseshift.cli import sources
    from sparseshift.cli.outputs import write_report
    from sparseshift.cli.state_tables import read_policy, read_rewards

    if args.default_reward is not None and not args.rewards:
        raise ValueError("--default-reward fills in a table of rewards; give one with --rewards")
    with engine(args) as executor:
        form = sources.log_format(
            args, with_actions=bool(args.policy or args.action_values), with_rewards=not args.rewards
        )
        counts, readings = sources.count_inputs(args.logs, form, executor)
        sources.require_transitions(counts, readings)
        if not args.quiet:
            say(sources.describe(counts, readings))
        if not args.rewards and counts.rewards is None:
            raise ValueError("there are no rewards: name their column with --reward, or give a table with --rewards")
        if counts.actions is None and (args.policy or args.action_values):
            raise ValueError("--policy and --action-values need the log's actions; name their column with --action")
        rewards = read_rewards(args.rewards, counts, args.default_reward) if args.rewards else None
        policy, counts = read_policy(args.policy, counts) if args.policy else (None, counts)
        absorbing = _absorbing(args.absorbing, counts) if args.absorbing else None
        options = shift_options(args) | {"executor": executor}
        estimate = estimate_values(counts, rewards, gamma=args.gamma, absorbing=absorbing, policy=policy, **options)
        _write(args, counts, estimate)
    if args.report:
        settings = {"gamma": args.gamma, "seed": args.seed, "estimate": estimate.report.to_dict()}
        write_report(args.report, "values", sources.report_on(counts, readings) | settings)
    if not args.quiet:
        say(f"{estimate.report}\nvalues from {estimate.values.min():.6g} to {estimate.values.max():.6g}")


def _discount(text: str) -> float:
    if not 0 <= finite_number(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def _absorbing(names: list[str], counts: "TransitionCounts") -> list[Any]:
    from sparseshift.cli.spelling import find_labels, parse_labels, tidy
    from sparseshift.errors import name_some

    positions = find_labels(parse_labels(list(map(tidy, names))), counts.states)
    if unknown := [name for name, position in zip(names, positions, strict=True) if position < 0]:
        raise ValueError(f"--absorbing {name_some(unknown)}: no such state among {name_some(counts.states)}")
    return counts.states[positions].tolist()


def _write(args: argparse.Namespace, counts: "TransitionCounts", estimate: Any) -> None:
    from sparseshift.cli.outputs import write_table
    from sparseshift.cli.spelling import as_text

    def column(labels: Any) -> Any:
        return as_text(labels) if labels.dtype == object else labels

    states, visits = column(counts.states), estimate.visits
    whole = (visits % 1 == 0).all() and visits.max() < 2**53
    table = {"state": states, "value": estimate.values, "plugin": estimate.plugin, "stderr": estimate.stderr}
    write_table(args.output, table | {"visits": visits.astype("int64") if whole else visits})
    if args.action_values:
        actions = column(counts.actions)
        pairs = {"state": states.repeat(len(actions)), "action": actions[None].repeat(len(states), axis=0).ravel()}
        write_table(args.action_values, pairs | {"value": estimate.action_values.ravel()})
    if args.plot:
        from sparseshift.cli.plots import plot_values

        plot_values(args.plot, states, estimate.values, estimate.plugin, estimate.stderr)
