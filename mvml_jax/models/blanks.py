"""Empty cells in columns that had none in training. No method has learned what such a cell means."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.splits import Split
from mvml_jax.data.views import View, Views, blocks, dense, thinned
from mvml_jax.models.arrays import product
from mvml_jax.models.columns import Columns

_WIDEST, _ROWS = 1024, 4096
# A column decides a label if one cut of it explains this share of the label's variance.
_DECIDING = 0.25
_NEGLIGIBLE = 0.1


def fit_reliance(views: Views, split: Split, rows: np.ndarray) -> dict[str, Any]:
    """The entry "reliance" of a state, if any: by view, how much of each label rests on each column never empty."""
    sample = thinned(rows, _ROWS)
    labels, counted = split.labels[sample], split.counted[sample]
    targets = np.where(counted, labels - labels.sum(axis=0) / np.maximum(counted.sum(axis=0), 1), 0).astype(np.float32)
    each = np.arange(len(sample))
    relevance = {
        at: Columns([view[sample]], each, split.present[sample][:, [at]]).relevance(each, targets)
        for at, view in enumerate(views)
        if view.shape[1] <= _WIDEST
    }
    total = sum(np.square(own).sum(axis=0) for own in relevance.values()) + 1e-12
    reliance = {}
    for at, own in relevance.items():
        weights = (own**2 / total * np.minimum(own / _DECIDING, 1)).astype(np.float32)
        if weights.sum(axis=0).max() > _NEGLIGIBLE:
            reliance[str(at)] = weights * _never_empty(views[at], thinned(rows[split.present[rows, at]]))[:, None]
    return {"reliance": reliance} if reliance else {}


def kept_share(state: Any, batch: Batch) -> Float[Array, "rows labels"] | float:
    """How much of what each label rests on the rows still have."""
    reliance = state.get("reliance", {})
    blanks = {at: jnp.isnan(batch.views[int(at)]) & batch.present[:, [int(at)]] for at in reliance}
    return 1 - sum(product(blanks[at].astype(jnp.float32), own) for at, own in reliance.items())


def _never_empty(view: View, rows: np.ndarray) -> np.ndarray:
    empty = np.zeros(view.shape[1], bool)
    for block in blocks(len(rows), view.shape[1]):
        empty |= np.isnan(dense(view, rows[block])).any(axis=0)
    return ~empty
