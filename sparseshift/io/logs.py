"""Count one log file, a few million rows at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sparseshift.counts.tally import Steps
from sparseshift.counts.transition_counts import TransitionCounts, check_size, count_steps, merge
from sparseshift.errors import TooLargeError
from sparseshift.io import fields
from sparseshift.io.columns import LabelColumns, Wanted, open_columns, plain_name
from sparseshift.io.tables import Table, chunks, within
from sparseshift.runtime.progress import stage
from sparseshift.runtime.shards import Shard

# Columns that often mark endings. Passing over one would join episodes, and taking it could end those cut short.
_ENDING_NAMES = {"done", "dones", "terminal", "terminals", "isterminal", "isdone", "isterminated", "terminations"}


@dataclass(frozen=True)
class LogFormat:
    """How to read logs. `named` holds the column flags that were given; an empty name switches a column off."""

    named: Mapping[str, str]
    time_format: str | None = None
    with_actions: bool = True
    with_rewards: bool = True

    @property
    def one_state_a_row(self) -> bool:
        return bool(self.named.get("episode") or self.named.get("time"))

    def wanted(self) -> dict[str, Wanted]:
        required = ["state"] if self.one_state_a_row else ["state", "next_state"]
        optional = ["reward", "action", "terminated", "count"] + (["truncated"] if self.one_state_a_row else [])
        taken = set(map(plain_name, self.named.values()))
        names = {role: role for role in required + [role for role in optional if plain_name(role) not in taken]}
        wanted = {}
        for role, name in (names | dict(self.named)).items():
            remedy = f"choose one with --{role.replace('_', '-')}"
            remedy += ", or read one state a row with --episode or --time" if role == "next_state" else ""
            if name or role in required:
                wanted[role] = Wanted(name, role in required or role in self.named, remedy)
        return wanted


@dataclass
class Reading:
    """What was read from one input, for the summary and the report."""

    path: str
    rows: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def count_log(path: str, form: LogFormat, part: Shard) -> tuple[TransitionCounts, Reading]:
    """The counts of one part of a log's rows. Every part knows all of the log's labels."""
    with open_columns(path, form.wanted()) as table:
        columns = {role: table.names[position] for role, position in table.positions.items()}
        reading = Reading(
            path, table.length, columns, [name for name in table.names if name and name not in columns.values()]
        )
        _check_unused(form, reading)
        states = LabelColumns(table, [role for role in ("state", "next_state") if role in columns])
        actions = LabelColumns(table, ["action"]) if "action" in columns and form.with_actions else None
        try:
            check_size(len(states.labels), None if actions is None else len(actions.labels))
        except TooLargeError as error:
            raise TooLargeError(f"{path}: {error}. --action '' passes over the actions") from None
        _define_steps(table, form, states, actions, reading)
        start, stop = (table.length * number // part.total for number in (part.number, part.number + 1))
        return merge(_count_chunks(table, states, actions, range(start, stop))), reading


def _check_unused(form: LogFormat, reading: Reading) -> None:
    """Speak up where passing over a column would change the result."""
    endings_settled = "terminated" in reading.columns or "terminated" in form.named
    for name in reading.unused:
        if plain_name(name) in _ENDING_NAMES and not endings_settled:
            raise ValueError(
                f"{reading.path} has a column {name!r}. If it marks true endings, and not time limits, "
                f"add --terminated {name!r}; to pass over it, add --terminated ''"
            )
        if plain_name(name) == "nextstate" and form.one_state_a_row:
            reading.warnings.append(
                f"{reading.path}: --episode and --time pass over the column {name!r}, and so over the last step of "
                "each episode; leave them out to use it"
            )


def _define_steps(
    table: Table, form: LogFormat, states: LabelColumns, actions: LabelColumns | None, reading: Reading
) -> None:
    """Check the cells, and define the relation ``steps`` with the same rows."""
    has = table.positions.__contains__
    for role in filter(has, ("state", "episode")):
        table.check(role, f"NOT {fields.is_filled(table, role)}", "")
    ended = fields.flag(table, "terminated") if has("terminated") else "false"
    if form.one_state_a_row:
        _link_rows(table, form, states.cell("state"), ended, reading)
        source, next_state, ended, moves = "cells POSITIONAL JOIN links", "following", "ended", "moves"
        needed = "rowid IN (SELECT rowid FROM links WHERE moves)"
    else:
        table.check("next_state", f"NOT {fields.is_filled(table, 'next_state')} AND NOT {ended}", "")
        source, next_state, moves, needed = "cells", states.cell("next_state"), "true", "true"

    chosen = {"state": states.cell("state"), "next_state": next_state}
    if actions is not None:
        table.check("action", f"NOT {fields.is_filled(table, 'action')} AND {needed}", "")
        chosen["action"] = actions.cell("action")
    if has("terminated"):
        chosen["ended"] = ended
    if has("reward") and form.with_rewards:
        chosen["reward"] = f"coalesce({fields.number(table, 'reward', needed=needed)}, 0)"
        if form.one_state_a_row:
            _warn_of_idle_rewards(table, chosen["reward"], reading)
    if has("count") or form.one_state_a_row:  # a row that takes no step has weight 0
        weight = fields.number(table, "count", needed=needed, least=0) if has("count") else "1::DOUBLE"
        chosen["weight"] = f"CASE WHEN {moves} THEN {weight} ELSE 0 END"
    kind = "TABLE" if form.one_state_a_row else "VIEW"
    listed = ", ".join(f"{value} AS {name}" for name, value in chosen.items())
    table.rows(f"CREATE {kind} steps AS SELECT cells.rowid AS rowid, {listed} FROM {source}")


def _link_rows(table: Table, form: LogFormat, state: str, flagged: str, reading: Reading) -> None:
    """Make the table ``links``: for each row, whether a step leaves it, to which state, and whether that is an ending.

    A row's action, reward and flags describe the step that leaves it. A terminated row whose action or reward is empty
    takes no step: it is the state in which the step before it ended.
    """
    has = table.positions.__contains__
    time = fields.moment(table, "time", form.time_format) if has("time") else "rowid"
    episode = "trim(episode::VARCHAR)" if has("episode") else "0"
    cut = fields.flag(table, "truncated") if has("truncated") else "false"
    acts = " AND ".join(fields.is_filled(table, role) for role in filter(has, ("action", "reward"))) or "true"
    table.rows(
        f"""CREATE TABLE links AS
        SELECT CASE WHEN NOT flagged THEN following END AS following, tied,
            flagged OR coalesce(arrives, false) AS ended,
            CASE WHEN flagged THEN acts ELSE following IS NOT NULL AND NOT cut END AS moves
        FROM (
            SELECT place, flagged, acts, cut, lead(label) OVER next AS following, lead(time) OVER next = time AS tied,
                lead(flagged AND NOT acts) OVER next AS arrives
            FROM (SELECT rowid AS place, {state} AS label, {episode} AS episode, {time} AS time,
                {flagged} AS flagged, {cut} AS cut, {acts} AS acts FROM cells)
            WINDOW next AS (PARTITION BY episode ORDER BY time, place)
        ) ORDER BY place"""
    )
    ((ties, first),) = table.rows("SELECT count(*), min(rowid) FROM links WHERE tied")
    if ties:
        reading.warnings.append(
            f"{table.path}: {ties:,} rows have the same time as another row of their episode, the first at "
            f"{table.place_of(first)}; tied rows keep the order of the file"
        )


def _warn_of_idle_rewards(table: Table, reward: str, reading: Reading) -> None:
    """Some logs put a reward beside the state that it was paid on entering, and their last ones would go unnoticed."""
    ((idle, first),) = table.rows(
        f"SELECT count(*), min(cells.rowid) FROM cells POSITIONAL JOIN links WHERE NOT moves AND {reward} <> 0"
    )
    if idle:
        reading.warnings.append(
            f"{table.path}: no step leaves the last row of an episode unless it is marked as terminated, so the "
            f"rewards of {idle:,} such rows are not used, the first at {table.place_of(first)}"
        )


def _count_chunks(
    table: Table, states: LabelColumns, actions: LabelColumns | None, rows: range
) -> Iterator[TransitionCounts]:
    with stage("counting", len(rows), "rows") as advance:
        for chunk in chunks(rows):
            yield _count_chunk(table, states, actions, chunk)
            advance(len(chunk))


def _count_chunk(table: Table, states: LabelColumns, actions: LabelColumns | None, chunk: range) -> TransitionCounts:
    rows, columns = (states.positions("steps", role, chunk) for role in ("state", "next_state"))
    if actions is not None:
        rows = rows * len(actions.labels) + actions.positions("steps", "action", chunk)
    present = ", ".join(name for name, *_ in table.rows("DESCRIBE steps") if name in Steps._fields)
    numbers = table.arrays(f"SELECT {present} FROM steps WHERE {within(chunk)}") if present else {}
    return count_steps(states.labels, None if actions is None else actions.labels, Steps(rows, columns, **numbers))
