"""The one record that every reader returns and every method accepts."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Float, Int

from mvml_jax.data.schema import Layout
from mvml_jax.data.views import Matrix, dense
from mvml_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Features and labels on the host, with masks for what is missing. Build one with `from_arrays`.

    Attributes:
        views: One float32 matrix for each view, dense or CSR. NaN in a present row is an empty cell,
            filled from the training rows. Rows that are not present may hold anything.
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
    """

    views: tuple[Matrix, ...]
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
            **fields: The other attributes. `groups` may hold any values.
        """
        several = isinstance(features, list | tuple) and all(np.ndim(x) == 2 for x in features)
        matrices = list(features) if several else [features]
        names = fields.pop("view_names", None) or [f"view{i + 1}" for i in range(len(matrices))]
        if not matrices or len(names) != len(matrices):
            raise InputError(f"There are {len(matrices)} views and {len(names)} view names; give one each.")
        views = tuple(_as_view(x, name) for x, name in zip(matrices, names, strict=True))
        rows = views[0].shape[0]
        if any(view.shape[0] != rows for view in views):
            counts = ", ".join(f"{name} has {x.shape[0]}" for name, x in zip(names, views, strict=True))
            raise InputError(f"The views differ in rows: {counts}. Give a missing view as a row of NaN.")
        has_view = np.stack([_has_values(view) for view in views], axis=1)
        if present is not None:
            has_view &= _shaped(present, has_view.shape, "present").astype(bool)
        for view, mask, name in zip(views, has_view.T, names, strict=True):
            _refuse_infinite(view, mask, name)

        positive, annotated = _as_labels(np.zeros((rows, 0)) if labels is None else labels, rows, known)
        label_names = fields.pop("label_names", None) or [f"label{i + 1}" for i in range(positive.shape[1])]
        _shaped(label_names, positive.shape[1:], "label_names")
        if fields.get("truth") is not None:
            truth, certain = _as_labels(_shaped(fields["truth"], positive.shape, "truth"), rows, None)
            if not certain.all():
                raise InputError("The truth has unknown entries. Complete it, or leave it out.")
            fields["truth"] = truth
        for field, kind in [("trusted", bool), ("ids", str), ("parts", str), ("groups", str)]:
            if fields.get(field) is not None:
                fields[field] = _shaped(fields[field], (rows,), field).astype(kind)
        if fields.get("groups") is not None:
            fields["groups"] = np.unique(fields["groups"], return_inverse=True)[1]
        return cls(views, has_view, positive, annotated, tuple(map(str, label_names)), tuple(names), **fields)

    def __len__(self) -> int:
        return len(self.present)

    def __repr__(self) -> str:
        widths = [view.shape[1] for view in self.views]
        return f"Dataset({self.name!r}: {len(self)} rows, views of {widths}, {len(self.label_names)} labels)"

    @property
    def lists_only(self) -> bool:
        """Whether no label is known to be false. Scores and audits then count the unknown ones as false."""
        return not (self.known & ~self.labels).any()

    def fingerprint(self) -> str:
        """A hash of everything that can change a result. Names and hidden views do not enter it."""
        digest = hashlib.sha256(bytes([self.candidates]))
        arrays = [self.present, self.labels, self.known, self.truth, self.trusted, self.groups, self.parts]
        for array in arrays:
            digest.update(b"none" if array is None else repr(array.shape).encode() + array.tobytes())
        for view, mask in zip(self.views, self.present.T, strict=True):
            rows = np.flatnonzero(mask)
            for start in range(0, len(rows), 4096):
                block = view[rows[start : start + 4096]]
                if isinstance(block, np.ndarray):
                    digest.update(np.ascontiguousarray(block).data)
                else:
                    for part in (block.data, block.indices.astype(np.int64), block.indptr.astype(np.int64)):
                        digest.update(part.data)
        return digest.hexdigest()


def _floats(values: Any, what: str) -> Matrix:
    try:
        if np.iscomplexobj(values):
            raise TypeError("these are complex")
        with np.errstate(over="ignore"):
            if sp.issparse(values):
                return sp.csr_array(values, dtype=np.float32)
            return np.asarray(values, dtype=np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a matrix of numbers: {error}.") from error


def _as_view(values: Any, name: str) -> Matrix:
    view = _floats(values, f"View {name!r}")
    if view.ndim != 2 or 0 in view.shape:
        raise InputError(f"View {name!r} has shape {view.shape}; it must be rows x features, with some of each.")
    return view


def _has_values(view: Matrix) -> np.ndarray:
    if isinstance(view, np.ndarray):
        return np.asarray(~np.isnan(view).all(axis=1))
    blanks = sp.csr_array((np.isnan(view.data), view.indices, view.indptr), shape=view.shape).sum(axis=1)
    return blanks < view.shape[1]


def _refuse_infinite(view: Matrix, present: np.ndarray, name: str) -> None:
    if not np.isinf(view if isinstance(view, np.ndarray) else view.data).any():
        return
    rows, columns = (abs(view) == np.inf).nonzero()
    for at in np.flatnonzero(present[rows])[:1]:
        raise InputError(
            f"View {name!r} is infinite, or beyond float32, in row {rows[at] + 1}, column {columns[at] + 1}. "
            "Replace the value, or write NaN for an empty cell."
        )


def _shaped(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = values.toarray() if sp.issparse(values) else np.asarray(values)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but this data needs {shape}.")
    return array


def _as_labels(values: Any, rows: int, known: Any) -> tuple[np.ndarray, np.ndarray]:
    labels = dense(_floats(values, "The labels"), slice(None)) if np.ndim(values) else np.empty(())
    labels = labels[:, None] if labels.ndim == 1 else labels
    if labels.ndim != 2 or len(labels) != rows:
        raise InputError(f"The labels have shape {labels.shape}, but the features have {rows} rows.")
    annotated = ~np.isnan(labels)
    if known is not None:
        annotated &= _shaped(known, labels.shape, "known").astype(bool)
    other = annotated & (labels != 0) & (labels != 1)
    if other.any():
        row, column = np.unravel_index(other.argmax(), other.shape)
        raise InputError(
            f"Label {column + 1} is {labels[row, column]:g} in row {row + 1}. "
            "Write 1 for true, 0 for false and NaN for unknown."
        )
    return annotated & (labels == 1), annotated
