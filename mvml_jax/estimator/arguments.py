"""What users pass to a Classifier, handed to the readers: arrays, sparse matrices, data frames, or lists of them."""

import copy
import dataclasses
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data import arrays, leaks
from mvml_jax.data.conform import conform
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.disk import DiskView
from mvml_jax.data.raw import RawView
from mvml_jax.data.readers.contents import Contents, to_dataset, zero_rows
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.sources import is_frame
from mvml_jax.data.schema import Layout, ViewLayout
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.estimator.targets import read_labels


def training_data(
    features: Any, labels: Any, *, groups: Any = None, weights: Any = None, views: Any = None, **stated: Any
) -> Dataset:
    """The arguments of `fit` as a Dataset that shares no memory with them, with the Layout for later input.

    `stated` are reader options: `candidates`, `allow_copies`, `text`, `image` and `encoders`.
    """
    options = Options(**stated)
    if isinstance(features, Dataset):
        if any(x is not None for x in (labels, groups, views, options.text, options.image, options.encoders)):
            raise InputError("A Dataset holds its own labels, groups and views. Give it alone.")
        flags = {name: getattr(features, name) or getattr(options, name) for name in ("candidates", "allow_copies")}
        data = dataclasses.replace(features, **flags)
        if weights is not None:
            data = dataclasses.replace(data, weights=arrays.as_weights(arrays.shaped(weights, (len(data),), "weights")))
    elif labels is None:
        raise InputError("fit requires y to be passed, but the target y is None. Give 1, 0, and NaN for unknown.")
    else:
        parts = _parts(features)
        arrays.refuse_other_rows([*(parts or {"": features}).values(), labels, groups, weights])
        contents = _training_views(features, parts, views, options)
        contents.labels, names = read_labels(labels)
        contents.fields |= {"label_names": names, "groups": groups, "weights": weights}
        data = to_dataset(contents, options, "X", None)
    remedy = "Drop it from X or, if it will truly be known when predicting, give Classifier(allow_copies=True)"
    leaks.refuse_copies(data, remedy)
    return _detached(data)


def new_data(features: Any, layout: Layout) -> Dataset:
    """The argument of `predict` as a Dataset. A view that is None, or that a dictionary lacks, is missing."""
    if isinstance(features, Dataset):
        data = conform(features, layout)
        missing = layout.zero_rows == "missing"
        return dataclasses.replace(data, present=data.present & ~zero_rows(data)) if missing else data
    contents, parts = Contents({}, quiet=True), _parts(features)
    if parts is None and not (is_frame(features) and any(view.columns for view in layout.views)):
        contents.views["view1"] = _matrix(features)
        return to_dataset(contents, Options(), "X", layout)
    from mvml_jax.data.readers.tables import grouping

    known = list(dict.fromkeys(view.given_as for view in layout.views))
    if parts is None:
        if not all(view.columns for view in layout.views):
            raise InputError(f"The model takes {len(known)} views, and some have no column names. Give a list of them.")
    elif isinstance(features, Mapping):
        for name in parts.keys() - known:
            raise unknown_name("view", name, known)
    elif len(parts) == len(known):
        parts = dict(zip(known, parts.values(), strict=True))
    else:
        raise InputError(f"The model takes {len(known)} views, but X has {len(parts)}. Give None for a missing one.")
    if parts is not None:
        arrays.refuse_other_rows(list(parts.values()))
        named = {view.given_as for view in layout.views if view.columns}
        parts = {name: x if name in named else _matrix(x) for name, x in parts.items() if x is not None}
        if not parts:
            raise InputError("X has no rows, or no view. Give at least one of each.")
    sources, rows = _sources(features, parts)
    grouping.read_for_model(sources, Options(), layout, rows, contents)
    return to_dataset(contents, Options(), "X", layout)


def scored_labels(features: Any, labels: Any, names: Sequence[str]) -> Any:
    """The labels that `score` was given, in the model's order where they have its names."""
    arrays.refuse_other_rows([*(_parts(features) or {"": features}).values(), labels])
    return read_labels(labels, names)[0]


def _training_views(features: Any, parts: dict[str, Any] | None, views: Any, options: Options) -> Contents:
    contents = Contents({}, settled=True, quiet=True)
    if parts is not None and views is not None:
        raise InputError("views= cuts one wide matrix, but X is already a list of views. Give one or the other.")
    if not any(map(is_frame, (parts or {"": features}).values())):
        if options.text or options.image or options.encoders:
            raise InputError("text=, image= and encoders= name columns, so X must be a data frame or a list with one.")
        matrices = {name: _matrix(part) for name, part in (parts or {"view1": features}).items()}
        positions = {} if views is None else _positions(views, matrices["view1"].shape[1], None)
        contents.views = {name: matrices["view1"][:, own] for name, own in positions.items()} or matrices
        contents.layout["views"] = [ViewLayout(k, x.shape[1], (), bool(parts)) for k, x in contents.views.items()]
        return _cut_from(contents, positions, matrices["view1"].shape[1] if positions else 0)
    from mvml_jax.data.readers.tables import grouping

    sources, rows = _sources(features, parts)
    table, positions = sources.data, {}
    if table and views is not None:
        positions = _positions(views, len(table.names), table)
        chosen = {name: [table.names[at] for at in own] for name, own in positions.items()}
        typed = [name for own in chosen.values() for name in own if name in table.places or _is_number(table, name)]
        options = dataclasses.replace(options, views=chosen, numeric=typed)
    elif parts:
        options = dataclasses.replace(options, views=dict.fromkeys(parts, ""))
    grouping.read_own(sources, options, set(), rows, contents)
    return _cut_from(contents, positions, len(table.names) if table else 0)


def _is_number(table: Any, name: str) -> bool:
    import pyarrow as pa

    return pa.types.is_integer(kind := table.column(name).type) or pa.types.is_floating(kind)


def _cut_from(contents: Contents, positions: Mapping[str, list[int]], width: int) -> Contents:
    """Record where the views were in one wide X, so that a plain matrix of that width can be predicted."""
    views = [dataclasses.replace(v, positions=tuple(positions.get(v.name, ()))) for v in contents.layout["views"]]
    plain = all(view.width == len(view.positions) and not view.kind for view in views)
    contents.layout |= {"views": tuple(views), "wide": width if plain else None}
    return contents


def _sources(features: Any, parts: Mapping[str, Any] | None) -> tuple[Any, Any]:
    """One frame, or several frames and matrices, as the readers' sources, and their rows side by side."""
    from mvml_jax.data.readers.tables import frames, gathering, join

    if parts is None:
        sources = gathering.Sources(frames.as_table(features, "X"))
    else:
        own = {k: frames.as_table(x, f"X[{k!r}]") if is_frame(x) else _matrix(x) for k, x in parts.items()}
        sources = gathering.Sources(None, None, own)
    counts = {name: x.rows if hasattr(x, "names") else x.shape[0] for name, x in sources.views.items()}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"The views differ in rows: {found}. Give a missing view as a row of NaN.")
    rows = np.arange(sources.data.rows if sources.data else max(counts.values()))
    return sources, join.Join(dict.fromkeys(sources.tables, rows), size=len(rows))


def _parts(features: Any) -> dict[str, Any] | None:
    """The views by name if `features` is several matrices or frames, and None if it is one."""
    if isinstance(features, Mapping) and not sp.issparse(features):
        return {str(name): part for name, part in features.items()}
    if not isinstance(features, list | tuple) or not features:
        return None
    several = all(x is None or is_frame(x) or len(arrays.shape_of(x)) == 2 for x in features)
    return {f"view{at + 1}": part for at, part in enumerate(features)} if several else None


def _matrix(part: Any) -> Any:
    """A view with no names. A frame's columns then count by their position, and must hold numbers."""
    if is_frame(part):
        from mvml_jax.data.readers.tables import frames
        from mvml_jax.data.readers.tables.features import ColumnReader
        from mvml_jax.data.schema import Column

        table = frames.as_table(part, "X")
        part, _ = ColumnReader(table, table.names, Options(), None, []).matrix([*map(Column, table.names)])
    elif hasattr(part, "collect"):
        raise InputError("X is a lazy frame. Give X.collect().")
    return arrays.as_matrix(part, "X")


def _positions(views: Any, width: int, table: Any) -> dict[str, list[int]]:
    """For each view, where its columns are in one wide X."""
    named = dict(views) if isinstance(views, Mapping) else {f"view{at + 1}": own for at, own in enumerate(views)}
    if all(isinstance(own, numbers.Integral) for own in named.values()):
        if sum(named.values()) != width:
            raise InputError(f"views gives widths that add up to {sum(named.values())}, but X has {width} columns.")
        edges = itertools.pairwise(itertools.accumulate([0, *named.values()]))
        named = {name: slice(*own) for name, own in zip(named, edges, strict=True)}
    positions = {}
    for name, own in named.items():
        try:
            if table and not isinstance(own, slice) and all(isinstance(item, str) for item in own):
                from mvml_jax.data.readers.tables.columns import select

                found = select([table], own if isinstance(own, str) else list(own), "view")
                positions[str(name)] = table.lookup.require([column for _, column in found], "X")
            elif isinstance(own, slice) and (own.stop or 0) > width:
                raise IndexError
            else:
                positions[str(name)] = np.arange(width)[own if isinstance(own, slice) else np.ravel(own)].tolist()
        except (IndexError, TypeError):
            raise InputError(
                f"The view {name!r} is {own!r}, but X has {width} columns. "
                "Give positions or a slice within them or, for a DataFrame, names."
            ) from None
    return positions


def _detached(data: Dataset) -> Dataset:
    """`data` in memory of its own, as audits read it after `fit` has returned. A file mapped read-only stays."""

    def own(values: Any) -> Any:
        if isinstance(values, RawView | DiskView):
            return values
        mapped = isinstance(getattr(values, "base", None), np.memmap) and values.base.mode == "r"
        return values if mapped else copy.deepcopy(values)

    held = {name: own(value) for name, value in vars(data).items() if isinstance(value, np.ndarray)}
    return dataclasses.replace(data, views=tuple(map(own, data.views)), **held)
