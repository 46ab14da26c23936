"""Arguments that give something for each state, by position or by label."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sparseshift.counts import TransitionCounts
from sparseshift.counts.columns import as_column, as_objects, column_names, is_table
from sparseshift.counts.frames import has_index, respelled, unframe
from sparseshift.counts.labels import MISSING, as_labels, encode, positions_of
from sparseshift.counts.transition_counts import check_size
from sparseshift.errors import name_some
from sparseshift.inputs import real_array, right_hand_sides

_SUM_TOLERANCE = 1e-5  # wide enough for probabilities in single precision


def is_crosstab(counts: Any) -> bool:
    """Whether `counts` is a data frame with states along its edges."""
    if not is_table(counts) or getattr(getattr(counts, "index", None), "nlevels", 1) > 1:
        return is_table(counts) and bool(counts.columns.isin(counts.index).any())
    return column_names(counts) != [f"column_{k}" for k in range(counts.shape[1])]  # polars' names for none


def read_crosstab(frame: Any, ends: Any) -> TransitionCounts:
    """The states are the frame's rows in their order, and then those that it has only as columns.

    Rows without labels stand in the order of the columns.
    """
    first, *others = column_names(frame)
    unlike = isinstance(first, str) and not first.isdecimal() and all(str(name).isdecimal() for name in others)
    table = unframe(frame, 0 if others and unlike and not has_index(frame) else None)
    keys, names = table.keys or [], table.names
    if len(names) == frame.shape[1] and not has_index(frame) and isinstance(first, str):
        keys = names = respelled(names, [0]) if all(str(name).isdecimal() for name in names) else names
    names = respelled(names, keys)
    if len(set(keys)) < len(keys) or len(set(names)) < len(names):
        raise ValueError("counts names some state twice; add up its rows or columns")
    if len(keys) != len(frame) or set(keys).isdisjoint(names):
        raise ValueError(
            f"counts has {len(frame):,} rows and the columns {name_some(names, 3)}, but no label in common between "
            "them; label both edges alike, or pass counts.to_numpy() if they stand in the same order"
        )
    cells = real_array(table.cells(), "counts", nonnegative=True)
    for label, lines in ((keys[-1], cells), (names[-1], cells.T)):
        if str(label).casefold() in ("all", "total", "sum") and np.allclose(lines[-1], lines[:-1].sum(axis=0)):
            raise ValueError(f"counts has totals under the label {label!r}; drop them, as with margins=False")
    states = as_labels(list(dict.fromkeys([*keys, *names])), "state")
    size, given = len(states), csr_array(cells)
    given.resize((size, given.shape[1]))
    columns = positions_of(names, states, "state")
    counts = csr_array((given.data, columns[given.indices], given.indptr), shape=(size, size)).sorted_indices()
    ends = np.zeros(size) if ends is None else _one_each(ends, "ends", states)
    return TransitionCounts(states, None, counts, ends, np.zeros(size, bool))


def read_rewards(rewards: Any, states: np.ndarray, counts: TransitionCounts | None) -> np.ndarray:
    """(n,) or (n, k) rewards; where the log has actions, k is their number."""
    if counts is not None or isinstance(rewards, Mapping) or is_table(rewards):
        optional = None if counts is None else counts.terminal | ~counts.occurs
        if is_table(rewards):
            rewards = _reward_table(rewards, states, counts, optional)
        rewards = _by_state(rewards, "rewards", states, optional)
    table = real_array(rewards, "rewards", item="state")
    if counts is not None and table.ndim and len(table) > len(states) and _numbered(states):
        raise ValueError(
            f"rewards is for {len(table):,} states, but the log only reaches state {len(states) - 1}; "
            f"count it with n_states={len(table)}"
        )
    table = right_hand_sides(table, "rewards", len(states), item="state")
    if counts is not None and counts.actions is not None and table.shape[1:] not in ((), counts.actions.shape):
        shapes = f"{states.shape} or {states.shape + counts.actions.shape}"
        raise ValueError(f"with actions, rewards must have shape {shapes}; got {table.shape}")
    return table


def read_policy(policy: Any, counts: TransitionCounts) -> tuple[np.ndarray, TransitionCounts]:
    """(n, a) probabilities, and the counts with a place for each action that only the policy knows.

    A function is asked about each visited state, and answers with an action, a mapping or (a,) probabilities.
    """
    if counts.actions is None:
        raise ValueError("a policy needs counts with actions: count the log with action=")
    unvisited = counts.visits == 0  # no action of theirs has a sample, so any policy will do
    table, actions = _policy_table(policy, counts.states, counts.actions, unvisited)
    sums = table.sum(axis=1)
    if (wrong := (np.abs(sums - 1) > _SUM_TOLERANCE) & ~unvisited).any():
        raise ValueError(
            f"each row of policy must sum to 1, but those of states {name_some(counts.states[wrong])} do not "
            f"(the first sums to {sums[wrong][0]:g})"
        )
    if set(actions.tolist()).isdisjoint(counts.actions.tolist()):
        raise ValueError(
            f"policy has the actions {name_some(actions)}, but the log has {name_some(counts.actions)}; "
            "use the log's labels"
        )
    counts = counts.with_actions(actions)
    known = actions if counts.actions is None else counts.actions
    full = np.zeros((len(table), len(known)))
    full[:, positions_of(actions, known, "action")] = table
    return proportions(full), counts


def read_absorbing(absorbing: Any, states: np.ndarray) -> np.ndarray:
    """A mask from one label, several, or a mask."""
    named = [absorbing] if np.isscalar(absorbing) else absorbing if hasattr(absorbing, "dtype") else list(absorbing)
    if len(named) and all(isinstance(each, bool | np.bool_) for each in named):
        return _one_each(named, "absorbing", states).astype(bool)
    mask = np.zeros(len(states), bool)
    mask[positions_of(named, states, "absorbing state")] = True
    return mask


def proportions(weights: np.ndarray) -> np.ndarray:
    """Rows scaled to add up to 1; an empty one is uniform."""
    sums = weights.sum(axis=1, keepdims=True)
    return np.where(sums > 0, weights / np.where(sums > 0, sums, 1), 1 / weights.shape[1])


def _policy_table(
    policy: Any, states: np.ndarray, logged: np.ndarray, optional: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities for each state in order, and the actions that their columns stand for."""
    if callable(policy):
        asked = states[~optional].tolist()
        answers = list(map(policy, asked))
        if not all(isinstance(answer, np.ndarray | list) and np.ndim(answer) == 1 for answer in answers):
            policy = dict(
                zip(asked, (each[()] if isinstance(each, np.ndarray) else each for each in answers), strict=True)
            )
        else:
            policy = np.zeros((len(states), len(answers[0]) if answers else len(logged)))
            policy[~optional] = real_array(answers, "policy").reshape(-1, policy.shape[1])
    if is_table(policy):
        keys, table, actions = _policy_frame(policy, logged)
        if keys is None and len(table) != len(states):
            raise ValueError(f"policy has {len(table):,} rows for {len(states):,} states; give it a column 'state'")
        return table if keys is None else _in_order(table, _places(keys, states, "policy", "state", optional)), actions
    if isinstance(policy, Mapping) or hasattr(policy, "iloc"):
        table, actions = _from_choices(as_objects(choice for _, choice in policy.items()))
        return _in_order(table, _places(list(policy.keys()), states, "policy", "state", optional)), actions
    if np.ndim(policy) == 1:
        table, actions = _from_choices(as_column(policy, "policy"))
    else:
        table, actions = real_array(policy, "policy", item="state", nonnegative=True), logged
        if table.ndim == 2 and table.shape[1] > len(logged) and _numbered(logged):
            actions = np.arange(table.shape[1])
    if table.shape != (len(states), len(actions)):
        raise ValueError(
            f"policy must have shape {(len(states), len(logged))}, for the counts' states and actions in order, or "
            f"give one action a state; got {np.shape(policy)}. If the log misses some states, count it with n_states=."
        )
    return table, actions


def _policy_frame(policy: Any, logged: np.ndarray) -> tuple[list[Any] | None, np.ndarray, np.ndarray]:
    """From a frame of states by actions, or one with the columns ``action`` and perhaps ``probability``."""
    keys, names, columns = frame = unframe(policy)
    names = respelled(names, logged.tolist())
    if len(set(names)) < len(names):
        raise ValueError("policy names some action twice; keep one column for each")
    if "action" not in names or "action" in logged.tolist():
        return keys, real_array(frame.cells(), "policy", nonnegative=True), as_labels(names, "action")
    table, actions = _from_choices(as_column(columns[names.index("action")], "policy"))
    if "probability" not in names or keys is None:
        return keys, table, actions
    distinct, (rows,) = encode([as_objects(keys)], "state")
    shares = real_array(columns[names.index("probability")], "policy", nonnegative=True)
    sums = csr_array((shares, (rows, np.arange(len(rows)))), shape=(len(distinct), len(rows)))
    return distinct.tolist(), sums @ table, actions


def _reward_table(rewards: Any, states: np.ndarray, counts: TransitionCounts | None, optional: Any) -> np.ndarray:
    """From a frame with a column for each action or reward function, or with just a state and its reward."""
    frame = unframe(rewards)
    table, keyed = real_array(frame.cells(), "rewards"), len(frame.names) < rewards.shape[1]
    actions = None if counts is None else counts.actions
    if len(frame.names) == 1 and (keyed or (actions is not None and frame.names[0] == "reward")):
        table = table[:, 0]
    elif actions is not None:
        table = table[:, _places(respelled(frame.names, actions.tolist()), actions, "rewards", "action")]
    if frame.keys is None or (counts is None and not keyed):
        return table
    return _in_order(table, _places(frame.keys, states, "rewards", "state", optional))


def _from_choices(choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table from one choice a row: an action, or a mapping from actions to their probabilities."""
    size = len(choices)
    rows, shares = np.arange(size), np.ones(size)
    if choices.dtype == object:
        mixes = [choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)] for choice in choices]
        rows, choices = np.repeat(rows, list(map(len, mixes))), as_objects(action for mix in mixes for action, _ in mix)
        shares = real_array([share for mix in mixes for _, share in mix], "policy", item="entry", nonnegative=True)
    actions, (columns,) = encode([choices], "action")
    check_size(size, len(actions))
    table = np.zeros((size, len(actions) + 1))  # the last column takes the missing actions
    table[rows, columns] = shares
    return table[:, :-1], actions


def _by_state(values: Any, name: str, states: np.ndarray, optional: np.ndarray | None) -> np.ndarray:
    """Numbers in the order of `states`, from a mapping or a pandas object by label, and otherwise as they stand."""
    if isinstance(values, Mapping):
        keys, values = list(values), list(values.values())
    elif hasattr(values, "iloc"):
        keys, values = list(values.index), values.to_numpy()
    else:
        return real_array(values, name, item="state")
    return _in_order(real_array(values, name), _places(keys, states, name, "state", optional))


def _one_each(values: Any, name: str, states: np.ndarray) -> np.ndarray:
    """(n,) numbers, with 0 for a state that a mapping leaves out."""
    vector = _by_state(values, name, states, np.ones(len(states), bool))
    if vector.shape != states.shape:
        raise ValueError(f"{name} must have shape {states.shape}, one entry a state; got shape {vector.shape}")
    return vector


def _places(keys: list[Any], labels: np.ndarray, name: str, kind: str, optional: Any = None) -> np.ndarray:
    """Where each label stands among `keys`. Keys that are no label are ignored; `optional` labels may be absent."""
    place = {key: position for position, key in enumerate(keys)}
    if len(place) < len(keys):
        raise ValueError(f"{name} names some {kind} twice; keep one entry for each")
    if len(keys) < len(labels) and _numbered(labels):  # a few long ids keep a place for a million others
        found = np.full(len(labels), MISSING)
        for key in (key for key in keys if isinstance(key, Real) and 0 <= float(key) < len(labels) and not key % 1):
            found[int(float(key))] = place[key]
    else:
        found = np.array([place.get(label, MISSING) for label in labels.tolist()])
    absent = found == MISSING
    if optional is not None and not absent.all():
        absent &= ~optional
    if absent.any():
        raise ValueError(f"{name} has no entry for {kind}s {name_some(labels[absent])}; give one for each")
    return found


def _in_order(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    ordered = values[places]
    ordered[places == MISSING] = 0
    return ordered


def _numbered(labels: np.ndarray) -> bool:
    return np.array_equal(labels, np.arange(len(labels)))
