"""``sparseshift absorption``, ``hitting-times``, ``stationary``, ``occupancy`` and ``removal-effects``."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sparseshift.cli.arguments import add_command, add_output_flags, add_run_flags, add_shift_flags, say, shift_options
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.model_flags import (
    Model,
    add_impossible_flag,
    add_model_flags,
    discount,
    read_impossible,
    read_model,
)

if TYPE_CHECKING:
    from sparseshift.chains.questions.answer import Answer


class Command(NamedTuple):
    function: str
    summary: str
    figure: str  # what a value is, for the chart
    example: str
    target: str = ""  # the help for --target and --start, where the command has them
    start: str = ""


_LOG = "events.csv --episode user --time time --state page --ends-in bought --ends-in left"
_BEGINS = "a state in which episodes begin; repeatable (default: as in the log)"
COMMANDS = {
    "absorption": Command(
        "estimate_absorption", "estimate the chance of each ending, or of reaching each target first", "chance",
        f"{_LOG} -o chances.csv", "a state to reach; repeatable (default: each final state)",
    ),
    "hitting-times": Command(
        "estimate_hitting_times", "estimate the expected steps to a target or an ending", "expected steps",
        f"{_LOG} --plot steps.png", "a state to reach; repeatable, for any of several (default: any ending)",
    ),
    "stationary": Command(
        "estimate_stationary", "estimate each state's share of the long run, and the average reward", "long-run share",
        "moves.csv --rewards costs.csv --report run.json",
        start="where the chain begins, and begins again after an ending; repeatable",
    ),
    "occupancy": Command(
        "estimate_occupancy", "estimate the expected visits to each state from a start", "expected visits",
        f"{_LOG} --start home", start=_BEGINS,
    ),
    "removal-effects": Command(
        "removal_effects", "estimate the share of conversions that is lost without each state", "share lost",
        "paths.csv --path path --outcome bought=conversions --outcome left=nulls --target bought",
        "the state that counts as a conversion; repeatable", _BEGINS,
    ),
}  # fmt: skip


def add_parser(subparsers: Any) -> list[argparse.ArgumentParser]:
    return [_add_question(subparsers, name, command) for name, command in COMMANDS.items()]


def _add_question(subparsers: Any, name: str, command: Command) -> argparse.ArgumentParser:
    converts = name == "removal-effects"
    usage = f"LOG...{' --target STATE' * converts} [-o OUT.csv]"
    parser = add_command(subparsers, name, usage, command.summary, f"example:\n  sparseshift {name} {command.example}")
    parser.set_defaults(question=name, target=None, start=None)
    model = add_model_flags(parser, rewards=name == "stationary")
    add_impossible_flag(model)
    if command.target:
        model.add_argument("--target", action="append", required=converts, metavar="STATE", help=command.target)
    if command.start:
        model.add_argument("--start", action="append", metavar="STATE", help=command.start)
    if name == "occupancy":
        model.add_argument("--gamma", type=discount, default=1.0, metavar="G", help="the discount (default: 1)")
    columns = f"state,{'target,' * (name == 'absorption')}value,plugin,stderr,low,high,visits{',credit' * converts}"
    add_output_flags(parser, f"the table {columns}", labelled=True, plot="the values and their intervals")
    add_shift_flags(parser, chains_only=True)
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift.chains import questions
    from sparseshift.cli.values import as_whole
    from sparseshift.io.outputs import write_report, write_table

    command, options = COMMANDS[args.question], shift_options(args)
    with engine(args) as executor:
        model = read_model(args, executor, rewards="optional" if args.question == "stationary" else "unused")
        options |= {"absorbing": model.absorbing, "policy": model.policy, "executor": executor}
        options["positions"] = model.positions
        asked = _asked(args, model)
        answer = getattr(questions, command.function)(
            model.counts, impossible=read_impossible(args, model.counts), **asked, **options
        )
        table, headlines = answer.columns(), _headlines(answer, model)
    if args.plot:
        from sparseshift.cli.plots import plot_answer

        plot_answer(args.plot, answer, command.figure)
    if args.report:
        figures = {name: _finite(found._asdict()) for name, found in headlines.items()}
        found = {"seed": args.seed, "figures": figures, "estimate": answer.report.to_dict()}
        write_report(args.report, args.question, model.log.report() | asked | found)
    write_table(args.output, table | {"visits": as_whole(table["visits"])})  # last, as `head` may end the program
    if not args.quiet:
        notes = [note for note in answer.report.notes if "continue like the average sample" not in note]  # a warning
        lines = [f"{name}: {x.value:.6g} (95% interval {x.low:.6g} to {x.high:.6g})" for name, x in headlines.items()]
        say("\n".join([str(replace(answer.report, notes=notes)), *lines]))


def _asked(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    from sparseshift.io.state_tables import find_states

    asked: dict[str, Any] = {"gamma": args.gamma} if "gamma" in args else {}
    if args.target:
        key = "target" if args.question == "removal-effects" else "targets"
        asked[key] = find_states(args.target, model.counts, "--target")
    if args.start:
        first = find_states(args.start, model.counts, "--start")
        asked["start"] = {state: first.count(state) for state in first}
    return asked


def _headlines(answer: "Answer", model: Model) -> dict[str, Any]:
    """The figures for the log as a whole, each a `StartValue`."""
    from sparseshift.chains import StartValue
    from sparseshift.chains.questions import Absorption, HittingTimes, Stationary

    began = model.counts.starts is not None and model.counts.starts.any()
    if isinstance(answer, Absorption) and began:
        each = zip(answer.targets, zip(*answer.value_of(), strict=True), strict=True)
        return {f"chance of {name} from the log's starts": StartValue(*parts) for name, parts in each}
    if isinstance(answer, HittingTimes) and began:
        return {"steps from the log's starts": answer.value_of()}
    if isinstance(answer, Stationary) and (model.rewards is not None or model.counts.rewards is not None):
        return {"average reward": answer.mean(model.rewards)}
    return {}


def _finite(figure: dict[str, float]) -> dict[str, float | None]:
    """JSON has no infinity."""
    return {name: float(x) if abs(x) < float("inf") else None for name, x in figure.items()}
