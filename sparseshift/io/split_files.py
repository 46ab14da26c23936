"""Files that many ranks read or write together. Every function is collective."""

import os
import re
import secrets
import shutil
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparseshift.counts import TransitionCounts
from sparseshift.counts.labels import MISSING
from sparseshift.counts.spreading import SpreadCounts, spread_counts
from sparseshift.errors import name_some
from sparseshift.io import fields, tables
from sparseshift.io.columns import Wanted, open_columns
from sparseshift.io.labels import find_labels
from sparseshift.io.matrices import matrix_format
from sparseshift.io.outputs import write_table
from sparseshift.io.spelling import as_text, parse_labels, tidy
from sparseshift.linalg.ranks import Ranks

_PART = re.compile(r"part-\d{6,}\.parquet")


def spread_log(ranks: Ranks, share: TransitionCounts) -> SpreadCounts:
    """Labels are integers on all ranks, or else text on all: a file may hold only numbers and its neighbour words."""
    if ranks.reduce(share.states.dtype == object, "MAX"):
        share = replace(share, states=as_text(share.states))
    return spread_counts(ranks, share)


def find_owned(spread: SpreadCounts, texts: Iterable[str], *arrays: np.ndarray) -> list[np.ndarray]:
    """Take the labels that a user wrote down, and arrays that go with them, to the ranks that would own them.

    There, the labels are followed by their positions among the owned states, or ``MISSING``, and by the arrays.
    """
    ranks, owned, tidied = spread.partition.ranks, spread.states, list(map(tidy, texts))
    labels = parse_labels(tidied)
    if owned.dtype == object or ranks.reduce(labels.dtype == object, "MAX"):
        labels = as_text(labels)
    keys = labels
    if labels.dtype != owned.dtype:  # a word among numbered states is unknown on any rank
        keys = np.array([one[0] if (one := parse_labels([text])).dtype != object else 0 for text in labels], np.int64)
    labels, *delivered = ranks.deliver(spread.numbering.homes(keys), labels, *arrays)
    return [labels, find_labels(labels, owned), *delivered]


def read_split_rewards(path: str, spread: SpreadCounts, default: float | None) -> np.ndarray:
    """(owned,) rewards from a ``state,reward`` table, of which each rank takes some rows."""
    partition, remedy = spread.partition, "a table of rewards starts with the line state,reward"
    if matrix_format(path) is not None:
        raise ValueError(f"--split cannot share out the vector {path}; {remedy}")
    with open_columns(path, {name: Wanted(name, remedy=remedy) for name in ("state", "reward")}) as table:
        rows = range(*(table.length * (partition.ranks.rank + k) // partition.ranks.size for k in (0, 1)))
        label = f"coalesce(trim({tables.as_text(table, 'state')}), '')"
        found = table.fetch({"label": label, "number": fields.number(table, "reward")}, rows)
        table.check(found["label"] == "", "state", rows=rows)
        fields.check_numbers(table, found["number"], "reward", rows=rows)
    labels, places, numbers = find_owned(spread, found["label"], found["number"])
    if unknown := partition.name_some(labels[places == MISSING]):
        warnings.warn(f"{path} names states that the log does not have: {unknown}", stacklevel=1)
    rewards = np.full(partition.owned + 1, np.nan)  # the last place takes the rows of unknown states
    rewards[places] = numbers
    if clashing := partition.name_some(labels[(rewards[places] != numbers) & (places != MISSING)]):
        raise ValueError(f"{path} gives different rewards for the states {clashing}; keep one row for each")
    absent = np.isnan(rewards[:-1]) & ~spread.terminal
    if (names := partition.name_some(spread.states[absent])) and default is None:
        raise ValueError(f"{path} has no reward for the states {names}; add them, or give --default-reward")
    return np.where(absent, default or 0.0, np.nan_to_num(rewards[:-1]))


def check_result(path: str) -> None:
    """Refuse a path that `write_parts` could not write, or where it would remove anything but an earlier result."""
    target = Path(os.path.realpath(path))
    if not path.rstrip("/").lower().endswith(".parquet"):
        raise ValueError("--split writes a folder of Parquet files, one a rank; name it as in -o values.parquet")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: the folder {target.parent} does not exist or is read-only")
    if target.is_dir() and (others := [name for name in os.listdir(target) if not _PART.fullmatch(name)]):
        raise ValueError(f"the output {path} holds {name_some(others, 3)}, which would be lost; choose another name")


def write_parts(ranks: Ranks, path: str, columns: Mapping[str, np.ndarray]) -> None:
    """Write a folder with one Parquet file for each rank that has rows. It takes its name once all are written."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".partial-{ranks.everyones(secrets.token_hex(6))[0]}")
    try:
        with ranks.together():
            if ranks.rank == 0:
                (scratch / "new").mkdir(parents=True)
                if target.is_dir():  # before any data is written, so that a private result stays private
                    shutil.copymode(target, scratch / "new")
            ranks.meet("making the folder")
            if not scratch.is_dir():
                raise OSError(f"cannot write {path}: its folder is not on a file system that all ranks share")
            if len(next(iter(columns.values()))):
                write_table(os.fspath(scratch / "new" / f"part-{ranks.rank:06}.parquet"), columns)
            ranks.meet("writing the parts")
            if ranks.rank == 0:
                check_result(path)
                _exchange(scratch, target)
    finally:
        if ranks.rank == 0:
            shutil.rmtree(scratch, ignore_errors=True)


def _exchange(scratch: Path, target: Path) -> None:
    """A folder cannot be renamed over another, so the earlier result steps aside first."""
    try:
        if target.exists():
            target.rename(scratch / "old")
        (scratch / "new").rename(target)
    finally:
        if not target.exists() and (scratch / "old").exists():
            (scratch / "old").rename(target)
