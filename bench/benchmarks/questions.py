"""Whole calls from counts to each answer, beside the peers. A ratio's two sides are timed in one run.

A peer is given the counts with its targets already ending, and solves one column. It is checked by its residual.
"""

from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp

import sparseshift as ss

from .peers import RTOL, assemble, race, seconds
from .workloads import LONG, STIFF, Workload

_VISITS, _DISCOUNT, _HORIZON = 32, 0.99, 100
_MOST_FOR_LU, _MOST_POWERS = 3000, 500
_USUAL = {("absorption", "random graph"), ("stationary", "random graph"), ("horizon", "2D")}  # at a million states


class Case:
    def __init__(self, size, name):
        self.name, self.counts = name, sp.csr_array(STIFF[name](size).sample(_VISITS, rng=0).counts)
        self.size = size = self.counts.shape[0]
        entered = self.counts.sum(axis=0)
        self.targets = [int(entered[: size // 4].argmax()), size // 2 + int(entered[size // 2 :].argmax())]
        self.rewards = np.random.default_rng(0).random(size)
        self.budget = min(size / 20_000, 1.0)
        first, ends = self.targets[0], np.full(size, _VISITS / 19)
        self.calls = {
            "absorption": partial(ss.estimate_absorption, self.counts, self.targets),
            "hitting times": partial(ss.estimate_hitting_times, self.counts, first),
            "stationary": partial(ss.estimate_stationary, self.counts),
            "occupancy": partial(ss.estimate_occupancy, self.counts, first, gamma=_DISCOUNT),
            "horizon": partial(ss.estimate_values, self.counts, self.rewards, gamma=1, horizon=_HORIZON),
            "removal effects": partial(
                ss.removal_effects, self.counts, first, self.counts[[first]].indices[0], ends=ends
            ),
        }

    def ours(self, question, **options):
        return seconds(partial(self.calls[question], rng=0, **options), self.budget)

    def fastest_peer(self, question):
        """Its seconds and its name."""
        if question == "horizon":
            return seconds(self._backward_steps, self.budget), "SciPy products"
        work = self._equations(question)
        fastest = race(work, self.budget, transpose=question in ("stationary", "occupancy"))
        peers = {"power iteration": self._powers} if question == "stationary" else {}
        if self.size <= _MOST_FOR_LU and question != "occupancy" and find_spec("deeptime"):
            peers["deeptime"] = partial(self._deeptime, question)
        if (self.size <= _MOST_FOR_LU or LONG) and question in ("absorption", "hitting times") and find_spec("stormpy"):
            peers["Storm"] = self._storm(question)
        for name, peer in peers.items():
            with suppress(TimeoutError):
                if self._is_right(question, work, peer()):
                    fastest = min(fastest, (seconds(peer, self.budget), name))
        return fastest

    def _equations(self, question):
        """Long-run shares are the visits between two returns to one state."""
        stops = {"absorption": self.targets, "occupancy": []}.get(question, self.targets[:1])
        ends, at = np.isin(np.arange(self.size), stops) * 1.0, np.arange(self.size) == self.targets[0]
        returning = self.counts[[self.targets[0]]].toarray()[0] / _VISITS
        b = {"hitting times": 1 - ends, "stationary": returning}.get(question, at * 1.0)
        counts, gamma = sp.csr_array(sp.diags_array(1 - ends) @ self.counts), 1 if stops else _DISCOUNT
        return Workload(counts, ends, b, gamma, self.size <= _MOST_FOR_LU, self.name in ("2D", "3D"))

    def _is_right(self, question, work, x):
        if question == "stationary":
            return np.linalg.norm(x @ self._chain() - x) <= 3 * RTOL * np.linalg.norm(x)
        misfit = assemble(work.counts, work.ends, 1) @ x - work.rewards
        return np.linalg.norm(misfit) <= 3 * RTOL * np.linalg.norm(work.rewards)

    def _chain(self):
        return sp.diags_array(1 / self.counts.sum(axis=1)) @ self.counts

    def _backward_steps(self):
        P, values = self._chain(), np.zeros(self.size)
        for _ in range(_HORIZON):
            values = self.rewards + P @ values
        return values

    def _powers(self):
        P, x = self._chain().T, np.full(self.size, 1 / self.size)
        for step in range(_MOST_POWERS):
            before, x = x, P @ x
            change = np.linalg.norm(x - before) / np.linalg.norm(x)
            if change <= RTOL:
                return x
            if step > 20 and change > RTOL ** (step / _MOST_POWERS):  # it will not get there
                break
        raise TimeoutError

    def _deeptime(self, question):
        from deeptime.markov.tools import analysis

        P = sp.csr_matrix(self._chain())
        if question == "stationary":
            return analysis.stationary_distribution(P, check_inputs=False)
        if question == "absorption":
            return analysis.committor(P, self.targets[1:], self.targets[:1])
        return analysis.mfpt(P, self.targets[:1])

    def _storm(self, question):
        """Building its model entry by entry from Python is slow, and is not counted."""
        import stormpy
        from stormpy import models

        builder, labels = (
            stormpy.datastructures.SparseMatrixBuilder[float](self.size, self.size),
            models.StateLabeling(self.size),
        )
        P = sp.csr_array(self._chain()).sorted_indices().tocoo()
        for entry in zip(P.row.tolist(), P.col.tolist(), P.data.tolist(), strict=True):
            builder.add_next_value(*entry)
        for label, state in zip(("init", "a", "b"), (0, *self.targets), strict=True):
            labels.add_label(label)
            labels.add_label_to_state(label, state)
        steps = {"": models.SparseRewardModel[float](optional_state_reward_vector=[1.0] * self.size)}
        model = models.SparseDtmc[float](models.SparseModelComponents[float](builder.build(), labels, steps))
        (asked,) = stormpy.parse_properties('P=? [!"b" U "a"]' if question == "absorption" else 'R=? [F "a"]')
        return lambda: np.array(stormpy.model_checking(model, asked).get_value_vector())


class _Questions:
    param_names = ("states", "question", "chain")
    timeout = 900

    def setup(self, size, question, name):
        if size > 1000 and not LONG and (question, name) not in _USUAL:
            raise NotImplementedError
        self.case = Case(size, name)
        Case(2000, name).calls[question]()


class Peers(_Questions):
    params = ([1000, 1_000_000], ["absorption", "hitting times", "stationary", "occupancy", "horizon"], list(STIFF))

    def track_unshifted_over_fastest_peer(self, _, question, __):
        return self.case.ours(question, shift="none") / self.case.fastest_peer(question)[0]

    track_unshifted_over_fastest_peer.unit = "ratio"


class Shift(_Questions):
    params = (Peers.params[0], [*Peers.params[1], "removal effects"], list(STIFF))

    def track_default_over_unshifted(self, _, question, __):
        return self.case.ours(question) / self.case.ours(question, shift="none")

    track_default_over_unshifted.unit = "ratio"
