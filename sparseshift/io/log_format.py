"""How a log is laid out, and the shapes that are turned into one state or one transition a row."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sparseshift.errors import IN_FLAGS, name_some, option
from sparseshift.io.columns import Wanted, find_header, find_rows, plain_name, positions_in
from sparseshift.io.labels import Bins
from sparseshift.io.spelling import is_total, tidy
from sparseshift.io.tables import Part, Table, as_text, has_text, open_table

# Columns that often mark endings. Passing over one would join episodes, and taking it could end those cut short.
_ENDING_NAMES = {"done", "dones", "terminal", "terminals", "isterminal", "isdone", "isterminated", "terminations"}
_LIMIT_NAMES = {"timeout", "timeouts", "timedout", "timelimit", "timelimit.truncated", "istruncated", "islast"}
_LIMIT_NAMES |= {"truncated", "truncation", "truncations", "trunc", "censored"}
_SHAPES = "; for other shapes of log, see --columns, --wide, --path and --crosstab"


@dataclass(frozen=True)
class LogFormat:
    """How to read logs. `named` gives each role's column, or a state's several; an empty name switches a role off."""

    named: Mapping[str, Any]
    one_state_a_row: bool = False
    time_format: str | None = None
    step: Any = None
    missing: Sequence[Any] = ()
    ends_in: Sequence[Any] = ()
    last_ends: bool = False
    ids: str | None = None
    bins: Bins = ()
    columns: Sequence[str] = ()
    wide: Sequence[str] = ()
    path_separator: str = ">"
    outcomes: Mapping[str, str] = field(default_factory=dict)
    crosstab: bool = False
    with_actions: bool = True
    with_rewards: bool = True
    in_flags: bool = field(default_factory=IN_FLAGS.get)

    def __post_init__(self) -> None:
        if self.ids not in (None, "shared", "per-file"):
            raise ValueError(f'ids must be "shared" or "per-file"; got {self.ids!r}')
        for name in ("time_format", "step"):
            if getattr(self, name) is not None and self.named.get("time", "") == "":
                raise ValueError(f"{option(name)} describes a column of times; name it with {option('time')}")
        axes = len(_several(self.named.get("state")))
        if not self.one_state_a_row and len(_several(self.named.get("next_state"))) != axes:
            raise ValueError("give --next-state as many times as --state, in the same order")
        if len(self.bins) not in (0, 1, axes):
            raise ValueError(f"--bins describes {len(self.bins)} columns, but --state names {axes}")

    @property
    def reshaped(self) -> bool:
        return bool(self.wide or self.crosstab or "path" in self.named)

    def wanted(self) -> dict[str, Wanted]:
        """The columns by key. The parts of a state have the keys ``state``, ``state_1`` and so on."""
        required = [] if self.reshaped else ["state"] if self.one_state_a_row else ["state", "next_state"]
        optional = ["count"] if self.reshaped else ["reward", "action", "terminated", "count", "truncated"]
        optional = [] if self.crosstab else optional if self.in_flags else ["terminated", "truncated"]
        taken = {plain_name(name) for names in self.named.values() for name in _several(names)}
        given = {role: role for role in required + [role for role in optional if plain_name(role) not in taken]}
        wanted = {
            f"outcome_{k}": Wanted(name, remedy="check --outcome") for k, name in enumerate(self.outcomes.values())
        }
        wanted |= {f"wide_{k}": Wanted(name, remedy="check --wide") for k, name in enumerate(self.wide)}
        for role, names in (given | dict(self.named)).items():
            remedy = f"choose one with {option(role)}"
            remedy += ", or read one state a row with --episode or --time" * (role == "next_state" and self.in_flags)
            remedy += _SHAPES * (role in required and self.in_flags)
            for k, name in enumerate(_several(names)):
                if name != "" or role in required:
                    wanted[f"{role}_{k}" if k else role] = Wanted(name, role in required or role in self.named, remedy)
        return wanted


@contextmanager
def open_log(sources: Sequence[Any], form: LogFormat) -> Iterator[Table]:
    """Open logs as one table, with a column for each of their roles, and ``timeout`` for what may be time limits."""
    wanted = form.wanted()
    find_layout = partial(find_rows, names=form.columns) if form.columns else partial(find_header, wanted=wanted)
    with open_table(sources, find_layout) as table:
        found = [_choose(part, form, wanted) for part in table.parts]
        for part, positions in zip(table.parts, found, strict=True):
            if odd := positions.keys() ^ found[0].keys():
                role = min(odd)
                has, lacks = (part, table.parts[0]) if role in positions else (table.parts[0], part)
                raise ValueError(
                    f"{has.name} has a column for {role!r}, but {lacks.name} has none; give all logs the same columns"
                )
        table.select(*found)
        if form.reshaped:
            (_unfold_crosstab if form.crosstab else _unfold_episodes)(table, form)
        yield table


def _choose(part: Part, form: LogFormat, wanted: Mapping[str, Wanted]) -> dict[str, int]:
    found = positions_in(part.name, part.names, wanted)
    if form.crosstab or form.wide:
        first, last = (0, len(part.names) - 1) if form.crosstab else (found.pop("wide_0"), found.pop("wide_1"))
        if first >= last:
            raise ValueError(
                f"{part.name} needs two columns or more{', named first to last by --wide' * bool(form.wide)}"
            )
        return found | {f"wide_{k - first}": k for k in range(first, last + 1)}
    for position, name in enumerate(part.names):
        if position in found.values() or form.reshaped:
            continue
        if plain_name(name) in _ENDING_NAMES and "terminated" not in {*found, *form.named}:
            raise ValueError(
                f"{part.name} has a column {name!r}. If it marks true endings, and not time limits, "
                f"add {option('terminated', name)}; to pass over it, add {option('terminated', '')}"
            )
        if plain_name(name) in _LIMIT_NAMES and "truncated" not in {*found, *form.named}:
            found["timeout"] = position
    return found


def _unfold_episodes(table: Table, form: LogFormat) -> None:
    """A row that holds a whole episode becomes a row for each of its states, and does so for each outcome."""
    cells = ", ".join(as_text(table, key) for key in table.types if key.startswith("wide_"))
    states = f"[{cells}]" if form.wide else "string_split(trim(coalesce(path::VARCHAR, '')), $1)"
    parameters = [] if form.wide else [form.path_separator.strip() or form.path_separator]
    parts = [(states, ", count" if "count" in table.types else "")]
    if form.outcomes:
        ends = range(len(parameters) + 1, len(parameters) + len(form.outcomes) + 1)
        parts = [(f"list_append({states}, ${end})", f", outcome_{k} AS count") for k, end in enumerate(ends)]
    query = " UNION ALL ".join(
        f"SELECT rowid AS origin, rowid * {len(parts)} + {k} AS episode, unnest({states}) AS state{weight} FROM cells"
        for k, (states, weight) in enumerate(parts)
    )
    table.reshape(query, *parameters, *form.outcomes)


def _unfold_crosstab(table: Table, _: LogFormat) -> None:
    """A table of counts, with states down its first column and along its header, becomes a row for each count."""
    (part,) = table.parts
    targets = list(map(tidy, part.names[1:]))
    sources = [tidy(label or "") for (label,) in table.rows("SELECT wide_0::VARCHAR FROM cells")]
    if totals := list(filter(is_total, {*sources[-1:], targets[-1]})):
        raise ValueError(f"{part.name} has totals under {name_some(totals)}; drop them, or rename that state")
    if len(set(sources)) < len(sources) or 2 * len(set(sources) & set(targets)) < min(len(sources), len(targets)):
        raise ValueError(
            f"{part.name}: --crosstab needs each state once in the first column, spelled as in the header, but "
            f"finds {name_some(sources, 3)} there and {name_some(targets, 3)} in the header"
        )
    cells = ", ".join(as_text(table, f"wide_{k + 1}") for k in range(len(targets)))
    query = f"SELECT rowid AS origin, wide_0 AS state, unnest(?) AS next_state, unnest([{cells}]) AS count FROM cells"
    table.reshape(f"FROM ({query}) WHERE {has_text('count')}", targets)


def _several(names: Any) -> list[Any]:
    return names if isinstance(names, list) else [names]
