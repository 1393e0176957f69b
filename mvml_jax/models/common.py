"""What networks and baselines fit alike: the scalers, the labels' rates, the threshold and the fallback."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from mvml_jax.data.batch import Batch
from mvml_jax.data.scaling import Kind, fit_scaler
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views, is_little, thinned
from mvml_jax.jobs import runtime
from mvml_jax.models.base import Fitted, Method
from mvml_jax.models.fallback import fit_fallback
from mvml_jax.training.inputs import Inputs
from mvml_jax.training.steps import scalers

_LISTED = "Only positives are given, so unlisted labels were trained as false: scores rank, but are too low."


def prior_logits(split: Split) -> Float[np.ndarray, " labels"]:
    """The logit of each label's rate among the training entries that count."""
    weights = split.weights_of(split.train).astype(float)
    known, positives = (np.einsum("r,rl->l", weights, mask[split.train]) for mask in (split.counted, split.labels))
    # One imagined row at the mean rate keeps the logit finite, and neutral for a label never annotated.
    mean = (positives.sum() + 0.5) / (known.sum() + 1)
    return np.log((positives + mean) / (known - positives + 1 - mean)).astype(np.float32)


def fit_constants(views: Views, split: Split, kind: Kind | None = None) -> dict[str, Any]:
    """Each view's scaler and the labels' prior, from the training rows."""
    rows = (split.train[has_view] for has_view in split.present[split.train].T)
    return {
        "scalers": {
            str(at): fit_scaler(*pair, kind, labels=split.labels)
            for at, pair in enumerate(zip(views, rows, strict=True))
        },
        "prior": prior_logits(split),
    }


def scaled_inputs(constants: Any, batch: Batch) -> Inputs:
    """A batch as a network sees it, with each row in its own slot."""
    return Inputs(batch.views, batch.present.T, batch.present).scaled(scalers(constants))


@jax.jit
def side_by_side(constants: Any, batch: Batch) -> Float[Array, "rows features"]:
    """All views as one scaled matrix. A missing view is zeros, which is its training mean."""
    return jnp.hstack(scaled_inputs(constants, batch).views)


def finished(method: Method, views: Views, run: Run, state: dict[str, Any], **fields: Any) -> Fitted:
    """The outcome of a fit, with its threshold and its fallback. The method's `predict` must end in `fall_back`."""
    with runtime.sparingly(is_little(views, run.split.labels.shape[1])):
        state = state | fit_fallback(method, state, views, run, expit(prior_logits(run.split)))
        threshold = best_threshold(method, state, views, run.split)
    fields["notes"] = [*fields.get("notes", ()), *([_LISTED] if run.split.listed.any() else [])]
    return Fitted(run, state, threshold, **fields)


def best_threshold(method: Method, state: Any, views: Views, split: Split) -> float:
    """The threshold with the best micro-F1 on the validation rows, or on a sample of many.

    Candidates would reward predicting the false ones too, so with them it stays at one half.
    """
    rows = thinned(split.validation)
    known = split.counted[rows]
    if split.candidates or not split.labels[rows].any():
        return 0.5
    scores, labels = method.scores(state, views, split.present, rows)[known], split.labels[rows][known]
    order = np.argsort(-scores)
    weights = np.repeat(split.weights_of(rows).astype(float), known.sum(axis=1))[order]
    found = (weights * labels[order]).cumsum()
    f1 = found / (weights.cumsum() + found[-1])
    falling = np.pad(scores[order], (0, 1))
    return float(falling[f1.argmax() : f1.argmax() + 2].mean())
