"""Carrying what the noise model has learned over to new rows, whose labels nobody has given."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy
import scipy.sparse as sp
from jaxtyping import Float

if TYPE_CHECKING:
    from mvml_jax.noise.model import NoiseModel

Calibration: TypeAlias = Float[Any, "2 labels"]
"""Each label's offset and slope, in log odds. Slopes are positive, so a label's rows keep their order."""

_LEAST_SLOPE = 0.1
_OWN_SLOPE = 0.2
# Verdicts fall on a label's doubtful entries, and say less of its others. With this many in all, a label's curve lies
# halfway between its own and the one that all labels share.
_ANSWERS_FOR_HALF = 200


def fit_calibration(model: "NoiseModel", counts: Float[np.ndarray, " sample"]) -> Calibration:
    """The logistic curves from held-out scores to the truth, as the noise model believes it to be.

    `counts` says how much each entry of the model's sample counts.
    """
    sample, labels = model.sample, model.open.shape[1]
    scores, truth = sample.of(model.evidence.scores).astype(float), model.confidence_of(sample)
    own = sp.csr_array((np.ones(len(sample)), (np.arange(len(sample)), sample.labels)), (len(sample), labels))
    own = sp.hstack([own, sp.diags_array(_OWN_SLOPE * scores) @ own])
    design = sp.hstack([np.column_stack([np.ones(len(sample)), scores]), own], format="csr")
    common, weights = (_regression(scores, part, truth, counts) for part in (design[:, :2], design))
    each = weights[:2, None] + weights[2:].reshape(2, labels) * [[1], [_OWN_SLOPE]]
    trust = len(model.answers) / (len(model.answers) + _ANSWERS_FOR_HALF)
    offsets, slopes = trust * each + (1 - trust) * common[:, None]
    return np.array([offsets, np.maximum(1 + slopes, _LEAST_SLOPE)], np.float32)


def _regression(start: np.ndarray, design: sp.csr_array, truth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The weights, with standard normal priors, under which `start + design @ weights` are the log odds of `truth`."""
    weights = np.zeros(design.shape[1])
    for _ in range(30):
        chance = scipy.special.expit(start + design @ weights)
        curvature = design.T @ sp.diags_array(counts * chance * (1 - chance)) @ design
        gradient = design.T @ (counts * (truth - chance)) - weights
        step = scipy.sparse.linalg.spsolve(sp.csc_array(curvature + sp.eye_array(len(weights))), gradient)
        largest = abs(design @ step).max(initial=0)
        weights += step / max(1, largest / 3)
        if largest < 0.01:
            break
    return weights


def calibrated(calibration: Calibration, scores: Float[Any, "rows labels"], xp: Any = np) -> Float[Any, "rows labels"]:
    """The scores through their labels' curves. Pass `jax.numpy` as `xp` under `jit`."""
    scores = xp.clip(scores, 1e-30, 1 - 1e-7)
    logits = calibration[0] + calibration[1] * (xp.log(scores) - xp.log1p(-scores))
    return xp.exp(-xp.logaddexp(0, -logits))
