"""What a row's other labels say of each of its entries, beside the entry's held-out score."""

import dataclasses
from typing import Any

import numpy as np
import scipy
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.splits import Run
from mvml_jax.data.views import BLOCK_VALUES, blocks
from mvml_jax.models.auto.combiner import Combiner, combine_all, fit_combiner, stretched
from mvml_jax.models.auto.task import Evidence
from mvml_jax.noise import evidence as noise_evidence
from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.relations import Surprises
from mvml_jax.noise.row_noise import RowNoise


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
        self.surprises = Surprises(moments)
        # The rate of a label beside another, with the judged entry taken out: it was unknown, 0 or 1.
        self.pairs = [
            np.float32(
                others * (np.maximum(together - positive + self.rates, 0) / np.maximum(seen - known + 1, 1)) ** 2
            )
            for known, positive in [(0, 0), (1, 0), (1, 1)]
        ]

    def _residuals(self, rows: Any) -> np.ndarray:
        return np.where(self.given.known[rows], self.given.labels[rows] - self.scores[rows], 0)

    def evidence(self, rows: Any) -> Evidence:
        """The score, the label's rate, and what the row's other labels and their surprises say of it."""
        given, scores = self.given[rows], self.scores[rows]
        # The number of candidates tells of the noise, not of the label.
        surprise = self.surprises.of(self._residuals(rows), self.is_source[rows, None], by_count=not self.given.noisy)
        clues = {
            "score": scores,
            "stretched": stretched(scores - given.false_rates[:, None]),
            "prior": np.log(self.rates),
            "surprise": stretched(surprise),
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
            found = scipy.special.expit(scipy.special.logit(found) + noise.shift(found, given)) if noise else found
            result[block] = given.posterior(found) if posterior else found
        return result


def refined(held_out: Float[np.ndarray, "rows labels"], run: Run, prevalence: float) -> np.ndarray:
    """Held-out probabilities of all rows, refined by their other labels."""
    given = Annotations.of(run.split, prevalence)
    return np.minimum(
        scipy.special.expit(noise_evidence.Evidence.of(given, held_out, run.split.groups).logits)
        / np.float32(given.recall),
        1,
    )
