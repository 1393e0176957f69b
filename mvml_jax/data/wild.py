"""Wild cells: values far beyond the rest of their column, such as 999999 for "not measured"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import bdtr, bdtrc

from mvml_jax.data.views import View, blocks, dense

# A cell is wild at this many times the distance from the median that holds nine cells in ten: 10 normal deviations.
_FENCE = 6
# Counts are wild beyond a step of this factor between one value and the next.
_COUNT_GAP = 10
_CHANCE = 0.02
_UNBOUNDED = np.finfo(np.float32).max


class Bounds(NamedTuple):
    """Where each column's ordinary values end.

    Attributes:
        fences: The lowest and highest values that are not wild.
        edges: The fences, drawn in to the last ordinary value on a side that has wild cells.
        detached: The columns whose wild cells stand apart, and are not the end of a long tail.
    """

    fences: Float[np.ndarray, "2 columns"]
    edges: Float[np.ndarray, "2 columns"]
    detached: Bool[np.ndarray, " columns"]


def measurement_bounds(sample: Float[np.ndarray, "rows columns"]) -> Bounds:
    """Bounds for columns that each have their own unit. Up to a tenth of a column's cells may be wild."""
    least, most = np.fmin.reduce(sample).astype(float), np.fmax.reduce(sample).astype(float)
    reach = np.where(most > least, most - least, np.inf)
    fences = np.stack([np.nan_to_num(least) - reach, np.nan_to_num(most) + reach])
    edges, detached = fences.copy(), np.zeros(sample.shape[1], bool)
    # Sorting is the cost. A column with two values is spared it, as is one whose cells spread over its range.
    between = ((sample > least.astype(np.float32)) & (sample < most.astype(np.float32))).any(axis=0)
    steps = np.abs(sample[1:257] / 2 - sample[:-1][:256] / 2)
    columns = np.flatnonzero(between & ((steps > reach / 16).sum(axis=0) <= 0.3 * (steps >= 0).sum(axis=0)))

    values = sample[:, columns].astype(float)
    (median,) = column_quantiles(values, [0.5])
    distances = np.abs(values - median)
    (usual,) = column_quantiles(distances, [0.9])
    # Where most cells are equal, as in a rare indicator, the others set the scale.
    smallest, small = column_quantiles(np.where(distances > 0, distances, np.nan), [0.05, 0.33])
    reach = _FENCE * np.maximum(usual, 2 * np.minimum(small, 20 * smallest))
    wild, ordinary = distances > reach, np.where(distances <= reach, values, median)
    fences[:, columns] = edges[:, columns] = median - reach, median + reach
    for side, (beyond, edge) in enumerate([(values < median, ordinary.min(0)), (values > median, ordinary.max(0))]):
        edges[side, columns] = np.where((wild & beyond).any(axis=0), edge, fences[side, columns])
    nearest_wild = np.where(wild, distances, np.inf).min(axis=0)
    detached[columns] = wild.any(axis=0) & (nearest_wild > 2 * np.abs(ordinary - median).max(axis=0))
    return Bounds(_narrowed(fences), _narrowed(edges), detached)


def count_bounds(sample: Float[np.ndarray, "rows columns"]) -> Bounds:
    """Bounds for counts or a histogram, whose columns share one unit and so one limit."""
    sizes = np.abs(sample[(sample != 0) & ~np.isnan(sample)])
    sizes.sort()
    sizes = sizes[max(len(sizes) // 20, len(sizes) - sample.size // 10 - 1) :].astype(float)
    gaps = np.flatnonzero(sizes[1:] > _COUNT_GAP * sizes[:-1])
    sums = np.nansum(sample, axis=1, dtype=float)
    # A histogram's peaks may stand far above its floor, but they leave its rows with one sum.
    detached = bool(len(gaps)) and sums.std() > 0.02 * sums.mean()
    limit = _COUNT_GAP * sizes[gaps[0]] if detached else 3 * _COUNT_GAP * sizes[-1] if len(sizes) else np.inf
    fences = _narrowed(np.outer([-1, 1], np.full(sample.shape[1], limit)))
    return Bounds(fences, fences, np.full(sample.shape[1], detached))


def meaningless(
    view: View, rows: np.ndarray, bounds: Bounds, labels: Bool[np.ndarray, "rows labels"], fewest: int
) -> Bool[np.ndarray, " columns"]:
    """The columns with at least `fewest` detached cells, which go with no label more than chance would have it."""
    columns, found = np.flatnonzero(bounds.detached), bounds.detached.copy()
    if not len(columns):
        return found
    low, high = bounds.fences[:, columns]
    cells, hits = np.zeros((len(columns), 1), int), np.zeros((len(columns), labels.shape[1]), int)
    for block in blocks(len(rows), view.shape[1] + labels.shape[1]):
        values = dense(view, rows[block])[:, columns]
        wild = ((values < low) | (values > high)).T.astype(np.float32)
        cells += wild.sum(axis=1, keepdims=True).astype(int)
        hits += (wild @ labels[rows[block]].astype(np.float32)).astype(int)
    rates = labels[rows].mean(axis=0)
    chance = np.minimum(bdtr(hits, cells, rates), bdtrc(hits - 1, cells, rates)).min(axis=1)
    found[columns] = (cells[:, 0] >= fewest) & (chance > _CHANCE / labels.shape[1])
    return found


def column_quantiles(
    values: Float[np.ndarray, "rows columns"], shares: Sequence[float]
) -> Float[np.ndarray, "shares columns"]:
    """Each column's nearest value to each quantile, leaving out NaN. A column with no value gives 0."""
    ordered = np.array(values.T, order="C")
    ordered.sort()
    last = np.maximum(len(values) - 1 - np.count_nonzero(np.isnan(ordered), axis=1), 0)
    return np.nan_to_num(np.take_along_axis(ordered, np.rint(np.outer(last, shares)).astype(int), axis=1).T)


def _narrowed(bounds: np.ndarray) -> np.ndarray:
    return bounds.clip(-_UNBOUNDED, _UNBOUNDED).astype(np.float32)
