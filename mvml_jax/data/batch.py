"""Dense blocks of rows, in few distinct shapes so that compiled programs are reused."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flax import struct
from jaxtyping import Bool

from mvml_jax.data.views import Views, dense

_BLOCK_ROWS = (1024, 256, 32, 1)
_BLOCK_VALUES = 2**25


@struct.dataclass
class Batch:
    """Unscaled features of some rows. A missing view is a row of zeros; NaN is an empty cell."""

    views: tuple[Any, ...]
    present: Bool[Any, "rows views"]


def gather(views: Views, present: np.ndarray, rows: np.ndarray, size: int | None = None) -> Batch:
    """The given rows as a Batch on the host, padded to `size` with rows that have no view."""
    mask = np.zeros((len(rows) if size is None else size, len(views)), bool)
    mask[: len(rows)] = present[rows]
    blocks = []
    for view, has_view in zip(views, mask.T, strict=True):
        block = np.zeros((len(mask), view.shape[1]), np.float32)
        block[has_view] = dense(view, rows[has_view[: len(rows)]])
        blocks.append(block)
    return Batch(tuple(blocks), mask)


def batches(views: Views, present: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, Batch]]:
    """Stream `rows` as padded Batches of one size, each with its count of real rows."""
    width = sum(view.shape[1] for view in views)
    sizes = [size for size in _BLOCK_ROWS if size == 1 or size * width <= _BLOCK_VALUES]
    size = min((size for size in sizes if size >= len(rows)), default=sizes[0])
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        yield len(block), gather(views, present, block, size)
