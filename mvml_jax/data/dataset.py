"""The one record that every reader returns and every method accepts."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from mvml_jax.data import arrays, offsets
from mvml_jax.data.raw import RawView
from mvml_jax.data.schema import Column, Layout, ViewLayout
from mvml_jax.errors import InputError
from mvml_jax.noise.regime import listed_labels
from mvml_jax.noise.verdicts import Verdicts

_ROW_FIELDS = {
    "trusted": arrays.as_flags,
    "ids": arrays.as_texts,
    "parts": arrays.as_texts,
    "groups": arrays.as_groups,
    "weights": arrays.as_weights,
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Features and labels on the host, with masks for what is missing. Build one with `from_arrays`.

    Attributes:
        views: One float32 matrix for each view, dense or CSR. NaN in a present row is an empty cell,
            filled from the training rows. Rows that are not present may hold anything. A column of text or
            images is a `RawView`. A feature with a large offset is held less that offset, which `layout` states.
        present: Which views each row has.
        labels: The given positives. False where unknown.
        known: Which labels were annotated. Equal to `labels` when only positives are listed.
        label_names: One name for each label.
        view_names: One name for each view.
        candidates: Whether the positives may be false.
        truth: The true labels, where the file has them. They score test rows and nothing else.
        trusted: Rows whose labels were checked. If there is a truth, methods see it in these rows.
        groups: A group number for each row. A group stays on one side of every split.
        ids: A text id for each row.
        parts: The file's own split: "train", "validation" or "test" for each row, or fold names.
        feature_names: The column names of each view, where the source has names.
        layout: How the source's columns became features, so that new data can be read alike.
        notes: What the reader decided or noticed, for the user to read.
        name: What reports call this data.
        weights: How much each row counts in training.
        truth_known: Which entries of the truth are known, or None if all are. The truth is False in the others.
        allow_copies: Whether a feature may be a copy of a label.
        verdicts: What a review found in single entries. Methods see them in the rows that they learn from.
    """

    views: tuple[Any, ...]
    present: Bool[np.ndarray, "rows views"]
    labels: Bool[np.ndarray, "rows labels"]
    known: Bool[np.ndarray, "rows labels"]
    label_names: tuple[str, ...]
    view_names: tuple[str, ...]
    candidates: bool = False
    truth: Bool[np.ndarray, "rows labels"] | None = None
    trusted: Bool[np.ndarray, " rows"] | None = None
    groups: Int[np.ndarray, " rows"] | None = None
    ids: np.ndarray | None = None
    parts: np.ndarray | None = None
    feature_names: tuple[tuple[str, ...], ...] | None = None
    layout: Layout | None = None
    notes: tuple[str, ...] = ()
    name: str = "data"
    weights: Float[np.ndarray, " rows"] | None = None
    truth_known: Bool[np.ndarray, "rows labels"] | None = None
    allow_copies: bool = False
    verdicts: Verdicts = dataclasses.field(default_factory=Verdicts)

    @classmethod
    def from_arrays(
        cls, features: Any, labels: Any = None, *, present: Any = None, known: Any = None, **fields: Any
    ) -> "Dataset":
        """Check arrays and make a Dataset of them.

        Args:
            features: A matrix, or a list with one for each view. A row of NaN is a missing view.
            labels: 1, 0, or NaN for unknown. None gives a Dataset with no labels, to predict on.
            present: Marks further views as missing.
            known: Marks further labels as unknown.
            **fields: The other attributes. `groups` may hold any values, and a blank one is a group of its own.
                `truth` may hold NaN. A masked entry of any array counts as NaN.
        """
        several = isinstance(features, list | tuple) and all(len(arrays.shape_of(x)) == 2 for x in features)
        matrices = list(features) if several else [features]
        of_rows = [fields.get(field) for field in ("truth", "truth_known", *_ROW_FIELDS)]
        arrays.refuse_other_rows([*matrices, labels, present, known, *of_rows])
        names = fields.pop("view_names", None) or [f"view{i + 1}" for i in range(len(matrices))]
        if not matrices or len(names) != len(matrices):
            raise InputError(f"There are {len(matrices)} views and {len(names)} view names; give one each.")
        matrices = [arrays.as_matrix(x, f"View {name!r}") for x, name in zip(matrices, names, strict=True)]
        layout = _described(matrices, names, fields.get("feature_names"), fields.get("layout"))
        if layout is not fields.get("layout"):
            layout = with_offsets(layout, matrices)
            fields["layout"] = layout if any(view.offsets for view in layout.views) else None
        views = tuple(
            x if isinstance(x, RawView) else offsets.narrowed(x, view.offsets)
            for x, view in zip(matrices, layout.views, strict=True)
        )
        rows = views[0].shape[0]
        if any(view.shape[0] != rows for view in views):
            counts = ", ".join(f"{name} has {x.shape[0]}" for name, x in zip(names, views, strict=True))
            raise InputError(f"The views differ in rows: {counts}. Give a missing view as a row of NaN.")
        has_view = np.stack([arrays.has_values(view) for view in views], axis=1)
        if present is not None:
            has_view &= arrays.as_flags(arrays.shaped(present, has_view.shape, "present"))
        for view, mask, name in zip(views, has_view.T, names, strict=True):
            arrays.refuse_infinite(view, mask, name)

        positive, annotated = arrays.as_labels(np.zeros((rows, 0)) if labels is None else labels, rows, known)
        label_names = fields.pop("label_names", None) or [f"label{i + 1}" for i in range(positive.shape[1])]
        arrays.shaped(label_names, positive.shape[1:], "label_names")
        if fields.get("truth") is not None:
            truth = arrays.shaped(fields["truth"], positive.shape, "truth")
            fields["truth"], certain = arrays.as_labels(truth, rows, fields.get("truth_known"))
            fields["truth_known"] = None if certain.all() else certain
        for field, read in _ROW_FIELDS.items():
            if fields.get(field) is not None:
                fields[field] = read(arrays.shaped(fields[field], (rows,), field))
        return cls(views, has_view, positive, annotated, tuple(map(str, label_names)), tuple(names), **fields)

    def __len__(self) -> int:
        return len(self.present)

    def __repr__(self) -> str:
        widths = [view.shape[1] for view in self.views]
        return f"Dataset({self.name!r}: {len(self)} rows, views of {widths}, {len(self.label_names)} labels)"

    @property
    def lists_only(self) -> bool:
        """Whether the labels are lists of positives, apart from checked rows and a handful of zeros."""
        return bool(listed_labels(self.labels, self.known, self.trusted).all())

    @property
    def counted(self) -> Bool[np.ndarray, "rows labels"]:
        """The entries that scores and audits count: the known ones and, as false, the blanks of listed labels."""
        listed = listed_labels(self.labels, self.known, self.trusted)
        return self.known | listed if listed.any() else self.known

    def fingerprint(self) -> str:
        """A hash of everything that can change a result. Names and hidden views do not enter it."""
        digest = hashlib.sha256(bytes([self.candidates]))
        for array in [self.present, self.labels, self.known, self.truth, self.trusted, self.groups, self.parts]:
            digest.update(b"none" if array is None else repr(array.shape).encode() + array.tobytes())
        for field in ("truth_known", "weights"):
            if (array := getattr(self, field)) is not None:
                digest.update(field.encode() + array.tobytes())
        if self.verdicts.answered:
            digest.update(self.verdicts.fingerprint().encode())
        for view, mask in zip(self.views, self.present.T, strict=True):
            rows = np.flatnonzero(mask)
            if isinstance(view, RawView):
                digest.update(view.fingerprint(rows))
                continue
            for start in range(0, len(rows), 4096):
                block = view[rows[start : start + 4096]]
                if isinstance(block, np.ndarray):
                    digest.update(np.ascontiguousarray(block).data)
                else:
                    for part in (block.data, block.indices.astype(np.int64), block.indptr.astype(np.int64)):
                        digest.update(part.data)
        return digest.hexdigest()


def layout_of(data: Dataset) -> Layout:
    """The layout that a reader gave `data`, or else the one that its names and shapes imply."""
    return _described(data.views, data.view_names, data.feature_names, data.layout)


def exact_view(data: Dataset, at: int) -> Any:
    """A view with the values that it was given: in float64 if offsets were taken off it."""
    return offsets.restored(data.views[at], layout_of(data).views[at].offsets)


def with_offsets(layout: Layout, matrices: Sequence[Any]) -> Layout:
    """`layout` with the offsets that these matrices, one for each view, need."""
    views = (
        view if view.kind else dataclasses.replace(view, offsets=offsets.find(matrix))
        for view, matrix in zip(layout.views, matrices, strict=True)
    )
    return dataclasses.replace(layout, views=tuple(views))


def _described(views: Sequence[Any], names: Sequence[str], features: Any, layout: Layout | None) -> Layout:
    shapes = [(name, view.shape[1]) for name, view in zip(names, views, strict=True)]
    if layout and shapes == [(view.name, view.width) for view in layout.views]:
        return layout
    described = (
        ViewLayout(*shape, (Column(view.column),), kind=view.kind)
        if isinstance(view, RawView)
        else ViewLayout(*shape, tuple(map(Column, own)))
        for shape, view, own in zip(shapes, views, features or [()] * len(shapes), strict=True)
    )
    return Layout(tuple(described))
