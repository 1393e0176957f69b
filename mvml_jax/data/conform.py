"""New data put into the views and the order of columns that a model was fitted on."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mvml_jax.data import arrays
from mvml_jax.data.dataset import Dataset, exact_view, layout_of
from mvml_jax.data.raw import RawView
from mvml_jax.data.schema import Layout, Names
from mvml_jax.errors import InputError, listed

FeatureNames = Sequence[Sequence[str]] | None


def conform(data: Dataset, layout: Layout) -> Dataset:
    """`data` with the layout's views, columns and offsets."""
    if layout_of(data).views == layout.views:
        return dataclasses.replace(data, layout=layout)
    views = {name: exact_view(data, at) for at, name in enumerate(data.view_names)}
    new = in_layout(views, layout, data.name, feature_names=data.feature_names, present=data.present)
    fields = ("views", "present", "view_names", "feature_names", "layout")
    return dataclasses.replace(data, **{field: getattr(new, field) for field in fields})


def in_layout(
    views: Mapping[str, Any],
    layout: Layout,
    name: str,
    *,
    feature_names: FeatureNames = None,
    present: Any = None,
    **fields: Any,
) -> Dataset:
    """A Dataset of these matrices in a model's layout: matched by name where both have names, else by position.

    The matching comes before the cast to float32, so that the model's own offsets are the ones taken off.
    """
    matrices = [arrays.as_matrix(view, name if len(views) == 1 else f"View {own!r}") for own, view in views.items()]
    chosen = _choose(list(views), matrices, feature_names, layout, name)
    taken = [matrices[at] if columns is None else matrices[at][:, columns] for at, columns in chosen]
    if [isinstance(view, RawView) for view in taken] != [bool(view.kind) for view in layout.views]:
        raw = [view.columns[0].name for view in layout.views if view.kind]
        if raw or len(taken) == len(layout.views):
            raise InputError(
                f"The model and {name} differ in their columns of text or images; the model has "
                f"{listed(dict.fromkeys(raw)) or 'none'}. Give a table, and read a file with the model's layout."
            )
    if (widths := [view.shape[1] for view in taken]) != layout.widths:
        whole = f", or one matrix of {layout.total_width}" if [layout.total_width] != layout.widths else ""
        raise InputError(
            f"The model takes views of {layout.widths} features{whole}, but {name} has {widths}. "
            "Give every view, with a row of NaN where it is missing."
        )
    if present is not None:
        present = arrays.shaped(present, (taken[0].shape[0], len(views)), "present")[:, [at for at, _ in chosen]]
    features = tuple(view.features for view in layout.views)
    return Dataset.from_arrays(
        taken,
        present=present,
        view_names=[view.name for view in layout.views],
        feature_names=features if any(features) else None,
        layout=layout,
        name=name,
        **fields,
    )


def _choose(
    names: list[str], matrices: Sequence[Any], features: FeatureNames, layout: Layout, source: str
) -> list[tuple[int, Any]]:
    """For each of the layout's views, which matrix holds it, and in which columns if not in all as they stand."""
    features = features or [()] * len(names)
    if len(names) == 1 and (layout.wide or len(layout.views) > 1) and not any(view.kind for view in layout.views):
        if features[0] and all(view.columns for view in layout.views):
            return [(0, Names(features[0]).require(view.features, source)) for view in layout.views]
        if matrices[0].shape[1] == layout.total_width:
            if layout.wide:
                return [(0, np.array(view.positions)) for view in layout.views]
            return [(0, slice(*edges)) for edges in itertools.pairwise(itertools.accumulate([0, *layout.widths]))]
    wanted = [view.name for view in layout.views]
    order = [names.index(name) for name in wanted] if sorted(wanted) == sorted(names) else range(len(names))
    chosen: list[tuple[int, Any]] = [(at, None) for at in order]
    for index, (view, at) in enumerate(zip(layout.views, order, strict=False)):
        if view.columns and features[at] and not view.kind and view.features != tuple(features[at]):
            chosen[index] = at, Names(features[at]).require(view.features, source)
    return chosen
