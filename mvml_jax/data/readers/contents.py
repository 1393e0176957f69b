"""What a reader found in a file, and the rules that turn it into a Dataset in every format alike."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.conform import in_layout
from mvml_jax.data.dataset import Dataset, layout_of, with_offsets
from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError


@dataclasses.dataclass
class Contents:
    """A file's arrays, with a row for each sample.

    Attributes:
        views: A matrix for each view's name.
        labels: As written: 1, 0, -1 or NaN.
        unlisted: The entries that `Options.unlisted` decides. By default, those that are not positive.
        fields: Further arguments of `Dataset.from_arrays`.
        layout: Attributes of the Layout that the names and shapes do not imply.
        notes: What the reader decided.
    """

    views: dict[str, Any]
    labels: Any = None
    unlisted: np.ndarray | None = None
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    layout: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


def to_dataset(contents: Contents, options: Options, name: str, model: Layout | None) -> Dataset:
    """Settle what the labels and the empty rows mean, and check the whole against a model's layout, if any."""
    fields, notes = dict(contents.fields), list(contents.notes)
    labels = None if contents.labels is None else _settled_labels(contents, options, notes)
    if fields.get("truth") is not None:
        fields["truth"] = np.maximum(label_matrix(fields["truth"]), 0)
    fields |= {
        "candidates": options.candidates or fields.get("candidates", False),
        "allow_copies": options.allow_copies,
    }
    if model:
        data = in_layout(contents.views, model, name, labels=labels, **fields)
    else:
        matrices = list(contents.views.values())
        if "views" in contents.layout:
            fields["layout"] = with_offsets(Layout(**contents.layout), matrices)
        data = Dataset.from_arrays(matrices, labels, view_names=list(contents.views), name=name, **fields)
    layout = dataclasses.replace(layout_of(data), **{k: v for k, v in contents.layout.items() if k != "views"})
    layout = dataclasses.replace(layout, zero_rows=options.zero_rows or layout.zero_rows)
    present = _without_zero_rows(data, layout.zero_rows or ("present" if model else None), notes)
    data = dataclasses.replace(data, present=present, layout=layout)
    if empty := _empty_cells(data):
        notes.append(f"Empty cells, which are filled from the training rows: {empty}.")
    groups = None if model else _groups(data, notes)
    return dataclasses.replace(data, groups=groups, notes=tuple(notes))


def label_matrix(values: Any) -> np.ndarray:
    """Labels as a dense float32 matrix of their own."""
    check_size("The label matrix", values.shape)
    return values.astype(np.float32).toarray() if sp.issparse(values) else np.array(values, np.float32)


def zero_rows(data: Dataset) -> np.ndarray:
    """Which views are present in each row and hold only zeros."""
    filled = [view.any(axis=1) if isinstance(view, np.ndarray) else view.count_nonzero(axis=1) for view in data.views]
    return data.present & (np.stack(filled, axis=1) == 0)


def _settled_labels(contents: Contents, options: Options, notes: list[str]) -> np.ndarray:
    labels = label_matrix(contents.labels)
    if masked := np.shape(contents.fields.get("known", ())) == labels.shape:
        labels[contents.fields["known"] == 0] = np.nan
    minus, zero = labels == -1, labels == 0
    if minus.any():
        if zero.any() and not options.minus_one:
            raise InputError(
                "The labels hold -1, 0 and 1, so either -1 or 0 may mean unknown. Give --minus_one=unknown "
                "(and 0 is false) or --minus_one=negative (and 0 is unknown)."
            )
        if options.minus_one == "unknown":
            labels[minus] = np.nan
        else:
            labels[minus], labels[zero] = 0, np.nan
        if not options.minus_one:
            notes.append("Labels of -1 were read as false. If they mean unknown, give --minus_one=unknown.")
    unlisted = labels != 1 if contents.unlisted is None else contents.unlisted
    if options.unlisted == "unknown":
        labels[unlisted] = np.nan
    elif options.unlisted == "negative":
        labels[unlisted] = 0
    elif not (masked or minus.any() or zero.any()) and (labels == 1).any() and np.isnan(labels[unlisted]).any():
        raise InputError(
            "The data lists true labels and no false one. Say what the others are: --unlisted=negative if a "
            "label that a row does not list is false, or --unlisted=unknown if nobody checked it."
        )
    return labels


def _without_zero_rows(data: Dataset, meaning: str | None, notes: list[str]) -> np.ndarray:
    if meaning == "present":
        return data.present
    zero = zero_rows(data)
    counts = ", ".join(f"{n:,} in {name}" for name, n in zip(data.view_names, zero.sum(axis=0), strict=True) if n)
    if counts and meaning == "missing":
        notes.append(f"Rows of all zeros were read as missing views: {counts}.")
        return data.present & ~zero
    if counts:
        notes.append(f"Some rows are all zeros: {counts}. If they mark missing views, give --zero_rows=missing.")
    return data.present


def _empty_cells(data: Dataset) -> str:
    """How many cells of each view's present rows are empty. A column counts once, however many features it became."""
    counts = []
    for view, described, present in zip(data.views, layout_of(data).views, data.present.T, strict=True):
        if isinstance(view, np.ndarray):
            by_feature = np.isnan(view).sum(axis=0, where=present[:, None])
        else:
            empty = np.isnan(view.data) & np.repeat(present, np.diff(view.indptr))
            by_feature = np.bincount(view.indices[empty], minlength=view.shape[1])
        firsts = np.cumsum([0, *(len(column.features) for column in described.columns[:-1])])
        if count := (by_feature[firsts] if described.columns else by_feature).sum():
            counts.append(f"{count:,} in {described.name}")
    return ", ".join(counts)


def _groups(data: Dataset, notes: list[str]) -> np.ndarray | None:
    """The given groups, merged so that rows with one id are in one group."""
    if data.ids is None:
        return data.groups
    names, by_id = np.unique(data.ids, return_inverse=True)
    if len(names) == len(data):
        return data.groups
    notes.append(f"{len(data):,} rows have {len(names):,} ids. Rows with one id stay on one side of every split.")
    if data.groups is None:
        return by_id
    from scipy.sparse.csgraph import connected_components

    size = len(names) + len(data)
    links = sp.coo_array((np.ones(len(data)), (by_id, len(names) + data.groups)), shape=(size, size))
    return np.unique(connected_components(links, directed=False)[1][by_id], return_inverse=True)[1]
