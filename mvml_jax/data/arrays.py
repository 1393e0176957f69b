"""The arrays that users and readers hand over, checked and converted for a Dataset."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data import disk, offsets
from mvml_jax.data.raw import RawView
from mvml_jax.data.views import blocks, by_blocks
from mvml_jax.errors import InputError


def shape_of(values: Any) -> tuple[int, ...]:
    """The shape of anything, or () for lists of uneven length."""
    try:
        return tuple(np.shape(values))
    except ValueError:
        return ()


def as_matrix(values: Any, what: str) -> Any:
    """Rows of numbers as an array or a CSR matrix, with all of their precision.

    A RawView stays as it is, and a large memory-mapped array stays on disk.
    """
    matrix = values if isinstance(values, RawView | disk.DiskView) else disk.left_on_disk(_numbers(values, what))
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(
            f"{what} has shape {matrix.shape}; it must be rows x features, with some of each."
            + " Reshape your data: X[None] is one row, and X[:, None] one feature." * (len(matrix.shape) == 1)
        )
    return matrix


def as_labels(values: Any, rows: int, known: Any) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the known entries of a matrix of 1, 0 and NaN."""
    labels = _numbers(values, "The labels")
    labels = labels.toarray() if sp.issparse(labels) else labels
    labels = labels[:, None] if labels.ndim == 1 else labels
    if labels.ndim != 2 or len(labels) != rows:
        raise InputError(f"The labels have shape {labels.shape}, but the features have {rows} rows.")
    annotated = ~np.isnan(labels)
    if known is not None:
        annotated &= as_flags(shaped(known, labels.shape, "known"))
    other = annotated & (labels != 0) & (labels != 1)
    if other.any():
        row, column = np.unravel_index(other.argmax(), other.shape)
        raise InputError(
            f"Label {column + 1} is {labels[row, column]:g} in row {row + 1}. "
            "Write 1 for true, 0 for false and NaN for unknown."
        )
    return annotated & (labels == 1), annotated


def shaped(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """A dense array, which must have this shape."""
    array = values.toarray() if sp.issparse(values) else _unmasked(values)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but this data needs {shape}.")
    return array


def as_flags(values: np.ndarray) -> np.ndarray:
    """Truth values. NaN is false."""
    return np.nan_to_num(values).astype(bool)


def as_groups(values: np.ndarray) -> np.ndarray:
    """A number for each distinct value, and a further one for each blank."""
    texts = (np.frompyfunc(str, 1, 1)(values) if values.dtype == object else values).astype(str)
    blank = np.strings.strip(texts) == ""
    if values.dtype.kind in "OfmM":
        blank |= np.isin(texts, ["nan", "None", "<NA>", "NaT"]) & [not isinstance(value, str) for value in values]
    names, numbers = np.unique(texts[~blank], return_inverse=True)
    groups = len(names) + np.cumsum(blank) - 1
    groups[~blank] = numbers
    return groups


def as_weights(values: np.ndarray) -> np.ndarray:
    """Weights, which must be finite and not negative."""
    weights = np.array(offsets.narrowed(_numbers(values, "The weights"), ()))
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise InputError(f"The weight of row {row + 1:,} is {weights[row]:g}. Give each row a number, 0 or more.")
    if not weights.any():
        raise InputError("Every weight is 0. Give some rows a weight above 0.")
    return weights


def has_values(view: Any) -> np.ndarray:
    """The rows that are not wholly NaN."""
    if isinstance(view, RawView):
        return view.present
    if not sp.issparse(view):
        return by_blocks(view, lambda block: ~np.isnan(block).all(axis=1))
    blanks = sp.csr_array((np.isnan(view.data), view.indices, view.indptr), shape=view.shape).sum(axis=1)
    return blanks < view.shape[1]


def refuse_infinite(view: Any, present: np.ndarray, name: str) -> None:
    """Raise InputError for an infinite value in a present row."""
    if isinstance(view, RawView):
        return
    sparse = sp.issparse(view)
    for block in blocks(view.shape[0], view.nnz // view.shape[0] if sparse else view.shape[1]):
        values = view[block]
        if not np.isinf(values.data if sparse else values).any():
            continue
        rows, columns = (abs(values) == np.inf).nonzero()
        rows += block.start
        for at in np.flatnonzero(present[rows])[:1]:
            raise InputError(
                f"View {name!r} is infinite, or beyond float32, in row {rows[at] + 1}, column {columns[at] + 1}. "
                "Replace the value, or write NaN for an empty cell."
            )


def refuse_other_rows(parts: Sequence[Any]) -> None:
    """pandas objects must have one index. Row numbers and row names go by position, unless they spell the same."""
    if not (pandas := sys.modules.get("pandas")):
        return
    indexes = [part.index for part in parts if isinstance(part, pandas.DataFrame | pandas.Series)]
    for first, second in itertools.combinations(indexes, 2):
        comparable = (first.dtype.kind in "iu") == (second.dtype.kind in "iu")
        if not comparable:
            first, second = (pandas.Index([*map(str, own)], object).str.removesuffix(".0") for own in (first, second))
        if len(first) != len(second) or first.equals(second):
            continue
        if (shuffled := second.isin(first).all()) or comparable:
            how = "the same index in different orders" if shuffled else "different indexes"
            raise InputError(
                f"The DataFrames have {how}, so their rows may not belong together. Align them with "
                "y.reindex(X.index) or, if they already match by position, with y.set_axis(X.index)."
            )


def as_texts(values: np.ndarray) -> np.ndarray:
    """Each value as text."""
    return values.astype(str)


def _numbers(values: Any, what: str) -> Any:
    try:
        matrix = sp.csr_array(values) if sp.issparse(values) else _unmasked(values)
        if matrix.dtype.kind in "cmM":
            raise TypeError("Complex data not supported" if matrix.dtype.kind == "c" else "these are times")
        return matrix if matrix.dtype.kind in "buif" else matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise InputError(
            f"{what} must be a matrix of numbers: {cause}. Give words and dates in a data frame."
        ) from error


def _unmasked(values: Any) -> np.ndarray:
    """An array with NaN for masked entries, which NumPy's own conversion would silently unmask."""
    if isinstance(values, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        values = np.ma.array(values)
    if not np.ma.is_masked(values) or not isinstance(values, np.ma.MaskedArray):
        return np.asarray(values)
    return np.where(values.mask, np.nan, values.data if values.dtype.kind in "buif" else values.data.astype(object))
