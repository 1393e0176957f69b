"""Every metric of some scores on the host, through few compiled programs."""

import functools
import math
from typing import Any

import jax
import numpy as np

from mvml_jax import metrics
from mvml_jax.data.views import capacity, padded
from mvml_jax.jobs import runtime

# Fewer rows are padded to this, so that a small study's test and validation rows share one program.
_SHARED_ROWS = 512
_FEW_ENTRIES, _HASTY_ENTRIES = 2**16, 2**18


def measure(
    scores: np.ndarray,
    labels: np.ndarray,
    known: np.ndarray,
    ranked: np.ndarray,
    thresholds: Any,
    empty_rows: str,
    names: tuple[str, ...] = metrics.NAMES,
) -> dict[str, float | None]:
    """Metrics on the known entries, or None where undefined. Row-wise ones take only the `ranked` rows."""
    size = capacity(max(len(scores), _SHARED_ROWS))
    arrays = (padded(values, size) for values in (np.asarray(scores, np.float32), labels, known, ranked))
    # On few entries, computing every metric costs less than compiling a program for some.
    entries = size * labels.shape[1]
    computed = metrics.NAMES if entries <= _FEW_ENTRIES else names
    program = _program(computed, empty_rows, "least" if entries <= _HASTY_ENTRIES else "full")
    figures = jax.device_get(program(*arrays, np.full(labels.shape[1], thresholds, np.float32)))
    return {name: float(figures[name]) if math.isfinite(figures[name]) else None for name in names}


@functools.cache
def _program(names: tuple[str, ...], empty_rows: Any, effort: runtime.Effort) -> Any:
    def figures(scores: Any, labels: Any, known: Any, ranked: Any, thresholds: Any) -> dict[str, Any]:
        every, within_rows = (
            metrics.all_metrics(scores, labels, where=where, threshold=thresholds, empty_rows=empty_rows)
            for where in (known, known & ranked[:, None])
        )
        return {name: (within_rows if name in metrics.WITHIN_ROWS else every)[name] for name in names}

    return runtime.jit(figures, effort)
