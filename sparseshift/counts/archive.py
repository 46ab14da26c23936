"""The file that holds saved counts: a NumPy ``.npz`` archive of plain arrays and one JSON header, never a pickle."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from sparseshift.counts.labels import as_labels
from sparseshift.runtime.files import replacing

FORMAT = "sparseshift-counts"
VERSION = 1


def write_archive(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray], note: Any) -> None:
    """Write the arrays. Those of objects, which are labels, go into the header."""
    labels = {name: array.tolist() for name, array in arrays.items() if array.dtype == object}
    header = json.dumps({"format": FORMAT, "version": VERSION, "labels": labels, "note": note}, default=_refuse)
    plain: dict[str, Any] = {name: array for name, array in arrays.items() if name not in labels}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **plain)


def read_archive(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays that `write_archive` was given."""
    with _opened(path) as (archive, header):
        arrays = {name: archive[name] for name in archive if name != "header"}
        for name, labels in header["labels"].items():
            arrays[name] = as_labels([_as_tuple(label) for label in labels], name)
        return arrays


def read_note(path: str | os.PathLike[str]) -> Any:
    """The note that `write_archive` was given, without reading the arrays."""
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
