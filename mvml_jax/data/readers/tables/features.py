"""A Table's columns as features: deciding the kind of each, and making a matrix of them."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Column, Names
from mvml_jax.data.views import Matrix
from mvml_jax.errors import InputError, listed

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|uid|row)$|^id[\W_])|[a-z](Id|ID)$")
_MANY = 20
_MOST_CATEGORIES = 1000
_TRUTH_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Features:
    """Reads the feature columns of one Table.

    Args:
        table: The table.
        names: All of its feature columns. They share one decimal mark.
        decimal: The mark, if the user gave it.
        notes: Receives what was decided.
    """

    def __init__(self, table: Table, names: Sequence[str], decimal: str | None, notes: list[str]) -> None:
        self.table, self.notes = table, notes
        self.decimal = decimal or cells.decimal_mark([table.cells[name] for name in names if name in table.cells])
        self._serials: list[str] = []
        self._parsed: dict[str, np.ndarray] = {}

    def infer(self, name: str, categorical: Collection[str] = (), numeric: Collection[str] = ()) -> Column:
        """The kind of a column. Whatever might be an id or a mistyped number is refused."""
        if name in categorical:
            return self._categories(name)
        if name in self.table.declared:
            if name not in numeric and _ID_NAME.search(name) and not self.table.declared[name].categories:
                self._refuse_id(name, self._numbers(name))
            return self.table.declared[name]
        column = self.table.column(name)
        if pa.types.is_nested(column.type):
            return Column(name, size=self._vectors(name).shape[1])
        values, wrong = cells.numbers(column, self.decimal)
        if len(wrong) and name not in numeric and _holds_words(column):
            return self._words(name)
        values = self._numbers(name) if len(wrong) else values
        if name not in numeric:
            self._refuse_id(name, values)
        self._parsed[name] = values.astype(np.float32) if not (abs(values) > 3e38).any() else values
        return Column(name)

    def matrix(self, columns: Sequence[Column]) -> Matrix:
        """The features of these columns, NaN where a cell is empty. They are sparse if the table is."""
        table = self.table
        names = [table.names[at] for at in table.lookup.require([column.name for column in columns], table.source)]
        edges = np.cumsum([0, *(len(column.features) for column in columns)])
        ready = [name in table.places and not column.categories for name, column in zip(names, columns, strict=True)]
        sparse = sp.issparse(table.numbers)
        own = np.flatnonzero(~np.repeat(ready, np.diff(edges)))
        check_size(f"The features of {table.source}", (table.rows, len(own) if sparse else edges[-1]))
        made, at = np.empty((len(own), table.rows), np.float32), 0
        for name, column, is_ready in zip(names, columns, ready, strict=True):
            if not is_ready:
                block = self._encoded(name, column)
                made[at : at + block.shape[1]], at = block.T, at + block.shape[1]
        if not any(ready):
            self._refuse_totals(made)
            return made.T
        taken = table.numbers[:, [table.places[name] for name, is_ready in zip(names, ready, strict=True) if is_ready]]
        order = np.argsort(np.concatenate([edges[:-1][ready], own]))
        return (sp.hstack([taken, sp.csc_array(made.T)], "csc") if sparse else np.hstack([taken, made.T]))[:, order]

    def _refuse_totals(self, columns: np.ndarray) -> None:
        head = columns[:_MANY]
        telling = head[np.count_nonzero(np.nan_to_num(head[:, :-1]), axis=1) >= 3]
        sums = np.nansum(telling[:, :-1], axis=1, dtype=float)
        if np.isclose(telling[:, -1], sums, rtol=1e-4, atol=0)[sums != 0].sum() > max(1, len(telling) / 3):
            raise InputError(f"The last row of {self.table.source} holds the totals of the others. Delete it.")

    def _encoded(self, name: str, column: Column) -> np.ndarray:
        if column.categories:
            return self._one_hot(name, column.categories)
        values = self._vectors(name, column.size) if column.size else self._numbers(name)[:, None]
        for row in np.flatnonzero((abs(values) > np.finfo(np.float32).max).any(axis=1))[:1]:
            raise self.table.refuse(name, row, "that is infinite, or beyond float32. Replace it, or empty the cell.")
        return values

    def _numbers(self, name: str) -> np.ndarray:
        if name in self._parsed:
            return self._parsed.pop(name)
        column = self.table.column(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"Column {name!r} of {self.table.source} holds lists, where numbers are expected.")
        values, wrong = cells.numbers(column, self.decimal)
        if not len(wrong):
            return values
        texts, places = cells.distinct(column)
        if {value.lower() for value in texts} <= {*_TRUTH_WORDS, *cells.EMPTY}:
            return np.array([_TRUTH_WORDS.get(value.lower(), np.nan) for value in texts])[places]
        other = "," if self.decimal == "." else "."
        if re.fullmatch(r"[-+\d.,eE]+", value := texts[places[wrong[0]]]) and other in value:
            remedy = f"If {other!r} is the decimal mark, give --decimal={other}; if it groups thousands, remove it."
        else:
            remedy = f"Mend or empty the cell, or give --categorical={name}, --id={name} or --ignore={name}."
        raise self.table.refuse(name, wrong[0], f"that is not a number. {remedy}")

    def _refuse_id(self, name: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        if len(values) < 3 or (values[:64] % 1).any() or (values % 1).any():
            return
        kinds = len(np.unique(values))
        unique, many = kinds == len(values), kinds >= _MANY
        named = _ID_NAME.search(name) and (unique or (many and np.median(values) > 0))
        rising = many and (unique or name == self.table.names[0]) and (np.diff(values) >= 0).all()
        if named or rising:
            raise self._like_serial(name)
        if unique and many:
            self._serials.append(name)

    def refuse_lone_serials(self) -> None:
        """After `infer`: whole numbers that never repeat are an id, unless many columns are so, as large counts are."""
        if 0 < len(self._serials) <= 2:
            raise self._like_serial(self._serials[0])

    def _like_serial(self, name: str) -> InputError:
        return self._like_id(name, f"--numeric={name} if it is a measurement")

    def _words(self, name: str) -> Column:
        column = self._categories(name)
        kinds, rows = len(column.categories), len(cells.filled(self.table.column(name)).drop_null())
        numbered = kinds >= _MANY and all(re.search(r"\d", value) for value in column.categories)
        too_many = kinds > min(_MOST_CATEGORIES, max(_MANY, rows / 10)) or kinds == rows > 4
        if _ID_NAME.search(name) or numbered or too_many:
            raise self._like_id(name, f"--categorical={name} to use its {kinds:,} values as categories")
        return column

    def _like_id(self, name: str, remedy: str) -> InputError:
        return InputError(
            f"Column {name!r} of {self.table.source} looks like an id, not a feature. "
            f"Give --id={name}, --groups={name} or --ignore={name}, or {remedy}."
        )

    def _categories(self, name: str) -> Column:
        return Column(name, cells.categories(self.table.column(name)))

    def _one_hot(self, name: str, categories: Sequence[str]) -> np.ndarray:
        values, places = cells.distinct(self.table.column(name))
        lookup = Names(categories)
        # A column of codes with an empty cell is often saved as 1.0, 2.0 and so on.
        found = [
            lookup.find(value if lookup.find(value) is not None else re.sub(r"[.,]0$", "", value)) for value in values
        ]
        unseen = [
            value for value, at in zip(values, found, strict=True) if at is None and value.lower() not in cells.EMPTY
        ]
        if unseen:
            self.notes.append(f"New values in column {name!r} were read as empty cells: {listed(unseen)}.")
        codes = np.array([-1 if at is None else at for at in found])[places, None]
        return np.where(codes < 0, np.float32("nan"), codes == np.arange(len(categories)))

    def _vectors(self, name: str, size: int | None = None) -> np.ndarray:
        column = self.table.column(name)
        wrong = InputError(
            f"Column {name!r} of {self.table.source} must hold lists of numbers of one length"
            f"{f', {size}' if size else ''}. Mend it, or give --ignore={name}."
        )
        if not hasattr(column.type, "value_type") or cells.is_text(flat := pc.list_flatten(column)):
            raise wrong
        lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        size = size or int(lengths.max())
        if not size or pa.types.is_nested(flat.type) or not np.isin(lengths, (0, size)).all():
            raise wrong
        check_size(f"Column {name!r} of {self.table.source}", (len(lengths), size))
        values = np.full((len(lengths), size), np.nan, np.float32)
        values[lengths > 0] = flat.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, size)
        return values


def _holds_words(column: Any) -> bool:
    """Whether a column is plainly not numbers: no cell begins like one, and it is more than yes and no."""
    values = {value.lower() for value in cells.categories(column)}
    return not any(re.match(r"\W*\d", value) for value in values) and not values <= _TRUTH_WORDS.keys()
