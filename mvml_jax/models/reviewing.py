"""How verdicts reach any method's predictions: through calibrated scores and new thresholds, with no refit."""

import dataclasses

import numpy as np
from jaxtyping import Float

from mvml_jax.data.splits import Run
from mvml_jax.models import decisions
from mvml_jax.models.base import Fitted, Method
from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.calibration import fit_calibration
from mvml_jax.noise.model import NoiseModel

_LISTED_RECALL = 0.5
# The share of the best expected micro-F1 that may be given up for a predicted count nearer to the true one.
_F1_FOR_COUNT = 0.05


def noise_model(method: Method, run: Run, held_out: Float[np.ndarray, "rows labels"]) -> NoiseModel:
    """The noise model of all rows of a split but its test rows, from held-out scores that are not yet calibrated."""
    split, rows, verdicts = run.split, _rows(run), run.split.verdicts
    labels, known = verdicts.undone(split.labels, split.known)
    prevalence = run.setting.get("prevalence", getattr(method, "prevalence", 0.0))
    given = Annotations.of(dataclasses.replace(split, labels=labels, known=known), prevalence)[rows]
    if split.positives_only and not prevalence:
        given = dataclasses.replace(given, recall=_LISTED_RECALL)
    verdicts = dataclasses.replace(verdicts, rows=np.searchsorted(rows, verdicts.rows))
    return NoiseModel(given, held_out[rows], verdicts, split.groups[rows])


def decided(
    method: Method,
    fitted: Fitted,
    held_out: Float[np.ndarray, "rows labels"],
    rules: decisions.Rules,
    objective: decisions.Objective | None,
) -> tuple[decisions.Rules, Float[np.ndarray, " labels"]]:
    """`rules` with the calibration that the split's verdicts give, and thresholds for the calibrated scores."""
    noise, rows = noise_model(method, fitted.run, held_out), _rows(fitted.run)
    weights = noise.sample.weights * fitted.run.split.weights_of(rows)[noise.sample.rows]
    rules = dataclasses.replace(rules, calibration=tuple(map(tuple, fit_calibration(noise, weights).tolist())))
    scores = rules.apply(held_out)
    if objective:
        truth = np.zeros_like(scores)
        truth[rows] = noise.confidence()
        return rules, decisions.thresholds(fitted, objective, scores, truth)
    threshold = _balanced_threshold(noise.sample.of(scores[rows]), noise.confidence_of(noise.sample), weights)
    return rules, decisions.thresholds(dataclasses.replace(fitted, thresholds=threshold))


def _rows(run: Run) -> np.ndarray:
    return np.setdiff1d(np.arange(len(run.split.labels)), run.split.test)


def _balanced_threshold(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """Of the thresholds with nearly the best expected micro-F1, the one that flags as many labels as are true."""
    thresholds, hits, flagged = decisions.cuts(scores, truth, weights)
    f1 = hits / (flagged + hits[-1])
    good = f1 >= (1 - _F1_FOR_COUNT) * f1.max()
    return float(thresholds[good][abs(flagged[good] - hits[-1]).argmin()])
