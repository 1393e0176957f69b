"""The tables that were given, joined, with each column in its role: label, truth, id, group, weight or feature."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.limits import check_memory
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells, grouping, join, tags
from mvml_jax.data.readers.tables.columns import Table, everywhere, select
from mvml_jax.data.readers.tables.gathering import Sources
from mvml_jax.data.readers.tables.numerals import Numerals
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, listed

Places: TypeAlias = Sequence[tuple[Table, str]]

_ROW_ROLES = {"groups": "groups", "parts": "split=column:", "trusted": "trusted", "weights": "weights"}


def arrange(sources: Sources, options: Options, model: Layout | None) -> Contents:
    """Join the tables and give each column its role. With a model's layout, read only the columns that it needs."""
    tables = sources.tables
    contents = Contents({}, notes=[note for table in tables for note in table.notes])
    id_name = options.id
    if model and model.id and not id_name and any(table.find(model.id) for table in tables):
        id_name = model.id
    if not id_name and len(tables) > 1 and (names := [name for table in tables for name in table.index]):
        raise InputError(f"The files have row names. Join them on those with --id={names[0]}.")
    contents.layout["id"] = id_name and tables[0].find(id_name)
    if model and any(view.columns for view in model.views):
        grouping.read_for_model(sources, options, model, _joined(sources, id_name, options, contents, True), contents)
        return contents

    ordered = sorted(tables, key=lambda table: table is not sources.labels)
    named = {
        field: select(ordered, [name], flag)[0]
        for field, flag in _ROW_ROLES.items()
        if (name := getattr(options, field))
    }
    truth = select(ordered, options.truth, "truth")
    ignored = everywhere(ordered, options.ignore, "ignore")
    taken = ignored | {name for _, name in [*named.values(), *truth]}
    labels = _label_columns(sources, ordered, options, taken)
    if len(labels) == 1 and tags.holds_tags(labels[0][0].column(labels[0][1])):
        if len(truth) > 1:
            raise InputError("The labels are one column of tags, so --truth must name one column of tags too.")
        columns = [*labels, *truth]
        lists = [tags.read(table, name, options.tag_separator) for table, name in columns]
        firsts = _one_tag_a_line(tables, columns, lists[0], id_name, options, ignored) if id_name else None
        rows = _joined(sources, id_name, options, contents, bool(model), None if firsts is None else labels[0][0])
        _read_tags(columns, lists, firsts, options, rows, contents)
    else:
        rows = _joined(sources, id_name, options, contents, bool(model))
        if labels:
            truth_marks = _marks(_in_order_of(labels, truth), rows) if truth else None
            _set_marks(_marks(labels, rows), labels, [name for _, name in labels], truth_marks, rows, contents)
    for field, (table, name) in named.items():
        contents.fields[field] = _row_field(field, table, name, options, rows)
    for other in tables:
        if repeated := [name for table, name in labels if table is not other and other.find(name)]:
            contents.notes.append(
                f"Columns of {other.source} with a label's name are not features: {listed(repeated)}."
            )
    taken |= {name for _, name in labels} | ({id_name} if id_name else set())
    grouping.read_own(sources, options, taken, rows, contents)
    return contents


def _joined(
    sources: Sources, id_name: str | None, options: Options, contents: Contents, new: bool, once: Table | None = None
) -> join.Join:
    tables = sources.tables
    if id_name:
        rows = join.by_id(tables, id_name, options.match_ids, contents.notes, once)
    else:
        rows = join.by_position(tables, new or bool(sources.matrices), contents.notes)
    if not len(rows):
        raise InputError(f"{tables[0].source} has no rows of data. Check the file.")
    contents.fields["ids"] = rows.ids
    return rows


def _label_columns(sources: Sources, tables: Sequence[Table], options: Options, taken: set[str]) -> Places:
    if not (table := sources.labels):
        return [(table, name) for table, name in select(tables, options.labels, "labels") if name not in taken]
    others = {*taken, *table.index, table.find(options.id or "")}
    if labels := [(table, name) for name in table.names if name not in others]:
        return labels
    raise InputError(f"{table.source} has no column left for labels. Check --id, --truth and --ignore.")


def _in_order_of(labels: Places, truth: Places) -> Places:
    """The truth's columns, matched by name if only a prefix or a suffix tells them from the labels'."""

    def shared_letters(names: Sequence[str]) -> int:
        return len(list(itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))))

    def stems(columns: Places) -> list[str]:
        names = [name for _, name in columns]
        start, stop = shared_letters(names), shared_letters([name[::-1] for name in names])
        return [name[start : len(name) - stop] for name in names]

    ours, theirs = stems(labels), stems(truth)
    if sorted(ours) == sorted(theirs) and len(set(ours)) == len(ours):
        return [truth[theirs.index(stem)] for stem in ours]
    return truth


def _row_field(field: str, table: Table, name: str, options: Options, rows: join.Join) -> np.ndarray:
    if field == "trusted":
        return rows.take(table, cells.marks(table, name) == 1, False)
    if field == "weights":
        values = rows.take(table, np.array(Numerals(table, [name], options.decimal).numbers(name)), np.nan)
        wrong, remedy = ~(np.isfinite(values) & (values >= 0)), "Give each row a number, 0 or more"
    else:
        texts, places = cells.distinct(table.column(name))
        values = rows.take(table, np.array(texts, object)[places], "")
        wrong, remedy = (values == "") & (field == "parts"), "Fill it in"
    for row in np.flatnonzero(wrong)[:1]:
        where = f"row {row + 1:,}" if rows.ids is None else f"id {str(rows.ids[row])!r}"
        value = values[row] if values[row] == values[row] else ""
        raise InputError(
            f"Column {name!r} of {table.source} gives the {field}, but has {value or 'nothing'} for {where}. {remedy}."
        )
    return values


def _marks(columns: Places, rows: join.Join) -> np.ndarray:
    check_memory("The label matrix", 14 * len(rows) * len(columns))
    marks = np.empty((len(columns), len(rows)), np.float16)
    for at, (table, name) in enumerate(columns):
        marks[at] = rows.take(table, cells.marks(table, name), np.nan)
    return marks.T


def _set_marks(marks: Any, columns: Places, names: Any, truth: Any, rows: join.Join, contents: Contents) -> None:
    contents.labels = marks
    # A row that the labels' file lacks was never annotated, whatever a blank cell means.
    contents.unlisted = np.isnan(marks) & np.stack([rows.has(table) for table, _ in columns], axis=1)
    contents.fields |= {"label_names": names, "truth": truth}


def _one_tag_a_line(
    tables: Sequence[Table], columns: Places, given: tags.TagLists, id_name: str, options: Options, ignored: set[str]
) -> np.ndarray | None:
    """If the labels' table has a line for each tag of an id, the first line of each line's id.

    It has if no cell lists several tags, and the lines of an id differ in their tags and in nothing else.
    """
    table = columns[0][0]
    if any(len(own) > 1 for own in given.lists):
        return None
    ids, own_rows, codes = join.id_codes(tables, id_name, options.match_ids)
    counts = [np.bincount(own, minlength=len(ids)) for own in codes]
    at = tables.index(table)
    repeated = counts[at] > 1
    paired = [(own[repeated] > 1).any() and np.isin(own - counts[at], 0)[repeated & (own > 0)].all() for own in counts]
    if not repeated.any() or sum(paired) > 1:
        return None
    firsts, first_of_id = np.arange(table.rows), np.zeros(len(ids), int)
    first_of_id[codes[at][::-1]] = own_rows[at][::-1]
    firsts[own_rows[at]] = first_of_id[codes[at]]
    free = {*ignored, *table.index, table.find(id_name), *(name for _, name in columns)}
    for name in table.names:
        if name not in free and not _same_in(table.column(name), firsts):
            return None
    return None if _same_in(table.column(columns[0][1]), firsts) else firsts


def _same_in(column: Any, rows: np.ndarray) -> bool:
    if pa.types.is_nested(column.type):
        return bool(column.equals(column.take(rows)))
    places = cells.distinct(column)[1]
    return np.array_equal(places, places[rows])


def _read_tags(
    columns: Places,
    lists: Sequence[tags.TagLists],
    firsts: np.ndarray | None,
    options: Options,
    rows: join.Join,
    contents: Contents,
) -> None:
    labels_table, name = columns[0]
    if (marks := lists[0].as_marks()) is not None:
        vectors = [marks, *(own.as_marks() for own in lists[1:])]
        if vectors[-1] is None:
            raise InputError("The labels are vectors of 1 and 0, so --truth must name a column of such vectors too.")
        given, *truth = (rows.take(table, own, np.nan) for (table, _), own in zip(columns, vectors, strict=True))
        names = [f"{name}[{at}]" for at in range(marks.shape[1])]
        return _set_marks(given, columns[:1], names, truth[0] if truth else None, rows, contents)
    if not options.unlisted:
        raise InputError(
            f"Column {name!r} lists tags. Say what a tag is in a row that does not list it: "
            "--unlisted=negative if it is false, or --unlisted=unknown if nobody checked it."
        )
    names = tags.names_of(lists, len(rows))
    if not names:
        raise labels_table.unclear(name, "lists no tag in any row", "Name the column that holds the labels.")
    found = []
    for (table, _), own in zip(columns, lists, strict=True):
        matrix = own.matrix(names)
        if firsts is not None and table is labels_table:
            entries = matrix.tocoo()
            matrix = sp.csr_array((entries.data, (firsts[entries.row], entries.col)), matrix.shape)
        has_row = np.broadcast_to(rows.has(table)[:, None], (len(rows), len(names)))
        found.append((rows.take(table, matrix, False).toarray() & has_row, has_row))
    if firsts is not None:
        contents.notes.append(f"{labels_table.source} has a line for each tag. The lines of an id became one row.")
    (contents.labels, has_row), contents.settled = found[0], True
    contents.fields |= {"label_names": names, "known": contents.labels if options.unlisted == "unknown" else has_row}
    contents.fields |= dict(zip(("truth", "truth_known"), found[1], strict=True)) if found[1:] else {}
    return None
