"""Many penalised logistic regressions on one set of rows, solved together."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float, Int
from scipy.special import expit, logit

from mvml_jax.models.auto.task import Task

_SOLVED = 1e-6


class Fit(NamedTuple):
    """A model's weights are a sum of the rows, with these coefficients. The logits are its own, for every row."""

    coefficients: Float[np.ndarray, "rows folds labels"]
    logits: Float[np.ndarray, "rows folds labels"]


class Regressions:
    """One regression for each of some labels and each inner fold, on the rows outside that fold.

    Args:
        task: The rows.
        features: Matrices by name. The columns of a sparse one are penalised by how little they tell of the label.
        labels: The labels' numbers.
    """

    def __init__(self, task: Task, features: Mapping[Any, Any], labels: Int[np.ndarray, " labels"]) -> None:
        self.features, self.labels = features, labels
        outside = task.fold[:, None] != np.unique(task.fold)
        self._own_fold, self._known = outside.argmin(axis=1), task.given.known[:, labels]
        self._given, self._rates = task.given.labels[:, None, labels], task.given.rates()[labels]
        self._counts = (self._known * task.weights[:, None])[:, None] * outside[..., None]
        self._freedom = {name: self._telling(own) for name, own in features.items() if sp.issparse(own)}

    def _telling(self, words: Any) -> Float[np.ndarray, "words folds labels"]:
        """From the log ratio of a word's rates with and without the label, as naive Bayes has it."""
        has_word = type(words)((np.ones_like(words.data), words.indices, words.indptr), words.shape).T
        rows, positives = (_times(has_word, own) for own in (self._counts, self._counts * self._given))
        expected = rows * ((self._counts * self._given).sum(axis=0) + 0.5) / (self._counts.sum(axis=0) + 1)
        ratio = np.abs(np.log((positives + 1) / (expected + 1) * (rows - expected + 3) / (rows - positives + 3)))
        return ratio * np.sqrt(ratio) + 0.02

    def weights(self, name: Any, coefficients: np.ndarray) -> Float[np.ndarray, "width folds labels"]:
        """Each regression's weights on one of the matrices."""
        return _times(self.features[name].T, coefficients) * self._freedom.get(name, 1)

    def solve(self, penalty: float, steps: int, start: Fit | None = None) -> Fit:
        """Conjugate gradients on the rows' coefficients, so that nothing as wide as the features has to be kept."""
        direction, change, before = zeros = np.zeros((3, *self._counts.shape), np.float32)
        coefficients, logits = start or Fit(zeros[0], zeros[0] + logit(self._rates))
        size = np.full(self._counts.shape[1:], np.inf, np.float32)
        for _ in range(steps):
            probabilities = 0.5 + 0.5 * np.tanh(0.5 * logits)
            gradient = self._counts * (probabilities - self._given) + penalty * coefficients
            # What a step along the gradient does to the logits. The bias is a feature that is 1 in every row.
            parts = (_times(own, self.weights(name, gradient)) for name, own in self.features.items())
            moved = sum(parts, gradient.sum(axis=0))
            size, last_size = _dot(gradient, moved) + 1e-12, size
            kept = np.maximum((size - _dot(before, moved)) / last_size, 0)
            direction, change, before = kept * direction - gradient, kept * change - moved, gradient
            spread = self._counts * probabilities * (1 - probabilities)
            curvature = _dot(spread * change, change) + penalty * _dot(direction, change)
            # Newton's step along the direction, cut short where it would leap past a rare label's optimum.
            # At the optimum there is no step, as the direction is only rounding error.
            limit = 4 * (size > _SOLVED) / (np.abs(change).max(axis=0) + 1e-12)
            step = np.clip(-_dot(gradient, change) / np.maximum(curvature, 1e-12), -limit, limit)
            coefficients, logits = coefficients + step * direction, logits + step * change
        return Fit(coefficients, logits)

    def held_out(self, fit: Fit) -> Float[np.ndarray, "rows labels"]:
        """Each row's logits from the regressions that did not learn from it."""
        return fit.logits[np.arange(len(fit.logits)), self._own_fold]

    def quality(self, fit: Fit) -> float:
        """The held-out variance explained, plus the labels' mean average precision, which rare labels need."""
        logits, given = self.held_out(fit), self._given[:, 0]
        error, variance = (np.square(given - guess).sum(where=self._known) for guess in (expit(logits), self._rates))
        hits = np.take_along_axis(given, np.argsort(np.where(self._known, -logits, np.inf), axis=0), 0)
        precisions = (hits * hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]).sum(axis=0)
        return float(precisions @ (1 / (hits.sum(axis=0) + 1)) / len(precisions) - error / max(variance, 1e-9))


def _times(matrix: Any, values: np.ndarray) -> np.ndarray:
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("rfl,rfl->fl", left, right)
