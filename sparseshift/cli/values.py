"""``sparseshift values``: from logs to a table of values."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import (
    InputFile,
    add_command,
    add_output_flags,
    add_run_flags,
    add_shift_flags,
    finite_number,
    in_flags,
    say,
    shift_options,
    table_file,
)
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.log_flags import add_log_flags

if TYPE_CHECKING:
    from sparseshift import TransitionCounts, ValueEstimate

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
    what = "the table state,value,plugin,stderr,visits, also as .tsv, .gz or .parquet"
    files = add_output_flags(parser, what, labelled=True, plot="the values and their intervals")
    files.add_argument("--action-values", type=table_file, metavar="FILE", help="write a state,action,value table")
    add_shift_flags(parser)
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift import estimate_values
    from sparseshift.cli import sources
    from sparseshift.cli.outputs import write_report, write_table
    from sparseshift.cli.state_tables import read_policy, read_rewards

    if args.default_reward is not None and not args.rewards:
        raise ValueError("--default-reward fills in a table of rewards; give one with --rewards")
    options = shift_options(args)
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
        estimate = estimate_values(
            counts, rewards, gamma=args.gamma, absorbing=absorbing, policy=policy, executor=executor, **options
        )
        table = _value_table(estimate)
    if args.action_values:
        write_table(args.action_values, _action_table(estimate))
    if args.plot:
        from sparseshift.cli.plots import plot_values

        plot_values(args.plot, estimate.states, estimate.values, estimate.plugin, estimate.stderr)
    if args.report:
        settings = {"gamma": args.gamma, "seed": args.seed, "estimate": estimate.report.to_dict()}
        write_report(args.report, "values", sources.report_on(counts, readings) | settings)
    write_table(args.output, table)  # last, as a reader such as `head` may end the program
    if not args.quiet:
        say(_summary(estimate))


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


def _summary(estimate: "ValueEstimate") -> str:
    report = estimate.report
    if "unsampled_states" in report.details:  # the last note has been printed as a warning
        report = replace(report, notes=report.notes[:-1])
    return f"{in_flags(str(report))}\nvalues from {estimate.values.min():.6g} to {estimate.values.max():.6g}"


def _value_table(estimate: "ValueEstimate") -> dict[str, Any]:
    visits = estimate.visits
    whole = (visits % 1 == 0).all() and visits.max() < 2**53
    table = {"state": estimate.states, "value": estimate.values, "plugin": estimate.plugin, "stderr": estimate.stderr}
    return table | {"visits": visits.astype("int64") if whole else visits}


def _action_table(estimate: Any) -> dict[str, Any]:
    states, actions = estimate.states, estimate.actions
    pairs = {"state": states.repeat(len(actions)), "action": actions[None].repeat(len(states), axis=0).ravel()}
    return pairs | {"value": estimate.action_values.ravel()}
