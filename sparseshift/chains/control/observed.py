"""The process that a log shows, with what it leaves open filled in: unsampled states, and with γ = 1 its traps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparseshift.chains.arguments import proportions
from sparseshift.chains.control.constants import LUCKY_SAMPLES
from sparseshift.chains.control.endings import reaching, risky_pairs
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.control.process import NOT_OFFERED, Process
from sparseshift.errors import name_some, option


class Observed(NamedTuple):
    """The process, and masks of states.

    Attributes
    ----------
    final : (n,) ndarray of bool
        Nothing follows these states.
    unsampled : (n,) ndarray of bool
        No allowed action has a sample here, so each continues like the log's average sample.
    trapped : (n,) ndarray of bool
        With γ = 1, no actions lead from here to an ending.
    """

    process: Process
    final: np.ndarray
    unsampled: np.ndarray
    trapped: np.ndarray

    def policy(self, choice: np.ndarray) -> np.ndarray:
        """(n, a) A choice as probabilities. Where samples cannot tell, they are even among the best-paid actions."""
        table = np.zeros(self.process.shape)
        table.ravel()[self.process.first_pairs + choice] = 1
        if len(blind := np.flatnonzero(self.final | self.unsampled)):
            rewards = self.process.rewards.reshape(table.shape)[blind]
            table[blind] = proportions(rewards == rewards.max(axis=1, keepdims=True))
        return table


def observe(problem: DecisionProblem, strict: bool) -> Observed:
    """With `strict`, a trap that pays forever is an error. Otherwise it may be an accident of sampling."""
    samples, (size, actions) = problem.samples, problem.shape
    endless, nothing, rewards = problem.gamma == 1 and problem.horizon is None, np.zeros(0), pair_rewards(problem)
    process = Process(
        samples.counts, samples.inverse_totals, rewards, samples.ends > 0, problem.gamma, nothing, nothing
    )
    final = unsampled = trapped = np.zeros(size, bool)
    if not (usable := (samples.totals > 0) & problem.allowed).all() or samples.absorbing.any():
        blank, bare = process.by_state(usable) == 0, process.by_state(problem.allowed) == 0
        final = samples.terminal | bare | (samples.absorbing & endless)
        unsampled = blank & ~final
        if problem.rewards is None:
            rewards = np.where(unsampled.repeat(actions), samples.totals @ rewards / samples.totals.sum(), rewards)
        offered = usable | (blank.repeat(actions) & problem.allowed) | bare.repeat(actions)
        process = replace(process, rewards=np.where(offered, rewards, NOT_OFFERED))
        if endless and (paid := samples.absorbing & (process.by_state(offered & (rewards != 0)) > 0)).any():
            raise ValueError(
                f"with gamma = 1, absorbing states {name_some(problem.states[paid])} are trapped with a reward other "
                f"than 0, so their values are infinite; use gamma < 1 or {option('horizon')}, or record their endings"
            )
        process = _opened(_stopped(process, final), problem, unsampled, 0.0)
    if endless:
        process, final, trapped = _without_traps(process, problem, final, strict)
    return Observed(process, final, unsampled, trapped)


def pair_rewards(problem: DecisionProblem) -> np.ndarray:
    """(pairs,) The given rewards, or the mean logged ones."""
    return np.asarray(problem.samples.mean_rewards if problem.rewards is None else problem.rewards)


def _without_traps(
    process: Process, problem: DecisionProblem, final: np.ndarray, strict: bool
) -> tuple[Process, np.ndarray, np.ndarray]:
    """A process that can end from everywhere, the states that are now final, and the traps."""
    offered, actions, states = process.offered, problem.shape[1], problem.states
    recorded = problem.samples.ends.any() or (final.any() and (problem.samples.counts @ final.astype(float)).any())
    trapped = ~reaching(process, offered, process.ending) if recorded else ~final
    if not trapped.any():
        return process, final, trapped
    resting = trapped & ~reaching(process, offered, process.rewards != 0) & (process.by_state(process.scale) > 0)
    if not recorded:  # then the custom holds that an episode ends where nothing more can be earned
        if not resting.any():
            raise ValueError(
                f"gamma = 1 needs endings, but states {name_some(states[trapped])} can never reach one. Use "
                f"gamma < 1 or {option('horizon')}, or record endings with {option('terminated')}."
            )
        process, final = _stopped(process, resting), final | resting
        trapped, resting = ~reaching(process, offered, process.ending), np.zeros_like(resting)
    sure = trapped & (strict | (process.by_state(problem.samples.totals) > LUCKY_SAMPLES))
    avoided = risky_pairs(process, sure) if sure.any() else np.zeros_like(offered)
    process = _stopped(process, resting & sure)
    if (endless := ~reaching(process, offered, process.ending)).any() and strict:
        raise ValueError(
            f"with gamma = 1, states {name_some(states[endless])} are trapped: no actions lead from them to an "
            f"ending, and their rewards never stop. Use gamma < 1 or {option('horizon')}, or record their endings."
        )
    process = _opened(process, problem, endless, problem.samples.totals / (problem.samples.totals + 1))
    keeps = np.repeat(process.by_state(offered & ~avoided) == 0, actions)
    rewards = np.where(avoided & ~keeps, NOT_OFFERED, process.rewards)
    return replace(process, rewards=rewards), final | (resting & sure), trapped


def _stopped(process: Process, final: np.ndarray) -> Process:
    """The process in which the `final` states end it."""
    if not final.any():
        return process
    pairs = final.repeat(process.shape[1])
    return replace(process, scale=process.scale * ~pairs, ending=process.ending | pairs)


def _opened(process: Process, problem: DecisionProblem, states: np.ndarray, kept: float | np.ndarray) -> Process:
    """The process in which these states follow their samples with the chance `kept`, and else the average sample."""
    if not states.any():
        return process
    pairs, samples = states.repeat(problem.shape[1]), problem.samples
    average = process.average if len(process.lost) else samples.arrivals(np.full(len(pairs), 1 / samples.totals.sum()))
    lost = np.where(pairs, 1 - kept, process.lost if len(process.lost) else 0.0)
    scale = np.where(pairs, kept * process.scale, process.scale)
    return replace(process, scale=scale, lost=lost, average=average, ending=process.ending | pairs)
