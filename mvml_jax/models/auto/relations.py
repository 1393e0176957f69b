"""What a row's other labels say of each of its entries, beside the entry's held-out score."""

import dataclasses
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.protocols import fold_numbers
from mvml_jax.data.splits import Run
from mvml_jax.data.views import BLOCK_VALUES, blocks
from mvml_jax.models.auto.combiner import Combiner, combine_all, fit_combiner, stretched
from mvml_jax.models.auto.task import Evidence
from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.row_noise import RowNoise

_RESIDUAL_PENALTY = 20.0
_FOLDS = 3


class LabelRelations:
    """How labels go together in some rows. An entry is never evidence about itself.

    Args:
        given: The rows' labels.
        scores: Held-out estimates of the probability that each entry is given.
        sources: The rows that show how labels go together. One of them is judged as if it were not among them.
    """

    def __init__(self, given: Annotations, scores: Float[np.ndarray, "rows labels"], sources: np.ndarray) -> None:
        self.given, self.scores, self.rates = given, scores, given[sources].rates()
        self.is_source = np.isin(np.arange(len(scores)), sources)
        labels = scores.shape[1]
        moments, together, seen = np.zeros((3, labels, labels))
        for block in (sources[at] for at in blocks(len(sources), labels)):
            residuals, positives = self._residuals(block), given.labels[block].astype(np.float32)
            moments += residuals.T @ residuals
            together += positives.T @ positives
            seen += positives.T @ given.known[block].astype(np.float32)
        others = 1 - np.eye(labels)
        precision = scipy.linalg.inv(moments + _RESIDUAL_PENALTY * np.eye(labels))
        self.precision = precision.astype(np.float32)
        # The rate of a label beside another, with the judged entry taken out: it was unknown, 0 or 1.
        self.pairs = [
            np.float32(
                others * (np.maximum(together - positive + self.rates, 0) / np.maximum(seen - known + 1, 1)) ** 2
            )
            for known, positive in [(0, 0), (1, 0), (1, 1)]
        ]

    def _residuals(self, rows: Any) -> np.ndarray:
        return np.where(self.given.known[rows], self.given.labels[rows] - self.scores[rows], 0)

    def _surprise(self, rows: Any) -> np.ndarray:
        """Each residual as predicted from the row's other residuals, by a ridge regression without that row."""
        residuals, diagonal = self._residuals(rows), self.precision.diagonal()
        whitened = residuals @ self.precision
        leverage = (whitened * residuals).sum(axis=1, keepdims=True) - whitened**2 / diagonal
        surprise = residuals - whitened / diagonal / np.maximum(1 - leverage * self.is_source[rows, None], 1e-3)
        if self.given.noisy:
            # The number of candidates tells of the noise, not of the label: weights that sum to zero ignore it.
            mean_weight = (1 - self.precision.sum(axis=0) / diagonal) / max(len(diagonal) - 1, 1)
            surprise -= mean_weight * (residuals.sum(axis=1, keepdims=True) - residuals)
        return surprise

    def evidence(self, rows: Any) -> Evidence:
        """The score, the label's rate, and what the row's other labels and their surprises say of it."""
        given, scores = self.given[rows], self.scores[rows]
        clues = {
            "score": scores,
            "stretched": stretched(scores - given.false_rates[:, None]),
            "prior": np.log(self.rates),
            "surprise": stretched(self._surprise(rows)),
        }
        if not self.given.noisy:
            positives = sp.csr_array(given.labels, dtype=np.float32)
            counted = (given.known.astype(np.int8) + given.labels) * self.is_source[rows, None]
            votes = np.choose(counted, [positives @ rate for rate in self.pairs])
            clues["votes"] = stretched(np.sqrt(votes))
        return clues

    def _sample(self, generator: np.random.Generator) -> np.ndarray:
        rows = generator.permutation(np.flatnonzero(self.is_source & self.given.known.any(axis=1)))
        return rows[: max(1, BLOCK_VALUES // 4 // len(self.rates))]

    def learn(self, generator: np.random.Generator) -> Combiner:
        """Fit a combiner to the known entries."""
        rows = self._sample(generator)
        return fit_combiner(self.evidence(rows), self.scores[rows], self.given[rows], generator)

    def probabilities(
        self, combiner: Combiner, rows: np.ndarray, generator: np.random.Generator, posterior: bool = False
    ) -> Float[np.ndarray, "rows labels"]:
        """The probability that each label of `rows` is true. With `posterior`, the entry itself is then weighed in."""
        # RowNoise's shift takes over from the rows' own rates, so that one scale ranks the candidates of all rows.
        rates = self.given.false_rates
        noise, even = None, dataclasses.replace(self.given, false_rates=np.full_like(rates, rates.mean()))
        if self.given.noisy:
            sample = self._sample(generator)
            noise = RowNoise(combine_all(combiner, self.evidence(sample)), even[sample])
        result = np.empty((len(rows), len(self.rates)), np.float32)
        for block in blocks(len(rows), len(self.rates)):
            given, found = even[rows[block]], combine_all(combiner, self.evidence(rows[block]))
            found = noise.adjusted(found, given) if noise else found
            result[block] = given.posterior(found) if posterior else found
        return result


def refined(
    held_out: Float[np.ndarray, "rows labels"], run: Run, prevalence: float
) -> Float[np.ndarray, "rows labels"]:
    """Held-out probabilities of all rows, refined by their other labels through combiners that did not see the row."""
    split, rows, generator = run.split, run.split.learnable, run.generator(11)
    given = Annotations.of(split, prevalence)
    if split.candidates:
        found = given[rows].estimate_false_rates(held_out[rows])
        rates = np.full(len(held_out), found.mean())
        rates[rows] = found
        given = dataclasses.replace(given, false_rates=rates)
    scores = held_out * given.recall + (1 - held_out) * given.false_rates[:, None]
    fold, result = np.zeros(len(scores), int), np.empty_like(held_out)
    fold[rows] = fold_numbers(split, rows, run.seed, _FOLDS)
    for at in range(fold.max() + 1):
        relations, own = LabelRelations(given, scores, rows[fold[rows] != at]), np.flatnonzero(fold == at)
        result[own] = relations.probabilities(relations.learn(generator), own, generator)
    return result
