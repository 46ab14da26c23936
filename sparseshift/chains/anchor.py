"""The anchor: the sampled chain with its false traps opened and its gaps filled. The shift steps away from it.

A few samples that all stay inside a small class make it look closed, and its value becomes r / (1 - γ). No estimate of
the noise can see that, since the class shows none. So whether to open it is a question of evidence.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparseshift.chains import constants
from sparseshift.chains.fitted import FittedChain, Parts
from sparseshift.chains.question import Question
from sparseshift.chains.structure import Structure

_SURVEYED_STATES = 20_000
_RATES = 2.0 ** -np.arange(0, 30, 0.125)  # the chances of leaving a state, in bins


@dataclass(frozen=True, eq=False)
class Anchor:
    """A chain, and what was learnt of its structure on the way.

    Attributes
    ----------
    chain : FittedChain
        The question's `observed` chain itself, where there was nothing to mend.
    opening : (n,) ndarray
        The share of each state's steps that pseudo-samples take out of its trap.
    parts : Parts
        Those within which priors may lend.
    inside : (n,) ndarray of bool
        The states whose samples keep to their part.
    voting : (n,) ndarray of bool
        The states whose samples may stand for their part's: not those in or around a false trap.
    closed : (n,) ndarray of bool
        The states of the closed classes, opened or not, if the log has more than one class.
    sinks : (n,) ndarray of bool
        The states that only loop to themselves, and were left so.
    """

    chain: FittedChain
    opening: np.ndarray
    parts: Parts
    inside: np.ndarray
    voting: np.ndarray
    closed: np.ndarray
    sinks: np.ndarray


def find_anchor(question: Question, plugin: np.ndarray | None) -> Anchor:
    """`plugin`, (n, k), tells how far steps move the values. Without it, traps open to anywhere in their part."""
    samples, structure = question.samples, Structure(question)
    partition, nowhere = samples.partition, np.zeros(samples.size, bool)
    chain = question.sampled if partition.any(samples.unsampled) else question.observed
    if structure.is_one_class:
        return Anchor(chain, np.zeros(samples.size), Parts(partition), ~nowhere, ~nowhere, nowhere, nowhere)
    by_class = _openings(structure)
    opening, sealed = by_class[structure.classes.labels], structure.closed & (by_class == 0)
    unseen, voting = (samples.visits == 0) & ~samples.terminal, opening == 0
    parts, inside = structure.lending_parts(sealed)
    if partition.any(opening) or partition.any(unseen):
        grounded = structure.ending | sealed[structure.classes.labels]
        chain = _mended(structure, chain, opening, unseen, grounded, plugin)
        if partition.any(opening):
            parts, voting = _rejoined(question, parts, opening, grounded | ~inside)
    closed, sinks = (mask[structure.classes.labels] for mask in (structure.closed, sealed & (structure.sizes == 1)))
    return Anchor(chain, opening, parts, inside, voting, closed, sinks)


def _openings(structure: Structure) -> np.ndarray:
    """(classes,) The share of its steps by which each class is opened.

    All of a class's samples had to stay inside, but only those near its edge had the chance to leave. So it counts as
    a run of samples / √states stays, and the states outside closed classes tell how many such runs to expect.
    """
    question, classes = structure.question, structure.classes
    samples, partition, (matrix, scale) = question.samples, question.samples.partition, question.links
    paid = np.count_nonzero(question.right_hand_side(question.sampled), axis=1)
    # A state that earns nothing and only loops is how a matrix spells the end of an episode.
    doubtful = structure.closed & ((structure.sizes > 1) | (classes.sums(paid) > 0) | question.settled)
    doubtful &= classes.sums(samples.absorbing) == 0
    opened = np.zeros(classes.count)
    if not partition.any(doubtful) or (samples.impossible is not None and samples.impossible.others):
        return opened
    counted = _effective_samples(question)
    runs, stays = (classes.sums(counted) / np.sqrt(structure.sizes))[doubtful], scale * matrix.diagonal()
    suspect = (structure.closed & (2 * structure.sizes <= partition.total))[classes.labels]
    sticky = (stays > 0) & (stays < 1 - _RATES[-1]) & ~suspect
    states = partition.sum(np.bincount(np.rint(-8 * np.log2(1 - stays[sticky])).astype(int), minlength=len(_RATES)))
    lengths, which = np.unique(runs, return_inverse=True)
    staying = np.append(1 - _RATES[states > 0], constants.STICKY)
    by_luck = (staying ** lengths[:, None] @ np.append(states[states > 0], 1))[which]
    # Where far more states never moved than luck explains, true traps are common, and luck must be the likelier.
    expected = partition.sum((stays[sticky] ** counted[sticky]).sum()) + 1
    stuck = partition.sum((doubtful & (structure.sizes == 1) & classes.counted_here).sum())
    true_traps = max(stuck - expected - 3 * np.sqrt(expected), 0)
    opened[doubtful] = (by_luck > constants.LUCK + true_traps) / (1 + runs)  # as if the next sample left
    return opened


def _effective_samples(question: Question) -> np.ndarray:
    """(n,) How many samples of the policy's own steps would tell as much of each state."""
    if (shares := question.row_shares(question.sampled)) is None:
        return question.samples.totals
    variances = question.samples.of_states(shares**2 * question.samples.inverse_totals)
    return 1 / np.where(variances > 0, variances, np.inf)


def _mended(
    structure: Structure,
    chain: FittedChain,
    opening: np.ndarray,
    unseen: np.ndarray,
    grounded: np.ndarray,
    plugin: np.ndarray | None,
) -> FittedChain:
    """Traps lead back the way they were entered, or jump as far as the log's steps do. Unseen states only jump."""
    samples = structure.question.samples
    jumping = opening + unseen
    if samples.partition.any(opening):
        ways_back = _ways_back(structure, opening)
        has_way = np.diff(ways_back.indptr) > 0
        # A class that nothing enters lies next to some state all the same, and in a small chain that could be any.
        adrift = structure.classes.sums(has_way)[structure.classes.labels] == 0
        adrift |= structure.question.settled  # its asker counts on jumps, as the ways back may all lead into the trap
        reach = 1 if plugin is None else _reach(structure.question, plugin)
        jumping = opening * np.minimum(reach + adrift * (constants.NEARBY / samples.partition.total) ** 2, 1) + unseen
        back = has_way * (opening - jumping) / np.maximum(1 - jumping, 1e-300)
        moves = ways_back[samples.of_rows(np.arange(samples.size))] if samples.actions > 1 else ways_back
        chain = chain.moving(samples.of_rows(back), moves, chain.rewards)
    parts, voting = _rejoined(structure.question, structure.linked_parts(), opening, grounded)
    votes = np.minimum(samples.totals, constants.POOLED) * structure.question.taken
    if structure.question.gamma == 1:  # a part whose pool never ends must be able to jump to one that does
        last = samples.ends + samples.counts @ samples.partition.with_ghosts(structure.question.stops * 1.0)
        endless = parts.sums(samples.of_states(last * votes) * voting) == 0
        if samples.partition.any(endless & (jumping > 0)):
            parts, voting = Parts(samples.partition), np.ones_like(voting)
    return chain.jumping(samples.of_rows(jumping), votes * samples.of_rows(voting), parts)


def _ways_back(structure: Structure, opening: np.ndarray) -> sp.csr_array:
    """(n, n) From each opened state, equal chances of the states outside its class that lead to it."""
    partition, (sources, targets) = structure.question.samples.partition, structure.crossings
    into = partition.with_ghosts(opening)[targets] > 0
    links = sp.csr_array((np.ones(into.sum()), (sources[into], targets[into])), structure.question.links[0].shape)
    back = partition.transposed(links)
    degrees = np.diff(back.indptr)
    back.data /= degrees.repeat(degrees)
    return back


def _reach(question: Question, values: np.ndarray) -> float:
    """How far a step moves the values, in the mean square, as a share of what a jump to any state would."""
    partition, (matrix, scale) = question.samples.partition, question.links
    states = partition.sample(_SURVEYED_STATES)
    steps = (matrix if len(states) == question.samples.size else matrix[states]).tocoo()
    before, after = values[states[steps.row]], partition.with_ghosts(values)[steps.col]
    weights = scale[states[steps.row]] * steps.data * (states[steps.row] != steps.col)
    middle = partition.sum(weights @ (before + after)) / max(2 * partition.sum(weights.sum()), 1e-300)
    moved = partition.sum(weights @ (after - before) ** 2)
    scattered = partition.sum(weights @ ((before - middle) ** 2 + (after - middle) ** 2))
    varied = scattered > 1e-18 * middle**2 * partition.sum(weights.sum())
    return min(float(np.mean(moved[varied] / scattered[varied])), 1.0) if varied.any() else 1.0


def _rejoined(question: Question, parts: Parts, opening: np.ndarray, grounded: np.ndarray) -> tuple[Parts, np.ndarray]:
    """Join the parts that may be cut off by luck to the largest. Also return the states that vote, (n,).

    A part that is mostly false traps, or has no sample, only borrows. Parts that drain wholly into false traps, having
    no `grounded` state, are pieces of one chain if the largest is such a part too.
    """
    samples, partition, voting = question.samples, question.samples.partition, opening == 0
    votes = samples.of_states(np.minimum(samples.totals, constants.POOLED)) * voting
    if (groups := parts.groups) is None:
        return parts, voting if partition.any(votes) else np.ones_like(voting)
    traps = groups.sums(~voting)
    totals = groups.sums(votes) * (traps < groups.sums(voting))
    if not (most := partition.max(totals.max(initial=0))):
        return Parts(partition), np.ones(samples.size, bool)
    joined, drained = (totals == 0) | (totals == most), (traps > 0) & (groups.sums(grounded) == 0)
    if not partition.any((totals == most) & ~drained):
        joined |= drained
    elif not partition.any(totals == 0):
        return parts, voting
    voting &= (totals > 0)[groups.labels]
    if not partition.any(~joined):
        return Parts(partition), voting
    names = np.where(joined, partition.max(groups.names[joined].max(initial=0)), groups.names)
    return Parts(partition, partition.groups(names[groups.labels])), voting
