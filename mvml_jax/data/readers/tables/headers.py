"""A grid of text cells, from a text file or a worksheet, as a Table: finding its header, and turning it round."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.errors import InputError

_ROWS_TRIED = 16
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")


def row_names(names: Sequence[str]) -> list[str]:
    """The columns in which pandas saved an unnamed index."""
    return [name for name in names if _PANDAS_INDEX.fullmatch(name)]


def with_header(grid: Sequence[Any], source: str, options: Options, skipped: int, transposed: bool) -> Table:
    """The Table of columns of text, null where empty, that start `skipped` lines into their file."""
    columns = [column for column in grid if column.null_count < len(column)] or list(grid)
    top = _header_row(columns) if options.skip_rows is None and not options.headerless else 0
    if options.headerless:
        columns, names = list(grid), [""] * len(grid)
    else:
        names = [(column[top].as_py() or "").strip().lstrip("\ufeff") for column in columns]
        columns = [column[top + 1 :] for column in columns]
    line = skipped + top + 1
    if not options.headerless and not transposed:
        numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,;]+(e[-+]?\d+)?", name, re.IGNORECASE)) for name in names)
        if numbers == len(names) and names != [str(index) for index in range(len(names))]:
            raise InputError(
                f"The header of {source}, taken from line {line}, holds only numbers. If there is no "
                "header, give --headerless; otherwise check --delimiter and --skip_rows."
            )
        if "" in names[1:]:
            raise InputError(
                f"Column {names.index('', 1) + 1} of {source} has no name in line {line}. "
                "Name it or, if the header is further down, give --skip_rows."
            )
    index = ["column1"] * (not options.headerless and not names[0]) + row_names(names)
    names = [name or f"column{at + 1}" for at, name in enumerate(names)]
    if transposed:
        table = transpose(source, names, columns, options)
    else:
        table = Table(source, names, dict(zip(names, columns, strict=True)), index=index)
    table.notes += [f"{source}: the table was taken to start in line {line}."] * (line > 1)
    return table


def _header_row(columns: Sequence[Any]) -> int:
    """The first row that is more than a title or a detail of the export, which a spreadsheet pads to its width."""
    if len(columns) < 2:
        return 0
    filled = np.stack([np.asarray(column[:_ROWS_TRIED].is_valid()) for column in columns[1:]], axis=1)
    return int(np.argmax(filled.any(axis=1) & (filled[:, 1:].any(axis=1) | (len(columns) < 4))))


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
    return Table(source, [name for name, _ in rows], dict(rows), index=list(ids))
