"""Labels as text in files: what is written reads back as the same label."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import filterfalse, islice

import numpy as np

from sparseshift.counts.columns import as_objects
from sparseshift.errors import name_some

# Where a spreadsheet would start a formula: in many countries it also opens a new cell after a semicolon or a tab.
# Apostrophes that are already there get one more, so that reading can undo it.
_CELL_START, _FORMULA = r"(?<![^;\t])", r"(?='*[=+\-@\t\r])"
_UNGUARDED = re.compile(rf"{_CELL_START}{_FORMULA}(?!-[0-9]+(\.[0-9]+)?([;\t]|\Z))")
_GUARD = re.compile(f"{_CELL_START}'{_FORMULA}")
# 007 and 1e3 are text. 7.0 is how pandas writes 7 in a column that has gaps, and 7.000e+00 how NumPy does.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?|-?[0-9]\.[0-9]+[eE]\+(0[0-9]|1[0-7])")
_ANY_NUMBER = re.compile(r"[-+−]?((\d([\d.,]|[\s'’]\d{3})*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_FAILED_CELL = re.compile(r"nan|<?n/?a>?|null|none|#n/a|#.+[!?]", re.IGNORECASE)
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}([,.\s][0-9]{3})+")
_WORDS = re.compile(r"\D*[^\W\d]\D*")
_DATE = re.compile(r"(\d{1,4}([-/. ])(\d\d?|[^\W\d]+)\2\d{1,4}|[^\W\d]+ \d\d?, \d{4}|\d{4}-?[-Q]\d\d?)([ T]\d\d?:.*)?")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?|(?-i:All)", re.IGNORECASE)
_TYPED_MARKS = str.maketrans("‘’“”–—", "''\"\"--")


def is_number(text: str) -> bool:
    """Whether a field looks like a number, with either decimal mark."""
    return bool(_ANY_NUMBER.fullmatch(text))


def is_failed_cell(text: str) -> bool:
    """Whether a field is what some program writes in place of a missing number."""
    return bool(_FAILED_CELL.fullmatch(text))


def is_total(text: str) -> bool:
    """Whether a label is that of a row or column of totals, which would pass for data."""
    return bool(_SUMMARY.fullmatch(text))


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def is_remark(text: str) -> bool:
    """Whether a field is a date or has no digit, and so is no number that was merely mistyped."""
    return is_date(text) or (
        bool(_WORDS.fullmatch(text)) and not any(f(text) for f in (is_number, is_failed_cell, is_total))
    )


def guard(label: str) -> str:
    """The label for a CSV file, behind an apostrophe if a spreadsheet would take it for a formula.

    >>> guard("=1+1"), guard("-3"), guard("a;@b;-1"), tidy(guard("=1;=2"))
    ("'=1+1", '-3', "a;'@b;-1", '=1;=2')
    """
    return _UNGUARDED.sub("'", label)


def tidy(text: str) -> str:
    """The label that a field stands for: no surrounding spaces, one spelling of each accent, no guard."""
    label = unicodedata.normalize("NFC", text.strip())
    return _GUARD.sub("", label) if "'" in label else label


def parse_labels(texts: Sequence[str]) -> np.ndarray:
    """Tidy labels as integers if all of them are written as integers, and otherwise as text."""
    if all(map(_INTEGER.fullmatch, texts)):
        with suppress(ValueError):  # from a decimal point
            return np.array(list(map(int, texts)), dtype=np.int64)
        numbers = list(map(Decimal, texts))
        if not any(number % 1 for number in numbers):
            return np.array(list(map(int, numbers)), dtype=np.int64)
    return as_objects(texts, len(texts))


def as_text(labels: np.ndarray) -> np.ndarray:
    return as_objects(map(str, labels.tolist()), len(labels))


def doubts_about(labels: np.ndarray) -> str | None:
    """What suggests that some of these labels were not meant as labels of their own."""
    if labels.dtype != object:
        return None
    texts = as_text(labels).tolist()
    first: dict[object, str] = {}
    if pairs := [(other, text) for text in texts if (other := first.setdefault(_likeness(text), text)) != text]:
        return f"are spelled almost alike but kept apart: {name_some(pairs, 4)}"
    words = list(islice(filterfalse(_INTEGER.fullmatch, texts), 5))
    if len(words) < len(texts) and words and all(map(is_failed_cell, words)):
        return f"stand among whole numbers, and are read as labels, not as gaps: {name_some(words)}"
    if len(words) < len(texts) and words and all(map(_GROUPED.fullmatch, words)):
        return f"stand among whole numbers, so all are read as text: {name_some(words)}"
    return None


def _likeness(text: str) -> object:
    """The same for labels that differ in letter case, character width, a final period, or how a number is written."""
    plain = (text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_TYPED_MARKS)).casefold()
    return Decimal(plain) if _INTEGER.fullmatch(plain) else plain.rstrip(".\0")
