"""Feature scaling, chosen and fitted from a view's present training rows."""

from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.views import Matrix, dense

Kind: TypeAlias = Literal["standard", "square_root", "fourth_root"]
Scaler: TypeAlias = dict[str, Any]

_ROOTS = {"standard": 0, "square_root": 1, "fourth_root": 2}
_BLOCK_VALUES = 2**20
# Far beyond any ordinary z-score, yet small enough that one wild cell cannot overflow a model.
_LARGEST = 1e3


def choose_kind(view: Matrix, rows: np.ndarray) -> Kind:
    """Fourth roots for histograms and counts, z-scores for signed features and measurements in mixed units.

    A non-negative view is a histogram if its rows have nearly one sum to which no few columns give most.
    It holds counts if it is wide and mostly zeros, and no column is a measurement that dwarfs the rest.
    """
    spread_out = rows[:: max(1, len(rows) // max(32, _BLOCK_VALUES // view.shape[1]))]
    sample = np.nan_to_num(dense(view, spread_out))
    sums = sample.sum(axis=1, dtype=np.float64)
    if view.shape[1] < 16 or not sums.any() or sample.min() < 0:
        return "standard"
    largest_share = sample.sum(axis=0, dtype=np.float64).max() / sums.sum()
    sums = sums[sums > 0]
    histogram = sums.std() < 0.02 * sums.mean()
    counts = view.shape[1] >= 50 and np.count_nonzero(sample) < 0.5 * sample.size
    return "fourth_root" if (histogram or counts) and largest_share < 0.25 else "standard"


def fit_scaler(view: Matrix, rows: np.ndarray, kind: Kind | None = None) -> Scaler:
    """Fit a scaler, a dictionary of arrays for `scale`, on `rows` of a view.

    "standard" gives z-scores. The other kinds take roots, bring each row to unit length, centre the columns
    and divide all by one number, for a mean variance of 1. Empty cells end at the column's mean.
    """
    roots = _ROOTS[kind or choose_kind(view, rows)]
    width = view.shape[1]
    count, mean, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    step = max(1, _BLOCK_VALUES // width)
    for start in range(0, len(rows), step):
        block = dense(view, rows[start : start + step])
        filled = ~np.isnan(block)
        block = np.where(filled, block, 0)
        block = _rooted(np, block, roots) if roots else block.astype(np.float64)
        added = filled.sum(axis=0)
        block_mean = block.sum(axis=0, dtype=np.float64) / np.maximum(added, 1)
        centred = (block - block_mean.astype(block.dtype)) * filled
        # Chan's update: merging the blocks' own moments stays accurate where columns have large offsets.
        share = added / np.maximum(count + added, 1)
        squares += np.einsum("ij,ij->j", centred, centred) + (block_mean - mean) ** 2 * count * share
        mean += (block_mean - mean) * share
        count += added
    variance = squares / np.maximum(count, 1)
    varies = np.sqrt(variance) > 1e-7 * np.abs(mean) + 1e-30
    deviation = np.sqrt(np.full(width, variance.mean()) if roots else variance)
    factor = np.divide(1, deviation, out=np.zeros(width), where=varies)
    return {"roots": np.int32(roots), "mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}


def scale(scaler: Scaler, values: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    """Apply a scaler. Its kind is data, so runs that chose different kinds share one compiled program."""
    empty = jnp.isnan(values)
    values = jnp.where(empty, 0, values)
    values = jnp.where(scaler["roots"] > 0, _rooted(jnp, values, scaler["roots"]), values)
    return jnp.where(empty, 0, jnp.clip((values - scaler["mean"]) * scaler["factor"], -_LARGEST, _LARGEST))


def _rooted(xp: Any, values: Any, roots: Any) -> Any:
    root = xp.sqrt(xp.abs(values))
    root = xp.where(roots > 1, xp.sqrt(root), root)
    length = xp.sqrt((root * root).sum(axis=-1, keepdims=True))
    return xp.copysign(root, values) * (1 / xp.maximum(length, 1e-12))
