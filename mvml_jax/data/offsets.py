"""Large offsets, such as that of epoch seconds, taken off before float32 would round the differences away."""

import functools
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.disk import DiskView
from mvml_jax.data.views import BLOCK_VALUES, blocks, thinned

Offsets: TypeAlias = tuple[tuple[int, float], ...]
"""Pairs of a feature's position and the number that was subtracted from it."""

_SAMPLE_ROWS = 128
_TOLERATED_ERROR = 1e-3
# Values closer than this, relative to their size, differ only by float64's own rounding.
_NOISE = 2.0**-46


def find(matrix: Any) -> Offsets:
    """The features of a dense or CSR matrix that need an offset. It is the median of their distinct values."""
    if matrix.dtype.kind not in "uif" or np.can_cast(matrix.dtype, np.float32):
        return ()
    if isinstance(matrix, DiskView):
        return find(matrix[thinned(np.arange(len(matrix)), max(_SAMPLE_ROWS, BLOCK_VALUES // matrix.shape[1]))])
    if sp.issparse(matrix):
        matrix = sp.csr_array(matrix)
        sample = matrix[:: max(1, matrix.shape[0] // _SAMPLE_ROWS)]
        columns, counts = np.unique(sample.indices, return_counts=True)
        if not len(full := columns[counts > sample.shape[0] / 2]):
            return ()
        return tuple((int(full[at]), offset) for at, offset in find(matrix[:, full].toarray()))
    with np.errstate(over="ignore", invalid="ignore"):
        found = ((int(at), _offset(matrix[:, at])) for at in _rounded(matrix, np.flatnonzero(_are_crowded(matrix))))
        return tuple((at, offset) for at, offset in found if offset)


def is_needed(column: np.ndarray) -> bool:
    """Whether one float64 column needs an offset."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.any(abs(column.astype(np.float32) - column) > 0) and _are_crowded(column) and _offset(column))


def narrowed(matrix: Any, offsets: Offsets) -> Any:
    """A dense or CSR matrix as float32, less its offsets."""
    if isinstance(matrix, DiskView):
        done = matrix.dtype == np.float32 and not offsets
        return matrix if done else matrix.through(functools.partial(narrowed, offsets=offsets))
    places, amounts = [at for at, _ in offsets], np.array([amount for _, amount in offsets])
    with np.errstate(over="ignore"):
        if not sp.issparse(matrix):
            result = np.array(matrix, np.float32, order="C", copy=True if offsets else None)
            if offsets:
                result[:, places] = matrix[:, places] - amounts
            return result
        return sp.csr_array(restored(matrix, tuple(zip(places, -amounts, strict=True))), dtype=np.float32)


def restored(matrix: Any, offsets: Offsets) -> Any:
    """A matrix with its offsets added back, as float64. With none, it is returned as it is."""
    if not offsets:
        return matrix
    if isinstance(matrix, DiskView):
        return matrix.through(functools.partial(restored, offsets=offsets))
    row = np.zeros((1, matrix.shape[1]))
    row[0, [at for at, _ in offsets]] = [amount for _, amount in offsets]
    if not sp.issparse(matrix):
        return matrix + row
    return sp.csr_array(matrix.astype(np.float64) + sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(row))


def _are_crowded(matrix: np.ndarray) -> np.ndarray:
    """For each column, whether a sample fails to show that its values are far apart."""
    sample = np.sort(matrix[:: max(1, len(matrix) // _SAMPLE_ROWS)].astype(np.float64), axis=0)
    gaps = np.diff(sample, axis=0)
    apart = (gaps > abs(sample[1:]) * 2**-11).sum(axis=0)
    return (apart < 8) | (apart < 0.6 * (gaps > 0).sum(axis=0))


def _rounded(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those of the columns that float32 changes."""
    changed = np.zeros(len(columns), bool)
    for rows in blocks(len(matrix), len(columns)):
        block = matrix[rows] if len(columns) == matrix.shape[1] else matrix[rows].take(columns, axis=1)
        changed |= (abs(block.astype(np.float32) - block) > 0).any(axis=0)
    return columns[changed]


def _offset(column: np.ndarray) -> float:
    values = np.unique(column[np.isfinite(column)]).astype(np.float64)
    if len(values) < 2:
        return 0.0
    middle = values[len(values) // 2]
    spread = np.median(abs(values - middle))
    if not abs(middle) * _NOISE < spread < abs(middle) / 16:
        return 0.0
    coarse = np.spacing(np.float32(abs(middle))) / 2 > _TOLERATED_ERROR * spread
    merged = not (values % 1).any() and not np.diff(values.astype(np.float32)).all()
    return float(middle) if coarse or merged else 0.0
