"""Wild cells: values far beyond the rest of their column, such as 999999 for "not measured"."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def column_quantiles(
    values: Float[np.ndarray, "rows columns"], shares: Sequence[float]
) -> Float[np.ndarray, "shares columns"]:
    """Each column's nearest value to each quantile, leaving out NaN. A column with no value gives 0."""
    if not len(values):
        return np.zeros((len(shares), values.shape[1]), values.dtype)
    ordered = np.array(values.T, order="C")
    ordered.sort()
    last = np.maximum(len(values) - 1 - np.count_nonzero(np.isnan(ordered), axis=1), 0)
    return np.nan_to_num(np.take_along_axis(ordered, np.rint(np.outer(last, shares)).astype(int), axis=1).T)
