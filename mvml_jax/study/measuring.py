"""Every metric of some scores on the host, through few compiled programs."""

import functools
import math
from typing import Any

import jax
import numpy as np

from mvml_jax import metrics
from mvml_jax.data.views import capacity, padded

# Fewer rows are padded to this, so that a small study's test and validation rows share one program.
_SHARED_ROWS = 512


def measure(
    scores: np.ndarray, labels: np.ndarray, known: np.ndarray, ranked: np.ndarray, thresholds: Any, empty_rows: str
) -> dict[str, float | None]:
    """Each metric on the known entries, or None where it is undefined. Row-wise ones take only the `ranked` rows."""
    size = capacity(max(len(scores), _SHARED_ROWS))
    arrays = (padded(values, size) for values in (np.asarray(scores, np.float32), labels, known, ranked))
    figures = jax.device_get(_measure(*arrays, np.full(labels.shape[1], thresholds, np.float32), empty_rows))
    return {name: float(figures[name]) if math.isfinite(figures[name]) else None for name in metrics.NAMES}


@functools.partial(jax.jit, static_argnames="empty_rows")
def _measure(scores: Any, labels: Any, known: Any, ranked: Any, thresholds: Any, empty_rows: str) -> Any:
    every, within_rows = (
        metrics.all_metrics(scores, labels, where=where, threshold=thresholds, empty_rows=empty_rows)
        for where in (known, known & ranked[:, None])
    )
    return every | {name: within_rows[name] for name in metrics.WITHIN_ROWS}
