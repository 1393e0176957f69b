"""Which columns form which view, for training and for a fitted model."""

import collections
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data import raw
from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.options import Options, terms
from mvml_jax.data.readers.streams import uncompressed
from mvml_jax.data.readers.tables import cells
from mvml_jax.data.readers.tables.columns import Table, everywhere, select
from mvml_jax.data.readers.tables.features import MOST_DENSE_CATEGORIES, ColumnReader
from mvml_jax.data.readers.tables.gathering import Gatherer, Sources
from mvml_jax.data.readers.tables.join import Join
from mvml_jax.data.readers.tables.kinds import Kinds, are_images
from mvml_jax.data.schema import UNIT_NAMES, Column, Layout, ViewLayout, plain
from mvml_jax.errors import InputError, listed, unknown_name


def read_own(sources: Sources, options: Options, roles: set[str], rows: Join, contents: Contents) -> None:
    """Add the views that the options describe. A column with another role is a feature in none of the tables."""
    # A file's name may well be both the row's id and its image.
    id_column = sources.tables[0].find(options.id or "") if sources.tables else None
    encoded = _raw_columns(sources.tables, options, roles - {options.id, id_column})
    categorical = everywhere(sources.tables, options.categorical, "categorical")
    numeric = everywhere(sources.tables, options.numeric, "numeric")
    chosen = _chosen_columns(sources, options, roles, {*encoded, *categorical, *numeric}, encoded, contents.notes)
    readers = _readers(chosen.values(), encoded, options, None, contents.notes)
    kinds = {
        table: Kinds(reader, categorical, numeric).infer(_names_in(table, chosen.values(), encoded))
        for table, reader in readers.items()
    }
    views = Gatherer(rows, contents)
    for name in dict.fromkeys([*(own for own in chosen if own not in (options.views or ())), *(options.views or ())]):
        if name not in chosen:
            views.add_matrix(ViewLayout(name, sources.views[name].shape[1], own_file=True), sources)
            continue
        table, names = chosen[name]
        found = {column: kinds[table].get(column) for column in names}
        together = [kind for kind in found.values() if kind and len(kind.categories) <= MOST_DENSE_CATEGORIES]
        own_file = name in sources.views
        if together:
            views.add_columns(_described(name, together, own_file), readers[table])
        taken = {*chosen, *sources.views} - ({name} if not together else set())
        for column, kind in found.items():
            if kind and len(kind.categories) <= MOST_DENSE_CATEGORIES:
                continue
            alone = len(names) == 1 and name in (options.views or ())
            own = name if alone else f"{name}.{column}" if column in taken or column in contents.views else column
            if kind:
                views.add_columns(_described(own, [kind], own_file, name), readers[table])
            else:
                raw_kind, encoder = encoded.get(column, ("text", None))
                views.add_raw(_described(own, [Column(column)], own_file, name), readers[table], raw_kind, encoder)
    _note_kinds([pair for own in kinds.values() for pair in own.items()], contents.notes)
    contents.layout["views"] = views.finish()
    if any(reader.numerals.decimal == "," for reader in readers.values()):
        contents.layout["decimal"] = ","


def read_for_model(sources: Sources, options: Options, model: Layout, rows: Join, contents: Contents) -> None:
    """Add a model's views, each from its own source or from the columns of --data."""
    known = list(dict.fromkeys(view.given_as for view in model.views))
    for name in options.views or ():
        if name not in known:
            raise unknown_name("view of the model:", name, known)
    tables = {view.name: _table_for(view, sources, options, model) for view in model.views}
    chosen = {}
    for view in model.views:
        if table := tables[view.name]:
            remedy = "Add them; their cells may be empty"
            if model.views[1:] and table.objects is None:
                remedy = f"Add them, or give --ignore={view.name} if no row has that view"
            places = table.lookup.require([column.name for column in view.columns], table.source, remedy)
            names = [table.names[at] for at in places] if view.columns else _free(table, {model.id or ""})
            chosen[view.name] = table, names
    if not chosen and not sources.matrices:
        raise InputError(
            f"None of the model's views was given: {listed(known)}. Name their files with --view=NAME=FILE."
        )
    encoded = {name for view in model.views if view.kind for name in chosen.get(view.name, (None, ()))[1]}
    readers = _readers(chosen.values(), encoded, options, model, contents.notes)
    views = Gatherer(rows, contents)
    for view in model.views:
        if view.name in chosen:
            table, names = chosen[view.name]
            if view.kind:
                values = rows.take(table, readers[table].raw_cells(names[0], view.kind), None)
                column = view.columns[0].name
                moved = (options.encoders or {}).get(column)
                views.add(view, raw.RawView.of(values, view.kind, moved, column), rows.has(table))
            else:
                views.add_columns(view, readers[table], view.columns or [Column(name) for name in names])
        elif view.given_as in sources.matrices:
            views.add_matrix(view, sources)
        else:
            contents.notes.append(f"The view {view.name!r} was not given, so every row lacks it.")
            nothing = sp.csr_array((len(rows), view.width), dtype=np.float32)
            blank = raw.RawView.of([None] * len(rows), view.kind, column=view.columns[0].name) if view.kind else nothing
            views.add(view, blank, np.zeros(len(rows), bool))
    views.finish()
    contents.arranged = True


def _described(name: str, columns: Sequence[Column], own_file: bool, parent: str | None = None) -> ViewLayout:
    return ViewLayout(name, sum(len(column.features) for column in columns), tuple(columns), own_file, parent=parent)


def _raw_columns(tables: Sequence[Table], options: Options, roles: set[str]) -> dict[str, tuple[str, Any]]:
    """The kind and the encoder of each column that the user named as text, as images, or for an encoder."""
    texts, images = everywhere(tables, options.text, "text"), everywhere(tables, options.image, "image")
    if both := texts & images:
        raise InputError(f"{listed(sorted(both))} cannot be both text and images. Name each column once.")
    found: dict[str, tuple[str, Any]] = {
        name: ("image" if name in images else "text", None) for name in (texts | images) - roles
    }
    for wanted, encoder in (options.encoders or {}).items():
        encoder = str(encoder) if isinstance(encoder, Path) else encoder
        for table, name in select(tables, [wanted], "encoder"):
            column = table.column(name)
            if name in texts | images:
                found[name] = "image" if name in images else "text", encoder
            elif not isinstance(encoder, str):
                strings = all(isinstance(value, str | None) for value in table.values(name))
                found[name] = "text" if strings else "values", encoder
            elif not cells.is_text(column) or are_images(cells.categories(column[:100])):
                advice = "If it holds paths to images, {image}; to encode its cells as words, {text}."
                raise table.unclear(name, "has an encoder, but does not look like text", advice)
            else:
                found[name] = "text", encoder
    return found


def _free(table: Table, roles: Collection[str], wanted: Collection[str] = ()) -> list[str]:
    """The columns with no role. Row names are among them only if the user said what kind of feature they are."""
    excluded = {table.find(name) for name in roles} | (set(table.index) - set(wanted))
    return [name for name in table.names if name not in excluded]


def _chosen_columns(
    sources: Sources, options: Options, roles: set[str], wanted: set[str], encoded: Collection[str], notes: list[str]
) -> dict[str, tuple[Table, list[str]]]:
    """The table and the columns of each view that is not a matrix."""
    free = {table: _free(table, roles, wanted) for table in sources.tables}
    for first in sources.tables[:1]:
        free[first] += [name for name in [first.find(options.id or "")] if name and name in encoded]
    chosen: dict[str, tuple[Table, list[str]]] = {}
    for name, columns in (options.views or {}).items():
        table = sources.views.get(name, sources.data)
        if table is None:
            raise InputError(f"--view={name}={columns} names no file, and there is no --data to take columns from.")
        if isinstance(table, Table):
            usable = set(free[table])
            names = table.names if name in sources.views else [own for _, own in select([table], columns, "view")]
            chosen[name] = table, [own for own in names if own in usable]
            if not chosen[name][1]:
                raise InputError(f"The view {name!r} has no column that is not a label, an id or ignored. Check it.")
    if table := sources.data:
        used = {name for own, names in chosen.values() if own is table for name in names}
        rest = [name for name in free[table] if name not in used and (name in encoded or not used)]
        if unused := [name for name in free[table] if used and name not in used and name not in encoded]:
            notes.append(f"Columns that are in no view were not used: {listed(unused)}.")
        if rest:
            name = uncompressed(Path(table.source)).stem if options.views else "view1"
            if options.views and not used:
                notes.append(f"The other columns of {table.source} form the view {name!r}: {listed(rest)}.")
            chosen[f"{name}_" if name in (options.views or ()) else name] = table, rest
    if not chosen and not sources.matrices:
        raise InputError("No column is left for features. Name their files with --view=NAME=FILE.")
    for table, names in free.items():
        for name in [
            name for name in table.index if name not in names and not any(table.find(r) == name for r in roles)
        ]:
            notes.append(f"{table.source}: the row names are not a feature. To keep them, give --id={name}.")
    return chosen


def _table_for(view: ViewLayout, sources: Sources, options: Options, model: Layout) -> Table | None:
    """The table that holds a model's view, or None if it is absent or a matrix."""
    absent = {view.name, view.given_as, *(column.name for column in view.columns if view.kind)}
    if absent & set(terms(options.ignore)) or view.given_as in sources.matrices:
        return None
    if view.given_as in sources.views:
        return sources.views[view.given_as]
    if not (table := sources.data) or not view.columns:
        return None
    if not view.own_file or table.objects is not None:
        return table
    # Files often number their columns alike, and then a name does not tell which view it is from.
    others = {plain(c.name) for other in model.views if other.given_as != view.given_as for c in other.columns}
    return table if any(table.find(c.name) for c in view.columns if plain(c.name) not in others) else None


def _names_in(table: Table, chosen: Collection[tuple[Table, list[str]]], encoded: Collection[str]) -> list[str]:
    return list(dict.fromkeys(name for own, names in chosen if own is table for name in names if name not in encoded))


def _readers(
    chosen: Collection[tuple[Table, list[str]]],
    encoded: Collection[str],
    options: Options,
    model: Layout | None,
    notes: list[str],
) -> dict[Table, ColumnReader]:
    tables = dict.fromkeys(table for table, _ in chosen)
    return {table: ColumnReader(table, _names_in(table, chosen, encoded), options, model, notes) for table in tables}


def _note_kinds(kinds: Sequence[tuple[str, Column | None]], notes: list[str]) -> None:
    found = collections.defaultdict(list)
    for name, kind in kinds:
        if kind is None:
            found["free text"].append(name)
        elif kind.categories:
            found["categories, with their counts of values"].append(f"{name} ({len(kind.categories):,})")
        elif kind.unit:
            order = f" ({kind.dates.replace('_', ' ')})" if kind.dates else ""
            found[UNIT_NAMES[kind.unit]].append(name + order)
    notes += [f"Columns read as {what}: {listed(names)}." for what, names in found.items()]
