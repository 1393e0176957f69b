"""What a column's cells mean: numbers, categories, marks of true and false, or lists of tags."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Names, plain
from mvml_jax.errors import InputError, listed

EMPTY = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
TRUE_WORDS = ("true", "yes", "y", "t", "x")
FALSE_WORDS = ("false", "no", "n", "f")
_MARKS = dict.fromkeys(TRUE_WORDS, 1.0) | dict.fromkeys(FALSE_WORDS, 0.0) | dict.fromkeys((*EMPTY, "unknown"), np.nan)
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# A comma that cannot separate thousands: it does not have one to three digits before it and three after.
_DECIMAL_COMMA = r"^\s*[-+]?((0?|\d{4,}),\d+|\d+,(\d{1,2}|\d{4,})|\d+,\d+[eE][-+]?\d+)\s*$"
_SEPARATORS = ",;|"


def is_text(column: Any) -> bool:
    """Whether the cells are not typed as numbers, truth values or lists."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_nested)
    return not any(kind(column.type) for kind in kinds)


def text(column: Any) -> Any:
    """The cells as text, without the spaces around them."""
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"A column of type {column.type} is neither numbers nor text. Leave it out with --ignore."
        ) from None


def filled(column: Any) -> Any:
    """The cells as text, with null for each spelling of an empty cell."""
    values = text(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(EMPTY, values.type)), None, values)


def distinct(column: Any) -> tuple[list[str], np.ndarray]:
    """A column's distinct texts, with "" for null, and each row's position among them."""
    values = text(column).fill_null("")
    uniques = pc.unique(values)
    return uniques.to_pylist(), np.asarray(pc.index_in(values, uniques))


def categories(column: Any) -> tuple[str, ...]:
    """The sorted values of a column. Spellings that differ only in case or spacing are one."""
    spellings = {plain(value): value for value in sorted(distinct(column)[0], reverse=True)}
    return tuple(value for key, value in sorted(spellings.items()) if key not in EMPTY)


def decimal_mark(columns: Sequence[Any]) -> str:
    """A comma if these columns hold a number that can be read no other way, and otherwise a point."""
    heads = [text(column[:1000]) for column in columns if is_text(column)]
    chunks = [chunk for head in heads for chunk in getattr(head, "chunks", [head])]
    commas = pc.match_substring_regex(pa.chunked_array(chunks, pa.large_string()), _DECIMAL_COMMA)
    return "," if pc.any(commas).as_py() else "."


def numbers(column: Any, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells as float64, NaN where empty, and the rows whose text is not a number."""
    if decimal == "," and is_text(column):
        column = pc.replace_substring(pc.replace_substring(text(column), ".", "!"), ",", ".")
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.empty(0, int)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        values = pc.replace_substring(filled(column), "\N{MINUS SIGN}", "-")
    valid = pc.match_substring_regex(values, _NUMBER, ignore_case=True).fill_null(True)
    parsed = pc.if_else(valid, values, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return parsed, np.flatnonzero(~np.asarray(valid))


def mark(value: str) -> float | None:
    """1, 0, -1 or NaN for the ways to write a label, and None for any other text."""
    whole = re.fullmatch(r"([-+]?[01])([.,]0*)?", value)
    return float(whole[1]) if whole else _MARKS.get(value.lower())


def marks(table: Table, name: str) -> np.ndarray:
    """A column of labels as 1, 0, -1 and NaN."""
    if pa.types.is_nested(table.column(name).type):
        raise InputError(f"Column {name!r} of {table.source} holds lists. Give a column of tags on its own.")
    values, places = distinct(table.column(name))
    meanings = [mark(value) for value in values]
    if None in meanings:
        problem = "that is not a label. Write 1 or yes, 0 or no, or leave the cell empty for unknown."
        raise table.refuse(name, int(np.argmax(places == meanings.index(None))), problem)
    return np.array(meanings, np.float32)[places]


def holds_tags(column: Any) -> bool:
    """Whether a lone label column lists tags. One with both yes and no does not, whatever else is in it."""
    if pa.types.is_nested(column.type):
        return True
    values = {value.lower() for value in distinct(column)[0]}
    strange = [value for value in values if mark(value) is None]
    two_sided = {0, 1} <= {mark(value) for value in values}
    return bool(strange) and not (two_sided and not all(re.fullmatch(r"[\d\W]+", value) for value in strange))


def tag_lists(table: Table, name: str, separator: str | None) -> tuple[list[list[str]], np.ndarray]:
    """A column's distinct lists of tags, and each row's position among them."""
    column = table.column(name)
    if pa.types.is_nested(column.type):
        lists = [[str(tag).strip() for tag in tags or () if tag is not None] for tags in column.to_pylist()]
        return lists, np.arange(len(lists))
    values, places = distinct(column)
    values = ["" if value.lower() in EMPTY else value for value in values]
    if not separator:
        used = [character for character in _SEPARATORS if any(character in value for value in values)]
        if len(used) > 1 or (not used and any(" " in value for value in values)):
            raise InputError(
                f"Tags in column {name!r} of {table.source} may be separated by {listed(map(repr, used or ' '))}. "
                "Say which character does it, such as --tag_separator=';', or one that no tag holds."
            )
        separator = used[0] if used else ","
    lists = []
    for value in values:
        printed = value[:1] + value[-1:] == "[]"
        tags = (tag.strip() for tag in (value[1:-1] if printed else value).split(separator))
        lists.append([tag.strip("'\"") if printed else tag for tag in tags if tag])
    return lists, places


def tag_names(lists: Sequence[Sequence[str]]) -> list[str]:
    """The distinct tags, sorted, numbers by their value."""
    names = categories(pa.array({tag for tags in lists for tag in tags}, pa.string()))
    return sorted(names, key=lambda name: int(name) if name.isdecimal() else np.inf)


def tag_matrix(lists: Sequence[Sequence[str]], places: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Which rows list which tags."""
    check_size("The label matrix", (len(places), len(names)))
    lookup = Names(names)
    matrix = np.zeros((len(lists), len(names)), bool)
    for row, tags in zip(matrix, lists, strict=True):
        row[[at for at in map(lookup.find, tags) if at is not None]] = True
    return matrix[places]
