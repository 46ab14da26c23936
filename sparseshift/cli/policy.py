"""``sparseshift policy``: from logs to a better policy, as a table that ``values --policy`` reads."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sparseshift.cli.arguments import (
    InputFile,
    add_command,
    add_output_flags,
    add_run_flags,
    positive_number,
    say,
    table_file,
)
from sparseshift.cli.engines import add_engine_flags, engine
from sparseshift.cli.model_flags import add_model_flags, discount, read_model

if TYPE_CHECKING:
    from sparseshift.chains.control import PolicyEstimate

EXAMPLES = """\
examples:
  sparseshift policy log.csv --gamma 0.95 -o policy.csv
  sparseshift policy log.csv --gamma 0.95 --allowed offers.csv --start new -o policy.csv --report run.json
  sparseshift policy visits.csv --episode id --time date --gamma 1 --horizon 12 --schedule schedule.csv
"""


def add_parser(subparsers: Any) -> argparse.ArgumentParser:
    summary = "choose each state's action from logged transitions"
    parser = add_command(subparsers, "policy", "LOG... --gamma G [-o OUT.csv]", summary, EXAMPLES)
    model = add_model_flags(parser, policy=False)
    model.add_argument("--gamma", required=True, type=discount, metavar="G", help="the discount, from 0 to 1")
    model.add_argument("--horizon", type=positive_number, metavar="T", help="the steps to go (default: no limit)")
    meaning = "a state,action table of what each state offers; a state that it leaves out offers all"
    model.add_argument("--allowed", type=InputFile, metavar="FILE", help=meaning)
    meaning = "give the policy's value from this state; repeatable (default: the log's starts, if it has episodes)"
    model.add_argument("--start", action="append", metavar="STATE", help=meaning)
    files = add_output_flags(parser, "the table state,action,probability,value,advantage,visits,samples", labelled=True)
    meaning = "with --horizon, write a step,state,action table"
    files.add_argument("--schedule", type=table_file, metavar="FILE", help=meaning)
    method = parser.add_argument_group("method")
    meaning = "none takes the observed frequencies as exact (default: adaptive)"
    method.add_argument("--shift", choices=["adaptive", "none"], default="adaptive", help=meaning)
    method.add_argument("--solver", default="auto", help="auto (default), lu, krylov or multigrid")
    method.add_argument("--rtol", type=float, default=1e-8, help="tolerance of the Bellman residual (default: 1e-8)")
    add_run_flags(parser)
    add_engine_flags(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    from sparseshift.chains.control import improve_policy
    from sparseshift.io.action_tables import read_allowed
    from sparseshift.io.outputs import write_report, write_table
    from sparseshift.io.state_tables import find_states
    from sparseshift.shifts.options import Options

    if args.schedule and not args.horizon:
        raise ValueError("--schedule lists the actions for each step of a horizon; give one with --horizon")
    options = {"shift": args.shift, "solver": args.solver, "rtol": args.rtol, "rng": args.seed}
    Options.from_keywords(options)  # now, and not after a long log has been read
    with engine(args) as executor:
        model = read_model(args, executor, actions=True)
        counts = model.counts
        start = dict.fromkeys(find_states(args.start, counts, "--start"), 1) if args.start else None
        options |= {"absorbing": model.absorbing, "horizon": args.horizon, "executor": executor}
        options["positions"] = model.positions
        if args.allowed and counts.actions is not None:
            options["allowed"] = read_allowed(args.allowed, counts.states, counts.actions)
        best = improve_policy(counts, model.rewards, gamma=args.gamma, **options)
        figures = {}
        if (start or (counts.starts is not None and counts.starts.any())) and (args.report or not args.quiet):
            figures = {"value": best.value_of(start), "gain": best.gain(start)}
    if best.schedule is not None and args.schedule:
        write_table(args.schedule, _schedule_table(best.states, best.schedule, ~counts.terminal))
    if args.report:
        settings = {"gamma": args.gamma, "horizon": args.horizon, "seed": args.seed, "estimate": best.report.to_dict()}
        found = {name: figure._asdict() for name, figure in figures.items()}
        write_report(args.report, "policy", model.log.report() | settings | found)
    write_table(args.output, _policy_table(best, ~counts.terminal))  # last, as `head` may end the program
    if not args.quiet:
        say(str(replace(best.report, notes=[])))  # the notes have been printed as warnings
        for title, (value, _, low, high) in zip(["value", "gain over the logger"], figures.values(), strict=False):
            say(f"{title}: {value:.6g} (95% interval {low:.6g} to {high:.6g})")


def _policy_table(best: "PolicyEstimate", acting: Any) -> dict[str, Any]:
    """A row for each action that a state may take: one, unless the state has no sample."""
    state, action = ((best.policy > 0) & acting[:, None]).nonzero()
    table = {"state": best.states[state], "action": best.actions[action], "probability": best.policy[state, action]}
    table |= {"value": best.values[state], "advantage": best.advantages[state]}
    for name, counts in (("visits", best.visits[state]), ("samples", best.samples[state, action])):
        table[name] = counts if (counts % 1).any() or counts.max() >= 2**53 else counts.astype("int64")
    return table


def _schedule_table(states: Any, schedule: Any, acting: Any) -> dict[str, Any]:
    step, state = acting[None].repeat(len(schedule), axis=0).nonzero()
    return {"step": step, "state": states[state], "action": schedule[step, state]}
