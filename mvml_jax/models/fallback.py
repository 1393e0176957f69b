"""Scores for rows that training did not prepare a method for: rows far from all others, and rows that lack a view."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit, logit

from mvml_jax.data.batch import Batch
from mvml_jax.data.novelty import familiarity, fit_novelty
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.models.base import Method

_ROWS = 30
# A method has learned to do without a view if this share of its training rows lack it.
_PRACTISED = 0.05
_TRIAL_ROWS, _TRIAL_VIEWS = 256, 12
_SMALLEST = 1e-6


def fit_fallback(
    method: Method, state: Any, views: Views, run: Run, rates: Float[np.ndarray, " labels"]
) -> dict[str, Any]:
    """The entries that `fall_back` needs in a state, for a method that predicts from `state` without them."""
    split = run.split
    fallback: dict[str, Any] = {"rates": rates}
    if absences := _fit_absences(method, state, views, run):
        fallback["absences"] = absences
    return {"novelty": fit_novelty(views, split.present, split.train), "fallback": fallback}


def fall_back(state: Any, batch: Batch, scores: Float[Any, "rows labels"]) -> Float[Any, "rows labels"]:
    """`scores`, corrected for views that training never lacked, and drawn to the labels' rates in unfamiliar rows.

    A state with no fallback, as in models of format 1, keeps its scores.
    """
    return _fall_back(state["fallback"], state["novelty"], batch, scores) if "fallback" in state else scores


@jax.jit
def _fall_back(fallback: Any, novelty: Any, batch: Batch, scores: Array) -> Array:
    if absences := fallback.get("absences"):
        absent = ~batch.present & absences["patterns"].any(axis=0)
        # A pattern that was tried takes its own correction, and any other a blend of the nearest ones.
        nearness = (1e-3 + (absent[:, None] != absences["patterns"]).sum(axis=2)) ** -4.0
        nearness /= nearness.sum(axis=1, keepdims=True)
        slopes, shifts = (jnp.matmul(nearness, absences[name], precision="highest") for name in ("slopes", "shifts"))
        logits = jax.scipy.special.logit(scores.clip(_SMALLEST, 1 - _SMALLEST))
        scores = jnp.where(absent.any(axis=1, keepdims=True), jax.nn.sigmoid(slopes[:, None] * logits + shifts), scores)
    trust = familiarity(novelty, batch)[:, None]
    return jnp.where(trust > 0, trust * scores, 0) + (1 - trust) * fallback["rates"]


def _fit_absences(method: Method, state: Any, views: Views, run: Run) -> dict[str, np.ndarray] | None:
    """Try the method without each view that it has always had, and with that view alone.

    Each trial gives a slope for the logits and a shift for each label, with which they best predict what the method
    says with the views. That needs no labels, and leaves the scores of complete rows as they are.
    """
    split = run.split
    always = split.present[split.train].mean(axis=0) > 1 - _PRACTISED
    if len(views) == 1 or not always.any():
        return None
    widest = sorted(np.flatnonzero(always), key=lambda at: -views[at].shape[1])[:_TRIAL_VIEWS]
    each = np.eye(len(views), dtype=bool)[widest]
    patterns = np.unique(np.vstack([each, always & ~each, always, np.zeros_like(always)]), axis=0)
    generator = run.generator(_ROWS)
    rows = np.concatenate([generator.permutation(part) for part in (split.validation, split.train)])[:_TRIAL_ROWS]
    whole = method.scores(state, views, split.present, rows)
    trials = [(patterns[0], 1.0, np.zeros(whole.shape[1]))]
    for pattern in patterns[1:]:
        if (left := (split.present[rows] & ~pattern).any(axis=1)).any():
            without = method.scores(state, views, split.present & ~pattern, rows)
            trials.append((pattern, *_regress(without[left], whole[left])))
    tried, slopes, shifts = map(np.array, zip(*trials, strict=True))
    return {"patterns": tried, "slopes": slopes.astype(np.float32), "shifts": shifts.astype(np.float32)}


def _regress(scores: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """Logistic regression of the targets on the scores' logits, with one slope, by reweighted least squares."""
    logits, targets = logit(scores.clip(_SMALLEST, 1 - _SMALLEST)), targets.clip(_SMALLEST, 1 - _SMALLEST)
    slope, shifts = 0.0, logit(targets.mean(axis=0))
    for _ in range(10):
        fitted = expit(slope * logits + shifts)
        errors, weights = targets - fitted, fitted * (1 - fitted) + 1e-9
        centres = np.average(logits, axis=0, weights=weights)
        step = (errors * (logits - centres)).sum() / ((weights * (logits - centres) ** 2).sum() + 1e-6)
        # The slope stays positive, so that the rows keep their order.
        step = float(np.clip(slope + step.clip(-0.3, 0.3), 0.02, 1.5) - slope)
        slope, shifts = slope + step, shifts + (errors.sum(axis=0) / weights.sum(axis=0)).clip(-2, 2) - step * centres
    return slope, shifts
