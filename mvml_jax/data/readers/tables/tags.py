"""One column that holds all of a row's labels: a list of tags, or a vector of marks."""

import ast
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Names
from mvml_jax.errors import listed

_SEPARATORS = ",;|"
_BRACKETS = ("[]", "()", "{}")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
# The labels are held densely, and training makes a few copies of them.
_BYTES_FOR_A_LABEL = 10


@dataclasses.dataclass(frozen=True)
class TagLists:
    """A column's distinct lists of tags, and each row's position among them."""

    lists: Sequence[Sequence[str]]
    places: np.ndarray

    def as_marks(self) -> np.ndarray | None:
        """Rows x labels if the lists are vectors such as [1, 0, 1], which name no tags. An empty one is unknown."""
        lists = self.lists
        if all(len(tags) < 2 and re.fullmatch("[01]{3,}|", "".join(tags)) for tags in lists):
            lists = [list("".join(tags)) for tags in lists]
        sizes = {len(tags) for tags in lists} - {0}
        if len(sizes) != 1 or (size := sizes.pop()) < 2:
            return None
        meanings = {tag: cells.mark("" if tag == "None" else tag) for tag in {tag for tags in lists for tag in tags}}
        if None in meanings.values():
            return None
        rows = [[meanings[tag] for tag in tags] or [np.nan] * size for tags in lists]
        return np.array(rows, np.float32)[self.places]

    def matrix(self, names: Sequence[str]) -> sp.csr_array:
        """Which rows list which of these tags."""
        lookup = Names(names)
        found = [[at for at in map(lookup.find, tags) if at is not None] for tags in self.lists]
        indices, starts = np.array([at for own in found for at in own], int), np.cumsum([0, *map(len, found)])
        return sp.csr_array((np.ones(len(indices), bool), indices, starts), (len(found), len(names)))[self.places]


def holds_tags(column: Any) -> bool:
    """Whether a lone label column lists tags. One with both yes and no does not, whatever else is in it."""
    if pa.types.is_nested(column.type):
        return True
    values = {value.lower() for value in cells.distinct(column)[0]}
    strange = [value for value in values if cells.mark(value) is None]
    two_sided = {0, 1} <= {cells.mark(value) for value in values}
    return bool(strange) and not (two_sided and not all(re.fullmatch(r"[\d\W]+", value) for value in strange))


def read(table: Table, name: str, separator: str | None) -> TagLists:
    """A column of typed lists, of lists as Python, NumPy or JSON print them, or of tags with a separator."""
    column = table.column(name)
    if pa.types.is_nested(column.type):
        if any(pa.types.is_nested(column.type.field(at).type) for at in range(column.type.num_fields)):
            raise table.unclear(name, "lists objects or pairs, not tags", "Make it a list of each row's true labels.")
        lists = [[spelled(tag) for tag in tags or ()] for tags in column.to_pylist()]
        return TagLists(lists, np.arange(len(lists)))
    values, places = cells.distinct(column)
    printed = [_printed(value) for value in values]
    values = [
        v[1:-1] if tags is None and re.fullmatch(r"\[[^][]*]", v) else v
        for v, tags in zip(values, printed, strict=True)
    ]
    bare = [value for value, tags in zip(values, printed, strict=True) if tags is None]
    separator = separator or _separator(table, name, bare)
    lists = [
        [tag for tag in map(str.strip, value.split(separator)) if tag] if tags is None else tags
        for value, tags in zip(values, printed, strict=True)
    ]
    # A word such as null or NA is a tag, even alone, if some row lists it beside another.
    in_company = {tag for tags in lists if len(tags) > 1 for tag in tags}
    empty = [cells.is_empty(value) and value not in in_company for value in values]
    return TagLists([[] if blank else tags for tags, blank in zip(lists, empty, strict=True)], places)


def names_of(columns: Sequence[TagLists], rows: int) -> list[str]:
    """The distinct tags, sorted, numbers by their value. Too many for so many rows are refused."""
    names = cells.spellings({tag for column in columns for tags in column.lists for tag in tags} - {""})
    check_size(f"The label matrix for {len(names):,} different tags", (rows, len(names)), itemsize=_BYTES_FOR_A_LABEL)
    return sorted(names, key=lambda name: int(name) if name.isdecimal() else np.inf)


def spelled(tag: Any) -> str:
    """A typed tag as text, or "" for none."""
    if isinstance(tag, float) and tag.is_integer():
        return str(int(tag))
    return "" if tag is None or tag != tag else str(tag).strip()


def _printed(value: str) -> list[str] | None:
    """The items of a printed list, tuple or set, or None if the text is not one."""
    if value == "set()":
        return []
    if value[:1] + value[-1:] not in _BRACKETS:
        return None
    inner = value[1:-1]
    rest = _QUOTED.sub("", inner)
    if rest != inner and not rest.replace("np.str_()", "").strip(", \n"):
        return [_unquoted(tag).strip() for tag in _QUOTED.findall(inner)]
    if re.search(r"[][(){};|]", inner):
        return None
    numbers_only = "," not in inner and re.fullmatch(r"(?i)([-\d.\s]|nan|true|false)*", inner)
    tags = (tag.strip().strip("'\"") for tag in inner.split(None if numbers_only else ","))
    # In round brackets, a lone word such as (other) is the tag's own name.
    return None if value[0] == "(" and inner and "," not in inner else [tag for tag in tags if tag]


def _unquoted(tag: str) -> str:
    try:
        return ast.literal_eval(tag) if "\\" in tag else tag[1:-1]
    except (SyntaxError, ValueError):
        return tag[1:-1]


def _separator(table: Table, name: str, values: Sequence[str]) -> str:
    used = [character for character in _SEPARATORS if any(character in value for value in values)]
    if len(used) > 1 or (not used and any(" " in value for value in values)):
        problem = f"lists tags that may be separated by {listed(map(repr, used or ' '))}"
        raise table.unclear(name, problem, "Say which character does it: {separator}.")
    return used[0] if used else ","
