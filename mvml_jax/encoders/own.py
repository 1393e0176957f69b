"""A user's own encoder of a column: a scikit-learn transformer, or a function of a list of values."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.raw import RawView
from mvml_jax.data.splits import Split
from mvml_jax.data.views import Matrix, dense
from mvml_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class OwnEncoder:
    """A fitted transformer or a function, and the count of features that it gives. It never sees a missing cell."""

    encoder: Any
    column: str
    width: int
    sparse: bool
    saw_labels: bool

    @classmethod
    def fit(cls, view: RawView, rows: np.ndarray, split: Split) -> "OwnEncoder":
        """Fit a copy of the view's encoder. One that needs the labels gets those of the split's training rows."""
        if not len(rows):
            raise InputError(f"No training row has a value in {view.column!r}. Leave the column out.")
        encoder, saw_labels = view.encoder, False
        if hasattr(encoder, "fit") and hasattr(encoder, "transform"):
            from sklearn.base import clone

            try:
                encoder = clone(view.encoder, safe=False)
                encoder.fit(_as_input(encoder, view.values[rows], view.column))
            except (TypeError, ValueError):
                # No tag tells reliably whether a transformer needs labels. Any other fault is raised again here.
                encoder, taught = clone(view.encoder, safe=False), np.intersect1d(rows, split.train)
                encoder.fit(_as_input(encoder, view.values[taught], view.column), split.labels[taught].astype(int))
                saw_labels = True
        first = _encoded(encoder, view, rows[:1])
        return cls(encoder, view.column, first.shape[1], sp.issparse(first), saw_labels)

    def apply(self, view: RawView) -> Matrix:
        rows = np.flatnonzero(view.present)
        found = _encoded(self.encoder, view, rows) if len(rows) else np.zeros((0, self.width), np.float32)
        if found.shape[1] != self.width:
            raise InputError(
                f"The encoder of {self.column!r} gave {self.width} features for a training row and {found.shape[1]} "
                "now. It must give each value the same features, whatever the other values are."
            )
        if self.sparse:
            entries = sp.coo_array(found)
            return sp.csr_array((entries.data, (rows[entries.row], entries.col)), shape=(view.shape[0], self.width))
        matrix = np.zeros((view.shape[0], self.width), np.float32)
        matrix[rows] = dense(found, slice(None))
        return matrix


def _as_input(encoder: Any, values: np.ndarray, column: str) -> Any:
    """A list of the values, except for scikit-learn's transformers of tables, which get a table of one column."""
    first = encoder
    while members := getattr(first, "steps", None) or getattr(first, "transformer_list", None):
        first = members[0][1]
    library = type(first).__module__.partition(".")[0]
    takes_table = library == "sklearn" and first.__sklearn_tags__().input_tags.two_d_array
    if not takes_table or (isinstance(values[0], str) and type(first).__name__ == "FunctionTransformer"):
        return values.tolist()
    if np.ndim(values[0]):
        return np.array(values.tolist())
    import pandas as pd

    return pd.DataFrame({column: values.tolist()})


def _encoded(encoder: Any, view: RawView, rows: np.ndarray) -> Matrix:
    output = getattr(encoder, "transform", encoder)(_as_input(encoder, view.values[rows], view.column))
    expected = "It gets a list of values, and must return numbers with a row for each."
    try:
        with np.errstate(over="ignore"):
            matrix = sp.csr_array(output, dtype=np.float32) if sp.issparse(output) else np.asarray(output, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The encoder of {view.column!r} returned no matrix: {error}. {expected}") from error
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] != len(rows) or not matrix.shape[1]:
        raise InputError(f"The encoder of {view.column!r} gave {matrix.shape} for {len(rows)} values. {expected}")
    for at in (abs(matrix) == np.inf).nonzero()[0][:1]:
        raise InputError(f"The encoder of {view.column!r} is infinite in row {rows[at] + 1:,}. Return NaN there.")
    return matrix
