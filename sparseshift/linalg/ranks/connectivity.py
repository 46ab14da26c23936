"""The connected parts of a graph whose rows lie on many ranks.

Each rank first shrinks the parts that it can see by itself to *nodes*. Every node then takes the least *priority* that
it can reach, and the least that can reach it. Where the two are one state's, the node is in that state's strong part.
Links between nodes that differ in either lie in no strong part and are dropped, and the rest is searched again.
Priorities are scrambled state numbers, so that a few searches do, whatever the numbering (Fleischer, Hendrickson and
Pınar's divide and conquer, with a pivot in every piece).
"""

import itertools

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.components import strong_components
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.linalg.ranks.halo import Halo
from sparseshift.linalg.ranks.ownership import Ownership, distinct
from sparseshift.runtime.jit import kernel

_SCRAMBLE = 0x4F1BBCDCBFA53E0B  # odd, so multiplying by it modulo 2**63 can be undone
_UNSCRAMBLE, _LOW_BITS = pow(_SCRAMBLE, -1, 2**63), 2**63 - 1
# A round crosses one boundary between ranks. Where paths cross many, dearer rounds then double the distance covered.
_PLAIN_ROUNDS = 4


def name_parts(
    ownership: Ownership, halo: Halo, numbers: np.ndarray, rows: sp.csr_array, connection: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's node, and for each node the global number of one state of its weak or strong part. Collective."""
    graph = Nodes(ownership, halo, numbers, rows, connection)
    if connection == "weak":
        return graph.node_of, _state_of(graph.least(graph.links)[0])
    links, names = graph.links, np.full(graph.count, -1)
    while ownership.ranks.reduce((names < 0).any(), "MAX"):
        ahead, behind = graph.least(links)
        found = (ahead == behind) & (names < 0)
        names[found] = _state_of(ahead[found])
        tails, heads = links.T
        links = links[(ahead[tails] == ahead[heads]) & (behind[tails] == behind[heads]) & (names[tails] < 0)]
    return graph.node_of, names


class Nodes:
    """A rank's graph with its parts shrunk. `links` holds pairs of nodes; all links out of a node precede those in."""

    def __init__(
        self, ownership: Ownership, halo: Halo, numbers: np.ndarray, rows: sp.csr_array, connection: str
    ) -> None:
        from scipy.sparse.csgraph import connected_components

        if connection == "strong":
            self.count, self.node_of = strong_components(rows)
        else:
            pointers = np.pad(rows.indptr, (0, len(numbers) - ownership.owned), mode="edge")
            square = sp.csr_array((rows.data, rows.indices, pointers), shape=(len(numbers),) * 2)
            self.count, self.node_of = connected_components(square, directed=False)
        room = np.empty((0, 2), np.int32)
        for _ in range(2):  # count, and then fill
            links, room = room, np.empty((_list_links(*kernel_arrays(rows)[:2], self.node_of, room), 2), np.int32)
        self.links = links[np.argsort(links[:, 0])]  # a part is numbered after all that it leads to

        self._ownership, self._ghosts = ownership, self.node_of[ownership.owned :]
        states = np.empty(self.count, np.int64)
        states[self.node_of] = numbers
        self._priorities = states * _SCRAMBLE & _LOW_BITS
        owners = ownership.owners(numbers[ownership.owned :])
        self._twins = Halo(ownership.ranks, self.count, owners, halo.fetch(self.node_of[: ownership.owned]))

    def least(self, links: np.ndarray, marked: np.ndarray | None = None) -> np.ndarray:
        """(2, count) The least priority that each node can reach along these links, and the least that can reach it.

        Those of `marked` nodes are negative.
        """
        priorities = self._priorities.copy()
        if marked is not None:
            priorities[marked] |= ~_LOW_BITS
        least, leaders, before = np.array([priorities, priorities]), priorities, np.array([priorities, priorities])
        for round_number in itertools.count():
            _follow_links(links, *least)
            for side in least:
                self._twins.combine(side[self._ghosts], side, "MIN")
                np.minimum.at(side, self._ghosts, self._twins.fetch(side))
            if not self._ownership.ranks.reduce((least != before).any(), "MAX"):
                break
            if round_number >= _PLAIN_ROUNDS:
                for side in least:
                    self._tell_leaders(leaders, side)
                    self._take_shortcuts(side, priorities)
            leaders, before[:] = np.where(least[0] == least[1], least[0], leaders), least
        return least

    def reaching(self, marked: np.ndarray) -> np.ndarray:
        """The owned states that lead to a `marked` one."""
        nodes = self.node_of[: len(marked)]
        return self.least(self.links, nodes[marked])[0, nodes] < 0

    def _tell_leaders(self, leaders: np.ndarray, least: np.ndarray) -> None:
        """A node's leader is known to lie in its strong part, and so shares whatever the node has found."""
        ownership, ahead = self._ownership, np.flatnonzero(least < leaders)
        states = _state_of(leaders[ahead])
        states, found = ownership.ranks.deliver(ownership.owners(states), states, least[ahead])
        np.minimum.at(least, self.node_of[states - ownership.first], found)

    def _take_shortcuts(self, least: np.ndarray, priorities: np.ndarray) -> None:
        """A node reaches all that its best state reaches."""
        ownership, led = self._ownership, np.flatnonzero(least < priorities)
        states, places = distinct(_state_of(least[led]))
        further = ownership.look_up(least[self.node_of[: ownership.owned]], states)
        least[led] = np.minimum(least[led], further[places])


def _state_of(priorities: np.ndarray) -> np.ndarray:
    return priorities * _UNSCRAMBLE & _LOW_BITS


@kernel
def _list_links(pointers: np.ndarray, columns: np.ndarray, node_of: np.ndarray, links: np.ndarray) -> int:
    """Count the entries that join two nodes, and list them if there is room."""
    count = 0
    for row in range(len(pointers) - 1):
        for k in range(pointers[row], pointers[row + 1]):
            if node_of[columns[k]] != node_of[row]:
                if count < len(links):
                    links[count, 0], links[count, 1] = node_of[row], node_of[columns[k]]
                count += 1
    return count


@kernel
def _follow_links(links: np.ndarray, ahead: np.ndarray, behind: np.ndarray) -> None:
    for k in range(len(links)):
        ahead[links[k, 0]] = min(ahead[links[k, 0]], ahead[links[k, 1]])
    for k in range(len(links) - 1, -1, -1):
        behind[links[k, 1]] = min(behind[links[k, 1]], behind[links[k, 0]])
