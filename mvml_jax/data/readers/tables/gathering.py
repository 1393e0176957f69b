"""The sources of one Dataset, and its views as they are gathered from them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data import disk, raw
from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.readers.tables.features import ColumnReader
from mvml_jax.data.readers.tables.join import Join
from mvml_jax.data.schema import Column, ViewLayout
from mvml_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Sources:
    """What --data, --labels and each --view gave. A view is a Table, or a matrix with the first table's rows."""

    data: Table | None
    labels: Table | None = None
    views: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def tables(self) -> list[Table]:
        """All the tables, the one that sets the order of the rows first."""
        return [table for table in (self.data, self.labels, *self.views.values()) if isinstance(table, Table)]

    @property
    def matrices(self) -> dict[str, Any]:
        """The views that are plain matrices."""
        return {name: view for name, view in self.views.items() if not isinstance(view, Table)}


class Gatherer:
    """Collects views, each with the joined rows, in a Contents."""

    def __init__(self, rows: Join, contents: Contents) -> None:
        self.rows, self.contents = rows, contents
        self.described: list[ViewLayout] = []
        self.present: list[np.ndarray] = []

    def add(self, view: ViewLayout, values: Any, present: np.ndarray) -> None:
        if view.name in self.contents.views:
            raise InputError(f"Two views would be named {view.name!r}. Rename the view or the column.")
        self.contents.views[view.name] = values
        self.described.append(view)
        self.present.append(present)

    def add_columns(self, view: ViewLayout, reader: ColumnReader, columns: Sequence[Column] = ()) -> None:
        matrix, present = reader.matrix(columns or view.columns)
        self.add(view, self.rows.take(reader.table, matrix, np.nan), self.rows.take(reader.table, present, False))

    def add_raw(self, view: ViewLayout, reader: ColumnReader, kind: Any, encoder: Any) -> None:
        column = view.columns[0].name
        values = self.rows.take(reader.table, reader.raw_cells(column, kind), None)
        for name, own in raw.views_of(column, values, kind, encoder).items():
            described = dataclasses.replace(view, name=view.name + name.removeprefix(column), kind=kind)
            self.add(described, own, own.present)

    def add_matrix(self, view: ViewLayout, sources: Sources) -> None:
        matrix = sources.views[view.given_as]
        if not sources.tables:
            return self.add(view, matrix, np.ones(len(self.rows), bool))
        table = sources.tables[0]
        places = self.rows.rows[table]
        lines = np.unique(places[places >= 0])
        if matrix.shape[0] not in (table.rows, len(lines)):
            raise InputError(
                f"The view {view.name!r} has {matrix.shape[0]:,} rows, and {table.source} has {len(lines):,}. A matrix "
                "has no ids, so it needs a row for each of that table's, in order. Write NaN for a missing one; "
                "if its samples are its columns, see --transpose."
            )
        if matrix.shape[0] != table.rows:
            places = np.searchsorted(lines, places)
        if not np.array_equal(places, np.arange(matrix.shape[0])):
            matrix = sp.csr_array(matrix) if sp.issparse(matrix) else disk.left_on_disk(matrix)
            matrix = disk.reordered(matrix, places) if isinstance(matrix, disk.DiskView) else matrix[places]
        self.contents.notes.append(f"The rows of the view {view.name!r} were matched by position to {table.source}.")
        return self.add(view, matrix, self.rows.has(table))

    def finish(self) -> tuple[ViewLayout, ...]:
        names = tuple(view.features for view in self.described)
        self.contents.fields |= {"present": np.stack(self.present, axis=1), "feature_names": names}
        return tuple(self.described)
