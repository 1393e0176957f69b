"""Probabilities for a method whose scores only rank."""

import numpy as np
import scipy.optimize
from jaxtyping import Float
from scipy.special import expit

from mvml_jax.data.splits import Split


def curve_rows(split: Split) -> np.ndarray:
    """The rows to fit the curve on: the validation rows or, if they lack a positive or a negative, training rows."""
    rows = split.validation
    return rows if np.unique(split.labels[rows][split.counted[rows]]).size == 2 else split.train


def logistic_curve(margins: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, "2"]:
    """The slope and the offset that give scores the least cross-entropy as logits.

    The slope is bounded and above 0, so the curve changes no ranking.
    """
    centre, spread = (margins.mean(), max(margins.std(), 1e-6)) if margins.size else (0, 1)
    standard = (margins - centre) / spread

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        rise = np.exp(point[0]) * standard
        logits = rise + point[1]
        errors = expit(logits) - labels
        value = (np.logaddexp(0, logits) - labels * logits).sum() + point @ point / 2
        return value, np.array([errors @ rise, errors.sum()]) + point

    steepness, offset = scipy.optimize.minimize(objective, [0, 0], jac=True, bounds=[(-3, 1.5), (None, None)]).x
    slope = np.exp(steepness) / spread
    return np.array([slope, offset - slope * centre])
