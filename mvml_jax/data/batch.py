"""Blocks of rows for a device, in few distinct shapes so that compiled programs are reused."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from flax import struct
from jaxtyping import Bool, Float, Int

from mvml_jax.data.views import DEVICE_VALUES, Matrix, Views, blocks, dense, padded, stays_sparse

_SIZES = (1024, 256, 32, 1)


@struct.dataclass
class SparseRows:
    """The stored values of some rows of a wide view, in the order of the rows. Padding has the value 0."""

    rows: Int[Any, " stored"]
    columns: Int[Any, " stored"]
    values: Float[Any, " stored"]
    shape: tuple[int, int] = struct.field(pytree_node=False)


@struct.dataclass
class Batch:
    """Unscaled features of some rows. A missing view is a row of zeros; NaN is an empty cell."""

    views: tuple[Any, ...]
    present: Bool[Any, "rows views"]


def gather(views: Views, present: np.ndarray, rows: np.ndarray, size: int | None = None, sparse: bool = False) -> Batch:
    """The given rows as a Batch on the host, padded to `size` with rows that have no view.

    With `sparse`, wide sparse views become SparseRows. All others are dense.
    """
    mask = padded(present[rows], len(rows) if size is None else size)
    return Batch(
        tuple(
            (_sparse_rows if sparse and stays_sparse(view) else _dense_rows)(
                view, rows[has_view[: len(rows)]], has_view
            )
            for view, has_view in zip(views, mask.T, strict=True)
        ),
        mask,
    )


def batches(views: Views, present: np.ndarray, rows: np.ndarray, sparse: bool = False) -> Iterator[tuple[int, Batch]]:
    """Stream `rows` as padded Batches of one size, each with its count of real rows."""
    # Each stored value of a sparse row is multiplied out over the labels, so it weighs as many dense ones.
    width = sum(
        64 * view[rows[:256]].nnz // len(rows[:256]) if sparse and stays_sparse(view) else view.shape[1]
        for view in views
    )
    sizes = [size for size in _SIZES if size == 1 or size * width <= DEVICE_VALUES]
    # The largest size pays for compiling another program only where the rows are many.
    sizes = sizes[1:] if sizes[0] == _SIZES[0] and len(rows) <= 4 * _SIZES[0] else sizes
    size = min((size for size in sizes if size >= len(rows)), default=sizes[0])
    for block in blocks(len(rows), values=size):
        yield len(rows[block]), gather(views, present, rows[block], size, sparse)


def _dense_rows(view: Matrix, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    block = np.zeros((len(places), view.shape[1]), np.float32)
    block[places] = dense(view, rows)
    return block


def _sparse_rows(view: Matrix, rows: np.ndarray, places: np.ndarray) -> SparseRows:
    block = sp.coo_array(view[rows])
    size = 1 << max(block.nnz, 256 * len(places) - 1).bit_length()
    at = np.pad(np.flatnonzero(places)[block.row], (0, size - block.nnz), constant_values=len(places) - 1)
    shape = len(places), view.shape[1]
    return SparseRows(at.astype(np.int32), padded(block.col.astype(np.int32), size), padded(block.data, size), shape)
