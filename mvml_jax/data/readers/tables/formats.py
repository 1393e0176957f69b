"""Files whose columns have types, as Tables: Arrow's tables, Feather and JSON."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mvml_jax.data.readers import streams
from mvml_jax.data.readers.limits import check_memory, check_size
from mvml_jax.data.readers.tables import cells, headers
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Column
from mvml_jax.errors import InputError, unreadable

# Python's objects take about this many times the room of their text.
_JSON_GROWTH = 12


def from_arrow(table: Any, source: str, onward: range | None = None) -> Table:
    """Typed columns. A dictionary holds categories, a struct's fields are columns, and pandas' index is no feature.

    For a piece of a larger table, `onward` runs from its first row to the end of that table.
    """
    index, onward = [], onward or range(len(table))
    for entry in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(entry, str):
            index += [entry] * (entry in table.column_names)
        elif entry["name"] and entry["name"] not in table.column_names:
            numbers = range(entry["start"], entry["stop"], entry["step"])
            if len(numbers) == onward.stop:
                own = pa.array(numbers[onward.start :][: len(table)])
                table, index = table.append_column(entry["name"], own), [*index, entry["name"]]
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    names = [name.strip() for name in table.column_names]
    columns, declared = {}, {}
    for name, column in zip(names, table.columns, strict=True):
        columns[name] = _plainly_typed(column)
        if pa.types.is_dictionary(column.type):
            declared[name] = Column(name, cells.categories(columns[name]))
    return Table(source, names, columns, declared, index=list(dict.fromkeys([*index, *headers.row_names(names)])))


def column_of(values: Any) -> Any:
    """Python values or a pandas Series as an Arrow array. Values of mixed types are judged by their text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def read_feather(path: Path) -> Table:
    """A Feather file, which is Arrow's own format, or an Arrow stream."""
    with unreadable(path, "a Feather file"), streams.reopener(path)() as stream:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        return from_arrow(gathered(batches, reader.schema, path), str(path))


def read_json(path: Path, encoding: str | None) -> Table:
    """An object for each row: one to a line, or all in one list. An inner object's fields are `outer.inner`."""
    with unreadable(path, "JSON Lines"), streams.open_text(path, encoding) as file:
        text = io.StringIO()
        while block := file.read(2**24):
            text.write(block)
            check_memory(str(path), _JSON_GROWTH * text.tell())
        records = _records(text.getvalue(), path)
        for row, record in enumerate(records):
            if not isinstance(record, dict):
                raise InputError(f'Row {row + 1:,} of {path} is not an object. Write each row as {{"column": value}}.')
        fields = list(_fields(records, path))
        return from_arrow(pa.table([column for _, column in fields], [name for name, _ in fields]), str(path))


def _fields(records: Sequence[Any], path: Path) -> Iterator[tuple[str, Any]]:
    """The columns of objects, some of which may be None. Each inner field gets its type on its own."""
    columns: dict[str, list[Any]] = {}
    for row, record in enumerate(records):
        for name, value in (record or {}).items():
            if name not in columns:
                check_size(str(path), (len(records), len(columns) + 1), itemsize=16)
                columns[name] = [None] * len(records)
            columns[name][row] = value
    for name, values in columns.items():
        if set(map(type, values)) - {type(None)} == {dict}:
            yield from ((f"{name}.{inner}", column) for inner, column in _fields(values, path))
        else:
            yield name, column_of(values)


def _records(text: str, path: Path) -> Sequence[Any]:
    """The JSON values that follow each other in a text. A list stands for its items."""
    decode, blank = json.JSONDecoder().raw_decode, re.compile(r"[\s\ufeff]*")
    records, at = [], 0
    while (at := blank.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = decode(text, at)
        except json.JSONDecodeError as error:
            raise InputError(f"Line {error.lineno:,} of {path} is not JSON: {error.msg}. Mend or delete it.") from None
        records += value if isinstance(value, list) else [value]
    return _by_row(records[0], path) if len(records) == 1 and isinstance(records[0], dict) else records


def _by_row(lone: dict[str, Any], path: Path) -> Sequence[Any]:
    """The rows of a file's only object. By default pandas writes a table as one, of an object for each column."""
    if "data" in lone and lone.keys() & {"columns", "schema"}:
        raise InputError(f'{path} holds a table as one object. Write it with to_json(orient="records").')
    rows = {tuple(value) if isinstance(value, dict) else () for value in lone.values()}
    if len(rows) != 1 or not "".join(numbers := rows.pop()).isdecimal():
        return [lone]
    return [{name: column[row] for name, column in lone.items()} for row in numbers]


def gathered(batches: Iterable[Any], schema: Any, path: Path, any_length: bool = False) -> Any:
    """The batches as one table, refused as soon as they pass the limits: compression hides their size."""
    kept, rows, size = [], 0, 0
    for batch in batches:
        kept.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if not any_length:
            check_size(str(path), (rows, batch.num_columns))
        check_memory(str(path), 2 * size)
    return pa.Table.from_batches(kept, schema)


def _plainly_typed(column: Any) -> Any:
    """A column in one of the types that Arrow's functions all take."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pa.chunked_array([[value and str(value) for value in column.to_pylist()]], pa.string())
        return _plainly_typed(column.cast(kind.storage_type))
    if pa.types.is_dictionary(kind):
        chunks = [_plainly_typed(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks, chunks[0].type if chunks else pa.string())
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column
