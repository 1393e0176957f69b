"""Matching the rows of several Tables: by id, or else by position."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from mvml_jax.data import disk
from mvml_jax.data.readers.limits import check_memory
from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table, select
from mvml_jax.data.schema import plain
from mvml_jax.errors import InputError, listed

_SHARED_COLUMNS_TRIED = 3


@dataclasses.dataclass(frozen=True)
class Join:
    """For each Table, the row that goes with each joined row, or -1 where it has none. With no Table, `size` rows."""

    rows: dict[Table, np.ndarray]
    ids: np.ndarray | None = None
    size: int = 0

    def __len__(self) -> int:
        return self.size or len(next(iter(self.rows.values())))

    def has(self, table: Table) -> np.ndarray:
        """Which joined rows the table has."""
        return self.rows[table] >= 0

    def take(self, table: Table, values: Any, fill: Any) -> Any:
        """Values for a table's rows as values for the joined rows. Absent rows of a view may hold anything."""
        rows = self.rows[table]
        if np.array_equal(rows, np.arange(table.rows)):
            return values
        if sp.issparse(values):
            return sp.csr_array(values)[rows]
        if isinstance(values, disk.DiskView):
            return disk.reordered(values, rows)
        taken = values[rows]
        taken[rows < 0] = fill
        return taken


def by_position(tables: Sequence[Table], keep_blank: bool, notes: list[str]) -> Join:
    """Rows in the order of the files. A lone table's blank rows are dropped unless `keep_blank`."""
    if len(tables) == 1 and not keep_blank:
        return Join({tables[0]: np.flatnonzero(~_blank_rows(tables[0], np.arange(tables[0].rows)))})
    for other in tables[1:]:
        for name in [name for name in tables[0].names if other.find(name)][:_SHARED_COLUMNS_TRIED]:
            columns = [table.column(str(table.find(name))) for table in (tables[0], other)]
            own, theirs = ({str(value) for value in column.to_pylist()} for column in columns)
            if len(own & theirs) > max(2, min(tables[0].rows, other.rows) / 2):
                raise InputError(
                    f"{tables[0].source} and {other.source} share the column {name!r}. Join with --id={name}."
                )
    if len({table.rows for table in tables}) > 1:
        counts = ", ".join(f"{table.source} has {table.rows:,}" for table in tables)
        raise InputError(f"The files differ in rows: {counts}. Name the column to join them on with --id.")
    if len(tables) > 1:
        notes.append("With no --id, the files' rows were matched by their position.")
    return Join({table: np.arange(table.rows) for table in tables})


def by_id(tables: Sequence[Table], name: str, match: str | None, notes: list[str], once: Table | None = None) -> Join:
    """The first table's rows, then those of ids that only later tables have.

    A table that has an id once gives that row to each of its repeats. Tables that repeat it are paired in order.
    Of the table `once`, only each id's first row is taken.
    """
    ids, own_rows, codes = id_codes(tables, name, match)
    if once:
        at = tables.index(once)
        firsts = np.sort(np.unique(codes[at], return_index=True)[1])
        own_rows[at], codes[at] = own_rows[at][firsts], codes[at][firsts]
    counts = np.stack([np.bincount(own, minlength=len(ids)) for own in codes])
    if not match:
        _refuse_near_misses(tables, ids, counts > 0)
        _refuse_placeholders(tables, ids, counts)
    most = counts.max(axis=0)
    for at in np.flatnonzero(((counts > 1) & (counts < most)).any(axis=0))[:1]:
        found = ", ".join(f"{n} in {table.source}" for table, n in zip(tables, counts[:, at], strict=True) if n)
        raise InputError(
            f"The rows of id {str(ids[at])!r} cannot be paired: there are {found}. "
            "Give each row its own id, and name the shared column with --groups."
        )
    if ((counts > 1).sum(axis=0) > 1).any():
        notes.append("Rows of an id that repeats in several files were paired in their order.")

    starts = np.cumsum(most) - most
    code = np.repeat(np.arange(len(ids)), most)
    repeat = np.arange(len(code)) - starts[code]
    rows = {}
    for table, kept, own, count in zip(tables, own_rows, codes, counts, strict=True):
        at = (np.cumsum(count) - count)[code] + np.where(count[code] > 1, repeat, 0)
        rows[table] = np.where(count[code] > 0, kept[np.argsort(own, kind="stable")].take(at, mode="clip"), -1)
    order = np.lexsort([np.where(own < 0, len(code) + table.rows, own) for table, own in reversed(rows.items())])
    if len(tables) > 1:
        notes += _matches(tables, ids, counts > 0, name)
    return Join({table: own[order] for table, own in rows.items()}, ids[code[order]])


def id_codes(
    tables: Sequence[Table], name: str, match: str | None
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """The distinct ids and, for each table, its rows that are not blank and their positions among those ids."""
    own_rows, own_ids = zip(*(_ids(table, name) for table in tables), strict=True)
    encoded = pa.concat_arrays(own_ids).dictionary_encode()
    texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(int)
    check_memory("The ids", 8 * max(map(len, texts)) * len(codes))
    ids = np.array(texts, str)
    if match == "loose":
        _, firsts, merged = np.unique([*map(_loose, texts)], return_index=True, return_inverse=True)
        ids, codes = ids[firsts], merged[codes]
    return ids, list(own_rows), np.split(codes, np.cumsum([len(rows) for rows in own_rows])[:-1])


def _loose(text: str) -> str:
    """An id without what a spreadsheet or a typist changes: leading zeros, a decimal zero, case and spacing."""
    return re.sub(r"^0+(?=\d)|(?<=\d)[.,]0+$", "", plain(text))


def _refuse_near_misses(tables: Sequence[Table], ids: np.ndarray, has: np.ndarray) -> None:
    for (table, own), (other, theirs) in itertools.combinations(zip(tables, has, strict=True), 2):
        unmatched = {_loose(text): text for text in ids[own & ~theirs].tolist()} if (theirs & ~own).any() else {}
        for text in ids[theirs & ~own].tolist() if unmatched else ():
            if _loose(text) in unmatched:
                raise InputError(
                    f"{table.source} has the id {unmatched[_loose(text)]!r}, and {other.source} has {text!r}. Ids are "
                    "text, so these do not join. Give --match_ids=loose if they are one, or --match_ids=exact if not."
                )


def _refuse_placeholders(tables: Sequence[Table], ids: np.ndarray, counts: np.ndarray) -> None:
    """Rows whose id is NA, as R writes a blank, would be paired with other files' rows that lack one too."""
    for at in np.flatnonzero((counts.max(axis=0) > 1) & ((counts > 0).sum(axis=0) > 1)):
        if cells.is_empty(text := str(ids[at])):
            raise InputError(
                f"{tables[int(counts[:, at].argmax())].source} has {counts[:, at].max():,} rows with the id {text!r}. "
                "Give each its id, or delete them. If that is a real id, give --match_ids=exact."
            )


def _ids(table: Table, name: str) -> tuple[np.ndarray, Any]:
    """The rows that are not blank, and their ids."""
    if not table.find(name):
        raise InputError(f"{table.source} has no column {name!r} for --id. Its columns are {listed(table.names)}.")
    [(_, column)] = select([table], [name], "id")
    values = table.column(column)
    if pa.types.is_floating(values.type):
        # Arrow would print a large whole number with an exponent.
        with contextlib.suppress(pa.ArrowInvalid):
            values = values.cast(pa.int64())
    ids = cells.text(values).fill_null("")
    ids = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    has_id = np.asarray(pc.not_equal(ids, ""))
    unnamed = np.flatnonzero(~has_id)
    for row in unnamed[~_blank_rows(table, unnamed)][:1]:
        raise table.refuse(column, row, "the row has values but no id", "Give it one, or delete it.")
    if not has_id.any():
        raise InputError(f"{table.source} has no rows of data. Check the file.")
    return np.flatnonzero(has_id), ids.filter(has_id)


def _blank_rows(table: Table, rows: np.ndarray) -> np.ndarray:
    """Which of `rows` have nothing in any cell."""
    blank = np.full(len(rows), table.numbers is None)
    for name in table.cells:
        if not blank.any():
            break
        values = table.cells[name].take(rows[blank])
        worded = cells.is_text(values) and not cells.is_bytes(values)
        empty = pc.equal(cells.text(values), "").fill_null(True) if worded else values.is_null()
        blank[blank] = np.asarray(empty)
    return blank


def _matches(tables: Sequence[Table], ids: np.ndarray, has: np.ndarray, name: str) -> list[str]:
    notes = []
    for table, own in zip(tables, has, strict=True):
        alone = own & (has.sum(axis=0) == 1)
        if alone.sum() == own.sum():
            raise InputError(
                f"No {name} of {table.source} is in another file: it has {listed(map(repr, ids[own][:3].tolist()))}, "
                f"and the others {listed(map(repr, ids[~own][:3].tolist()))}. Ids are text; write them alike."
            )
        note = f"{table.source} has {own.sum():,} of the {len(ids):,} ids"
        notes.append(note + (f"; no other file has {listed(ids[alone].tolist(), 3)}." if alone.any() else "."))
    return notes
