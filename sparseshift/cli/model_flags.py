"""From flags to the arguments of a question about a chain: counts, rewards, a policy and absorbing states."""

import argparse
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from sparseshift.cli.arguments import InputFile, finite_number
from sparseshift.cli.log_flags import add_log_flags, read_logs

if TYPE_CHECKING:
    import numpy as np

    from sparseshift.counts import TransitionCounts
    from sparseshift.io.sources import Log


@dataclass(frozen=True)
class Model:
    """What the flags say. Arrays are in the order of the states and actions of `counts`; None where not given."""

    log: "Log"
    counts: "TransitionCounts"
    rewards: "np.ndarray | None"
    policy: "np.ndarray | None"
    absorbing: list[Any] | None
    positions: "np.ndarray | bool | None"


def add_model_flags(parser: argparse.ArgumentParser, *, rewards: bool = True, policy: bool = True) -> Any:
    """Add the logs and their flags, ``--absorbing``, and those for `rewards` and a `policy`. Returns their group."""
    add_log_flags(parser)
    parser.set_defaults(rewards=None, default_reward=None, policy=None)
    group = parser.add_argument_group("model")
    if rewards:
        meaning = "a state,reward table, in place of logged rewards"
        group.add_argument("--rewards", type=InputFile, metavar="FILE", help=meaning)
        meaning = "for states that --rewards leaves out"
        group.add_argument("--default-reward", type=finite_number, metavar="R", help=meaning)
    if policy:
        meaning = "a state,action,probability table to evaluate"
        group.add_argument("--policy", type=InputFile, metavar="FILE", help=meaning)
    meaning = "a state known never to be left; repeatable"
    group.add_argument("--absorbing", action="append", metavar="STATE", help=meaning)
    meaning = "the state columns are coordinates, so neighbours may lend their moves; --bins implies it"
    group.add_argument("--positions", action="store_true", help=meaning)
    return group


def read_model(
    args: argparse.Namespace,
    executor: Executor | None,
    *,
    actions: bool = False,
    rewards: Literal["needed", "optional", "unused"] = "needed",
) -> Model:
    """Read all that the flags of `add_model_flags` name. The log's `actions` are read if asked for, or for a policy."""
    from sparseshift.io.state_tables import find_states, read_policy, read_rewards

    if args.default_reward is not None and not args.rewards:
        raise ValueError("--default-reward fills in a table of rewards; give one with --rewards")
    actions = actions or bool(args.policy)
    log = read_logs(args, executor, actions=actions, rewards=rewards != "unused" and not args.rewards)
    if rewards == "needed" and not args.rewards and log.counts.rewards is None:
        raise ValueError("there are no rewards: name their column with --reward, or give a table with --rewards")
    if actions and log.counts.actions is None:
        raise ValueError("policies and action values need the log's actions; name their column with --action")
    given = read_rewards(args.rewards, log.counts, args.default_reward) if args.rewards else None
    policy, counts = read_policy(args.policy, log.counts) if args.policy else (None, log.counts)
    absorbing = find_states(args.absorbing, counts, "--absorbing") if args.absorbing else None
    return Model(log, counts, given, policy, absorbing, _coordinates(counts) if args.positions or args.bins else None)


def _coordinates(counts: "TransitionCounts") -> "np.ndarray | bool":
    """A file's fractions arrive as text, so each state column that reads as numbers is made numbers."""
    import numpy as np

    if counts.states.dtype != object:
        return True
    table = np.array(counts.states.tolist(), object).reshape(len(counts.states), -1)
    for column in table.T:
        with suppress(TypeError, ValueError):
            column[:] = column.astype(float)
    return table


def add_impossible_flag(group: Any) -> None:
    def moves(text: str) -> str:
        return text if text == "unseen" else InputFile(text)

    meaning = "a state,next_state table of moves that cannot happen, or 'unseen' for all that the log lacks"
    group.add_argument("--impossible", type=moves, metavar="FILE", help=meaning)


def read_impossible(args: argparse.Namespace, counts: "TransitionCounts") -> Any:
    from sparseshift.io.state_tables import read_moves

    return read_moves(args.impossible, counts) if isinstance(args.impossible, InputFile) else args.impossible


def discount(text: str) -> float:
    """The ``type=`` of ``--gamma``."""
    if not 0 <= finite_number(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)
