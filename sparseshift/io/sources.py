"""Inputs added up: logs, saved counts and count matrices, whole or by shard."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import duckdb
import numpy as np
from scipy.sparse import coo_array

from sparseshift.counts.archive import read_note, reading
from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts, count_steps, merge
from sparseshift.errors import name_some, option, speaking_in_flags
from sparseshift.io.event_reader import EventReader, IdsRestartError
from sparseshift.io.labels import find_labels
from sparseshift.io.log_format import LogFormat, open_log
from sparseshift.io.matrices import matrix_format, read_matrix
from sparseshift.io.spelling import as_text, doubts_about
from sparseshift.io.transition_reader import Reading, TransitionReader
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.runtime.shards import Shard, check_complete

WHOLE = Shard(0, 1)
_SAMPLED_BYTES = 2**16

Task = tuple[list[Any], Shard]


@dataclass(frozen=True)
class Log:
    """Counts, and what was read to get them."""

    counts: TransitionCounts
    readings: Sequence[Reading]

    def require_transitions(self) -> None:
        if not self.counts.counts.nnz and not self.counts.ends.any():
            linked = any(read.rows and read.columns.keys() & {"episode", "time"} for read in self.readings)
            cause = "no episode has two rows" if linked else "there are no rows, or every count is 0"
            raise ValueError(f"no transitions in {name_some([read.path for read in self.readings], 3)}: {cause}")

    def report(self) -> dict[str, Any]:
        return {
            "inputs": list(map(asdict, self.readings)),
            "states": len(self.counts.states),
            "actions": None if self.counts.actions is None else len(self.counts.actions),
            "transitions": float(self.counts.visits.sum()),
            "endings": float(self.counts.ends.sum()),
        }

    def __str__(self) -> str:
        source = self.readings[0].path if len(self.readings) == 1 else f"{len(self.readings):,} files"
        unused = list(dict.fromkeys(name for read in self.readings for name in read.unused))
        continued = sum(read.continued for read in self.readings)
        lines = f"{source}: {self.counts}" + f"\nepisodes go on from one file into another {continued:,} times" * bool(
            continued
        )
        return lines + (f"\ncolumns not used: {name_some(unused)}" if unused else "")


def count_inputs(inputs: Sequence[Any], form: LogFormat, executor: Executor | None = None, shard: Shard = WHOLE) -> Log:
    """The sum of some files, or of one shard's share of them, or the counts of one frame."""
    paths = [path if executor is None else os.path.abspath(path) for path in inputs if isinstance(path, str)]
    kinds = {path: matrix_format(path) for path in paths}
    logs, remarks = [path for path in paths if kinds[path] is None], []
    _check_shards([path for path in paths if kinds[path] == "counts"])
    if len({(status.st_dev, status.st_ino) for status in map(os.stat, paths)}) < len(paths):
        remarks.append("a file is named more than once, and so is counted more than once")
    if "counts" in kinds.values():  # whether they have actions is already settled
        form = replace(form, with_actions=True)
    linked = form.one_state_a_row and not form.reshaped and len(logs) > 1
    together = linked and (form.ids == "shared" or (form.ids is None and form.named.get("time", "") != ""))
    if len(logs) > 1 and not together and any(low is None for low, *_ in form.bins):
        raise ValueError("several files need the same bins; give their bounds, as in --bins=-1:1:20")
    if together:
        try:
            total, readings = _add_up([(logs, shard), *_share([p for p in paths if kinds[p]], shard)], form, executor)
        except IdsRestartError:
            together = False
    if not together:
        form = replace(form, ids="per-file") if (unsaid := linked and form.ids is None) else form
        total, readings = _add_up(_share(paths, shard) if paths else [(list(inputs), shard)], form, executor)
        remarks += [
            "each file is read by itself, as no times show that an episode goes on in the next; "
            f"add {option('ids', 'shared')} if one does, or else {option('ids', 'per-file')}"
        ] * unsaid
    remarks += [message for read in readings for message in read.warnings]
    for name, labels in (("states", total.states), ("actions", total.actions)) if paths else ():
        if labels is not None and (doubts := doubts_about(labels)):
            remarks.append(f"these {name} {doubts}")
    if shard == WHOLE and (
        absent := [s for s, k in zip(form.ends_in, find_labels(form.ends_in, total.states), strict=True) if k < 0]
    ):
        remarks.append(f"{option('ends_in')} names {name_some(absent)}, but the states are {name_some(total.states)}")
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    return Log(total, readings)


def shard_note(paths: Sequence[str], form: LogFormat, shard: Shard) -> dict[str, str]:
    """What saved counts must record for a later merge to tell whether it has every shard of one job."""
    files = list(map(_fingerprint, paths))
    # Events are split by the hash of their ids, which is DuckDB's own.
    job = repr((files if form.ids == "shared" else sorted(files), form, form.one_state_a_row and duckdb.__version__))
    return {"shard": str(shard), "job": hashlib.sha256(job.encode()).hexdigest()[:16]}


def _add_up(tasks: list[Task], form: LogFormat, executor: Executor | None) -> tuple[TransitionCounts, list[Reading]]:
    readings: list[Reading] = []
    with Crew(form, executor) as crew:
        # Here files take turns, since the reader itself uses every thread.
        results = (_count(form, task) for task in tasks) if executor is None else crew.map(_count, tasks)
        return merge(_alike(results, len(tasks), readings), _add_counts), readings


def _share(paths: Sequence[str], shard: Shard) -> list[Task]:
    """Whole files where there are enough to go round, and otherwise a range of the rows of each."""
    if shard.total == 1 or len(paths) < shard.total:
        return [([path], shard) for path in paths]
    return [([path], WHOLE) for path in sorted(paths, key=_fingerprint)[shard.share]]


def _fingerprint(path: str) -> tuple[str, int, str]:
    """The same on every node that holds a copy of the file, whatever its folder, without reading all of it."""
    if not os.path.isfile(path):
        raise ValueError(f"--shard needs files that every shard can read, but {path} is a pipe or a device")
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        head = file.read(_SAMPLED_BYTES)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return os.path.basename(path), size, hashlib.sha256(head + file.read()).hexdigest()


def _check_shards(paths: Sequence[str]) -> None:
    jobs = defaultdict(list)
    for path in paths:
        note = read_note(path)
        if isinstance(note, dict) and note.keys() == {"shard", "job"}:
            with reading(path, "saved counts"):
                jobs[note["job"]].append((Shard.parse(note["shard"]), path))
    for shards in jobs.values():
        try:
            check_complete(shards)
        except ValueError as error:
            others = [other[0][1] for other in jobs.values() if other is not shards]
            apart = f". {name_some(others)} came from other logs or flags than {shards[0][1]!r}" if others else ""
            raise ValueError(f"{error}{apart}") from None


def _count(form: LogFormat, task: Task) -> tuple[TransitionCounts, list[Reading]]:
    (path, *_), part = task
    if (kind := matrix_format(path) if isinstance(path, str) else None) is None:
        with speaking_in_flags(form.in_flags), open_log(task[0], form) as table:  # on a worker too
            reader = (EventReader if form.one_state_a_row else TransitionReader)(table, form)
            rows = range(*(table.length * number // part.total for number in (part.number, part.number + 1)))
            with stage("counting", len(rows), "rows") as advance:
                return merge(reader.count(rows, advance)), reader.finish()
    if part != WHOLE:
        raise ValueError(f"{path} holds counts, which --shard cannot split; use no more shards than files")
    counts = TransitionCounts.load(path) if kind == "counts" else _count_matrix(path)
    return counts if form.with_rewards else counts.with_rewards(None), [Reading(path)]


def _count_matrix(path: str) -> TransitionCounts:
    entries = coo_array(read_matrix(path))
    if entries.shape[0] != entries.shape[1]:
        raise ValueError(f"{path} has shape {entries.shape}, but a matrix of counts is square")
    if (entries.data < 0).any():
        k = np.argmax(entries.data < 0)
        raise ValueError(f"{path}, row {entries.row[k] + 1}, column {entries.col[k] + 1}: a count is negative")
    return count_steps(np.arange(entries.shape[0]), None, Steps(entries.row, entries.col, weight=entries.data))


def _alike(
    results: Iterable[tuple[TransitionCounts, list[Reading]]], total: int, readings: list[Reading]
) -> Iterator[TransitionCounts]:
    """Yield the counts and collect the readings. A column that only some files have is refused."""
    first_with: dict[tuple[str, bool], str] = {}
    with stage("counting", total, "files") if total > 1 else nullcontext(lambda: None) as advance:
        for counts, (read, *others) in results:
            has = {"rewards": counts.rewards is not None, "actions": counts.actions is not None}
            has |= {"a column of endings": "terminated" in read.columns} if read.columns else {}
            for what, present in has.items() if len(counts.states) else ():
                first_with.setdefault((what, present), read.path)
                if (what, not present) in first_with:
                    raise ValueError(
                        f"{first_with[what, True]} has {what}, but {first_with[what, False]} has none; "
                        "give all logs the same columns, or switch one off, as in " + option("reward", "")
                    )
            readings += [read, *others]
            yield counts
            advance()


def _add_counts(first: TransitionCounts, second: TransitionCounts) -> TransitionCounts:
    """A file whose labels all look like integers may belong with one that also has text."""
    if _mixed(first.states, second.states):
        first, second = (replace(part, states=as_text(part.states)) for part in (first, second))
    if first.actions is not None and second.actions is not None and _mixed(first.actions, second.actions):
        first, second = replace(first, actions=as_text(first.actions)), replace(second, actions=as_text(second.actions))
    return first + second


def _mixed(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype != second.dtype and any(isinstance(label, str) for label in (*first[:1], *second[:1]))
