"""How a label's held-out errors go with those of the row's other labels."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

_PENALTY = 20.0


class Surprises:
    """A ridge regression of each label's residual, the given entry less its held-out score, on the other labels'."""

    def __init__(self, moments: Float[np.ndarray, "labels labels"]) -> None:
        """`moments` is the sum, over the source rows, of the outer products of their residuals."""
        self.precision = scipy.linalg.inv(moments + _PENALTY * np.eye(len(moments))).astype(np.float32)

    def of(self, residuals: Float[np.ndarray, "rows labels"], is_source: Any, by_count: bool) -> np.ndarray:
        """Each residual as the row's others predict it. A source row is judged as if it had been left out.

        Without `by_count` the weights sum to zero: it matters which other labels a row has, but not how many.
        """
        diagonal, whitened = self.precision.diagonal(), residuals @ self.precision
        leverage = (whitened * residuals).sum(axis=1, keepdims=True) - whitened**2 / diagonal
        surprise = residuals - whitened / diagonal / np.maximum(1 - leverage * is_source, 1e-3)
        if by_count:
            return surprise
        mean_weight = (1 - self.precision.sum(axis=0) / diagonal) / max(len(diagonal) - 1, 1)
        return surprise - mean_weight * (residuals.sum(axis=1, keepdims=True) - residuals)
