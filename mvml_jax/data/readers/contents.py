"""What a reader found in a file, and the rules that turn it into a Dataset in every format alike."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.arrays import as_matrix
from mvml_jax.data.conform import in_layout
from mvml_jax.data.dataset import Dataset, exact_view, layout_of, with_offsets
from mvml_jax.data.raw import RawView
from mvml_jax.data.readers.limits import check_memory
from mvml_jax.data.readers.options import Options
from mvml_jax.data.schema import Layout
from mvml_jax.data.views import blocks, by_blocks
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
        settled: Whether the labels and the truth are final, with no -1 and nothing for `Options.unlisted` to decide.
        arranged: Whether the views are a model's own already, and not one wide matrix.
        quiet: Whether nobody will read the notes, so that no time goes on counting for them.
    """

    views: dict[str, Any]
    labels: Any = None
    unlisted: np.ndarray | None = None
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    layout: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    settled: bool = False
    arranged: bool = False
    quiet: bool = False


def to_dataset(contents: Contents, options: Options, name: str, model: Layout | None) -> Dataset:
    """Settle what the labels and the empty rows mean, and check the whole against a model's layout, if any."""
    fields, notes, labels = dict(contents.fields), list(contents.notes), contents.labels
    if labels is not None and not contents.settled:
        labels = _settled_labels(contents, options, notes)
        if fields.get("truth") is not None:
            fields["truth"] = _settled_truth(fields["truth"], options)
    fields["candidates"] = options.candidates or fields.get("candidates", False)
    fields["allow_copies"] = options.allow_copies
    if model:
        wanted = dataclasses.replace(model, wide=None) if contents.arranged else model
        data = in_layout(contents.views, wanted, name, labels=labels, **fields)
    else:
        matrices = [as_matrix(view, f"View {own!r} of {name}") for own, view in contents.views.items()]
        if "views" in contents.layout:
            fields["layout"] = with_offsets(Layout(**contents.layout), matrices)
        data = Dataset.from_arrays(matrices, labels, view_names=list(contents.views), name=name, **fields)
    stated = {key: value for key, value in contents.layout.items() if key != "views"}
    layout = dataclasses.replace(model or layout_of(data), **stated)
    layout = dataclasses.replace(layout, zero_rows=options.zero_rows or layout.zero_rows)
    present = _without_zero_rows(data, layout.zero_rows or ("present" if model or contents.quiet else None), notes)
    data = dataclasses.replace(data, present=present, layout=layout)
    if not contents.quiet and (empty := _empty_cells(data)):
        notes.append(f"Empty cells, which are filled from the training rows: {empty}.")
    groups = None if model else _groups(data, notes)
    return dataclasses.replace(data, groups=groups, notes=tuple(notes))


def label_matrix(values: Any) -> np.ndarray:
    """Labels as a dense float32 matrix of their own."""
    check_memory("The label matrix", 16 * math.prod(values.shape))
    return values.astype(np.float32).toarray() if sp.issparse(values) else np.array(values, np.float32, order="C")


def zero_rows(data: Dataset) -> np.ndarray:
    """Which views are present in each row and hold only zeros."""
    zero = np.zeros_like(data.present)
    for at, described in enumerate(layout_of(data).views):
        if not described.kind:
            view = exact_view(data, at)
            zero[:, at] = (
                view.count_nonzero(axis=1) == 0 if sp.issparse(view) else by_blocks(view, lambda x: ~x.any(axis=1))
            )
    return data.present & zero


def _settled_truth(values: Any, options: Options) -> np.ndarray:
    truth = label_matrix(values)
    minus, zero = truth == -1, truth == 0
    if options.minus_one == "unknown":
        truth[minus] = np.nan
    elif minus.any():
        truth[minus], truth[zero] = 0, np.nan if options.minus_one else 0
    elif not zero.any() and np.isnan(truth).any():
        if options.unlisted != "negative":
            raise InputError(
                "The truth lists true labels and no false one. Write its 0s, or give --unlisted=negative if a "
                "blank is false in the truth and in the labels."
            )
        truth[np.isnan(truth)] = 0
    return truth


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
        if isinstance(view, RawView):
            continue
        firsts = np.cumsum([0, *(len(column.features) for column in described.columns[:-1])])
        if not sp.issparse(view):
            count = 0
            for block in blocks(*view.shape):
                if (empty := np.isnan(view[block])).any():
                    count += empty[present[block]].sum(axis=0)[firsts if described.columns else ...].sum()
        else:
            features = view.indices[np.isnan(view.data) & np.repeat(present, np.diff(view.indptr))]
            count = np.isin(features, firsts).sum() if described.columns else len(features)
        if count:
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
