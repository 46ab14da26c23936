"""Labels as text in files: what is written reads back as the same label."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from sparseshift.counts.labels import as_objects

# What a spreadsheet would run as a formula. Apostrophes already before it get one more, so that reading can undo it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
# 007 is text. 7.0 is how pandas writes 7 in a column that has gaps.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")


def guard(label: str) -> str:
    """The label for a CSV file, behind an apostrophe if a spreadsheet would take it for a formula.

    >>> guard("=1+1"), guard("-3"), guard("007"), tidy(guard("=1+1"))
    ("'=1+1", '-3', '007', '=1+1')
    """
    return "'" + label if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def tidy(text: str) -> str:
    """The label that a field stands for: no surrounding spaces, one spelling of each accent, no guard."""
    label = unicodedata.normalize("NFC", text.strip())
    return label[1:] if label.startswith("'") and _FORMULA.match(label) else label


def parse_labels(texts: Sequence[str]) -> np.ndarray:
    """Tidy labels as integers if all of them are written as integers, and otherwise as text."""
    if all(map(_INTEGER.fullmatch, texts)):
        return np.array([int(text.removesuffix(".0")) for text in texts], dtype=np.int64)
    return as_objects(texts, len(texts))


def as_text(labels: np.ndarray) -> np.ndarray:
    return as_objects(map(str, labels.tolist()), len(labels))


def find_labels(wanted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The position in `labels` of each label that a user wrote down, or -1."""
    position = {tidy(text): k for k, text in enumerate(as_text(labels))}
    return np.array([position.get(text, position.get(text + ".0", -1)) for text in as_text(wanted)], dtype=np.int64)


def look_alikes(labels: np.ndarray) -> list[tuple[str, str]]:
    """Pairs of text labels that differ only in letter case, character width or a final period or ".0"."""
    if labels.dtype != object:
        return []
    first: dict[str, str] = {}
    texts = as_text(labels).tolist()
    keys = (unicodedata.normalize("NFKC", text).casefold().removesuffix(".0").rstrip(".\0") for text in texts)
    return [(first[key], text) for key, text in zip(keys, texts, strict=True) if first.setdefault(key, text) != text]
