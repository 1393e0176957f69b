"""A Table's columns of known kinds, as a matrix of features or as the cells of a raw view."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mvml_jax import paths
from mvml_jax.data import disk, offsets
from mvml_jax.data.readers.limits import check_memory, check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells, times
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.readers.tables.numerals import Numerals
from mvml_jax.data.schema import Column, Layout, Names
from mvml_jax.errors import InputError, listed

MOST_DENSE_CATEGORIES = 1000
"""A column with more categories than this is a sparse view of its own."""

_TOTALS_TRIED = 20


class ColumnReader:
    """Reads the feature columns of one Table.

    Args:
        table: The table.
        names: All of its feature columns. They share one decimal mark.
        options: What the user said of decimals and dates.
        model: The layout that the columns are read for, if any.
        notes: Receives what was decided.
    """

    def __init__(
        self, table: Table, names: Sequence[str], options: Options, model: Layout | None, notes: list[str]
    ) -> None:
        self.table, self.dates, self.notes = table, options.dates, notes
        self.numerals = Numerals(table, names, options.decimal, model.decimal if model else None)
        self._has_offsets = model and any(view.offsets for view in model.views)
        self._for_piece = functools.partial(ColumnReader, names=names, options=options, model=model)
        self._kept: dict[str, np.ndarray] = {}

    def keep(self, name: str, values: np.ndarray, exact: bool = False) -> None:
        """Hold a column's numbers, so that they are parsed once."""
        if not self.table.on_disk:
            self._kept[name] = values if exact else self._narrowed(values)

    def matrix(self, columns: Sequence[Column]) -> tuple[Any, np.ndarray]:
        """The features of these columns, NaN where a cell is empty, and the rows that may have the view.

        They are sparse or on disk if the table is, and float64 if some may have a large offset.
        """
        table = self.table
        names = [table.names[at] for at in table.lookup.require([column.name for column in columns], table.source)]
        if len(columns) == 1 and len(columns[0].categories) > MOST_DENSE_CATEGORIES:
            codes = self._codes(names[0], columns[0].categories)
            entries = np.ones((codes >= 0).sum(), np.float32), codes[codes >= 0], np.cumsum([0, *(codes >= 0)])
            return sp.csr_array(entries, (table.rows, len(columns[0].categories))), codes >= 0
        if table.on_disk:
            return disk.stored(self._by_pieces(names, columns), table.rows), np.ones(table.rows, bool)
        pairs = list(zip(names, columns, strict=True))
        ready = [
            name in table.places and not (column.categories or column.size or column.unit) for name, column in pairs
        ]
        edges = np.cumsum([0, *(len(column.features) for column in columns)])
        own = np.flatnonzero(~np.repeat(ready, np.diff(edges)))
        sparse = sp.issparse(table.numbers)
        check_size(f"The features of {table.source}", (table.rows, len(own) if sparse else edges[-1]))
        check_memory(f"The features of {table.source}", 12 * table.rows * len(own))
        blocks = [self._encoded(*pair).T for pair, is_ready in zip(pairs, ready, strict=True) if not is_ready]
        matrix = np.concatenate(blocks).T if blocks else None
        if any(ready):
            taken = table.numbers[:, [table.places[name] for name, use in zip(names, ready, strict=True) if use]]
            if matrix is not None:
                taken = sp.hstack([taken, sp.csc_array(matrix)], "csc") if sparse else np.hstack([taken, matrix])
                taken = taken[:, np.argsort(np.concatenate([edges[:-1][ready], own]))]
            matrix = taken
        elif table.objects is None and table.head is None:
            self._refuse_totals(matrix)
        return matrix, np.ones(table.rows, bool)

    def raw_cells(self, name: str, kind: str) -> np.ndarray:
        """A column for an encoder: texts, absolute paths or, for the kind "values", any cells. None where empty."""
        if kind == "values":
            return np.fromiter(self.table.values(name), object)
        texts, places = cells.distinct(self.table.column(name))
        values = [None if cells.is_empty(value) else value for value in texts]
        if kind == "image":
            values = [value and self._image_path(value) for value in values]
        else:
            values = [value and unicodedata.normalize("NFC", value).replace("\xa0", " ") for value in values]
        return np.array(values, object)[places]

    def vectors(self, name: str, size: int | None = None) -> np.ndarray:
        """A column of lists of numbers, which all have one length or are empty."""
        column = self.table.column(name)
        problem = f"must hold lists of numbers of one length{f', {size}' if size else ''}"
        wrong = self.table.unclear(name, problem, "Mend it, join its words into one text, or {ignore}.")
        if size and column.null_count == len(column):
            return np.full((len(column), size), np.nan, np.float32)
        if not hasattr(column.type, "value_type") or cells.is_text(flat := pc.list_flatten(column)):
            raise wrong
        lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        size = size or int(lengths.max())
        if not size or pa.types.is_nested(flat.type) or not np.isin(lengths, (0, size)).all():
            raise wrong
        check_size(f"Column {name!r} of {self.table.source}", (len(lengths), size))
        kind = pa.float32() if flat.type.bit_width < 64 and pa.types.is_floating(flat.type) else pa.float64()
        values = np.full((len(lengths), size), np.nan, kind.to_pandas_dtype())
        values[lengths > 0] = flat.cast(kind, safe=False).to_numpy(zero_copy_only=False).reshape(-1, size)
        return values

    def _by_pieces(self, names: Sequence[str], columns: Sequence[Column]) -> Iterator[np.ndarray]:
        """The features of each piece in turn. Unless a model tells, the first shows whether float32 will do."""
        exact = self._has_offsets
        notes: list[str] = []
        for piece in self.table.pieces(names):
            reader = self._for_piece(piece, notes=notes)
            reader._has_offsets = exact is not False
            matrix, _ = reader.matrix(columns)
            exact = bool(offsets.find(matrix)) if exact is None else exact
            yield np.asarray(matrix, np.float64 if exact else np.float32, order="C")
        self.notes += {note.partition(": ")[0]: note for note in notes}.values()

    def _narrowed(self, values: np.ndarray) -> np.ndarray:
        """A column as float32, unless it is too large for that or an offset will be taken off it."""
        if self._has_offsets or (self._has_offsets is None and offsets.is_needed(values)):
            return values
        return values if (abs(values) > np.finfo(np.float32).max).any() else values.astype(np.float32)

    def _image_path(self, value: str) -> str:
        path = self.table.folder / paths.local(value)
        if "\\" in value and not os.path.exists(path):
            path = self.table.folder / value.replace("\\", "/")
        return str(path.absolute())

    def _encoded(self, name: str, column: Column) -> np.ndarray:
        if column.categories:
            codes = self._codes(name, column.categories)[:, None]
            return np.where(codes < 0, np.float32("nan"), codes == np.arange(len(column.categories)))
        if column.size:
            values = self.vectors(name, column.size)
        elif column.unit in (None, "percent"):
            values = self._numbers(name, column)[:, None]
        else:
            values = times.with_cycles(self._numbers(name, column).astype(float), str(column.unit))
        for row in np.flatnonzero((abs(values) > np.finfo(np.float32).max).any(axis=1))[:1]:
            raise self.table.refuse(name, row, "that is infinite, or beyond float32", "Replace it, or empty the cell.")
        return values

    def _numbers(self, name: str, column: Column) -> np.ndarray:
        if name in self._kept:
            return self._kept.pop(name)
        if column.unit is None:
            return self._narrowed(self.numerals.numbers(name))
        if column.unit == "percent":
            return self.numerals.fractions(name)
        return times.seconds(
            self.table, name, column.unit, times.date_order(self.table, name, self.dates, column.dates)
        )

    def _codes(self, name: str, categories: Sequence[str]) -> np.ndarray:
        """Each row's position among the categories, or -1."""
        values, places = cells.distinct(self.table.column(name))
        lookup = Names(categories)
        in_full = Names([*map(_in_full, categories)])

        def find(value: str) -> int:
            # A column of codes with an empty cell is often saved as 1.0, 2.0 and so on.
            forms = (value, re.sub(r"[.,]0$|\.$", "", value), f"{value}.0")
            blank = cells.is_empty(value) and value not in categories
            found = (*map(lookup.find, forms), in_full.find(_in_full(value)))
            return -1 if blank else next((at for at in found if at is not None), -1)

        codes = np.array([find(value) for value in values])
        if unseen := [value for value, at in zip(values, codes, strict=True) if at < 0 and not cells.is_empty(value)]:
            self.notes.append(f"New values in column {name!r} were read as empty cells: {listed(unseen)}.")
        return codes[places]

    def _refuse_totals(self, matrix: Any) -> None:
        head = matrix.T[:_TOTALS_TRIED]
        telling = head[np.count_nonzero(np.nan_to_num(head[:, :-1]), axis=1) >= 3]
        sums = np.nansum(telling[:, :-1], axis=1, dtype=float)
        if np.isclose(telling[:, -1], sums, rtol=1e-4, atol=0)[sums != 0].sum() > max(1, len(telling) / 3):
            raise InputError(f"The last row of {self.table.source} holds the totals of the others. Delete it.")


def _in_full(code: str) -> str:
    """A long code that was typed as a real number, which Arrow prints as 1.2345678901e+10, with all of its digits."""
    return f"{float(code):.0f}" if re.fullmatch(r"\d(\.\d+)?e\+1\d", code) and float(code).is_integer() else code
