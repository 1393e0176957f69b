"""Named columns from one file, whatever its format, and the ways to choose among them."""

import collections
import dataclasses
import fnmatch
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from mvml_jax.data.readers.options import terms
from mvml_jax.data.schema import Column, Names, plain
from mvml_jax.errors import InputError, listed, unknown_name

# What a user does to give a column a role: with a file's flags, and with a data frame in Python.
_REMEDIES = {
    "drop": ("give --id={name}, --groups={name} or --ignore={name}", "drop the column or make it the index"),
    "ignore": ("give --ignore={name}", "drop the column"),
    "numeric": ("give --numeric={name}", "give it a numeric dtype and name it in views"),
    "categorical": ("give --categorical={name}", "give it the category dtype"),
    "text": ("give --text={name}", "give text=[{name!r}]"),
    "image": ("give --image={name}", "give image=[{name!r}]"),
    "dates": ("give --dates=day_first or --dates=month_first", "convert the column with to_datetime and its format"),
    "point": ("give --decimal=.", "convert the column to numbers"),
    "comma": ("give --decimal=,", "convert the column with that mark"),
    "separator": ("give it, such as --tag_separator=';', or one that no tag holds", "split each cell into a list"),
}
_KEYWORDS = {"view": "views", "encoder": "encoders"}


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
        index: The columns of row names, which are not features.
        notes: What the reader decided.
        folder: Where paths in its cells start from.
        delimiter: What separated its cells, if it was text.
        objects: For a data frame, which is None for a file: the columns that hold Python objects, as they are.
        head: For a table that is read in pieces, and for each piece: the cells of that table's first rows.
        first_row: For a piece, how many rows come before it.
    """

    source: str
    names: Sequence[str]
    cells: Mapping[str, Any]
    declared: Mapping[str, Column] = dataclasses.field(default_factory=dict)
    numbers: Any = None
    places: Mapping[str, int] = dataclasses.field(default_factory=dict)
    index: Sequence[str] = ()
    notes: list[str] = dataclasses.field(default_factory=list)
    folder: Path = Path()
    delimiter: str | None = None
    objects: Mapping[str, Any] | None = None
    head: Mapping[str, Any] | None = None
    first_row: int = 0
    on_disk: ClassVar[bool] = False

    def __post_init__(self) -> None:
        repeated = [name for name, count in collections.Counter(self.names).items() if count > 1]
        if repeated:
            raise InputError(f"{self.source} has several columns named {listed(repeated)}. Rename or delete them.")
        if not self.names or not self.rows:
            raise InputError(f"{self.source} has no rows of data, or no columns. Check it.")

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

    def pieces(self, names: Collection[str]) -> Iterator["Table"]:
        """Tables that hold these columns of all rows in turn. There are several only if this one is `on_disk`."""
        yield self

    def values(self, name: str) -> list[Any]:
        """One column as Python values, with None for an empty cell."""
        if self.objects and name in self.objects:
            return list(self.objects[name].where(self.objects[name].notna(), None))
        return self.column(name).to_pylist()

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
            return list(self.names[min(start, stop) : max(start, stop) + 1])
        if "*" not in term and "?" not in term:
            return []
        pattern = plain(term).replace("[", "[[]")
        return [name for name in self.names if fnmatch.fnmatchcase(plain(name), pattern)]

    def advice(self, name: str, template: str) -> str:
        """A sentence about a column, in which `{text}` and the like become the remedies that its user has."""
        said = template.format_map(
            {role: ways[self.objects is not None].format(name=name) for role, ways in _REMEDIES.items()}
        )
        return said[0].upper() + said[1:]

    def refuse(self, name: str, row: int, problem: str, advice: str) -> InputError:
        """The error for one cell. `advice` is a template."""
        value = self.column(name)[int(row)].as_py()
        row += self.first_row
        shown = "" if value is None else str(value)[:60]
        return InputError(
            f"{self.source} has {shown!r} in column {name!r}, row {row + 1:,}: {problem}. {self.advice(name, advice)}"
        )

    def unclear(self, name: str, problem: str, advice: str) -> InputError:
        """The error for a whole column. `advice` is a template."""
        return InputError(f"Column {name!r} of {self.source} {problem}. {self.advice(name, advice)}")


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
            where = f"--{flag}" if tables[0].objects is None else _KEYWORDS.get(flag, flag)
            raise unknown_name(f"column in {where}:", term, (name for table in tables for name in table.names))
