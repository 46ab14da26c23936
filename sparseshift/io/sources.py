"""The inputs of `values` and `count`, added up: logs, saved counts and count matrices, whole or by shard."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from sparseshift.counts.archive import read_note, reading
from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts, count_steps, merge
from sparseshift.errors import name_some
from sparseshift.io.logs import LogFormat, Reading, count_log
from sparseshift.io.matrices import matrix_format, read_matrix
from sparseshift.io.spelling import as_text, doubts_about
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.runtime.shards import Shard, check_complete

WHOLE = Shard(0, 1)
_SAMPLED_BYTES = 2**16

Task = tuple[str, Shard]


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
        return f"{source}: {self.counts}" + (f"\ncolumns not used: {name_some(unused)}" if unused else "")


def count_inputs(paths: Sequence[str], form: LogFormat, executor: Executor | None, shard: Shard = WHOLE) -> Log:
    """The sum of the inputs, or of one shard's share of them."""
    kinds = {path: matrix_format(path) for path in paths}
    _check_shards([path for path in paths if kinds[path] == "counts"])
    if len({(status.st_dev, status.st_ino) for status in map(os.stat, paths)}) < len(paths):
        warnings.warn("a file is named more than once, and so is counted more than once", stacklevel=1)
    if form.one_state_a_row and list(kinds.values()).count(None) > 1:
        warnings.warn("each file is read by itself: no episode continues from one file into another", stacklevel=1)
    if "counts" in kinds.values():  # whether they have actions is already settled
        form = replace(form, with_actions=True)
    tasks = _share(paths, shard)
    if executor is not None:  # workers have their own working folder
        tasks = [(os.path.abspath(path), part) for path, part in tasks]
    readings: list[Reading] = []
    with Crew(form, executor) as crew:
        # Here files take turns, since the reader itself uses every thread.
        results = (_count(form, task) for task in tasks) if executor is None else crew.map(_count, tasks)
        total = merge(_alike(results, len(tasks), readings), _add_counts)
    for message in (message for read in readings for message in read.warnings):
        warnings.warn(message, stacklevel=1)
    for name, labels in (("states", total.states), ("actions", total.actions)):
        if labels is not None and (doubts := doubts_about(labels)):
            warnings.warn(f"these {name} {doubts}", stacklevel=1)
    return Log(total, readings)


def shard_note(paths: Sequence[str], form: LogFormat, shard: Shard) -> dict[str, str]:
    """What saved counts must record for a later merge to tell whether it has every shard of one job."""
    job = repr((sorted(map(_fingerprint, paths)), sorted(form.named.items()), form.time_format))
    return {"shard": str(shard), "job": hashlib.sha256(job.encode()).hexdigest()[:16]}


def _share(paths: Sequence[str], shard: Shard) -> list[Task]:
    """Whole files where there are enough to go round, and otherwise a range of the rows of each."""
    if shard.total == 1 or len(paths) < shard.total:
        return [(path, shard) for path in paths]
    return [(path, WHOLE) for path in sorted(paths, key=_fingerprint)[shard.share]]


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


def _count(form: LogFormat, task: Task) -> tuple[TransitionCounts, Reading]:
    path, part = task
    kind = matrix_format(path)
    if kind is None:
        return count_log(path, form, part)
    if part != WHOLE:
        raise ValueError(f"{path} holds counts, which --shard cannot split; use no more shards than files")
    counts = TransitionCounts.load(path) if kind == "counts" else _count_matrix(path)
    return counts if form.with_rewards else counts.with_rewards(None), Reading(path)


def _count_matrix(path: str) -> TransitionCounts:
    entries = coo_array(read_matrix(path))
    if entries.shape[0] != entries.shape[1]:
        raise ValueError(f"{path} has shape {entries.shape}, but a matrix of counts is square")
    if (entries.data < 0).any():
        k = np.argmax(entries.data < 0)
        raise ValueError(f"{path}, row {entries.row[k] + 1}, column {entries.col[k] + 1}: a count is negative")
    return count_steps(np.arange(entries.shape[0]), None, Steps(entries.row, entries.col, weight=entries.data))


def _alike(
    results: Iterable[tuple[TransitionCounts, Reading]], total: int, readings: list[Reading]
) -> Iterator[TransitionCounts]:
    """Yield the counts and collect the readings. A column that only some files have is refused."""
    first_with: dict[tuple[str, bool], str] = {}
    with stage("counting", total, "files") if total > 1 else nullcontext(lambda: None) as advance:
        for counts, read in results:
            has = {"rewards": counts.rewards is not None, "actions": counts.actions is not None}
            has |= {"a column of endings": "terminated" in read.columns} if read.columns else {}
            for what, present in has.items() if len(counts.states) else ():
                first_with.setdefault((what, present), read.path)
                if (what, not present) in first_with:
                    raise ValueError(
                        f"{first_with[what, True]} has {what}, but {first_with[what, False]} has none; "
                        "give all logs the same columns, or switch one off, as in --reward ''"
                    )
            readings.append(read)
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
    return first.dtype != second.dtype and len(first) > 0 and len(second) > 0
