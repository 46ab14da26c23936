"""Find named columns in a table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sparseshift.errors import name_some, option
from sparseshift.io.spelling import tidy
from sparseshift.io.tables import Table, open_table
from sparseshift.io.text import SEPARATORS, SPACES, Layout, split


@dataclass(frozen=True)
class Wanted:
    """A column to look for, and what to tell the user if a required one is absent."""

    name: Any
    required: bool = True
    remedy: str = "rename one"


def plain_name(name: Any) -> str:
    """The same for next_state, "Next State" and nextState."""
    return re.sub(r"[\s_-]", "", tidy(str(name)).casefold())


@contextmanager
def open_columns(source: str, wanted: Mapping[str, Wanted]) -> Iterator[Table]:
    """Open a table with those of the columns that it has selected under their keys."""
    with open_table([source], lambda path, lines: find_header(path, lines, wanted)) as table:
        table.select(positions_in(source, table.parts[0].names, wanted))
        yield table


def positions_in(place: str, names: Sequence[Any], wanted: Mapping[str, Wanted]) -> dict[str, int]:
    found = {key: _position(place, names, column) for key, column in wanted.items()}
    return {key: position for key, position in found.items() if position is not None}


def find_rows(path: str, lines: list[str], names: Sequence[str]) -> Layout:
    """In a file without a header, the first line that is no comment and has a field for each of these names."""
    for number, line in enumerate(lines):
        for separator in () if line.startswith(("#", "%")) else (*SEPARATORS, SPACES):
            if separator in line and len(split(line, separator, trim=False)) == len(names):
                return Layout(number, separator, names)
    raise ValueError(f"{path} has no line with the {len(names)} fields that {option('columns')} names")


def find_header(path: str, lines: list[str], wanted: Mapping[str, Wanted]) -> Layout:
    """The first line that names the required columns. Failing that the likeliest line, for the message."""
    required = {plain_name(column.name) for column in wanted.values() if column.required}
    best, best_score = Layout(0, ",", []), (-1, 0)
    for separators in (SEPARATORS, [SPACES], [","]):  # the last is for a table of one column
        for number, line in enumerate(lines, start=1):
            for separator in (separator for separator in separators if separator in line or separators == [","]):
                layout = Layout(number, separator, split(line.removeprefix("# "), separator))  # as NumPy writes it
                named = len(required.intersection(map(plain_name, layout.names)))
                if named == len(required) > 0:
                    return layout
                if (separator != SPACES or not required) and (named, len(layout.names)) > best_score:
                    best, best_score = layout, (named, len(layout.names))
        if not required and len(best.names) > 1:
            break
    positions_in(f"{path}, line {max(best.lines_above, 1)}", best.names, wanted)
    return best


def _position(place: str, names: Sequence[Any], column: Wanted) -> int | None:
    matches = [k for k, name in enumerate(names) if name == column.name]
    matches = matches or [k for k, name in enumerate(names) if plain_name(name) == plain_name(column.name)]
    if len(matches) > 1:
        raise ValueError(f"{place}: columns {matches[0] + 1} and {matches[1] + 1} are both {column.name!r}; rename one")
    if not matches and column.required:
        shown = name_some([str(name)[:40] for name in names], 20)
        raise ValueError(f"{place}: no column {column.name!r} among {shown}; {column.remedy}")
    return matches[0] if matches else None
