"""Empty cells in columns that had none in training. No expert has learned what such a cell means."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.models.arrays import product
from mvml_jax.models.auto.task import Task

_NARROW, _ROWS = 256, 4096
# A column decides a label if one cut of it explains this share of the label's variance.
_DECIDING = 0.25


def fit_reliance(task: Task) -> dict[str, Float[np.ndarray, "width labels"]]:
    """For each narrow view, how much of each label rests on each of its columns that is never empty."""
    rows = np.arange(0, len(task), 1 + len(task) // _ROWS)
    tables = {at: task.columns((at,)) for at, view in enumerate(task.views) if view.shape[1] <= _NARROW}
    relevance = {at: table.relevance(rows, task.targets[rows]) for at, table in tables.items()}
    total = sum(np.square(own).sum(axis=0) for own in relevance.values()) + 1e-12
    reliance = {}
    for at, own in relevance.items():
        full = ~np.isnan(tables[at][rows[task.present[rows, at]]]).any(axis=0)
        reliance[str(at)] = (full[:, None] * own**2 / total * np.minimum(own / _DECIDING, 1)).astype(np.float32)
    return reliance


def kept_share(reliance: dict[str, Any], batch: Batch) -> Float[Array, "rows labels"] | float:
    """How much of what each label rests on the rows still have."""
    blanks = {at: jnp.isnan(batch.views[int(at)]) & batch.present[:, [int(at)]] for at in reliance}
    return 1 - sum(product(blanks[at].astype(jnp.float32), own) for at, own in reliance.items())
