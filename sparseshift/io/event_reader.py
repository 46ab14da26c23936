"""Count a table of one state a row, and speak up where its rows may not be the steps that they seem."""

import os
import zlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np

from sparseshift.counts.episode_sums import scramble
from sparseshift.counts.events import SLACK, Events, Links, count_linked, link, skipped_period
from sparseshift.counts.labels import MISSING
from sparseshift.counts.ordering import in_order
from sparseshift.counts.transition_counts import TransitionCounts
from sparseshift.errors import name_some, option
from sparseshift.io import fields
from sparseshift.io.columns import plain_name
from sparseshift.io.log_format import LogFormat
from sparseshift.io.tables import Table, chunks
from sparseshift.io.transition_reader import TransitionReader

# More events than this are sorted by DuckDB, which is slower but can use the disk.
SORTED_IN_MEMORY = 2**24
_SAMPLE = 2**18  # the waits that show whether times are regular
_MARGIN = 2**16  # the rows around a chunk that show whether its episodes begin or end in it
_GAP_MARKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL")


class IdsRestartError(Exception):
    """The files number their episodes and their times afresh, and so are to be read one by one."""


class EventReader(TransitionReader):
    """Reads one state a row."""

    def __init__(self, table: Table, form: LogFormat) -> None:
        super().__init__(table, form)
        self.values["episode"] = fields.identity(table, "episode") if self.has("episode") else "0::BIGINT"
        self.per_second, self.step = None, None
        if self.has("time"):
            self.values["time"], self.per_second = fields.moment(table, "time", form.time_format)
            self.step = None if form.step is None else self._period(form.step)
        filled = [fields.is_filled(table, key) for key in filter(self.has, ("action", "reward"))]
        if filled and (self.has("terminated") or form.last_ends):
            self.values["acts"] = " AND ".join(filled)
        if len(table.parts) > 1 and self.has("time"):
            self._follow_across_files()
        # Unless an id means the same in every file, the groups of episodes must tell one file's from another's.
        path, self.named = table.parts[0].name, table.parts[0].frame is None or self.has("episode")
        local = form.ids == "per-file" or "episode" not in self.readings[0].columns
        file = f"{os.path.basename(path)} {table.length}".encode(errors="replace")
        self.salt = scramble(np.array([zlib.crc32(file)])) if local else None
        for name in (name for name in self.readings[0].unused if plain_name(name) == "nextstate"):
            self.readings[0].warnings.append(
                f"{path}: {option('episode')} and {option('time')} pass over the column {name!r}, and so over the last "
                "step of each episode; leave them out to use it"
            )

    def count(self, rows: range, advance: Any) -> Iterator[TransitionCounts]:
        table = self.table
        if table.length <= SORTED_IN_MEMORY or table.parts[0].frame is not None:
            ready = {key: table.plain_integers(key) for key in ("episode", "time") if self.form.time_format is None}
            ready = {key: column for key, column in ready.items() if column is not None}
            found = ready | table.fetch({key: value for key, value in self.values.items() if key not in ready})
            yield self._count(found, range(table.length), rows)
            return
        listed = ", ".join(f'{value} AS "{name}"' for name, value in self.values.items())
        order = "episode, time, place" if self.has("time") else "episode, place"
        table.rows(f"CREATE TABLE events AS FROM (SELECT {listed}, rowid AS place FROM cells) ORDER BY {order}")
        for chunk in chunks(range(table.length)):  # the same for every shard, so that all agree on the groups
            if ours := range(max(chunk.start, rows.start), min(chunk.stop, rows.stop)):
                around = range(max(chunk.start - _MARGIN, 0), min(chunk.stop + _MARGIN, table.length))
                found = table.fetch({name: f'"{name}"' for name in [*self.values, "place"]}, around, "events")
                yield self._count(found, found["place"], range(ours.start - around.start, ours.stop - around.start))
                advance(len(ours))

    def _count(self, found: dict[str, Any], rows: Any, ours: range) -> TransitionCounts:
        """Count the steps that leave some of the fetched events, once these are in order."""
        for key in filter(found.__contains__, ("episode", "time")):
            if np.ma.is_masked(found[key]):
                spelling = self.form.time_format and option("time_format", self.form.time_format)
                self.table.check(found[key].mask, key, f"does not fit {spelling or 'the times above it'}", rows)
        labels, (state,), action = self._labels(found, rows)
        if not self.form.missing and labels.dtype == object:
            final = self._final(labels)
            for mark in (k for k in np.flatnonzero(np.isin(labels, _GAP_MARKS)) if not final[k]):
                remedy = f"add {option('missing', labels[mark])}, or {option('missing', '')} to keep it as a state"
                self.table.check(state == mark, "state", f"may mark a missed wave; {remedy}", rows)
        owner, time = found.pop("episode").view(np.uint64), found.pop("time", None)
        if isinstance(rows, range):
            rows, owner, time = in_order(owner, time)
            found = {key: found[key][rows] for key in found.keys() - self.states.codes.keys() - {"action"}}
            state, action = state[rows], None if action is None else action[rows]
        owner = owner if self.salt is None else owner + self.salt
        numbers, flags = (found.get("reward"), found.get("count")), self._flags(found, rows)
        events = Events(owner, state, time, action, *numbers, flags[0], flags[1], found.get("acts"))
        final = self._final(labels)
        links = link(
            events, final[state] if final.any() else np.zeros(len(state), bool), self.form.last_ends, self.step
        )
        self._check_steps(found, action, links.moves, rows)
        if self.has("timeout"):
            remedy = option("truncated", self.table.parts[0].names[self.table.parts[0].positions["timeout"]])
            problem = f"may mark a time limit, so that no step follows; add {remedy}, or {option('truncated', '')}"
            self.table.check((found["timeout"] == 1) & links.onward, "timeout", problem, rows)
        self._remark_on(events, links, rows, slice(ours.start, ours.stop))
        return count_linked(labels, self.action_labels, events, links, ours, self.named)

    def _remark_on(self, events: Events, links: Links, rows: np.ndarray, ours: slice) -> None:
        def remark(text: str, where: np.ndarray) -> None:
            if len(marked := rows[: len(where)][ours][where[ours]]):
                times, first = self.remarks.get(text, (0, self.table.length))
                self.remarks[text] = times + len(marked), min(first, marked.min())

        if not self.form.missing and not self.form.wide:
            text = "{rows} rows have no state, the first at {first}, and are taken for missed waves; to say so, add "
            remark(text + option("missing", ""), events.state == MISSING)
        if events.reward is not None:  # some logs put a reward beside the state that it was paid on entering
            text = "no step leaves the last row of an episode unless it is marked as terminated, so the rewards of "
            remark(
                text + "{rows} such rows are not used, the first at {first}",
                ~links.moves & ~links.follows & (abs(events.reward) > 0),
            )
        if events.time is None:
            return
        time, follows = events.time, links.follows[:-1]
        if self.step is not None:
            problem = f"is less than one {option('step')} after the row before it; keep one row a period"
            self.table.check(follows & (np.diff(time) <= (1 - SLACK) * self.step), "time", problem, rows[1:])
            return
        text = "{rows} rows have the same time as another row of their episode, the first at {first}; "
        remark(text + "tied rows keep the order of the file", follows & (time[1:] == time[:-1]))
        if period := skipped_period(np.diff(time[: _SAMPLE + 1])[links.onward[:-1][:_SAMPLE]]):
            step = f"{period:g}" if self.per_second is None else _duration(period / self.per_second)
            text = f"rows are mostly {step} apart, but {{rows}} steps skip a period, the first from {{first}}; "
            remark(
                text + f"add {option('step', step)} to count no step across a gap",
                links.onward[:-1] & (np.diff(time) > (1 + SLACK) * period),
            )

    def _period(self, step: Any) -> float:
        """The step in the units of the times."""
        if isinstance(step, np.timedelta64 | timedelta):
            step = f"{np.timedelta64(step).astype('m8[us]').astype(int)} microseconds"
        kind = "try_cast($1 AS DOUBLE)" if self.per_second is None else "epoch(try_cast($1 AS INTERVAL))"
        ((period, bare),) = self.table.rows(f"SELECT {kind}, try_cast($1 AS DOUBLE) IS NOT NULL", str(step))
        if period is None or not 0 < period < np.inf or bare != (self.per_second is None):
            needed = "a positive number, as the times are" if self.per_second is None else "a period such as '1 month'"
            raise ValueError(f"{option('step')} must be {needed}; got {step!r}")
        return float(period) * (self.per_second or 1)

    def _follow_across_files(self) -> None:
        """Count the episodes that go on in another file. Where their times overlap, the ids may not mean the same."""
        owner, time = self.values["episode"], self.values["time"]
        found = self.table.rows(
            f"""SELECT file, min(low), count(before), min(first) FILTER (low <= before) FROM (
                SELECT *, lag(high) OVER (PARTITION BY id ORDER BY low, high) AS before FROM (
                    SELECT file, id, min(moment) AS low, max(moment) AS high, min(place) AS first
                    FROM (SELECT {owner} AS id, {time} AS moment, rowid AS place FROM cells)
                    ASOF JOIN (SELECT unnest($1) AS begins, unnest($2) AS file) ON place >= begins GROUP BY ALL))
            GROUP BY file""",
            [part.first_row for part in self.table.parts if part.length],
            [file for file, part in enumerate(self.table.parts) if part.length],
        )
        if (overlaps := [row for *_, row in found if row is not None]) and self.form.ids is None:
            if len({low for _, low, *_ in found}) == 1:
                raise IdsRestartError
            files = name_some([each.path for each in self.readings], 3)
            problem = f"overlaps the times of the same episode in another of {files}"
            remedy = f"add {option('ids', 'shared')} to join them, or {option('ids', 'per-file')} to keep them apart"
            self.table.refuse(min(overlaps), "time", f"{problem}; {remedy}")
        for file, _, continued, _ in found:
            self.readings[file].continued = continued


def _duration(seconds: float) -> str:
    units = {"year": 365.25 * 86400, "month": 30.44 * 86400, "day": 86400, "hour": 3600, "minute": 60}
    for unit, length in units.items():
        if abs(seconds / length - (number := round(seconds / length))) < 0.09 and number:
            return f"{number} {unit}{'s' * (number > 1)}"
    return f"{seconds:g} second{'s' * (seconds != 1)}"
