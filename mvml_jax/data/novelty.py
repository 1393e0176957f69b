"""How familiar a row is: whether most of its features lie within, or near, the range of the training rows."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jaxtyping import Array, Bool, Float

from mvml_jax.data.batch import Batch, SparseRows
from mvml_jax.data.views import View, Views, blocks, dense, stays_sparse, thinned

Novelty: TypeAlias = dict[str, dict[str, Any]]

_PARTS = 8
# A cell goes from near to far between these distances beyond its column's range, in widths of that range.
_NEAR, _FAR = 0.05, 0.35
# A row goes from familiar to unknown between these shares of far cells.
_FAMILIAR, _UNKNOWN = 0.5, 0.65


def fit_novelty(views: Views, present: Bool[np.ndarray, "rows views"], rows: np.ndarray) -> Novelty:
    """Each column's range in `rows`, or in a sample of many. A wide sparse view has one range for all its columns."""
    return {str(at): _range(view, thinned(rows[present[rows, at]])) for at, view in enumerate(views)}


def familiarity(novelty: Novelty, batch: Batch) -> Float[Array, " rows"]:
    """1 for an ordinary row, falling to 0 once most of its cells are far. It is 0 for a row with no view.

    Empty cells and ordinary zeros are not counted. Nor is the first far cell, as it may be the sign of a label.
    """
    counts = jnp.zeros((2, len(batch.present)))
    for at, view in enumerate(batch.views):
        bounds, values = novelty[str(at)], view.values if isinstance(view, SparseRows) else view
        beyond = jnp.maximum(bounds["low"] - values, values - bounds["high"]) / bounds["width"]
        far = jnp.nan_to_num(jnp.clip((beyond - _NEAR) / (_FAR - _NEAR), 0, 1))
        cells = far, ((jnp.abs(values) > 0) | (far > 0)).astype(far.dtype)
        if isinstance(view, SparseRows):
            sums = [jax.ops.segment_sum(part, view.rows, view.shape[0], indices_are_sorted=True) for part in cells]
        else:
            sums = [part.sum(axis=1) for part in cells]
        counts += jnp.where(batch.present[:, at], jnp.stack(sums), 0)
    share = (counts[0] - 1) / jnp.maximum(counts[1] - 1, 1)
    unknown = jnp.clip((share - _FAMILIAR) / (_UNKNOWN - _FAMILIAR), 0, 1)
    return jnp.where(batch.present.any(axis=1), 1 - unknown, 0)


def _range(view: View, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The extremes, unless one part of the rows has an extreme far beyond all the other parts'."""
    lows, highs = np.stack([_extremes(view, rows[at::_PARTS]) for at in range(_PARTS)], axis=1)
    low: Any
    high: Any
    (lowest, low), (highest, high) = np.sort(lows, axis=0)[:2], -np.sort(-highs, axis=0)[:2]
    inner = high - low
    low, high = np.where(low - lowest > inner, low, lowest), np.where(highest - high > inner, high, highest)
    # A rare word or category may reach what the others do, although these rows seldom or never have it.
    from_zero = (low == 0) & (high > 0)
    if from_zero.any():
        rare = (low == 0) & ~(highs > 0).all(axis=0)
        high = np.where(rare, np.maximum(high, np.median(high[from_zero])), high)
    # Few rows show little of a column's range.
    slack = (high - low) * 4 / max(len(rows), 1)
    ends = {"low": low - slack, "high": high + slack, "width": np.maximum(high - low, 1e-30)}
    # In a column that was always empty, nothing is far.
    ends["width"] = np.where(np.isnan(low), np.inf, ends["width"])
    limit = np.finfo(np.float32).max
    return {name: np.nan_to_num(end).clip(-limit, limit).astype(np.float32) for name, end in ends.items()}


def _extremes(view: View, rows: np.ndarray) -> Float[np.ndarray, "2 columns"]:
    """The lowest and highest value of each column, or NaN where it has none."""
    if stays_sparse(view):
        stored = sp.csr_array(view[rows]).data
        return np.array([[np.nanmin(stored, initial=0)], [np.nanmax(stored, initial=0)]], float)
    low, high = np.full((2, view.shape[1]), np.nan)
    for block in blocks(len(rows), view.shape[1]):
        values = dense(view, rows[block])
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
    return np.stack([low, high])
