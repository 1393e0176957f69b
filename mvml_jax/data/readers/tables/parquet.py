"""A Parquet file, or a folder of them, as a Table. A large one is read a column or a piece at a time."""

import contextlib
import dataclasses
import functools
import glob
import re
import urllib.parse
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mvml_jax.data import disk
from mvml_jax.data.readers import streams
from mvml_jax.data.readers.limits import check_memory
from mvml_jax.data.readers.tables import cells, headers
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.readers.tables.formats import from_arrow, gathered
from mvml_jax.data.schema import Column
from mvml_jax.data.views import BLOCK_VALUES
from mvml_jax.errors import InputError, listed, unreadable

_BUFFER_BYTES = 2**16
_MOST_BATCH_ROWS = 2**14
# What a row takes in memory apart from its labels: its place in joins, groups and splits.
_ROW_BYTES = 100
_VALUE_BYTES = 14


def read_table(path: Path) -> Table:
    """A Parquet file, or the files of a folder in the order of their numbers. A folder `key=value` gives a column."""
    files = _Files(path)
    check_memory(f"{path}, with {files.rows:,} rows,", _ROW_BYTES * files.rows)
    if files.values <= disk.MOST_IN_MEMORY or not files.rows:
        check_memory(str(path), _VALUE_BYTES * files.values)
        return from_arrow(files.whole(files.schema.names), str(path))
    columns = _Columns(files)
    head = columns.head
    declared = {name: Column(name, cells.categories(columns[name])) for name in head.declared}
    declared |= {name: kind for name in head.names if name not in declared and (kind := _evident_kind(head, name))}
    return _LargeTable(head.source, head.names, columns, declared, index=head.index, head=head.cells)


class _Part:
    """One file, with the columns that the names of its folders give."""

    def __init__(self, path: Path, folders: Sequence[str]) -> None:
        with unreadable(path, "a Parquet file"):
            self.path, self.opened = path, streams.reopener(path)
            with self.opened() as stream:
                file = pq.ParquetFile(stream)
                self.metadata, self.schema = file.metadata, file.schema_arrow
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self.values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        self.constants = {}
        for key, equals, value in (name.partition("=") for name in folders):
            if equals and key not in self.schema.names:
                text = None if value == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(value)
                self.constants[key] = pa.scalar(text, pa.string())
                self.schema = self.schema.append(pa.field(key, pa.string()))

    def batches(self, names: Sequence[str], size: int) -> Iterator[Any]:
        with unreadable(self.path, "a Parquet file"), self.opened() as stream:
            # Unbuffered, a whole row group would be in memory at once.
            file = pq.ParquetFile(stream, metadata=self.metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            own = None if names == self.schema.names else [name for name in names if name not in self.constants]
            for batch in file.iter_batches(size, columns=own, use_threads=False):
                for key, value in self.constants.items():
                    batch = batch.append_column(key, pa.repeat(value, len(batch)))
                yield batch if batch.schema.names == names else batch.select(names)


class _Files:
    """The parts of one table."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parts = [_Part(file, file.relative_to(path).parts[:-1]) for file in _listed_files(path)]
        shared = set.intersection(*(set(part.schema.names) for part in self.parts))
        for part in self.parts:
            # pandas stores its unnamed index only in the parts where that is not a plain range.
            for name in set(headers.row_names(part.schema.names)) - shared:
                part.schema = part.schema.remove(part.schema.get_field_index(name))
        for part in self.parts:
            if odd := set(part.schema.names) ^ set(self.parts[0].schema.names):
                raise InputError(
                    f"{part.path} and the files before it differ in the columns {listed(sorted(odd))}. "
                    "A folder must hold the parts of one table; otherwise name a file."
                )
        first, *others = schemas = [part.schema for part in self.parts]
        with unreadable(path, "the parts of one table"):
            self.schema = pa.unify_schemas(schemas, promote_options="permissive") if others else first
        self.rows = sum(part.metadata.num_rows for part in self.parts)
        self.values = sum(part.values for part in self.parts)

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        """Some columns of all rows, in the types that the parts have in common."""
        schema, size = (
            self._schema_of(names),
            min(max(64, BLOCK_VALUES * self.rows // max(self.values, 1)), _MOST_BATCH_ROWS),
        )
        for part in self.parts:
            for batch in part.batches(names, size):
                with unreadable(self.path, "the parts of one table"):
                    typed = batch if batch.schema.equals(schema) else batch.cast(schema)
                yield typed.replace_schema_metadata(schema.metadata)

    def whole(self, names: Sequence[str]) -> Any:
        return gathered(self.batches(names), self._schema_of(names), self.path, any_length=True)

    def _schema_of(self, names: Sequence[str]) -> Any:
        if names == self.schema.names:
            return self.schema
        return pa.schema(map(self.schema.field, names), self.schema.metadata)


class _Columns(Mapping[str, Any]):
    """The columns of large files, each read when it is asked for. Lists, which may be very large, come last."""

    def __init__(self, files: _Files) -> None:
        self.files = files
        with contextlib.closing(files.batches(files.schema.names)) as batches:  # type: ignore[type-var]
            first = pa.Table.from_batches([next(batches)])
        self.head = from_arrow(first, str(files.path), range(files.rows))
        # A struct holds several columns, and pandas' numbering of the rows is in none.
        bare = first.replace_schema_metadata()
        self._fields = {name: own for own in bare.column_names for name in from_arrow(bare.select([own]), "").names}
        self._order = sorted(self.head.names, key=lambda name: pa.types.is_nested(self.head.cells[name].type))
        self._read = functools.lru_cache(maxsize=1)(self._column)

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.head.cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._order)

    def __len__(self) -> int:
        return len(self._order)

    def pieces(self, names: Collection[str]) -> Iterator[Table]:
        start = 0
        for batch in self.files.batches(self._fields_of(names)):
            piece = from_arrow(pa.Table.from_batches([batch]), self.head.source, range(start, self.files.rows))
            piece.head, piece.first_row, start = self.head.cells, start, start + len(batch)
            yield piece
        pa.default_memory_pool().release_unused()

    def _column(self, name: str) -> Any:
        return from_arrow(self.files.whole(self._fields_of([name])), self.head.source).cells[name]

    def _fields_of(self, names: Collection[str]) -> list[str]:
        return list(dict.fromkeys(self._fields.get(name) or self._fields[self._order[0]] for name in names))


@dataclasses.dataclass(eq=False)
class _LargeTable(Table):
    cells: _Columns
    on_disk = True

    @functools.cached_property
    def rows(self) -> int:
        return self.cells.files.rows

    def pieces(self, names: Collection[str]) -> Iterator[Table]:
        return self.cells.pieces(names)


def _evident_kind(head: Table, name: str) -> Column | None:
    """A column's kind, if the first rows settle it: fractions are no id, and vectors have one length."""
    column = head.cells[name]
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        return Column(name) if (values[np.isfinite(values)] % 1).any() else None
    if hasattr(column.type, "value_type") and not cells.is_text(pc.list_flatten(column)):
        size = pc.max(pc.list_value_length(column)).as_py()
        return Column(name, size=size) if size else None
    return None


def _listed_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").is_dir():
        raise InputError(f"{path} is a Delta table, whose files also hold deleted rows. Export it as Parquet.")
    # Unlike Path.rglob, this follows links to folders.
    files = [
        file
        for file in map(path.joinpath, glob.glob("**", root_dir=path, recursive=True))
        if file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        and file.suffix.lower() in (".parquet", ".pq", ".parq", "")
    ]
    if not files:
        raise InputError(f"{path} is a folder with no Parquet file. Name a data file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
