"""CSV, TSV and Parquet files as Tables. DuckDB finds a text table's dialect, and Arrow parses it strictly."""

import dataclasses
import functools
import itertools
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.streams import open_bytes, open_text, uncompressed, wrong_encoding
from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.data.schema import Column
from mvml_jax.errors import InputError, unreadable

_SAMPLE_LINES = 16
_BLOCK_BYTES = 2**24
_PANDAS_INDEX = ("Unnamed: 0", "__index_level_0__")


def read_parquet(path: Path) -> Table:
    """A Parquet file."""
    import pyarrow.parquet as pq

    with path.open("rb") as stream, unreadable(path, "a Parquet file"):
        file = pq.ParquetFile(stream)
        check_size(str(path), (file.metadata.num_rows, file.metadata.num_columns))
        return from_arrow(file.read(), str(path))


def from_arrow(table: Any, source: str) -> Table:
    """Typed columns. A dictionary column holds categories."""
    names = [name.strip() for name in table.column_names]
    columns, declared = {}, {}
    for name, column in zip(names, table.columns, strict=True):
        columns[name] = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        if pa.types.is_dictionary(column.type):
            declared[name] = Column(name, cells.categories(columns[name]))
    return Table(source, names, columns, declared, index=next((n for n in _PANDAS_INDEX if n in columns), None))


def read_text(path: Path, options: Options, transposed: bool) -> Table:
    """A text table, with every cell as text, or null where it is empty."""
    from pyarrow import csv

    with unreadable(path, "a table"):
        with open_text(path, options.encoding) as file:
            head = list(itertools.islice(file, (options.skip_rows or 0) + _SAMPLE_LINES))
        if not "".join(head[options.skip_rows :]).strip():
            raise InputError(f"{path} has no rows of data. Check the file.")
        if "\0" in head[0]:
            raise wrong_encoding(path, options.encoding)
        delimiter, skipped = _dialect(path, head, options)
        most_columns = max(line.count(delimiter) for line in head) + 1
        ragged = []

        def on_ragged(row: Any) -> str:
            ragged.extend([row] * bool(row.text.strip()))
            return "error" if ragged else "skip"

        reading = csv.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, min(2**28, 256 * max(map(len, head)))),
            skip_rows=skipped,
            autogenerate_column_names=True,
            encoding=options.encoding or "utf8",
        )
        parsing = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged)
        types = {f"f{index}": pa.string() for index in range(most_columns)}
        converting = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        try:
            with open_bytes(path) as stream:
                grid = csv.read_csv(stream, reading, parsing, converting)
        except pa.ArrowInvalid as error:
            for row in ragged[:1]:
                raise InputError(
                    f"{path} has {row.expected_columns} columns, but {row.actual_columns} cells in line {row.number}: "
                    f"{row.text[:60]!r}. Mend or delete that line, or check --delimiter and --skip_rows."
                ) from None
            raise wrong_encoding(path, options.encoding) if "UTF8" in str(error) else error from None
    check_size(str(path), grid.shape)
    last = grid.columns[-1][-1].as_py() or ""
    if "\n" in last and last.partition("\n")[2].count(delimiter) >= grid.num_columns - 1:
        raise InputError(f"{path} has a quotation mark that is never closed, before {last[:40]!r}. Close or delete it.")
    if skipped and options.skip_rows is None and head[skipped - 1].count(delimiter) == grid.num_columns - 2 > 0:
        raise InputError(
            f"Line {skipped} of {path} has one cell fewer than the next. If it is a header above row names, as R "
            f"writes, put a name and a delimiter at its start. If it is a title, give --skip_rows={skipped}."
        )
    return _with_header(grid, str(path), options, skipped, transposed)


def _dialect(path: Path, head: list[str], options: Options) -> tuple[str, int]:
    """The delimiter, and the number of lines above the table."""
    given = options.delimiter or ("tab" if uncompressed(path).suffix.lower() in (".tsv", ".tab") else None)
    delimiter = "\t" if given in ("tab", "\\t") else given
    if delimiter and options.skip_rows is not None:
        return delimiter, options.skip_rows
    import duckdb

    sample = [line if line.strip(" \n") else "\n" for line in head[options.skip_rows :]]
    while "".join(sample).count('"') % 2 and len(sample) > 1:
        sample.pop()
    settings = {"quote": '"', "escape": '"', "comment": "", "header": False, "all_varchar": True}
    settings |= {"delim": delimiter} if delimiter else {}
    query = f"select Delimiter, SkipRows from sniff_csv($path, {', '.join(f'{name}=${name}' for name in settings)})"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        Path(folder, "head.csv").write_text("".join(sample), "utf-8", newline="\n")
        try:
            [(found, skipped)] = connection.execute(query, settings | {"path": f"{folder}/head.csv"}).fetchall()
        except duckdb.InvalidInputException:
            raise _unclear(path) from None
    return found, skipped if options.skip_rows is None else options.skip_rows


def _unclear(source: object) -> InputError:
    return InputError(
        f"The layout of {source} is unclear: its first lines differ in their cells, or its name suggests another "
        "delimiter. Give --delimiter and --skip_rows (0 if the header is first); a misfit line is then named."
    )


def _with_header(grid: Any, source: str, options: Options, skipped: int, transposed: bool) -> Table:
    columns = [column for column in grid.columns if column.null_count < len(column)] or grid.columns
    top = 0
    if options.skip_rows is None and not options.headerless and len(columns) > 1:
        # A spreadsheet pads a title to the table's width.
        top = max(
            0, pc.index(functools.reduce(pc.or_, (c[:_SAMPLE_LINES].is_valid() for c in columns[1:])), True).as_py()
        )
    if options.headerless:
        columns, names = grid.columns, [""] * grid.num_columns
    else:
        names = [(column[top].as_py() or "").strip().lstrip("\ufeff") for column in columns]
        columns = [column[top + 1 :] for column in columns]
    if grid.num_columns == 1 and not options.delimiter and re.search("[,;\t]", names[0]):
        raise _unclear(source)
    notes = [f"{source}: the table was taken to start in line {skipped + top + 1}."] * bool(skipped + top)
    if not options.headerless and not transposed:
        numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,;]+(e[-+]?\d+)?", name, re.IGNORECASE)) for name in names)
        if numbers == len(names) and names != [str(index) for index in range(len(names))]:
            raise InputError(
                f"The header of {source}, taken from line {skipped + top + 1}, holds only numbers. If there is no "
                "header, give --headerless; otherwise check --delimiter and --skip_rows."
            )
        if "" in names[1:]:
            raise InputError(
                f"Column {names.index('', 1) + 1} of {source} has no name in line {skipped + top + 1}. "
                "Name it or, if the header is further down, give --skip_rows."
            )
    unnamed = not options.headerless and names[0] in ("", *_PANDAS_INDEX)
    names = [name or f"column{at + 1}" for at, name in enumerate(names)]
    if transposed:
        return dataclasses.replace(transpose(source, names, columns, options), notes=notes)
    return Table(
        source, names, dict(zip(names, columns, strict=True)), index=names[0] if unnamed else None, notes=notes
    )


def transpose(source: str, names: list[str], columns: list[Any], options: Options) -> Table:
    """The Table of a file with a column for each sample, ids in its header, and names in its first column."""
    if options.headerless:
        fields, ids = [f"column{at + 1}" for at in range(len(columns[0]))], {}
    else:
        fields = [(name or "").strip() for name in cells.text(columns[0]).to_pylist()]
        ids, columns = {options.id or "id": pa.array(names[1:], pa.string())}, columns[1:]
    chunks = [chunk for column in columns for chunk in column.cast(pa.large_string()).chunks]
    order = np.arange(len(columns) * len(fields)).reshape(len(columns), len(fields)).T.ravel()
    turned = pa.chunked_array(chunks, pa.large_string()).combine_chunks().take(order)
    rows = [(name, turned.slice(at * len(columns), len(columns))) for at, name in enumerate(fields)]
    for at, (name, values) in enumerate(rows):
        if not name and values.null_count < len(values):
            raise InputError(f"Row {at + 1} of {source} has no name in the first column. Name it, or delete it.")
    rows = [*ids.items(), *((name, values) for name, values in rows if name)]
    return Table(source, [name for name, _ in rows], dict(rows), index=next(iter(ids), None))
