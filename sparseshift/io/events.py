"""`count_events`: the reader of logs, for Python."""

import os
from typing import Any

from sparseshift.counts import TransitionCounts
from sparseshift.counts.columns import is_table
from sparseshift.counts.labels import as_label_list
from sparseshift.io.log_format import LogFormat
from sparseshift.io.sources import count_inputs


def count_events(
    table: Any,
    *,
    state: Any,
    episode: Any = None,
    time: Any = None,
    action: Any = None,
    reward: Any = None,
    terminated: Any = None,
    truncated: Any = None,
    weight: Any = None,
    ends_in: Any = (),
    last_ends: bool = False,
    step: Any = None,
    missing: Any = (),
    time_format: str | None = None,
    ids: str | None = None,
) -> TransitionCounts:
    """Count a log that has one event a row, in any order. Each row steps to the next one of its episode.

    Parameters
    ----------
    table : pandas, polars or Arrow table, or one or more paths
        Files are CSV, TSV, their gzip forms, or Parquet.
    state : column name, or a list of them
        Several columns make tuples.
    episode, time : column name, optional
        Whose event it is, and when: a number or a date. Without `episode` all rows are one record, and without `time`
        they keep their order.
    action, reward, weight : column name, optional
        Those of the step that leaves the row. The weight says how many times it was seen.
    terminated, truncated : column name, optional
        Whether that step ended the episode, and whether the record breaks off after the row. Columns of these very
        names are used unless given as ``""``. A terminated row with an empty action or reward is the final state.
    ends_in : label or sequence of labels
        Final states: a step into one ends its episode.
    last_ends : bool
        Treat the last row of each episode as terminated, unless it is truncated.
    step : number, timedelta or str, optional
        The period of a panel, such as 1 or ``"1 month"``. No step is counted between rows that are further apart.
    missing : label or sequence of labels
        Labels that mark a missed wave, as an empty cell does. No step is counted into, out of or across one.
    time_format : str, optional
        How dates are written, such as ``"%d/%m/%Y"``, where their text leaves that open.
    ids : {"shared", "per-file"}, optional
        Whether an episode id means the same in every file. By default it does if there is a `time`.

    Returns
    -------
    TransitionCounts
        With the states that occur, sorted, and with `starts` and `episodes`.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"user": [7, 8, 7, 7], "day": [3, 1, 1, 2], "page": ["paid", "cart", "home", "cart"]})
    >>> counts = count_events(log, state="page", episode="user", time="day", ends_in="paid")
    >>> counts.states.tolist(), counts.starts.tolist(), counts.ends.tolist()
    (['cart', 'home', 'paid'], [1.0, 1.0, 0.0], [1.0, 0.0, 0.0])
    """
    roles = {"episode": episode, "time": time, "action": action, "reward": reward, "count": weight}
    roles |= {"terminated": terminated, "truncated": truncated}
    for role, name in roles.items():
        if not isinstance(name, str | int | None) or isinstance(name, bool):
            raise TypeError(
                f"{role.replace('count', 'weight')} must be the name of a column, not {type(name).__name__}"
            )
    if not isinstance(state, str | int | list | tuple):
        raise TypeError(f"state must be the name of a column, or a list of names, not {type(state).__name__}")
    named = {"state": as_label_list(state)} | {role: name for role, name in roles.items() if name is not None}
    form = LogFormat(named, True, time_format, step, as_label_list(missing), as_label_list(ends_in), last_ends, ids)
    table = table.collect() if hasattr(table, "collect_schema") and hasattr(table, "collect") else table
    if not is_table(table):
        paths = [table] if isinstance(table, str | os.PathLike) else as_label_list(table)
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths) or isinstance(table, dict):
            raise TypeError(f"table must be a pandas, polars or Arrow table, or one or more paths; got {table!r:.80}")
        return count_inputs([os.fspath(path) for path in paths], form).counts
    if hasattr(table, "iloc") and (
        levels := [name for name in table.index.names if name and name not in table.columns]
    ):
        table = table.reset_index(levels)
    return count_inputs([table], form).counts
