"""The `y` that users pass to a Classifier: a matrix, a data frame, or a list of labels for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data import arrays
from mvml_jax.data.readers.sources import is_frame
from mvml_jax.data.schema import Names
from mvml_jax.errors import InputError, listed


def read_labels(labels: Any, wanted: Sequence[str] | None = None) -> tuple[Any, Sequence[str] | None]:
    """A matrix of 1, 0 and NaN, and the labels' names if they have any. A label that a row does not list is false.

    With a model's names as `wanted`, the columns are put in their order.
    """
    is_series = hasattr(labels, "to_frame") or hasattr(labels, "to_pylist")
    if not (is_frame(labels) or is_series or _lists_labels(labels)):
        return labels, None
    from mvml_jax.data.readers.tables import cells, frames, tags

    if not (is_frame(labels) or is_series):
        labels = [row if isinstance(row, str) else [*map(tags.spelled, row)] for row in labels]
    table = frames.as_table(labels, "y")
    names = [name for name in table.names if name not in table.index]
    first = table.column(names[0])
    is_list = hasattr(first.type, "value_type")
    if len(names) == 1 and (is_list or cells.is_text(first)) and tags.holds_tags(first):
        lists = tags.read(table, names[0], None)
        if (marks := lists.as_marks()) is not None:
            return marks, None
        names = list(wanted or tags.names_of([lists], table.rows))
        if not (matrix := lists.matrix(names)).nnz and any(lists.lists):
            raise InputError(f"y lists none of the model's labels, which are {listed(names)}. Use those names.")
        marks = matrix.toarray()
        unknown = np.asarray(first.is_null()) & is_list
        return np.where(unknown[:, None], np.float32("nan"), marks) if unknown.any() else marks, names
    if wanted and (found := [*map(Names(names).find, wanted)]).count(None) < len(found):
        if None not in found:
            names = [names[at] for at in found if at is not None]
        elif not all(name.isdecimal() for name in names):
            raise InputError(f"y has the columns {listed(names)}, but the labels are {listed(wanted)}. Give them all.")
    if all(name in table.places for name in names):
        return table.numbers[:, [table.places[name] for name in names]], names
    return np.stack([cells.marks(table, name) for name in names], axis=1), names


def _lists_labels(labels: Any) -> bool:
    """Whether the rows name their labels, as sets, texts or lists of uneven length do, and are no matrix."""
    if sp.issparse(labels) or not isinstance(labels, list | tuple | np.ndarray):
        return False
    if isinstance(labels, np.ndarray) and (labels.dtype.kind not in "OU" or labels.ndim != 1):
        return False
    if not all(isinstance(row, str | set | frozenset | list | tuple | np.ndarray) for row in labels):
        return False
    if isinstance(labels, np.ndarray) or len(arrays.shape_of(labels)) != 2:
        if all(isinstance(row, list | tuple) and len(row) > 2 and set(row) <= {0, 1} for row in labels):
            return False  # A matrix with a row of the wrong length.
        return len(labels) > 0
    return all(isinstance(tag, str) for row in labels for tag in row) and any(map(len, labels))
