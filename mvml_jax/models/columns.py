"""All views side by side on the host, as trees read them, and the columns that are worth reading."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Float, Int

from mvml_jax.data.views import Views, blocks, dense

_QUANTILES = (0.1, 0.5, 0.9)
_IMAGINED_ROWS = 3
_SPARSE_SHARE = 0.15
_MANY_COUNTS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """Some rows of some views as one View, in which a missing view is empty cells. Its rows count from 0."""

    views: Views
    rows: Int[np.ndarray, " rows"]
    present: Bool[np.ndarray, "rows views"]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), sum(view.shape[1] for view in self.views)

    def __getitem__(self, at: Any) -> Float[np.ndarray, "rows width"]:
        return self.take(at, np.arange(self.shape[1]))

    def take(self, at: Any, columns: Int[np.ndarray, " columns"]) -> Float[np.ndarray, "rows columns"]:
        """Some rising columns of some rows."""
        rows, parts = self.rows[at], []
        edges = itertools.pairwise(itertools.accumulate([0, *(view.shape[1] for view in self.views)]))
        for index, (start, stop) in enumerate(edges):
            part = self._cells(index, rows, columns[(columns >= start) & (columns < stop)] - start)
            part[~self.present[at, index]] = np.nan
            parts.append(part)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _cells(self, index: int, rows: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, "rows columns"]:
        view = self.views[index]
        if len(columns) == view.shape[1]:
            return dense(view, rows)
        if self._by_column[index] is not None:
            return self._by_column[index][:, columns].tocsr()[rows].toarray()
        return dense(view[:, columns], rows) if sp.issparse(view) else view[np.ix_(rows, columns)]

    @functools.cached_property
    def _by_column(self) -> list[Any]:
        """The views that are mostly zeros, however they are stored, in the form that gives columns quickly."""
        samples = (view[self.rows[own][:256]] for view, own in zip(self.views, self.present.T, strict=True))
        few = [(sample != 0).sum() < _SPARSE_SHARE * np.prod(sample.shape) for sample in samples]
        return [sp.csc_array(view) if sparse else None for view, sparse in zip(self.views, few, strict=True)]

    def best(self, at: Int[np.ndarray, " rows"], targets: Float[np.ndarray, "rows labels"], count: int) -> list[Any]:
        """For each target, the `count` columns that bear most on it in these rows."""
        if self.shape[1] <= count:
            return [np.arange(self.shape[1])] * targets.shape[1]
        parts = (self.relevance(at, targets[:, own]) for own in blocks(targets.shape[1], self.shape[1]))
        return [best_columns(relevance, count) for part in parts for relevance in part.T]

    def relevance(
        self, at: Int[np.ndarray, " rows"], targets: Float[np.ndarray, "rows labels"]
    ) -> Float[np.ndarray, "width labels"]:
        """The share of each centred target that one cut of each column explains, whatever its scale."""
        found = []
        for index, (view, has_view) in enumerate(zip(self.views, self.present[at].T, strict=True)):
            rows, own = self.rows[at[has_view]], targets[has_view]
            own = own - own.sum(axis=0) / max(len(own), 1)
            best, full = np.zeros((view.shape[1], own.shape[1]), np.float32), np.arange(view.shape[1])
            if self._by_column[index] is not None:
                # A column of mostly zeros has one cut worth trying. Measurements may stand among such columns.
                filled = (self._by_column[index][rows] != 0).astype(np.float32)
                best, full = _explained(filled, own), np.flatnonzero(filled.sum(axis=0) > len(rows) / 2)
            for block in blocks(len(full), len(rows)) if len(rows) else ():
                values = self._cells(index, rows, full[block])
                ordered = np.sort(np.nan_to_num(values[:: len(rows) // 256 + 1]), axis=0)
                for share in _QUANTILES:
                    above = (values > ordered[int(share * len(ordered))]).astype(np.float32)
                    best[full[block]] = np.maximum(best[full[block]], _explained(above, own))
            found.append(best)
        return np.concatenate(found) / ((targets * targets).sum(axis=0) + 1e-6)


def best_columns(relevance: Float[np.ndarray, " width"], count: int) -> Int[np.ndarray, " columns"]:
    """The most relevant columns, rising."""
    return np.sort(np.argpartition(-relevance, min(count, len(relevance)) - 1)[:count])


def counts_and_measurements(values: Float[np.ndarray, "rows width"]) -> list[Int[np.ndarray, " _columns"]]:
    """If many rare counts stand beside measurements, the columns of each kind. No one scaling suits both."""
    sample = np.nan_to_num(values[:: 1 + len(values) // 256])
    whole = (sample == sample.round()).all(axis=0)
    counts = whole & (np.count_nonzero(sample, axis=0) < len(sample) / 2)
    mixed = sample[:, counts].any(axis=0).sum() >= _MANY_COUNTS and not whole.all()
    return [np.flatnonzero(kind).astype(np.int32) for kind in (counts, ~counts)] if mixed else []


def _explained(above: Any, targets: np.ndarray) -> np.ndarray:
    count = above.sum(axis=0)
    spread = count * (1 - count / max(len(targets), 1)) + _IMAGINED_ROWS
    return (above.T @ targets) ** 2 / spread[:, None]
