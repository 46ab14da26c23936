"""The file that holds saved counts: a NumPy ``.npz`` archive of plain arrays and one JSON header, never a pickle."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy.sparse import csr_array

from sparseshift.counts.episode_sums import EpisodeSums
from sparseshift.counts.labels import as_labels, check_size, encode
from sparseshift.counts.tally import LoggedRewards
from sparseshift.runtime.files import replacing

FORMAT = "sparseshift-counts"
VERSION = 2
_CSR = ("data", "indices", "indptr")


def write_counts(path: str | os.PathLike[str], counts: Any, note: Any) -> None:
    """Write the fields of a `TransitionCounts` that are not None. Labels that are objects go into the header."""
    fields = vars(counts) | (vars(counts.rewards) if counts.rewards else {})
    fields |= {f"episode_{name}": value for name, value in vars(counts.episodes).items()} if counts.episodes else {}
    arrays = {name: np.asarray(value) for name, value in fields.items() if isinstance(value, np.ndarray | bool)}
    for name, matrix in fields.items():
        if isinstance(matrix, csr_array):
            arrays |= {f"{name}_{part}".removeprefix("counts_"): getattr(matrix, part) for part in _CSR}
    labels = {name: array.tolist() for name, array in arrays.items() if array.dtype == object}
    header = json.dumps({"format": FORMAT, "version": VERSION, "labels": labels, "note": note}, default=_refuse)
    plain: dict[str, Any] = {name: array for name, array in arrays.items() if name not in labels}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **plain)


def read_counts(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `TransitionCounts`. Everything is checked, since compiled loops will trust the indices."""
    with _opened(path) as (archive, header):
        arrays = _Arrays({name: archive[name] for name in archive if name != "header"})
        for name, labels in header["labels"].items():
            arrays[name] = as_labels([_as_tuple(label) for label in labels], name)
        states, actions = arrays.labels("states"), arrays.labels("actions") if "actions" in arrays else None
        shape = rows, size = check_size(len(states), None if actions is None else len(actions)), len(states)
        counts = arrays.matrix("", shape)
        endings = arrays.matrix("endings_", shape) if "endings_data" in arrays else None
        rewards = None
        if "means" in arrays:
            rewards = LoggedRewards(
                arrays.numbers("means", counts.nnz, least=-np.inf),
                arrays.numbers("end_means", rows, least=-np.inf),
                arrays.numbers("scatter", rows),
                None if endings is None else arrays.optional("ending_means", endings.nnz, least=-np.inf),
            )
        return {
            "states": states,
            "actions": actions,
            "counts": counts,
            "ends": arrays.numbers("ends", rows),
            "ended_in": arrays.numbers("ended_in", size, "b"),
            "rewards": rewards,
            "starts": arrays.optional("starts", size),
            "endings": endings,
            "episodes": arrays.episodes(rows, size) if "episode_keys" in arrays else None,
        }


class _Arrays(dict[str, np.ndarray]):
    """The arrays of a file, handed out once they are checked."""

    def labels(self, name: str) -> np.ndarray:
        found = self[name]
        if found.ndim != 1 or found.dtype not in (np.int64, object) or len(encode([found], name)[0]) != len(found):
            raise ValueError(f"its {name} are not distinct labels")
        return found

    def numbers(self, name: str, length: int, kind: str = "f", least: float = 0, below: float = np.inf) -> np.ndarray:
        found = self[name]
        alike = found.shape == (length,) and found.dtype.kind == kind
        if not alike or not (np.isfinite(found) & (found >= least) & (found < below)).all():
            raise ValueError(f"its array {name!r} is damaged")
        return found.astype(np.float64, copy=False) if kind == "f" else found

    def optional(self, name: str, length: int, least: float = 0) -> np.ndarray | None:
        return self.numbers(name, length, least=least) if name in self else None

    def matrix(self, prefix: str, shape: tuple[int, int]) -> csr_array:
        data = self.numbers(prefix + "data", len(self[prefix + "data"]), least=5e-324)
        places = self.numbers(prefix + "indices", len(data), "i"), self.numbers(prefix + "indptr", shape[0] + 1, "i")
        matrix = csr_array((data, *places), shape=shape)
        matrix.check_format(full_check=True)
        if matrix.nnz != len(data) or (matrix.indptr[1:] < matrix.indptr[:-1]).any() or not matrix.has_canonical_format:
            raise ValueError("its indices are out of order")
        return matrix

    def episodes(self, rows: int, size: int) -> EpisodeSums:
        groups, entries = len(self["episode_keys"]), len(self["episode_weight"])
        return EpisodeSums(
            group=self.numbers("episode_group", entries, "i", below=groups),
            row=self.numbers("episode_row", entries, "i", below=rows),
            column=self.numbers("episode_column", entries, "i", -1, size),
            final=self.numbers("episode_final", entries, "i", -1, size),
            weight=self.numbers("episode_weight", entries, least=5e-324),
            reward=self.optional("episode_reward", entries, least=-np.inf),
            starts=self.matrix("episode_starts_", (groups, size)),
            keys=self.numbers("episode_keys", groups, "u"),
            named=bool(self["episode_named"]),
            height=rows,
        )


def read_note(path: str | os.PathLike[str]) -> Any:
    """The note that `write_counts` was given, without reading the arrays."""
    with _opened(path) as (_, header):
        return header["note"]


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Mapping[str, np.ndarray], dict[str, Any]]]:
    with open(path, "rb") as file, reading(path, "saved counts"), NpzFile(file, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
        if header.get("format") != FORMAT:
            raise ValueError("it was not written by TransitionCounts.save or `sparseshift count`")
        if header["version"] > VERSION:
            raise ValueError(f"it has format version {header['version']}, newer than {VERSION}; upgrade sparseshift")
        yield archive, header


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into a ``ValueError`` that names the file."""
    try:
        yield
    except Exception as error:  # zipfile, zlib, json and NumPy share no narrower class
        raise ValueError(f"cannot read {os.fspath(path)} as {kind}: {str(error)[:300]}") from error


def _as_tuple(label: Any) -> Any:
    return tuple(map(_as_tuple, label)) if isinstance(label, list) else label


def _refuse(label: Any) -> None:
    raise TypeError(f"only numbers, strings and tuples of them can be saved as labels, not {label!r}")
