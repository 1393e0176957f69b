"""A few numbers for each row of a view, whose distances follow those of the rows.

Values are rounded to whole steps and summed with signs, so the arithmetic is exact: equal rows get equal sketches,
on every machine, whether the view is dense or sparse.
"""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.raw import RawView
from mvml_jax.data.views import BLOCK_VALUES, Matrix, blocks, stays_sparse
from mvml_jax.data.wild import column_quantiles

WIDTH = 64
_SAMPLE_ROWS = 512
# A column's usual range spans so many steps, and a value stops so many steps from the centre.
_STEPS, _FARTHEST = 2**11, 2**16
# Columns beyond this many share their signs with earlier ones.
_DISTINCT_COLUMNS = 8191
_WIDEST_CODED = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Sketcher:
    """Sketches the rows of one view. A row of zeros has a sketch of zeros.

    Attributes:
        view: The view, as numbers.
        centre: Each column's median, or 0 if most of it is 0.
        factor: The steps in one unit of each column.
        signs: How the columns enter the sketch.
        coincidence: The log of the chance that two rows are equal, were the columns independent.
    """

    view: Matrix
    centre: Float[np.ndarray, " columns"]
    factor: Float[np.ndarray, " columns"]
    signs: Float[np.ndarray, "distinct_columns width"]
    coincidence: float

    @classmethod
    def of(cls, view: Any, rows: np.ndarray, generator: np.random.Generator) -> Self:
        """The sketcher for a view that these rows have."""
        view = view.sketch() if isinstance(view, RawView) else view
        width = view.shape[1]
        size = _SAMPLE_ROWS if stays_sparse(view) else np.clip(BLOCK_VALUES // width, 32, _SAMPLE_ROWS)
        sample = sp.csr_array(view[generator.choice(rows, min(len(rows), size), replace=False)])
        sample.eliminate_zeros()
        stored = np.bincount(sample.indices, minlength=width)
        spread = np.bincount(sample.indices, np.abs(np.nan_to_num(sample.data)), width) / np.maximum(stored, 1)
        centre, full = np.zeros(width, np.float32), np.flatnonzero(2 * stored > sample.shape[0])
        least, low, centre[full], high, most = column_quantiles(sample[:, full].toarray(), [0, 0.05, 0.5, 0.95, 1])
        spread[full] = np.where(high > low, high.astype(float) - low, most.astype(float) - least)
        spread[spread == 0] = np.median(spread[spread > 0]) if spread.any() else 1
        factor = (_STEPS / np.maximum(spread, 1e-30)).astype(np.float32)
        signs = generator.choice(np.array([-1, 1], np.float32), (min(width, _DISTINCT_COLUMNS), WIDTH))
        return cls(view, centre, factor, signs, _coincidence(sample))

    def __call__(self, rows: np.ndarray) -> Float[np.ndarray, "rows width"]:
        width = self.view.shape[1]
        sketch, origin = np.empty((len(rows), WIDTH), np.float32), self._steps(np.zeros(width, np.float32))
        if sp.issparse(self.view):
            for block in blocks(len(rows), self.view.size // self.view.shape[0], 2**20):
                part = self.view[rows[block]]
                steps = self._steps(part.data, part.indices) - origin[part.indices]
                folded = steps, part.indices % len(self.signs), part.indptr
                sketch[block] = sp.csr_array(folded, (part.shape[0], len(self.signs))) @ self.signs
        else:
            signs = self.signs[np.arange(width) % len(self.signs)]
            for block in blocks(len(rows), width, 2**18):
                sketch[block] = (self._steps(self.view[rows[block]]) - origin) @ signs
        return sketch

    def _steps(self, values: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        with np.errstate(over="ignore"):
            steps = values - self.centre[columns]
            steps *= self.factor[columns]
        steps[np.isnan(steps)] = 0
        return np.rint(steps.clip(-_FARTHEST, _FARTHEST, out=steps), out=steps)


def _coincidence(sample: sp.csr_array) -> float:
    """Neighbouring columns that exclude each other, as a category's indicators do, count as one variable."""
    sample.data = np.nan_to_num(sample.data)
    differs = sample[1:] != sample[:-1]
    differing = np.bincount(differs.indices)
    if sample.shape[1] <= _WIDEST_CODED:
        starts, taken = [], np.ones(sample.shape[0], bool)
        for at, column in enumerate(sample.toarray().T != 0):
            if at == 0 or (taken & column).any():
                starts.append(at)
                taken = np.zeros_like(taken)
            taken |= column
        differing = np.logical_or.reduceat(differs.toarray(), starts, axis=1).sum(axis=0)
    return np.log1p(-differing / (differs.shape[0] + 0.5)).sum()
