"""A column's cells as text, as categories, and as marks of true and false."""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import plain
from mvml_jax.errors import InputError

EMPTY = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_WORDS = ("Na", "Nan")
"""Among words, these are sodium and a name: no program writes an empty cell so."""
_TRUE, _FALSE = ("true", "yes", "y", "t", "x"), ("false", "no", "n", "f")
_MARKS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0) | dict.fromkeys((*EMPTY, "unknown"), np.nan)


def is_text(column: Any) -> bool:
    """Whether the cells are not typed as numbers, truth values, times or lists."""
    kinds = ("integer", "floating", "decimal", "boolean", "temporal", "nested")
    return not any(getattr(pa.types, f"is_{kind}")(column.type) for kind in kinds)


def is_bytes(column: Any) -> bool:
    """Whether the cells hold bytes that are no text, such as the content of images."""
    try:
        if "binary" in str(column.type) and is_text(column):
            text(column)
    except InputError:
        return True
    return False


def is_empty(word: str) -> bool:
    """Whether a text is a spelling of an empty cell."""
    return word.lower() in EMPTY and word not in _WORDS


def text(column: Any) -> Any:
    """The cells as text, without the spaces around them. A typed NaN is an empty cell."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"A column of type {column.type} is neither numbers nor text. Leave it out.") from None


def filled(column: Any) -> Any:
    """The cells as text, with null for each spelling of an empty cell."""
    values = text(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(EMPTY, values.type)), None, values)


def distinct(column: Any) -> tuple[list[str], np.ndarray]:
    """A column's distinct texts, with "" for null, and each row's position among them."""
    values = text(column).fill_null("")
    uniques = pc.unique(values)
    return uniques.to_pylist(), np.asarray(pc.index_in(values, uniques))


def spellings(values: Any) -> tuple[str, ...]:
    """These texts, sorted. Spellings that differ only in case or spacing are one."""
    found = {plain(value): value for value in sorted(values, reverse=True)}
    return tuple(unicodedata.normalize("NFC", value) for _, value in sorted(found.items()))


def categories(column: Any) -> tuple[str, ...]:
    """The sorted values of a column, without the empty ones, or those that only add a full stop to another."""
    values = {value for value in distinct(column)[0] if not is_empty(value)}
    return spellings(value for value in values if not (value.endswith(".") and value[:-1] in values))


def mark(value: str) -> float | None:
    """1, 0, -1 or NaN for the ways to write a label, and None for any other text."""
    if re.fullmatch(r"[-+]?[01]([.,]0*)?(e[-+]?0+)?|0e-\d+", value, re.IGNORECASE):
        return float(value.replace(",", "."))
    return _MARKS.get(value.lower())


def marks(table: Table, name: str) -> np.ndarray:
    """A column of labels as 1, 0, -1 and NaN."""
    if pa.types.is_nested(table.column(name).type):
        raise table.unclear(name, "holds lists", "Give a column of tags on its own.")
    values, places = distinct(table.column(name))
    meanings = [mark(value) for value in values]
    if None in meanings:
        advice = "Write 1 or yes, 0 or no, or leave the cell empty for unknown."
        raise table.refuse(name, int(np.argmax(places == meanings.index(None))), "that is not a label", advice)
    return np.array(meanings, np.float32)[places]
