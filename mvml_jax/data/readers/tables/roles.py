"""One table whose views are groups of columns, or a file for each view, as features and labels."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.options import Options, terms
from mvml_jax.data.readers.streams import uncompressed
from mvml_jax.data.readers.tables import cells, join
from mvml_jax.data.readers.tables.columns import Table, everywhere, select
from mvml_jax.data.readers.tables.features import Features
from mvml_jax.data.schema import Column, Layout, View, plain
from mvml_jax.errors import InputError, listed, unknown_name

Views: TypeAlias = dict[str, tuple[Features | None, Sequence[Column]]]


@dataclasses.dataclass(frozen=True)
class Sources:
    """The tables that --data, --labels and each --view gave."""

    data: Table | None
    labels: Table | None = None
    views: dict[str, Table] = dataclasses.field(default_factory=dict)

    @property
    def tables(self) -> list[Table]:
        """All of them, the one that sets the order of the rows first."""
        return [table for table in (self.data, self.labels, *self.views.values()) if table]


def arrange(sources: Sources, options: Options, model: Layout | None) -> Contents:
    """Join the tables and give each column its role. With a model's layout, read only the columns that it needs."""
    tables = sources.tables
    notes = [note for table in tables for note in table.notes]
    id_name = options.id
    if model and model.id and not id_name and any(table.find(model.id) for table in tables):
        id_name = model.id
    if not id_name and len(tables) > 1 and any(table.index for table in tables):
        raise InputError(
            f"The files have row names. Join them on those with --id={next(t.index for t in tables if t.index)}."
        )
    rows = join.by_id(tables, id_name, notes) if id_name else join.by_position(tables, bool(model), notes)
    if not len(rows):
        raise InputError(f"{tables[0].source} has no rows of data. Check the file.")
    contents = Contents({}, fields={"ids": rows.ids}, layout={"id": id_name and tables[0].find(id_name)}, notes=notes)
    if model and all(view.columns for view in model.views):
        views = _model_views(sources, options, model, notes)
    else:
        roles = _read_roles(sources, options, rows, contents) | ({id_name} if id_name else set())
        views = _own_views(sources, options, roles, notes)

    present, described = [], []
    for name, (features, columns) in views.items():
        width = sum(len(column.features) for column in columns)
        if features:
            contents.views[name] = rows.take(features.table, features.matrix(columns), np.nan)
        else:
            contents.views[name] = sp.csr_array((len(rows), width), dtype=np.float32)
        present.append(rows.has(features.table) if features else np.zeros(len(rows), bool))
        described.append(View(name, width, tuple(columns), name in sources.views))
    contents.fields |= {"present": np.stack(present, axis=1), "feature_names": tuple(v.features for v in described)}
    contents.layout |= {} if model else {"views": tuple(described)}
    return contents


def _read_roles(sources: Sources, options: Options, rows: join.Join, contents: Contents) -> set[str]:
    """Fill in the labels and what else describes a row. Returns the names of the columns that are not features."""
    tables = sorted(sources.tables, key=lambda table: table is not sources.labels)
    taken = everywhere(tables, options.ignore, "ignore")
    for field, flag in [("groups", "groups"), ("parts", "split=column:"), ("trusted", "trusted")]:
        for table, name in select(tables, getattr(options, field) and [getattr(options, field)], flag)[:1]:
            taken.add(name)
            if field == "trusted":
                contents.fields[field] = rows.take(table, cells.marks(table, name) == 1, False)
            else:
                contents.fields[field] = _keys(table, name, rows, field)
    truth = select(tables, options.truth, "truth")
    taken |= {name for _, name in truth}
    if sources.labels:
        table = sources.labels
        labels = [(table, n) for n in table.names if n not in (*taken, table.index, table.find(options.id or ""))]
        if not labels:
            raise InputError(f"{table.source} has no column left for labels. Check --id, --truth and --ignore.")
    else:
        labels = [(table, name) for table, name in select(tables, options.labels, "labels") if name not in taken]
    if len(labels) == 1 and cells.holds_tags(labels[0][0].column(labels[0][1])):
        _read_tags(labels[0], truth, options, rows, contents)
    elif labels:
        contents.labels = _marks(labels, rows)
        # A row that the labels' file lacks was never annotated, whatever a blank cell means.
        contents.unlisted = np.isnan(contents.labels) & np.stack([rows.has(table) for table, _ in labels], axis=1)
        contents.fields |= {
            "label_names": [name for _, name in labels],
            "truth": _marks(truth, rows) if truth else None,
        }
    for other in tables:
        if repeated := [name for table, name in labels if table is not other and other.find(name)]:
            contents.notes.append(
                f"Columns of {other.source} with a label's name are not features: {listed(repeated)}."
            )
    return taken | {name for _, name in labels}


def _keys(table: Table, name: str, rows: join.Join, field: str) -> np.ndarray:
    values, places = cells.distinct(table.column(name))
    keys = rows.take(table, np.array(values, object)[places], "")
    for row in np.flatnonzero(keys == "")[:1]:
        where = f"row {row + 1:,}" if rows.ids is None else f"id {str(rows.ids[row])!r}"
        raise InputError(
            f"Column {name!r} of {table.source} gives the {field}, but has nothing for {where}. Fill it in."
        )
    return keys


def _marks(columns: Sequence[tuple[Table, str]], rows: join.Join) -> np.ndarray:
    return np.stack([rows.take(table, cells.marks(table, name), np.nan) for table, name in columns], axis=1)


def _read_tags(
    given: tuple[Table, str], truth: Sequence[tuple[Table, str]], options: Options, rows: join.Join, contents: Contents
) -> None:
    if len(truth) > 1:
        raise InputError("The labels are one column of tags, so --truth must name one column of tags too.")
    columns = [given, *truth]
    lists = [cells.tag_lists(table, name, options.tag_separator) for table, name in columns]
    if not options.unlisted:
        raise InputError(
            f"Column {given[1]!r} lists tags. Say what a tag is in a row that does not list it: "
            "--unlisted=negative if it is false, or --unlisted=unknown if nobody checked it."
        )
    names = cells.tag_names([tags for distinct, _ in lists for tags in distinct])
    matrices = [
        rows.take(table, cells.tag_matrix(*own, names).astype(np.float32), np.nan)
        for (table, _), own in zip(columns, lists, strict=True)
    ]
    contents.labels, contents.unlisted = matrices[0], matrices[0] == 0
    contents.fields |= {"label_names": names, "truth": matrices[1] if truth else None}


def _own_views(sources: Sources, options: Options, roles: set[str], notes: list[str]) -> Views:
    """The views that the flags describe. A column with another role is a feature in none of the files."""
    excluded = {table: {table.find(name) for name in roles} for table in sources.tables}

    def free(table: Table, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in excluded[table] and name != table.index]

    chosen: dict[str, tuple[Table, list[str]]] = {}
    for name, wanted in (options.views or {}).items():
        table = sources.views.get(name) or sources.data
        if table is None:
            raise InputError(f"--view={name}={wanted} names no file, and there is no --data to take columns from.")
        names = table.names if name in sources.views else [column for _, column in select([table], wanted, "view")]
        chosen[name] = table, free(table, names)
        if not chosen[name][1]:
            raise InputError(f"The view {name!r} has no column that is not a label, an id or ignored. Check --view.")
    if table := sources.data:
        used = {name for own, names in chosen.values() if own is table for name in names}
        rest = [name for name in free(table, table.names) if name not in used]
        if rest and used:
            notes.append(f"Columns that are in no view were not used: {listed(rest)}.")
        elif rest:
            name = uncompressed(Path(table.source)).stem if chosen else "view1"
            notes += [f"The other columns of {table.source} form the view {name!r}: {listed(rest)}."] * bool(chosen)
            chosen = {f"{name}_" if name in chosen else name: (table, rest), **chosen}
    if not chosen:
        raise InputError("No column is left for features. Name their files with --view=NAME=FILE.")

    categorical = everywhere(sources.tables, options.categorical, "categorical")
    numeric = everywhere(sources.tables, options.numeric, "numeric")
    readers = _readers(list(chosen.values()), options, notes)
    views: Views = {
        view: (readers[table], [readers[table].infer(name, categorical, numeric) for name in names])
        for view, (table, names) in chosen.items()
    }
    if words := [f"{c.name} ({len(c.categories)})" for _, columns in views.values() for c in columns if c.categories]:
        notes.append(f"Columns read as categories, with their counts of values: {listed(words)}.")
    for table, reader in readers.items():
        reader.refuse_lone_serials()
        if table.index and table.index not in excluded[table]:
            notes.append(f"{table.source}: the row names are not a feature. To keep them, give --id={table.index}.")
    return views


def _model_views(sources: Sources, options: Options, model: Layout, notes: list[str]) -> Views:
    """A model's views, each from its own file or from the columns of --data."""
    known = [view.name for view in model.views]
    absent = terms(options.ignore)
    for name in options.views or ():
        if name not in known:
            raise unknown_name("view of the model:", name, known)
    uses = collections.Counter(plain(column.name) for view in model.views for column in view.columns)
    chosen = {}
    for view in model.views:
        names = [column.name for column in view.columns]
        table = sources.views.get(view.name) or sources.data
        if view.own_file and view.name not in sources.views and table:
            # Files often number their columns alike, and then a name does not tell which view it is from.
            table = table if any(table.find(name) for name in names if uses[plain(name)] == 1) else None
        if table is None or view.name in absent:
            notes.append(f"The view {view.name!r} was not given, so every row lacks it.")
            continue
        remedy = f"Add them, or give --ignore={view.name} if no row has that view" if known[1:] else "Add them"
        chosen[view.name] = table, [table.names[at] for at in table.lookup.require(names, table.source, remedy)]
    if not chosen:
        raise InputError(
            f"None of the model's views was given: {listed(known)}. Name their files with --view=NAME=FILE."
        )
    readers = _readers(list(chosen.values()), options, notes)
    return {
        view.name: (readers[chosen[view.name][0]] if view.name in chosen else None, view.columns)
        for view in model.views
    }


def _readers(views: Sequence[tuple[Table, list[str]]], options: Options, notes: list[str]) -> dict[Table, Features]:
    columns: dict[Table, list[str]] = collections.defaultdict(list)
    for table, names in views:
        columns[table] += names
    return {table: Features(table, names, options.decimal, notes) for table, names in columns.items()}
