"""States from which no sampled path ends. With them, the equations of an undiscounted question have no solution.

The plug-in chain is trapped there for good. The shift first opens the traps that may be closed by luck.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparseshift.chains import constants
from sparseshift.chains.anchor import find_anchor
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model
from sparseshift.chains.multinomial import ROUNDING
from sparseshift.chains.question import Question
from sparseshift.chains.questions.targets import stopping
from sparseshift.chains.structure import Structure, never_ending
from sparseshift.linalg.operators import Operator
from sparseshift.linalg.solvers.entrywise import support


class Settled(NamedTuple):
    """A model whose equations have a solution.

    Attributes
    ----------
    model : Model
        The `lost` states take no step in it.
    lost : (n,) ndarray of bool
    opened : FittedChain or None
        Its chain with the false traps opened, if it has any left.
    """

    model: Model
    lost: np.ndarray
    opened: FittedChain | None = None

    def doubt(self) -> np.ndarray:
        """(all states,) The chance that a lost state's next sample would show a way out."""
        return self.model.widened(self.lost, False) * constants.UNSEEN / (self.model.visits + 1)


def settle(
    model: Model, shifted: bool, lost: np.ndarray | None = None, spreads: bool = False
) -> tuple[Settled, Settled]:
    """For the plug-in chain, and for the estimate, which is the same object if there is no false trap to open.

    States that are `lost` anyway take no step. If being lost `spreads`, neither does any that may lead to one.
    """
    lost = np.zeros(model.question.samples.size, bool) if lost is None else lost
    plugin = _settled(model, lost, spreads, opening=False)
    if not shifted or (plugin.lost == lost).all():
        return plugin, plugin
    opened = _settled(model, lost, spreads, opening=True)
    return plugin, plugin if (opened.lost == plugin.lost).all() else opened


def leading_to(transitions: Operator, states: np.ndarray) -> np.ndarray:
    """(n,) The `states`, and those from which some path leads to one."""
    return support(transitions, states[:, None])[:, 0] if states.any() else states


def ending_chances(transitions: Operator) -> np.ndarray:
    """(n,) What each row lacks of 1."""
    lack = 1 - (transitions @ np.ones((transitions.size, 1)))[:, 0]
    return lack * (lack > ROUNDING)


def _settled(model: Model, lost: np.ndarray, spreads: bool, opening: bool) -> Settled:
    model = replace(model, question=replace(model.question, settled=True))
    while True:
        if spreads and lost.any():
            lost = leading_to(model.question.transitions(model.question.sampled), lost)
        stopped = stopping(model, lost)
        question = stopped.question
        if not (trapped := never_ending(question) & ~lost).any():
            return Settled(stopped, lost)
        if opening and (chain := find_anchor(question, None).chain) is not question.observed:
            steps = question.transitions(chain)
            if not (trapped := ~leading_to(steps, ending_chances(steps) > 0)).any():
                return Settled(stopped, lost, chain)
        lost = lost | _cores(question, trapped)


def _cores(question: Question, trapped: np.ndarray) -> np.ndarray:
    """The closed classes among `trapped` states. The others only lead there, and keep their steps and their noise."""
    structure = Structure(question)
    closed = trapped & structure.closed[structure.classes.labels]
    return closed if closed.any() else trapped
