"""Scores for rows that lack a view which the training rows always had.

A method that always saw a view leans on it, and takes from the other views only what that one leaves out. So each
view gets a linear stand-in for the method's logits on whole rows. The method is then tried with views withheld, and
its logits and the stand-ins' are mixed to match what it says with them. That needs no labels, and it leaves the
scores of whole rows as they are.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit, logit

from mvml_jax.data.batch import Batch
from mvml_jax.data.scaling import fit_scaler, scale
from mvml_jax.data.splits import Run
from mvml_jax.data.views import View, Views, dense, padded, stays_sparse
from mvml_jax.models.base import Method

_SAMPLING = 30
# A method has learned to do without a view if this share of its training rows lack it.
_PRACTISED = 0.05
_STAND_IN_ROWS, _TRIAL_ROWS, _TRIAL_VIEWS = 512, 256, 12
_PENALTIES = 10.0 ** np.arange(-3, 3)
_SMALLEST = 1e-6


def fit_correction(method: Method, state: Any, views: Views, run: Run) -> dict[str, Any] | None:
    """What `corrected` needs, or None if training has prepared the method for the loss of any view."""
    split = run.split
    always = split.present[split.train].mean(axis=0) > 1 - _PRACTISED
    if len(views) == 1 or not always.any():
        return None
    generator = run.generator(_SAMPLING)
    rows = np.concatenate([generator.permutation(part) for part in (split.validation, split.train)])
    rows = rows[:_STAND_IN_ROWS]
    whole = _logits(method.scores(state, views, split.present, rows))
    stand_ins, guesses = {}, {}
    for at, (view, has) in enumerate(zip(views, split.present[rows].T, strict=True)):
        if has.sum() > 2 and not stays_sparse(view):
            guesses[at] = np.zeros_like(whole)
            stand_ins[str(at)], guesses[at][has] = _fit_stand_in(view, rows[has], whole[has] - whole.mean(axis=0))

    widest = sorted(np.flatnonzero(always).tolist(), key=lambda at: -views[at].shape[1])[:_TRIAL_VIEWS]
    each = np.eye(len(views), dtype=bool)[widest]
    patterns = np.unique(np.vstack([each, always & ~each, always, np.zeros_like(always)]), axis=0)
    rows, trials = rows[:_TRIAL_ROWS], [(patterns[0], np.array([1, 0]), np.zeros(whole.shape[1]))]
    for pattern in patterns[1:]:
        present = split.present & ~pattern
        if len(left := np.flatnonzero(present[rows].any(axis=1))):
            own = _logits(method.scores(state, views, present, rows))[left]
            guess = sum((guess[left] for at, guess in guesses.items() if not pattern[at]), np.zeros_like(own))
            guess /= present[rows[left]].sum(axis=1, keepdims=True)
            trials.append((pattern, *_regress(np.stack([own, guess]), expit(whole[left]))))
    tried, slopes, shifts = map(np.array, zip(*trials, strict=True))
    correction = {"patterns": tried, "slopes": slopes.astype(np.float32), "shifts": shifts.astype(np.float32)}
    return correction | ({"stand_ins": stand_ins} if stand_ins else {})


def corrected(correction: Any, batch: Batch, scores: Float[Array, "rows labels"]) -> Float[Array, "rows labels"]:
    """`scores`, changed in the rows that lack such a view. It is a pure function."""
    absent = ~batch.present & correction["patterns"].any(axis=0)
    affected = absent.any(axis=1, keepdims=True) & batch.present.any(axis=1, keepdims=True)

    @jax.default_matmul_precision("highest")
    def mixed() -> Array:
        guess = jnp.zeros_like(scores)
        for name, stand_in in correction.get("stand_ins", {}).items():
            logits = scale(stand_in["scaler"], batch.views[int(name)]) @ stand_in["kernel"]
            guess += jnp.where(batch.present[:, int(name), None], logits, 0)
        guess /= jnp.maximum(batch.present.sum(axis=1, keepdims=True), 1)
        # A pattern that was tried takes its own mix, and any other a blend of the nearest ones.
        nearness = (1e-3 + (absent[:, None] != correction["patterns"]).sum(axis=2)) ** -4.0
        nearness /= nearness.sum(axis=1, keepdims=True)
        slopes, own = nearness @ correction["slopes"], jax.scipy.special.logit(scores.clip(_SMALLEST, 1 - _SMALLEST))
        logits = slopes[:, :1] * own + slopes[:, 1:] * guess + nearness @ correction["shifts"]
        return jnp.where(affected, jax.nn.sigmoid(logits), scores)

    return jax.lax.cond(affected.any(), mixed, lambda: scores)


def _logits(scores: np.ndarray) -> np.ndarray:
    return logit(scores.clip(_SMALLEST, 1 - _SMALLEST))


def _fit_stand_in(view: View, rows: np.ndarray, targets: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Ridge regression on one view, with the penalty of least leave-one-out error, and its leave-one-out guesses."""
    scaler = fit_scaler(view, rows)
    features = np.asarray(jax.jit(scale)(scaler, padded(dense(view, rows))))[: len(rows)]
    narrow = features.shape[1] < len(rows)
    values, vectors = np.linalg.eigh(features.T @ features if narrow else features @ features.T)
    values = np.maximum(values, 1e-6 * values.max() + 1e-12)
    basis = features @ vectors / np.sqrt(values) if narrow else vectors
    along, squares = basis.T @ targets, basis**2

    def guesses(penalty: float) -> np.ndarray:
        kept = values / (values + penalty)
        return targets - (targets - (basis * kept) @ along) / np.maximum(1 - squares @ kept, 1e-4)[:, None]

    penalties = (_PENALTIES * values.sum() / min(features.shape)).tolist()
    penalty = min(penalties, key=lambda penalty: np.square(targets - guesses(penalty)).sum())
    kernel = features.T @ ((basis / (values + penalty)) @ along)
    return {"scaler": scaler, "kernel": kernel.astype(np.float32)}, guesses(penalty)


def _regress(
    logits: Float[np.ndarray, "sources rows labels"], targets: Float[np.ndarray, "rows labels"]
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression by reweighted least squares: a slope of 0 or more for each source, a shift for each label."""
    slopes, shifts = np.zeros(len(logits), np.float32), _logits(targets.mean(axis=0))
    for at in np.tile(np.arange(len(logits)), 8):
        fitted = expit(np.tensordot(slopes, logits, 1) + shifts)
        errors, weights = targets - fitted, fitted * (1 - fitted) + 1e-9
        centres = np.average(logits[at], axis=0, weights=weights)
        centred = logits[at] - centres
        step = np.clip((errors * centred).sum() / ((weights * centred**2).sum() + 1e-6), -min(slopes[at], 0.4), 0.4)
        slopes[at] += step
        shifts += (errors.sum(axis=0) / weights.sum(axis=0)).clip(-2, 2) - step * centres
    return slopes, shifts
