"""The user's own tables beside the Dataset that was read from them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers import sources
from mvml_jax.data.readers.keys import positions
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import join
from mvml_jax.data.readers.tables.columns import Table, select
from mvml_jax.errors import InputError


def open_table(file: Any, options: Options, flag: str) -> Table:
    """A file that has a line for each row."""
    if options.samples == "columns" or options.transpose:
        raise InputError(f"{flag} needs tables with a line for each row, and these have a column for each.")
    table = sources.open_table(file, options, False) if sources.is_table(file, options) else None
    if table is None:
        raise InputError(f"{flag} needs a table, such as a CSV, Excel or Parquet file, and {file} is not one.")
    return table


def filled_rows(table: Table) -> np.ndarray:
    """The lines of a lone table that are rows of its Dataset: those that are not blank."""
    return join.by_position([table], False, []).rows[table]


@dataclasses.dataclass(frozen=True)
class ShownColumns:
    """The columns that `--show` names, among all the tables that were given."""

    tables: Sequence[Table]
    columns: Sequence[tuple[Table, str]]
    options: Options

    @classmethod
    def of(cls, source: Any, options: Options, wanted: str) -> Self:
        given = [source, *(options.views or {}).values(), options.labels]
        files = [file for file in given if sources.is_table(file, options)] or [source]
        tables = [open_table(file, options, "--show") for file in files]
        return cls(tables, select(tables, wanted, "show"), options)

    def cells(self, data: Dataset) -> dict[str, np.ndarray]:
        """Each column, with a cell for each row of `data`."""
        lines = {table: self._lines(table, data) for table in {table for table, _ in self.columns}}
        return {name: np.fromiter([*table.values(name), None], object)[lines[table]] for table, name in self.columns}

    def _lines(self, table: Table, data: Dataset) -> np.ndarray:
        """For each row of the data its line in the table, or -1. The repeats of an id are paired in their order."""
        id_name = self.options.id or (data.layout and data.layout.id)
        if data.ids is None or not id_name:
            return np.arange(table.rows) if table.rows == len(data) else filled_rows(table)
        ids, own_rows, codes = join.id_codes(self.tables, id_name, self.options.match_ids)
        at = self.tables.index(table)
        by_id, lines = positions(ids[codes[at]].tolist()), np.full(len(data), -1)
        for id, rows in positions(data.ids.tolist()).items():
            for repeat, row in enumerate(rows if id in by_id else ()):
                lines[row] = own_rows[at][by_id[id][min(repeat, len(by_id[id]) - 1)]]
        return lines
