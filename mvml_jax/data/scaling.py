"""Feature scaling, chosen and fitted from a view's present training rows, and proof against wild cells."""

from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mvml_jax.data import wild
from mvml_jax.data.views import BLOCK_VALUES, View, blocks, dense, thinned

Kind: TypeAlias = Literal["standard", "square_root", "fourth_root"]
Scaler: TypeAlias = dict[str, Any]

_ROOTS = {"standard": 0, "square_root": 1, "fourth_root": 2}
_SAMPLE_VALUES = BLOCK_VALUES // 4
# Far beyond any ordinary z-score, yet small enough not to overflow a model.
_LARGEST = 1e3
# Cells beyond a column's bounds keep their order, within this many deviations of the bound.
_OVERSHOOT = 2


def choose_kind(view: View, rows: np.ndarray) -> Kind:
    """Fourth roots for histograms and counts, z-scores for signed features and measurements in mixed units.

    A non-negative view is a histogram if its rows have nearly one sum to which no few columns give most.
    It holds counts if it is wide and mostly zeros, and no column is a measurement that dwarfs the rest.
    Wild cells do not enter the choice.
    """
    return _kind(_sample(view, rows))


def fit_scaler(
    view: View, rows: np.ndarray, kind: Kind | None = None, *, labels: Bool[np.ndarray, "rows labels"] | None = None
) -> Scaler:
    """Fit a scaler, a dictionary of arrays for `scale`, on `rows` of a view, or on a sample of many.

    "standard" gives z-scores. The other kinds take roots, bring each row to unit length, centre the columns
    and divide all by one number, for a mean variance of 1. Empty cells end at the column's mean.

    Wild cells are drawn in to just beyond their column's ordinary values, so they set no scale and still stand out.
    Given `labels`, for all of the view's rows, those that go with no label are faults and count as empty.
    """
    rows = thinned(rows)
    sample = _sample(view, rows)
    roots = _ROOTS[kind or _kind(sample)]
    bounds = wild.count_bounds(sample) if roots else wild.measurement_bounds(sample)
    faulty = np.zeros(view.shape[1], bool)
    if labels is not None:
        # One wild count distorts its whole row, while one or two wild measurements do no harm.
        faulty = wild.meaningless(view, rows, bounds, labels, fewest=0 if roots else 3)
    low, high = np.where(faulty, bounds.fences, bounds.edges)
    scaler = {"roots": np.int32(roots), "low": low, "high": high, "faulty": faulty}
    mean, variance = _moments(view, rows, scaler)
    varies = np.sqrt(variance) > 1e-7 * np.abs(mean) + 1e-30
    deviation = np.sqrt(np.full(len(mean), variance.mean()) if roots else variance)
    factor = np.divide(1, deviation, out=np.zeros(len(mean)), where=varies)
    return scaler | {"mean": mean.astype(np.float32), "factor": factor.astype(np.float32)}


def scale(scaler: Scaler, values: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    """Apply a scaler. Its kind is data, so runs that chose different kinds share one compiled program."""
    # Scalers in models of format 1 have no bounds.
    inside, empty = _bounded(jnp, {"low": -np.inf, "high": np.inf, "faulty": False} | scaler, values)
    excess = jnp.clip(jnp.where(empty, 0, values - inside) * scaler["factor"], -_LARGEST, _LARGEST)
    rooted = scaler["roots"] > 0
    scaled = (jnp.where(rooted, _rooted(jnp, inside, scaler["roots"]), inside) - scaler["mean"]) * scaler["factor"]
    scaled += jnp.where(rooted, 0, _OVERSHOOT * excess / (jnp.abs(excess) + 10))
    return jnp.where(empty, 0, jnp.clip(scaled, -_LARGEST, _LARGEST))


def _sample(view: View, rows: np.ndarray) -> np.ndarray:
    spread_out = rows[:: max(1, len(rows) // max(32, _SAMPLE_VALUES // view.shape[1]))]
    return dense(view, spread_out) if len(rows) else np.zeros((1, view.shape[1]), np.float32)


def _kind(sample: np.ndarray) -> Kind:
    if sample.shape[1] < 16 or 5 * np.count_nonzero(sample < 0) > sample.size:
        return "standard"
    beyond = np.abs(sample) > wild.count_bounds(sample).fences[1]
    sample = np.where(beyond | np.isnan(sample), 0, sample)
    sums, totals = sample.sum(axis=1, dtype=np.float64), sample.sum(axis=0, dtype=np.float64)
    if not sums.any() or sample.min() < 0 or totals.max() >= 0.25 * totals.sum() or beyond.mean(axis=0).max() > 0.25:
        return "standard"
    if sample.shape[1] >= 50 and np.count_nonzero(sample) < 0.5 * sample.size:
        return "fourth_root"
    # Rows that lost cells have lost part of their sum. Columns with large offsets give even sums too, but hardly vary.
    sums = sums[sums > 0]
    even = sums.std() < (0.02 + np.sqrt(beyond.mean())) * sums.mean()
    usual, spread = np.abs(wild.column_quantiles(sample[:256], [0.5, 0.9])).sum(axis=1) if even else (1, 0)
    return "fourth_root" if spread > 1.15 * usual else "standard"


def _moments(view: View, rows: np.ndarray, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance, after its bounds and roots, over the cells that are not empty."""
    count, mean, squares = np.zeros((3, view.shape[1]))
    for part in blocks(len(rows), view.shape[1], _SAMPLE_VALUES // 4):
        block, empty = _bounded(np, scaler, dense(view, rows[part]))
        block = _rooted(np, block, scaler["roots"]) if scaler["roots"] else block.astype(np.float64)
        added = len(block) - (empty.sum(axis=0) if empty.any() else 0)
        block_mean = block.sum(axis=0, dtype=np.float64) / np.maximum(added, 1)
        block -= block_mean.astype(block.dtype)
        block[empty] = 0
        # Chan's update: merging the blocks' own moments stays accurate where columns have large offsets.
        share = added / np.maximum(count + added, 1)
        squares += np.einsum("ij,ij->j", block, block) + (block_mean - mean) ** 2 * count * share
        mean += (block_mean - mean) * share
        count += added
    return mean, squares / np.maximum(count, 1)


def _bounded(xp: Any, scaler: Scaler, values: Any) -> tuple[Any, Any]:
    """The values within their bounds, with 0 in the cells that count as empty, and those cells."""
    inside = xp.minimum(xp.maximum(values, scaler["low"]), scaler["high"])
    empty = xp.isnan(values) | (scaler["faulty"] & (inside != values))
    return xp.where(empty, 0, inside), empty


def _rooted(xp: Any, values: Any, roots: Any) -> Any:
    root = xp.sqrt(xp.abs(values))
    root = xp.where(roots > 1, xp.sqrt(root), root)
    length = xp.sqrt((root * root).sum(axis=-1, keepdims=True))
    return xp.copysign(root, values) * (1 / xp.maximum(length, 1e-12))
