"""Count a table of one transition a row, a few million rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparseshift.counts.labels import MISSING, check_size, refuse_continuous
from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts, count_steps
from sparseshift.errors import TooLargeError, option
from sparseshift.io import fields
from sparseshift.io.columns import plain_name
from sparseshift.io.labels import Labels, States, find_labels
from sparseshift.io.log_format import LogFormat
from sparseshift.io.tables import Table, chunks


@dataclass
class Reading:
    """What was read from one input. `continued` counts its episodes that go on from another file."""

    path: str
    rows: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    continued: int = 0


class TransitionReader:
    """Reads one transition a row."""

    def __init__(self, table: Table, form: LogFormat) -> None:
        self.table, self.form, self.has = table, form, table.types.__contains__
        self.readings = [Reading(part.name, part.length) for part in table.parts]
        for part, reading in zip(table.parts, self.readings, strict=True):
            used = {position: key for key, position in part.positions.items() if key != "timeout"}
            reading.columns = {
                key: part.names[position] for key, position in part.positions.items() if key != "timeout"
            }
            reading.unused = [name for position, name in enumerate(part.names) if name and position not in used]
        axes = [[key, "next_" + key][: 2 - form.one_state_a_row] for key in table.types if key.startswith("state")]
        self.states = States(table, axes, form.missing, form.bins)
        self.actions = Labels(table, ["action"]) if self.has("action") and form.with_actions else None
        self.action_labels = self.actions.labels if self.actions else None
        self.values = self.states.codes | (self.actions.codes if self.actions else {})
        self.values |= {
            key: fields.flag(table, key) for key in filter(self.has, ("terminated", "truncated", "timeout"))
        }
        self.values |= {
            key: fields.number(table, key) for key in filter(self.has, ["count", "reward"][: 1 + form.with_rewards])
        }
        self.remarks: dict[str, tuple[int, int]] = {}

    def count(self, rows: range, advance: Any) -> Iterator[TransitionCounts]:
        for chunk in chunks(rows):
            found = self.table.fetch(self.values, chunk)
            labels, (source, target), action = self._labels(found, chunk)
            ended, final = self._flags(found, chunk)[0], self._final(labels)
            ended = final[target] if ended is None else ended | final[target]
            unnamed = {"state": source == MISSING, "next_state": (target == MISSING) & ~ended}
            for key, gaps in () if self.form.missing else unnamed.items():
                self.table.check(gaps, key, "has an empty part", chunk)
            moves = ~unnamed["state"] & ~unnamed["next_state"] & ~final[source]
            self._check_steps(found, action, moves, chunk)
            source = source if self.actions is None or action is None else source * len(self.actions.labels) + action
            steps = Steps(source, target, ended, found.get("count"), found.get("reward"))
            yield count_steps(labels, self.action_labels, steps if moves.all() else steps.where(moves))
            advance(len(chunk))

    def finish(self) -> list[Reading]:
        for remark, (times, row) in self.remarks.items():
            path, place = self.table.place_of(row)
            self.readings[0].warnings.append(f"{path}: " + remark.format(rows=f"{times:,}", first=place))
        return self.readings

    def _labels(self, found: dict[str, Any], rows: Any) -> tuple[np.ndarray, list[np.ndarray], np.ndarray | None]:
        labels, states = self.states.read(found, rows)
        if not self.form.bins and len(rows) == self.table.length:
            refuse_continuous(labels, len(rows), written=self.table.parts[0].frame is None)
        try:
            check_size(len(labels), None if self.actions is None else len(self.actions.labels))
        except TooLargeError as error:
            raise TooLargeError(
                f"{self.readings[0].path}: {error}. {option('action', '')} passes over the actions"
            ) from None
        return labels, states, self.actions.positions("action", found) if self.actions else None

    def _final(self, labels: np.ndarray) -> np.ndarray:
        """Whether each state ends an episode, with a last place for ``MISSING``."""
        final = np.zeros(len(labels) + 1, bool)
        final[find_labels([*self.form.ends_in, *self.form.outcomes], labels)] = True
        final[MISSING] = False
        return final

    def _flags(self, found: dict[str, Any], rows: Any) -> list[Any]:
        """Where episodes end, and where they are cut off."""
        for key in filter(self.has, ("terminated", "truncated")[: 1 + self.form.one_state_a_row]):
            self.table.check(found[key] < 0, key, "is not true or false", rows)
        ended, cut, limit = (
            found[key] == 1 if self.has(key) else None for key in ("terminated", "truncated", "timeout")
        )
        limit = cut if limit is None else limit
        if ended is not None and limit is not None and "done" in plain_name(self.readings[0].columns["terminated"]):
            return [ended & ~limit, ended & limit if cut is None else cut]  # Gym's done includes the time limits
        return [ended, cut]

    def _check_steps(self, found: dict[str, Any], action: np.ndarray | None, moves: np.ndarray, rows: Any) -> None:
        if action is not None:
            self.table.check((action == MISSING) & moves, "action", "", rows)
        for key in filter(found.__contains__, ("reward", "count")):
            fields.check_numbers(self.table, found[key], key, moves, rows, 0 if key == "count" else -np.inf)
