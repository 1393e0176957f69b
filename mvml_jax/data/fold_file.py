"""The field's fold files: for each fold, an order of the rows and masks of views and labels, or some of these."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax import paths
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.matrices.lazy import usable
from mvml_jax.data.readers.matrices.matlab import read_variables
from mvml_jax.errors import InputError, listed

_ORDERS, _VIEWS, _LABELS = "folds_sample_index", "folds_data", "folds_label"
# The name of the view masks in the files of incomplete multi-view clustering, which hold nothing else.
_VIEWS_ALONE = "folds"


@dataclasses.dataclass(frozen=True, eq=False)
class Fold:
    """One fold. The masks are in the data's row order.

    `order` lists the training, validation and test rows. It is None where the file leaves the rows to be drawn.
    """

    order: np.ndarray | None
    present: np.ndarray
    known: np.ndarray


def read_folds(path: str, data: Dataset, count: int | None = None) -> list[Fold]:
    """Read the first `count` folds, or all, and check that they fit `data`."""
    variables = read_variables(paths.local(path))
    views = _VIEWS if _VIEWS in variables else _VIEWS_ALONE
    cells = {name: _cell(variables[name]) for name in (_ORDERS, views, _LABELS) if name in variables}
    if not cells:
        raise InputError(
            f"{path} holds {listed(variables) or 'nothing'}. A fold file holds {_ORDERS}, {_VIEWS} and {_LABELS}, "
            f"or view masks alone as {_VIEWS_ALONE}."
        )
    if _LABELS in cells and _ORDERS not in cells:
        raise InputError(f"{path} has {_LABELS}, but no {_ORDERS} to tell which rows are for training. Add it.")
    held = min(map(len, cells.values()))
    if not held or any(len(cell) != held for cell in cells.values()):
        raise InputError(f"{', '.join(cells)} in {path} must be cells of matrices, with one for each fold.")
    if (count or 0) > held:
        raise InputError(f"folds is {count}, but {path} holds {held}. Ask for fewer.")
    folds = []
    for index in range(count or held):
        own = {name: cell[index] for name, cell in cells.items()}
        order = _order(own[_ORDERS], len(data), path) if _ORDERS in own else None
        present, known = (
            _mask(own[name], shape, f"{name} in {path}") if name in own else np.ones(shape, bool)
            for name, shape in [(views, data.present.shape), (_LABELS, data.known.shape)]
        )
        folds.append(Fold(order, present, known))
    return folds


def _cell(value: Any) -> list[Any]:
    """The matrices of a cell, or nothing if it holds anything else."""
    items = [usable(item) for item in (value if isinstance(value, list) else [value])]
    numeric = all((isinstance(item, np.ndarray) or sp.issparse(item)) and item.dtype.kind in "buif" for item in items)
    return items if numeric else []


def _dense(matrix: Any) -> np.ndarray:
    check_size("A matrix of the fold file", matrix.shape)
    return matrix.toarray() if sp.issparse(matrix) else matrix


def _order(matrix: Any, rows: int, path: str) -> np.ndarray:
    order = _dense(matrix).ravel()
    first = int(0 not in order)
    if not np.array_equal(np.sort(order), np.arange(rows) + first):
        raise InputError(
            f"{_ORDERS} in {path} must list each of the {rows:,} rows once. Use the fold file made for this data."
        )
    return order.astype(int) - first


def _mask(matrix: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    if shape not in (matrix.shape, matrix.shape[::-1]):
        raise InputError(
            f"{what} has masks of {matrix.shape}, but the data needs {shape}. Use the fold file made for this data."
        )
    mask = _dense(matrix if matrix.shape == shape else matrix.T)
    if (mask > 1).any():
        raise InputError(f"{what} holds {mask.max():g}. A mask is 1 where something is given, and 0 where it is not.")
    return mask > 0
