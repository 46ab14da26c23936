"""The entry point for choosing actions."""

import warnings
from typing import Any

import numpy as np

from sparseshift.chains.control.estimate import PolicyEstimate
from sparseshift.chains.control.iteration import Plan, PolicyIteration
from sparseshift.chains.control.learning import learn
from sparseshift.chains.control.observed import Observed, observe
from sparseshift.chains.control.problem import DecisionProblem, read_problem
from sparseshift.counts.labels import unite
from sparseshift.errors import UnsampledWarning, name_some, option
from sparseshift.shifts import Report
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running


def improve_policy(
    counts: Any,
    rewards: Any = None,
    *,
    gamma: float,
    allowed: Any = None,
    horizon: int | None = None,
    ends: Any = None,
    absorbing: Any = None,
    positions: Any = None,
    warm_start: PolicyEstimate | None = None,
    **options: Any,
) -> PolicyEstimate:
    """Find the policy that earns most, from logged transitions or from exact probabilities.

    It chooses among the actions that were logged in each state. By default each action's value is first shrunk by its
    share of noise, toward what the other actions and the logger's own habits suggest.

    Parameters
    ----------
    counts : TransitionCounts with actions, or (n * a, n) sparse or dense array
        Row ``state * a + action`` says how often each next state followed. With ``shift="none"`` a matrix may hold
        probabilities; what a row then lacks of 1 ends the episode.
    rewards : (n, a) or (n,) array, data frame, mapping from labels, or None
        The reward for each action in each state; ``None`` takes the log's own, with their noise.
    gamma : float
        The discount, from 0 to 1. At 1, without a horizon, only policies that end are considered.
    allowed : (n, a) array or data frame of bool, or mapping from states to their actions, optional
        The actions that each state offers. A state that is not named offers all.
    horizon : int, optional
        The number of steps to go.
    ends : (n, a) array, optional
        For a matrix of counts, how many transitions of each row ended the episode.
    absorbing : sequence of labels, optional
        States known never to be left. With ``gamma=1``, entering one is an ending.
    positions : (n, d) array, Grid or True, optional
        Where the states lie, as in `estimate_values`. Each action then borrows from the same action nearby, and may
        be chosen where only neighbours logged it.
    warm_start : PolicyEstimate, optional
        The result for an earlier part of the log, or a similar problem. The solver starts from its values.
    **options
        ``shift`` is "adaptive", or "none" to take the observed frequencies as they are. ``rtol`` bounds the Bellman
        residual. ``solver``, ``rng``, ``workers``, ``executor`` and ``progress`` are those of `solve`.

    Warns
    -----
    UnsampledWarning
        If some state has no sample of an allowed action.
    UserWarning
        With ``gamma=1``, if some state cannot reach an ending, or a loop would pay forever.

    Examples
    --------
    A machine is sound (0) or worn (1). It can be run (0), or serviced (1) at a cost.

    >>> chances = [[0.8, 0.2], [1.0, 0.0], [0.0, 1.0], [1.0, 0.0]]
    >>> best = improve_policy(chances, [[10, -5], [4, -5]], gamma=0.9, shift="none")
    >>> best.best_actions, best.values.round(2)
    (array([0, 1]), array([77.12, 64.41]))
    """
    chosen = Options.from_keywords(options)
    if chosen.shift not in ("adaptive", "none"):
        raise ValueError(
            f"{option('shift', chosen.shift)} has no meaning for a choice of actions; leave it out, or pass "
            f"{option('shift', 'none')}"
        )
    if not isinstance(warm_start, PolicyEstimate | None):
        raise TypeError(f"warm_start must be an earlier result of improve_policy; got {type(warm_start).__name__}")
    shifted = chosen.shift == "adaptive"
    with running(chosen):
        problem = read_problem(counts, rewards, gamma, allowed, horizon, ends, absorbing, shifted)
        problem = problem.placed(positions) if shifted else problem
        observed, solver = observe(problem.informed, strict=not shifted), PolicyIteration(chosen.solver)
        guess = None if warm_start is None else _carried_over(warm_start, problem.states)
        learned = learn(problem.informed, observed.process, shifted, solver, chosen.rtol, guess)
    notes, details = [], {"rounds": solver.rounds}
    for key, states, sentence, category in _gaps(problem, observed, learned.plan):
        if len(states):
            notes.append(sentence.replace("{}", name_some(states)))
            details[key] = states.tolist()
            warnings.warn(notes[-1], category, stacklevel=2)
    log = solver.log
    work = log.solver if horizon is None else "backward induction", log.setups, log.solves, log.iterations, log.switches
    report = Report(chosen.shift, "", "", "", 0, *work, learned.plan.residual, notes, details)
    return PolicyEstimate(problem, observed, learned, chosen, report)


def _carried_over(earlier: PolicyEstimate, states: np.ndarray) -> np.ndarray:
    """(n,) The earlier values by label, and their mean for new states."""
    if np.array_equal(earlier.states, states):
        return earlier.values.copy()
    union, (before, now) = unite([earlier.states, states], "state")
    values = np.full(len(union), earlier.values.mean())
    values[before] = earlier.values
    return values[now]


def _gaps(problem: DecisionProblem, observed: Observed, plan: Plan) -> list[tuple[str, Any, str, type[Warning]]]:
    """What the user must know: the report's key for it, the states concerned, a sentence, and the kind of warning."""
    states, barred = problem.states, plan.process.barred
    unsampled = (
        "no allowed action has a sample in states {}; the policy there is a guess, and such steps continue like the "
        f"average sample. Mark final states with {option('terminated')} or {option('absorbing')}."
    )
    trapped = (
        "states {} are trapped: no actions lead from them to an ending, so the policy avoids them where it can. If "
        f"episodes end there, name them in {option('absorbing')}."
    )
    looping = "in states {} the best-paid action closes a loop that never ends, so the policy takes one that does end."
    return [
        ("unsampled_states", states[observed.unsampled], unsampled, UnsampledWarning),
        ("trapped_states", states[observed.trapped], trapped, UserWarning),
        (
            "looping_states",
            states[:0] if barred is None else states[plan.process.by_state(barred) > 0],
            looping,
            UserWarning,
        ),
    ]
