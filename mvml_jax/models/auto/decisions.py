"""From held-out probabilities to decisions: the threshold, and the correction that trusted rows give."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from mvml_jax.data.views import blocks
from mvml_jax.models.decisions import cuts
from mvml_jax.noise.annotations import Annotations

Correction: TypeAlias = dict[str, Any]

_COMPONENTS = 8
_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3)


def best_threshold(probabilities: Float[np.ndarray, "rows labels"], given: Annotations, weights: np.ndarray) -> float:
    """Half of the best expected micro-F1, which is the best threshold for calibrated probabilities.

    Each entry counts as true with its posterior probability, so false candidates earn no reward.
    """
    counts = np.repeat(weights, probabilities.shape[1])
    _, hits, flagged = cuts(probabilities.ravel(), given.posterior(probabilities).ravel(), counts)
    return float(np.clip((hits / (flagged + hits[-1])).max(), 0.01, 0.5))


def true_rates(probabilities: Float[np.ndarray, "rows labels"], given: Annotations, weights: np.ndarray) -> np.ndarray:
    """The share of rows in which each label is true."""
    truth = weights @ given.posterior(probabilities) + probabilities.mean(axis=0)
    return (truth / (weights.sum() + 1)).astype(np.float32)


def for_all_rows(
    probabilities: Float[np.ndarray, "asked labels"], asked: np.ndarray, rough: Float[np.ndarray, "rows labels"]
) -> Float[np.ndarray, "rows labels"]:
    """The asked rows' probabilities and, in the other rows, the mean probability of entries with a like rough score."""
    if len(asked) == len(rough):
        return probabilities
    order = np.argsort(rough[asked], axis=None)
    # The bins narrow towards the highest scores, where probabilities change fastest.
    starts = np.unique(len(order) - np.geomspace(min(20, len(order)), len(order), 64).round().astype(int))
    sizes = np.diff(starts, append=len(order))
    scores, means = (
        np.add.reduceat(own.ravel()[order], starts, dtype=float) / sizes for own in (rough[asked], probabilities)
    )
    # The outer points keep extreme scores in order.
    scores, means = np.r_[scores[0] - 1, scores, scores[-1] + 1], np.r_[0, np.maximum.accumulate(means), 1]
    result = np.empty(rough.shape, np.float32)
    for rows in blocks(*rough.shape):
        result[rows] = np.interp(rough[rows], scores, means)
    result[asked] = probabilities
    return result


def fit_correction(probabilities: Float[np.ndarray, "rows labels"], given: Annotations) -> Correction:
    """Mend, from the trusted rows, noise that favours some labels or some kinds of row.

    Each probability gets a factor, linear in the main components of the row's probabilities. Each label's penalty
    is chosen by leave-one-out error, and the factors stay at 1 unless that error falls by two standard errors.
    """
    rank, labels = min(_COMPONENTS, probabilities.shape[1]), probabilities.shape[1]
    mean = probabilities.mean(axis=0)
    best = {"mean": mean, "axes": np.zeros((labels, rank)), "slopes": np.zeros((labels, rank + 1))}
    if given.trusted.sum() > 2:
        centred = (probabilities - mean).astype(float)
        best["axes"] = np.linalg.eigh(centred.T @ centred)[1][:, -rank:]
        probabilities, given = probabilities[given.trusted], given[given.trusted]
        design = (probabilities * given.known).T[..., None] * _components(best, probabilities, np)
        errors, slopes, gains = ((given.labels - probabilities) * given.known).T, [], []
        for penalty in _PENALTIES:
            solver = design @ np.linalg.inv(design.swapaxes(1, 2) @ design + penalty * np.eye(rank + 1))
            slopes.append(np.einsum("lrk,lr->lk", solver, errors))
            left_out = (errors - np.einsum("lrk,lk->lr", design, slopes[-1])) / (1 - (solver * design).sum(axis=2))
            gains.append(errors**2 - left_out**2)
        by_row = np.sum(gains, axis=1)
        if (by_row.mean(axis=1) > 2 * by_row.std(axis=1) / np.sqrt(by_row.shape[1])).any():
            # What a label gains counts less one standard error, so that a rare one keeps a high penalty.
            sure = np.mean(gains, axis=2) - np.std(gains, axis=2) / np.sqrt(by_row.shape[1])
            best["slopes"] = np.array(slopes)[sure.argmax(axis=0), np.arange(labels)]
    return {name: value.astype(np.float32) for name, value in best.items()}


def corrected(correction: Correction, probabilities: Float[Any, "rows labels"], xp: Any = np) -> Any:
    """The probabilities times their factors. What would pass 1 is folded under it, so that no ties arise."""
    factors = 1 + (_components(correction, probabilities, xp)[:, None] * correction["slopes"]).sum(axis=2)
    scaled = probabilities * xp.maximum(factors, 0.02)
    return scaled / xp.maximum(1, scaled + 0.1 * (1 - probabilities))


def _components(correction: Correction, probabilities: Any, xp: Any) -> Any:
    components = ((probabilities - correction["mean"])[..., None] * correction["axes"]).sum(axis=1)
    return xp.concatenate([xp.ones_like(components[:, :1]), components], axis=1)
