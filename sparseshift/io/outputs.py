"""Results as files, each of which appears whole or not at all. The path "-" is standard output."""

import csv
import gzip
import io
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

import sparseshift
from sparseshift.counts.columns import as_objects
from sparseshift.errors import name_some
from sparseshift.io.spelling import guard
from sparseshift.io.tables import database, make_room
from sparseshift.runtime.files import replacing

REPORT_VERSION = 1
STANDARD_OUTPUT = "-"


@contextmanager
def output(path: str) -> Iterator[Path]:
    """A scratch path to write, which becomes `path` when the block ends."""
    if path != STANDARD_OUTPUT and not Path(path).is_char_device() and not Path(path).is_fifo():
        with replacing(path) as scratch:
            yield scratch
        return
    with tempfile.TemporaryDirectory(prefix="sparseshift-") as folder:  # writers seek, which a pipe cannot
        scratch = Path(folder, "output" + Path(path).suffix)
        yield scratch
        with (
            scratch.open("rb") as whole,
            nullcontext(sys.stdout.buffer) if path == STANDARD_OUTPUT else open(path, "wb") as stream,
        ):
            shutil.copyfileobj(whole, stream)
            stream.flush()


def write_table(path: str, columns: Mapping[str, np.ndarray]) -> None:
    """Write columns of numbers or labels as CSV or, by the path's ending, as TSV, gzip or Parquet."""
    name = path.lower()
    parquet = name.endswith(".parquet")
    spell = str if parquet else lambda label: guard(str(label))
    spelled = {key: as_objects(map(spell, cells)) if cells.dtype == object else cells for key, cells in columns.items()}
    with output(path) as scratch, database() as (connection, _):
        table = make_room(connection, len(columns)).register("result", spelled).table("result")
        try:
            if parquet:
                table.write_parquet(os.fspath(scratch), use_tmp_file=False)
            else:
                separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
                compression = "gzip" if name.endswith(".gz") else "none"
                table.write_csv(os.fspath(scratch), sep=separator, compression=compression, use_tmp_file=False)
        except duckdb.IOException as error:
            raise OSError(None, str(error).rpartition(": ")[2].partition('"')[0]) from error


def write_numbers(path: str, numbers: np.ndarray, names: Sequence[str] | None = None) -> None:
    """Write a vector or matrix as CSV or, by the path's ending, as TSV, gzip, ``.npy``, Matrix Market or Parquet."""
    name, matrix = path.lower(), numbers.reshape(len(numbers), -1)
    if name.endswith(".parquet"):
        names = names or [f"x{k}" for k in range(matrix.shape[1])]
        if twice := [name for name, times in Counter(map(str.lower, names)).items() if times > 1 or not name]:
            raise ValueError(
                f"{path}: Parquet needs a name of its own for each column, not {name_some(twice)}; use .csv"
            )
        write_table(path, dict(zip(names, np.ascontiguousarray(matrix.T), strict=True)))
        return
    with output(path) as scratch, (gzip.open if name.endswith(".gz") else open)(scratch, "wb") as file:
        name = name.removesuffix(".gz")
        if name.endswith(".npy"):
            np.save(file, numbers)
        elif name.endswith(".npz"):
            np.savez(file, numbers)
        elif name.endswith(".mtx"):
            from scipy.io import mmwrite

            mmwrite(file, matrix)
        else:
            with io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
                writer = csv.writer(text, delimiter="\t" if name.endswith(".tsv") else ",", lineterminator="\n")
                writer.writerows([] if names is None else [map(guard, names)])
                writer.writerows(row.tolist() for row in matrix)


def write_report(path: str, command: str, report: Mapping[str, Any]) -> None:
    """Write a command's JSON report under a versioned heading."""
    heading = {
        "format": f"sparseshift-{command}-report",
        "version": REPORT_VERSION,
        "sparseshift": sparseshift.__version__,
    }
    with output(path) as scratch:
        scratch.write_text(json.dumps(heading | dict(report), indent=2, default=_plain) + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
