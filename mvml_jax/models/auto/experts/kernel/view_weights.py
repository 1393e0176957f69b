"""Least-squares weights for whichever views a row has."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

Fusion: TypeAlias = dict[str, Any]

_IMAGINED_ROWS = 10


def fit_fusion(
    scores: Float[np.ndarray, "rows views labels"],
    present: Bool[np.ndarray, "rows views"],
    targets: Float[np.ndarray, "rows labels"],
) -> Fusion:
    """The moments of the views' centred, held-out scores, which are zero where a view is missing."""
    pairs = present.T.astype(float) @ present
    moments = (scores @ scores.swapaxes(1, 2)).sum(axis=0, dtype=np.float64) / np.maximum(pairs, 1)
    size, rows = np.sqrt(moments.diagonal() + 1e-12), pairs.diagonal()
    # Views that seldom meet are taken to half agree, and a view with few rows counts for little.
    correlation = (moments / np.outer(size, size) * pairs + 0.5 * _IMAGINED_ROWS) / (pairs + _IMAGINED_ROWS)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    gain = (scores @ targets[..., None]).sum(axis=(0, 2), dtype=np.float64) / np.maximum(rows, 1) / size**2
    fusion = {
        "correlation": vectors * np.maximum(values, 0.05) @ vectors.T,
        "size": size,
        "gain": np.clip(gain, 0.05, 3) * rows / (rows + _IMAGINED_ROWS),
    }
    return {name: value.astype(np.float32) for name, value in fusion.items()}


def view_weights(fusion: Fusion, present: Bool[Any, "rows views"], xp: Any = np) -> Float[Any, "rows views"]:
    """Each view's weight in each row. Views that repeat each other share a weight, and others add up."""
    identity = xp.eye(present.shape[1], dtype=xp.float32)
    matrices = xp.where(present[:, None] & present[..., None], fusion["correlation"], identity)
    weights = xp.linalg.solve(matrices, (present * fusion["gain"] * fusion["size"])[..., None])[..., 0]
    return xp.maximum(weights / fusion["size"], 0)
