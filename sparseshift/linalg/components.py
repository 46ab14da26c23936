"""The strongly connected parts of a graph.

Most chains have one giant part, through which a depth-first search wanders all over memory. Sweeps over the rows in
their order find it instead, as the nodes that a pivot reaches and that reach it. Tarjan's search does what is left.
"""

from functools import partial
from operator import call

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import run_all

_WORTH_SWEEPING = 5000
_LEAST_SWEEPS, _MOST_SWEEPS, _LEAST_GAIN = 3, 30, 0.002
_UNSEEN, _OPEN, _GIANT = -1, -2, -3
_REACHED, _FOLLOWED = 1, 2


def strong_components(graph: sp.csr_array) -> tuple[int, np.ndarray]:
    """The number of parts and each column's part. No entry leads to a higher one. A column may lack a row."""
    (pointers, columns, _), size = kernel_arrays(graph), graph.shape[1]
    if size > graph.shape[0]:
        pointers = np.pad(pointers, (0, size - graph.shape[0]), mode="edge")
    ahead, behind = np.zeros((2, size), np.uint8)
    if graph.shape[0] > _WORTH_SWEEPING:
        sample = np.arange(0, graph.shape[0], graph.shape[0] // 64)
        pivot = sample[np.argmax(pointers[sample + 1] - pointers[sample])]
        ahead[pivot] = behind[pivot] = _REACHED
        follow = partial(_follow, pointers, columns, ahead, np.empty(size, np.uint32))
        run_all(call, [follow, partial(_gather, pointers, columns, behind)])
    labels = np.empty(size, np.int32)
    return _label(pointers, columns, ahead, behind, labels, np.empty((5, size), np.uint32)), labels


@kernel
def _is_spent(sweep: int, gain: int, before: int, size: int) -> bool:
    """On a random graph the first sweeps gain little, but ever more."""
    return sweep + 1 >= _LEAST_SWEEPS and gain < _LEAST_GAIN * size and gain <= 1.5 * before


@kernel
def _follow(pointers: np.ndarray, columns: np.ndarray, marks: np.ndarray, stack: np.ndarray) -> None:
    """Mark all that the marked nodes reach."""
    size, gain = len(marks), 0
    for sweep in range(_MOST_SWEEPS):
        before, gain = gain, 0
        for step in range(size):
            row = np.uint64(size - 1 - step if sweep % 2 else step)
            if marks[row] == _REACHED:
                marks[row], gain = _REACHED | _FOLLOWED, gain + 1
                for k in range(pointers[row], pointers[row + np.uint64(1)]):
                    marks[columns[k]] |= _REACHED
        if _is_spent(sweep, gain, before, size):
            break
    for root in range(size):
        if marks[root] == _REACHED:
            marks[root], stack[0], top = _REACHED | _FOLLOWED, root, 1
            while top:
                top -= 1
                node = stack[top]
                for k in range(pointers[node], pointers[node + 1]):
                    if marks[columns[k]] < _FOLLOWED:
                        marks[columns[k]], stack[top] = _REACHED | _FOLLOWED, columns[k]
                        top += 1


@kernel
def _gather(pointers: np.ndarray, columns: np.ndarray, marks: np.ndarray) -> None:
    """Mark nodes that reach the marked ones, for as long as that is quick."""
    size, gain = len(marks), 0
    for sweep in range(_MOST_SWEEPS):
        before, gain = gain, 0
        for step in range(size):
            row = np.uint64(size - 1 - step if sweep % 2 else step)
            if not marks[row]:
                for k in range(pointers[row], pointers[row + np.uint64(1)]):
                    if marks[columns[k]]:
                        marks[row], gain = _REACHED, gain + 1
                        break
        if _is_spent(sweep, gain, before, size):
            break


@kernel
def _label(
    pointers: np.ndarray, columns: np.ndarray, ahead: np.ndarray, behind: np.ndarray, labels: np.ndarray,
    work: np.ndarray,
) -> int:  # fmt: skip
    """Number first what the giant part leads to, then that part, and then the rest."""
    count = giant = 0
    for node in range(len(labels)):
        labels[node] = _GIANT if ahead[node] and behind[node] else _UNSEEN
        giant |= labels[node] == _GIANT
    for node in range(len(labels)):
        if labels[node] == _UNSEEN and ahead[node]:
            count = _search(node, count, pointers, columns, labels, work)
    for node in range(len(labels)):
        labels[node] = count if labels[node] == _GIANT else labels[node]
    count += giant
    for node in range(len(labels)):
        if labels[node] == _UNSEEN:
            count = _search(node, count, pointers, columns, labels, work)
    return count


@kernel
def _search(
    root: int, count: int, pointers: np.ndarray, columns: np.ndarray, labels: np.ndarray, work: np.ndarray
) -> int:
    """Tarjan's search, which labels parts from `count` on. Whatever leads to the unlabelled giant joins it."""
    path, cursors, lows, opened, places = work[0], work[1], work[2], work[3], work[4]
    depth, top, node = 0, np.int64(0), np.int64(root)
    while True:
        if labels[node] == _UNSEEN:
            labels[node], opened[top], places[node] = _OPEN, node, top
            path[depth], cursors[depth], lows[depth] = node, pointers[node], top
            depth, top = depth + 1, top + 1
        last = depth - 1
        if cursors[last] < pointers[path[last] + 1]:
            node = np.int64(columns[cursors[last]])
            cursors[last] += 1
            if labels[node] == _OPEN:
                lows[last] = min(lows[last], places[node])
            elif labels[node] == _GIANT:  # every open node leads to this one
                for place in range(top):
                    labels[opened[place]] = _GIANT
                return count
            continue
        depth = last
        if lows[last] == places[path[last]]:
            for place in range(lows[last], top):
                labels[opened[place]] = count
            count, top = count + 1, np.int64(lows[last])
        if depth == 0:
            return count
        lows[last - 1] = min(lows[last - 1], lows[last])
