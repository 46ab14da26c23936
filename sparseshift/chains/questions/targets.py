"""The states that a question asks about, and the chain that ends on reaching them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.model import Model
from sparseshift.chains.multinomial import ROUNDING
from sparseshift.chains.preparing import entering
from sparseshift.chains.question import Question
from sparseshift.counts.labels import positions_of
from sparseshift.errors import IN_FLAGS, name_some, option

NONE = -1


class Targets(NamedTuple):
    names: list[Any]
    which: np.ndarray  # (all states,): the target that each state belongs to, or NONE


def targets_option() -> str:
    return option("target" if IN_FLAGS.get() else "targets")


def read_targets(targets: Any, model: Model, name: str = "targets") -> Targets:
    """From a label, a list of labels, a mask, or a mapping from names to any of those."""
    states = model.states
    if isinstance(targets, Mapping):
        names, groups = list(targets), [_places(each, states) for each in targets.values()]
        places, which = np.concatenate([np.zeros(0, int), *groups]), np.repeat(range(len(groups)), [*map(len, groups)])
    else:
        places = _places(targets, states)
        names, which = states[places].tolist(), np.arange(len(places))
    if not len(places):
        raise ValueError(f"{name} is empty; name at least one of the states, which are {name_some(states)}")
    found = np.full(len(states), NONE)
    found[places] = which
    if (twice := found[places] != which).any():
        raise ValueError(f"{name} names states {name_some(states[places[twice]])} twice; name each once")
    return Targets(names, found)


def endings(model: Model) -> Targets:
    """The final states and the declared absorbing ones.

    In a log with no ending at all they are the states that only loop, which is how a matrix spells an ending.
    """
    question, samples = model.question, model.question.samples
    final = samples.terminal | samples.absorbing
    if not (final.any() or samples.ends.any()) and not (final := only_looping(question)).any():
        idle = model.narrowed(model.states)[samples.visits == 0]
        hint = f" No sample leaves states {name_some(idle)}." if len(idle) else ""
        raise ValueError(
            f"no episode of this log ends, and no state is absorbing.{hint} Name the states to reach with "
            f"{targets_option()}, or the final ones with {option('absorbing')}."
        )
    if model.log is not None and model.log.endings is None:  # all that is known is that the episode ended
        final = final & ~samples.terminal
    final = model.widened(final, False)
    return Targets(model.states[final].tolist(), np.where(final, np.cumsum(final) - 1, NONE))


def only_looping(question: Question) -> np.ndarray:
    """(n,) The states whose samples all stay put."""
    matrix, scale = question.links
    return scale * matrix.diagonal() > 1 - ROUNDING


def ends_elsewhere(model: Model, targets: Targets) -> np.ndarray:
    """(n,) The states in which an episode may end without a target, once the model is `reaching` those."""
    question = model.question
    held = question.stops & question.samples.absorbing & (model.narrowed(targets.which) == NONE)
    return held | (question.mix(question.samples.ends, question.sampled) > 0) & ~question.stops


def reaching(model: Model, targets: Targets) -> Model:
    """The model in which an episode ends once it has entered a target, whether or not the log's did."""
    question, log, reached = model.question, model.log, model.narrowed(targets.which) != NONE
    if log is None or not (log.ended_in & (targets.which != NONE)).any():
        return stopping(model, reached)
    if log.endings is None:
        raise ValueError(
            f"episodes end in the targets {name_some(log.states[log.ended_in & (targets.which != NONE)])}, but these "
            "counts do not say which ending entered which state; count the log again"
        )
    last = log.endings
    if model.used is not None:
        last = last[model.narrowed(np.arange(last.shape[0]).reshape(len(log.states), -1)).ravel()][:, model.used]
    return stopping(
        replace(model, question=replace(question, samples=entering(question.samples, last, reached))), reached
    )


def stopping(model: Model, stops: np.ndarray) -> Model:
    """The model in which these of the question's states take no step."""
    question, samples = model.question, model.question.samples
    counts, rows = samples.counts, samples.of_rows(stops)
    if not (stops & ~samples.terminal).any():
        return model
    lengths = np.diff(counts.indptr)
    kept = (~rows).repeat(lengths)
    pointers = np.zeros_like(counts.indptr)
    np.cumsum(lengths * ~rows, out=pointers[1:])
    counts = sp.csr_array((counts.data[kept], counts.indices[kept], pointers), shape=counts.shape)
    masks = {"terminal": samples.terminal | stops, "absorbing": samples.absorbing & ~stops}
    ends = samples.ends * ~rows
    if not (counts.nnz or ends.any()):  # a system needs some sample, and these change nothing
        ends = 1.0 * rows
    return replace(model, question=replace(question, samples=replace(samples, counts=counts, ends=ends, **masks)))


def _places(labels: Any, states: np.ndarray) -> np.ndarray:
    """A tuple is one label only where the states are tuples."""
    one = np.isscalar(labels) or (
        isinstance(labels, tuple) and isinstance(states[0], tuple) and labels in states.tolist()
    )
    labels = [labels] if one else labels if hasattr(labels, "dtype") else list(labels)
    if not len(labels):
        return np.zeros(0, int)
    if isinstance(next(iter(labels)), bool | np.bool_) and len(labels) == len(states):
        return np.flatnonzero(labels)
    return positions_of(labels, states, "target")
