"""What a view is, and the one way to cut its rows into padded blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import scipy.sparse as sp

Matrix: TypeAlias = np.ndarray | sp.csr_array
Views: TypeAlias = Sequence[Matrix]

BLOCK_VALUES = 2**22
"""The values in a block of rows: enough to keep the cores busy, and few enough to copy freely."""

DEVICE_VALUES = 2**25
"""The values that one call may send to a device."""

WIDEST_DENSE = 8192
"""The most columns of a sparse view that are ever made dense."""

MANY_ROWS = 2**17
"""Beyond so many rows, a figure that a sample can give is taken from one."""


class View(Protocol):
    """Rows of features, dense, sparse or on disk. Indexing by row numbers gives a Matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


def dense(view: View, rows: np.ndarray | slice) -> np.ndarray:
    """Some rows of a view, as a dense matrix."""
    block = view[rows]
    return block if isinstance(block, np.ndarray) else block.toarray()


def stays_sparse(view: View) -> bool:
    """Whether a view is sparse, and too wide for its rows to be made dense."""
    return sp.issparse(view) and view.shape[1] > WIDEST_DENSE


def is_little(views: Sequence[Any], labels: int) -> bool:
    """Whether a program takes longer to compile well than to run on all of these rows."""
    rows, width = views[0].shape[0], sum(view.shape[1] for view in views)
    return all(isinstance(view, np.ndarray) for view in views) and rows * max(12, labels, width / 32) <= 2**15


def blocks(rows: int, width: int = 1, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Slices that cover so many rows of this width, with at most `values` in each."""
    size = max(1, values // max(width, 1))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def by_blocks(view: View, function: Callable[[np.ndarray], Any]) -> np.ndarray:
    """A function that gives something for each row, over all rows of a dense view, a block at a time."""
    return np.concatenate([function(view[block]) for block in blocks(*view.shape)])


def thinned(rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """The rows or, of more than `most`, a fixed random sample in their order. The default is MANY_ROWS."""
    most = most or MANY_ROWS
    return rows if len(rows) <= most else rows[np.sort(np.random.default_rng(0).choice(len(rows), most, False))]


def capacity(rows: int) -> int:
    """The size to pad so many rows to. Sizes are few, so that the splits of a study share compiled programs."""
    step = 128 if rows <= 1024 else max(256, 2 ** (int(rows).bit_length() - 5))
    return max(1, -(-rows // step)) * step


def padded(values: Any, size: int | None = None) -> np.ndarray:
    """`values` with rows of zeros added, up to `size` or else to their capacity."""
    values = np.asarray(values)
    result = np.zeros((capacity(len(values)) if size is None else size, *values.shape[1:]), values.dtype)
    result[: len(values)] = values
    return result
