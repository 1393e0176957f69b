"""The field's fold files: for each fold, an order of the rows and masks of views and labels."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers.matrices.matlab import read_variables
from mvml_jax.errors import InputError

_VARIABLES = ("folds_sample_index", "folds_data", "folds_label")


@dataclasses.dataclass(frozen=True, eq=False)
class Fold:
    """One fold. `order` lists training, validation and test rows; the masks are in the data's row order."""

    order: np.ndarray
    present: np.ndarray
    known: np.ndarray


def read_folds(path: str, data: Dataset, count: int | None = None) -> list[Fold]:
    """Read the first `count` folds, or all, and check that they fit `data`."""
    variables = read_variables(Path(path))
    for name in _VARIABLES:
        if name not in variables:
            raise InputError(f"{path} has no variable {name!r}. A fold file holds {', '.join(_VARIABLES)}.")
    orders, views, labels = (_cell(variables[name]) for name in _VARIABLES)
    if not len(orders) == len(views) == len(labels) > 0:
        raise InputError(f"{', '.join(_VARIABLES)} in {path} must be cells of matrices, with one for each fold.")
    if (count or 0) > len(orders):
        raise InputError(f"folds is {count}, but {path} holds {len(orders)}. Ask for fewer.")
    folds = []
    for order, present, known in list(zip(orders, views, labels, strict=True))[:count]:
        order = np.ravel(order).astype(int) - 1
        if (np.shape(present), np.shape(known)) != (data.present.shape, data.known.shape):
            raise InputError(
                f"{path} has view masks of {np.shape(present)} and label masks of {np.shape(known)}, but the "
                f"data needs {data.present.shape} and {data.known.shape}. Use the fold file made for this data."
            )
        if not np.array_equal(np.sort(order), np.arange(len(data))):
            raise InputError(f"folds_sample_index in {path} must list each row once, counting from 1.")
        folds.append(Fold(order, present > 0, known > 0))
    return folds


def _cell(value: Any) -> list[np.ndarray]:
    """The matrices of a cell, or nothing if it holds anything else."""
    items = [item.toarray() if sp.issparse(item) else item for item in (value if isinstance(value, list) else [value])]
    return items if all(isinstance(item, np.ndarray) and item.dtype.kind in "buif" for item in items) else []
