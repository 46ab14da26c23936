"""The finished trials of some experiments, and their file: a checkpoint, a shard's result, and a final result alike.

The file is JSON. Version 1 holds ``format``, ``version``, ``shard`` ("i/n"), and for each experiment its ``settings``
and its ``rows``: one for each trial of the shard that has finished, in order.
"""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from sparseshift.runtime.files import replacing
from sparseshift.runtime.shards import Shard, check_complete

FORMAT, VERSION = "sparseshift study", 1
WHOLE = Shard(0, 1)

FilePath = str | os.PathLike[str]


@dataclass
class Ledger:
    """`settings` and `rows` are keyed by the names of the experiments."""

    shard: Shard
    settings: dict[str, dict[str, Any]]
    rows: dict[str, list[list[float]]]

    def remaining(self, name: str) -> range:
        """The trials of one experiment that this shard has yet to run."""
        return range(self.settings[name]["trials"])[self.shard.share][len(self.rows[name]) :]

    def save(self, path: FilePath) -> None:
        experiments = {name: {"settings": self.settings[name], "rows": self.rows[name]} for name in self.rows}
        text = json.dumps({"format": FORMAT, "version": VERSION, "shard": str(self.shard), "experiments": experiments})
        with replacing(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: FilePath) -> Self:
        content = Path(path).read_bytes()
        try:
            stored = json.loads(content)
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']!r}")
            if stored["version"] == VERSION:
                experiments = stored["experiments"].items()
                settings = {name: each["settings"] for name, each in experiments}
                return cls(Shard.parse(stored["shard"]), settings, {name: _rows(**each) for name, each in experiments})
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged, or is not the checkpoint of a study; name another file") from error
        raise ValueError(f"{path} has format version {stored['version']!r}; upgrade sparseshift to read it")

    def difference(self, other: Self) -> str | None:
        """The first setting in which two ledgers differ, in words."""
        if list(self.settings) != list(other.settings):
            return "the experiments differ"
        for name, ours in self.settings.items():
            for setting, value in ours.items():
                theirs = other.settings[name].get(setting)
                if not _same(value, theirs):
                    plain = not isinstance(value, dict) and not isinstance(theirs, dict)
                    return f"{setting}: {theirs}, not {value}" if plain else f"a change in the {setting}"
        return None


def merge(paths: Sequence[FilePath]) -> Ledger:
    """All the trials of one run, from its finished shards in any order."""
    if not paths:
        raise ValueError("no checkpoint was given to read")
    parts = [(Ledger.load(path), os.fspath(path)) for path in paths]
    first, first_name = parts[0]
    for part, name in parts:
        if difference := first.difference(part):
            raise ValueError(f"{name} was made with other settings than {first_name} ({difference})")
    check_complete((part.shard, name) for part, name in parts)
    if unfinished := [f"{part.shard} in {name}" for part, name in parts if any(map(part.remaining, part.rows))]:
        raise ValueError(f"unfinished shards: {', '.join(unfinished)}. Run them again, and they will resume")
    rows: dict[str, list[Any]] = {name: [None] * settings["trials"] for name, settings in first.settings.items()}
    for part, _ in parts:
        for name, trials in rows.items():
            trials[part.shard.share] = part.rows[name]
    return Ledger(WHOLE, first.settings, rows)


def _rows(settings: dict[str, Any], rows: list[Any]) -> list[list[float]]:
    table = np.array(rows, dtype=float).reshape(len(rows), 1 + len(settings["method names"]))
    if not np.isfinite(table).all() or not len(rows) <= len(range(settings["trials"])) or not settings["norm"]:
        raise ValueError("its rows do not fit its settings")
    return table.tolist()


def _same(ours: Any, theirs: Any) -> bool:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return bool(ours == theirs)
    if ours.keys() == theirs.keys() == {"sketch", "tolerance"}:
        return math.dist(ours["sketch"], theirs["sketch"]) <= ours["tolerance"] * math.hypot(*ours["sketch"])
    return ours.keys() == theirs.keys() and all(_same(value, theirs[key]) for key, value in ours.items())
