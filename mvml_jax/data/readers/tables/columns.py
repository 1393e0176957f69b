"""Named columns from one file, whatever its format, and the ways to choose among them."""

import collections
import dataclasses
import fnmatch
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mvml_jax.data.readers.options import terms
from mvml_jax.data.schema import Column, Names, plain
from mvml_jax.errors import InputError, listed, unknown_name


@dataclasses.dataclass(eq=False)
class Table:
    """A table with a row for each sample.

    Attributes:
        source: What messages call it.
        names: The columns' names, in order.
        cells: Each column as an Arrow array. Text is not yet parsed.
        declared: The columns whose kind the file states, so that it is not inferred.
        numbers: A dense or sparse matrix that holds some of the numeric columns already.
        places: The position in `numbers` of each such column.
        index: An unnamed column of row names, which is never a feature.
        notes: What the reader decided.
    """

    source: str
    names: Sequence[str]
    cells: Mapping[str, Any]
    declared: Mapping[str, Column] = dataclasses.field(default_factory=dict)
    numbers: Any = None
    places: Mapping[str, int] = dataclasses.field(default_factory=dict)
    index: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        repeated = [name for name, count in collections.Counter(self.names).items() if count > 1]
        if repeated:
            raise InputError(f"{self.source} has several columns named {listed(repeated)}. Rename or delete them.")
        if not self.names or not self.rows:
            raise InputError(f"{self.source} has no rows of data. Check the file.")

    @functools.cached_property
    def rows(self) -> int:
        """The number of rows."""
        return len(next(iter(self.cells.values()))) if self.numbers is None else self.numbers.shape[0]

    @functools.cached_property
    def lookup(self) -> Names:
        """The columns' positions by name."""
        return Names(self.names)

    def column(self, name: str) -> Any:
        """One column as an Arrow array."""
        if name in self.cells:
            return self.cells[name]
        values = self.numbers[:, [self.places[name]]]
        return pa.array((values.toarray() if hasattr(values, "toarray") else values).ravel(), from_pandas=True)

    def find(self, name: str) -> str | None:
        """The column with this name, give or take case and spacing."""
        at = self.lookup.find(name.strip())
        return None if at is None else self.names[at]

    def match(self, term: str) -> list[str]:
        """The columns that a name, a range `first:last` or a pattern such as `tag_*` stands for."""
        if name := self.find(term):
            return [name]
        first, _, last = term.partition(":")
        start, stop = self.lookup.find(first), self.lookup.find(last)
        if start is not None and stop is not None:
            return list(self.names[start : stop + 1])
        if "*" not in term and "?" not in term:
            return []
        pattern = plain(term).replace("[", "[[]")
        return [name for name in self.names if fnmatch.fnmatchcase(plain(name), pattern)]

    def refuse(self, name: str, row: int, problem: str) -> InputError:
        """The error for one cell."""
        value = str(self.column(name)[int(row)].as_py() or "")
        return InputError(f"{self.source} has {value[:60]!r} in column {name!r}, row {row + 1:,}: {problem}")


def select(tables: Sequence[Table], wanted: str | Sequence[str] | None, flag: str) -> list[tuple[Table, str]]:
    """The columns that a flag names, each term from the first table that has it."""
    return list(
        dict.fromkeys(pair for found in _matches(tables, wanted, flag) for pair in found if pair[0] is found[0][0])
    )


def everywhere(tables: Sequence[Table], wanted: str | Sequence[str] | None, flag: str) -> set[str]:
    """The names of the columns that a flag names, in any of the tables."""
    return {name for found in _matches(tables, wanted, flag) for _, name in found}


def _matches(
    tables: Sequence[Table], wanted: str | Sequence[str] | None, flag: str
) -> Iterator[list[tuple[Table, str]]]:
    one_name = isinstance(wanted, str) and any(table.find(wanted) for table in tables)
    for term in [str(wanted)] if one_name else terms(wanted):
        if found := [(table, name) for table in tables for name in table.match(term)]:
            yield found
        else:
            raise unknown_name(f"column in --{flag}:", term, (name for table in tables for name in table.names))
