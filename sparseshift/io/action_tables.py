"""Tables that give something for each pair of a state and an action."""

import warnings

import numpy as np

from sparseshift.counts.labels import MISSING
from sparseshift.errors import name_some
from sparseshift.io.columns import Wanted, open_columns
from sparseshift.io.labels import find_labels, read_labels


def read_allowed(path: str, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """(n, a) A mask from a ``state,action`` table. A state that it does not name offers every action."""
    remedy = "a table of allowed actions starts with the line state,action"
    with open_columns(path, {name: Wanted(name, remedy=remedy) for name in ("state", "action")}) as table:
        places = []
        for column, known in (("state", states), ("action", actions)):
            named, rows = read_labels(table, column)
            found = find_labels(named, known)
            if (found == MISSING).all():
                raise ValueError(f"{path} has the {column}s {name_some(named)}, but the log has {name_some(known)}")
            if (found == MISSING).any():  # a slip here would allow or forbid an action in silence
                unknown = name_some(named[found == MISSING])
                warnings.warn(f"{path} names {column}s that the log does not have: {unknown}", stacklevel=1)
            places.append(found[rows])
    mask = np.ones((len(states) + 1, len(actions) + 1), bool)  # the last row and column take the unknown labels
    mask[places[0]] = False
    mask[places[0], places[1]] = True
    return mask[:-1, :-1]
