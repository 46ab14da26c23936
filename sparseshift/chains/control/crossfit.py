"""What a learned policy is really worth. The samples that made it choose an action would flatter that action.

So a sample counts only if the policy learned without its fold takes its action. A kept sample has the weight that it
has in its pair, so a state whose action never changes keeps that action's whole row. What a state's kept samples lack
of 1 is filled with its blended row. The result is one valid chain, and its values are the answer.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.control.appraisal import Appraisal, appraise
from sparseshift.chains.control.constants import FOLDS
from sparseshift.chains.control.endings import reaching
from sparseshift.chains.control.folds import folds
from sparseshift.chains.control.iteration import Plan, PolicyIteration
from sparseshift.chains.control.learning import Learned, count_down, learn
from sparseshift.chains.control.observed import observe, pair_rewards
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.control.process import Process
from sparseshift.chains.control.shrinkage import fit_blend
from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import as_block, scale_rows
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.shifts.options import Options

_FOLD_RTOL = 1e-5


class CrossFit(NamedTuple):
    """The cross-fitted values, and what their error bars need.

    Attributes
    ----------
    claimed : (n,) ndarray
        The policy's values in the blend of the whole log.
    switching : (pairs,) ndarray
        The variance that comes of keeping only some of a pair's samples, in multiples of that of its mean.
    own : (pairs,) ndarray
        Each pair's own weight in the blend.
    """

    appraisal: Appraisal
    claimed: np.ndarray
    switching: np.ndarray
    own: np.ndarray


class _Kept(NamedTuple):
    """The sums over the kept samples of each pair."""

    counts: sp.csr_array
    totals: np.ndarray
    ends: np.ndarray
    surplus: np.ndarray  # of their rewards over the pair's mean


class _Mixture(NamedTuple):
    """A state's row is the sum over its pairs of `weight` times the `kept` part of one, and `fill` times all of it."""

    kept: np.ndarray
    weight: np.ndarray
    fill: np.ndarray

    @classmethod
    def of(cls, samples: Samples, process: Process, choice: np.ndarray, totals: np.ndarray) -> "_Mixture":
        """From the `totals` of the kept samples."""
        kept, pairs = (
            totals * samples.inverse_totals * (process.offered & (process.scale > 0)),
            process.first_pairs + choice,
        )
        mass, pooled, spare = process.by_state(kept), np.zeros(len(choice)), np.zeros(len(kept))
        if process.blend is not None:
            # Folds cannot check a row that mere luck makes stand out from many rare ones, and a few kept samples may
            # close a false loop. So a doubtful row yields to its state's samples, much where it is very doubtful.
            doubt = (1 - process.blend.own[pairs] - process.blend.tilt[pairs].clip(0)).clip(0)
            pooled = doubt * np.maximum(doubt**2, 1 / (samples.totals[pairs] + 1))
            spare = process.blend.share * samples.of_rows(pooled)
        lack = np.where(mass < 1 - 1e-12, 1 - mass, 0.0)
        weight = (kept > 0) * samples.of_rows((1 - pooled) / mass.clip(1))
        return cls(kept, weight, process.weights(choice) * samples.of_rows((1 - pooled) * lack) + spare)

    @property
    def shares(self) -> np.ndarray:
        return self.weight * self.kept + self.fill

    def result(self, appraisal: Appraisal, claimed: np.ndarray, process: Process) -> CrossFit:
        own = np.ones(len(self.kept)) if process.blend is None else process.blend.own
        return CrossFit(appraisal, claimed, self.weight**2 * self.kept * (1 - self.kept).clip(0), own)


def cross_fit(problem: DecisionProblem, learned: Learned, options: Options, seed: int) -> CrossFit:
    plan, samples, rng = learned.plan, problem.samples, np.random.default_rng(seed)
    if learned.schedule is not None:
        return _cross_fit_steps(problem, plan.process.blended(None), learned.schedule, options, rng)
    claimed, nothing = plan.values, np.zeros(len(samples.ends))
    if options.shift == "none":
        plan = plan._replace(process=plan.process.blended(fit_blend(problem, plan.process, plan.values)))
        claimed = appraise(plan.process, plan.process.weights(plan.choice), None, options).values
    state = options.shift != "none", options.solver, plan.values, pair_rewards(problem.informed)
    kept = _Kept(sp.csr_array(samples.counts.shape), nothing, nothing, nothing)
    with Crew(state, options.executor) as crew, stage("cross-fitting", FOLDS, "folds") as advance:
        for part in crew.map(_kept_of_fold, folds(problem, rng)):
            kept = _Kept._make(a + b for a, b in zip(kept, part, strict=True))
            advance(1)
    process, mixture = _reweighted(problem, plan, kept)
    if process.gamma == 1 and not (ending := reaching(process, mixture.shares > 0, process.ending)).all():
        process, mixture = _reweighted(problem, plan, kept._replace(totals=kept.totals * samples.of_rows(ending)))
    return mixture.result(appraise(process, mixture.shares, None, options), claimed, plan.process)


def _kept_of_fold(state: tuple, fold: tuple[DecisionProblem, Samples]) -> _Kept:
    (shifted, solver, guess, rewards), (rest, held) = state, fold
    rest = rest.informed
    try:
        observed = observe(rest, strict=False)
    except ValueError:  # with γ = 1, this fold may hold all the endings, so that no policy is learned without it
        taken = np.zeros(len(rewards))
    else:
        choice = learn(rest, observed.process, shifted, PolicyIteration(solver), _FOLD_RTOL, guess).plan.choice
        taken = observed.policy(choice).ravel()
    totals = taken * held.totals
    surplus = 0 * totals if held.mean_rewards is None else totals * (held.mean_rewards - rewards)
    return _Kept(scale_rows(held.counts, taken), totals, taken * held.ends, surplus)


def _reweighted(problem: DecisionProblem, plan: Plan, kept: _Kept) -> tuple[Process, _Mixture]:
    """The cross-fitted chain: a process, whose pairs the states mix by the mixture's shares."""
    samples = problem.samples
    process, mixture = plan.process, _Mixture.of(samples, plan.process, plan.choice, kept.totals)
    shares = np.where((shares := mixture.shares) > 0, shares, 1)
    weight, fill = mixture.weight / shares, mixture.fill / shares
    lent = problem.informed.samples.totals * samples.inverse_totals  # the process scales rows by their informed totals
    counts = scale_rows(kept.counts, weight * lent) + scale_rows(process.counts, fill)
    rewards = process.rewards + weight * kept.surplus * samples.inverse_totals
    ending = process.ending & ((fill > 0) | (weight * kept.ends > 0) | (samples.ends == 0))
    return replace(process, counts=counts, rewards=rewards, ending=ending, blend=None), mixture


def _cross_fit_steps(
    problem: DecisionProblem, process: Process, schedule: np.ndarray, options: Options, rng: np.random.Generator
) -> CrossFit:
    """The same for a horizon. The folds count down side by side, since each step keeps other samples."""
    samples, parts, choices = (
        problem.samples,
        list(folds(problem, rng)),
        (row.astype(np.int32) for row in schedule[::-1]),
    )
    courses = [
        count_down(rest, observe(rest, strict=False).process, options.shift != "none")
        for rest in (each.informed for each, _ in parts)
    ]
    values = later = claimed = np.zeros(samples.size)
    with stage("cross-fitting", len(schedule), "steps") as advance:
        for choice, step, *others in zip(choices, count_down(problem.informed, process, True), *courses, strict=True):
            later, (totals, returns) = values, np.zeros((2, len(samples.ends)))
            for (_, held), other in zip(parts, others, strict=True):
                pairs, rewards = process.first_pairs + other.plan.choice, pair_rewards(replace(problem, samples=held))
                totals[pairs] += held.totals[pairs]
                returns[pairs] += held.totals[pairs] * rewards[pairs] + process.gamma * (held.counts @ later)[pairs]
            blended = step.plan.process
            mixture = _Mixture.of(samples, blended, choice, totals)
            whole = np.where(process.offered, process.action_values(later).ravel(), 0)
            values = process.by_state(mixture.weight * returns * samples.inverse_totals + mixture.fill * whole)
            claimed = blended.action_values(claimed).ravel()[process.first_pairs + choice]
            advance(1)

    def occupancy(start: np.ndarray) -> np.ndarray:
        uses = np.zeros(len(samples.ends))
        for choice in schedule:
            uses[process.first_pairs + choice] += start
            start = start - (process.operator(choice.astype(np.int32)).T @ as_block(start))[:, 0]
        return uses

    return mixture.result(Appraisal(values, later, mixture.shares, occupancy), claimed, blended)
