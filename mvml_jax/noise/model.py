"""The noise model: how likely each given entry is to be right, from the given labels and from what people checked."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy
import scipy.sparse as sp
from jaxtyping import Bool, Float
from scipy.special import expit

from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.effects import Effects
from mvml_jax.noise.entries import Entries, chances
from mvml_jax.noise.evidence import Evidence
from mvml_jax.noise.verdicts import Verdicts

_SAMPLE = 12_000
_DRAWS = 200
_STEPS = 30
_BLOCK_ENTRIES = 2**17
_SYMMETRIC = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


@dataclasses.dataclass(frozen=True, eq=False)
class Cases:
    """Entries as logistic terms. An entry whose given value is unseen has two, for 0 and 1, with shares of it."""

    start: Float[np.ndarray, " cases"]
    design: sp.csr_array
    shares: sp.csr_array

    def truth(self, weights: np.ndarray) -> np.ndarray:
        """Each entry's probability of being true, for one vector of weights or for a column of each draw."""
        return self.shares @ expit((self.start + (self.design @ weights).T).T)


class NoiseModel:
    """A Bayesian logistic regression of the truth on an entry's given value and its evidence; see `Effects`.

    It learns from verdicts and from trusted rows alike. In a trusted row the value that would have been given is
    unseen, so both values are weighed. Entries are chosen for review only by what the regression conditions on, so
    the choice does not bias it. What the verdicts leave open stays in the posterior, by Laplace's approximation.

    Args:
        given: The labels as they were before any verdict.
        held_out: Any method's scores, from fits without each row's group.
        verdicts: Answers about single entries.
        groups: A number for each row. Rows that share one are no evidence for each other.

    Attributes:
        sample: Entries that stand for all. The reviewed ones and the most doubtful are always among them.
        open: Which entries are given, and neither reviewed nor trusted.
        reviewed: Which entries a person has seen, with or without an answer.
        answers: The truth of the entries that have a verdict or lie in a trusted row.
        weights: The posterior mode.
    """

    def __init__(
        self,
        given: Annotations,
        held_out: Float[np.ndarray, "rows labels"],
        verdicts: Verdicts | None = None,
        groups: Any = None,
    ) -> None:
        generator, verdicts = np.random.default_rng(4), verdicts or Verdicts()
        self.given, self.evidence = given, Evidence.of(given, held_out, groups)
        self._seen = given.known & ~given.trusted[:, None]
        self._truth, self._checked = verdicts.applied(given.labels, given.known & given.trusted[:, None])
        self.open = self._seen & ~self._checked
        self.answers = self._truth[self._checked]
        self.reviewed = verdicts.mask(self.open.shape)
        self.sample = Entries.drawn(np.maximum(self._chances(), self.reviewed), generator)
        checked = self.sample[self.sample.of(self._checked)]
        self.effects = Effects(given, self.evidence, self.sample[self.sample.of(self._seen)], checked)
        self._fit(self.cases(checked), checked.of(self._truth), checked.weights)

    def cases(self, entries: Entries) -> Cases:
        """The regression's terms for these entries."""
        chance = self.evidence.floor + (1 - self.evidence.floor) * expit(entries.of(self.evidence.logits))
        positive = np.where(entries.of(self._seen), entries.of(self.given.labels), chance)
        shares = np.column_stack([1 - positive, positive])
        entry, side = np.nonzero(shares)
        terms = entries[entry], side == 1
        spread = sp.csr_array((shares[entry, side], (entry, np.arange(len(entry)))), (len(entries), len(entry)))
        return Cases(self.effects.start(*terms), self.effects.design(*terms), spread)

    def confidence(self) -> Float[np.ndarray, "rows labels"]:
        """The probability that each label is true, given all that is known. It is 0 or 1 where that was checked."""
        result = np.empty(self.open.size, np.float32)
        for start in range(0, len(result), _BLOCK_ENTRIES):
            block = np.arange(start, min(start + _BLOCK_ENTRIES, len(result)))
            result[block] = self.confidence_of(Entries(*np.divmod(block, self.open.shape[1]), np.ones(len(block))))
        return result.reshape(self.open.shape)

    def confidence_of(self, entries: Entries) -> Float[np.ndarray, " entries"]:
        """`confidence` for some entries."""
        return np.where(entries.of(self._checked), entries.of(self._truth), self.cases(entries).truth(self.weights))

    @functools.cached_property
    def draws(self) -> Float[np.ndarray, "effects draws"]:
        """Weights drawn from the posterior, in opposite pairs about its mean.

        The mean is the mode corrected for the likelihood's skew. Draws about the mode would overcount rare errors.
        """
        generator = np.random.default_rng(1)
        noise = [generator.standard_normal((size, _DRAWS // 2)) for size in self._root.shape]
        shifts = self.covariance_times(self._root.T @ noise[0] + noise[1])
        cases, counts = self._learned
        chance = expit(cases.start + cases.design @ self.weights)
        variance = ((cases.design @ shifts) ** 2).mean(axis=1)
        skew = (counts @ cases.shares) * chance * (1 - chance) * (chance - 0.5) * variance
        mean = self.weights + self.covariance_times(cases.design.T @ skew)
        return mean[:, None] + np.hstack([shifts, -shifts])

    def covariance_times(self, vectors: np.ndarray) -> np.ndarray:
        """The posterior covariance of the weights, times a vector or a matrix."""
        return self._precision.solve(vectors)

    def _chances(self) -> np.ndarray:
        """Positives are drawn by how unlikely they are, and the rest by how likely."""
        likely, positive = expit(self.evidence.logits), self.given.labels
        parts: list[tuple[np.ndarray, Bool[np.ndarray, "rows labels"]]] = [
            (1 - likely, self._seen & positive),
            (likely, self._seen & ~positive),
            (np.maximum(likely, positive), ~self._seen),
        ]
        chance: Any = sum(chances(interest, among, _SAMPLE) for interest, among in parts)
        for interest, among in parts[:2]:
            if np.count_nonzero(among) > _SAMPLE:
                top = _SAMPLE // 6
                chance[among & (interest > np.partition(interest[among], -top)[-top])] = 1
        return chance

    def _fit(self, cases: Cases, truth: np.ndarray, counts: np.ndarray) -> None:
        """Fisher scoring, with steps short enough to be safe far from the mode."""
        self.weights, self._learned = np.zeros(cases.design.shape[1]), (cases, counts)
        for _ in range(_STEPS):
            each = expit(cases.start + cases.design @ self.weights).clip(1e-9, 1 - 1e-9)
            chance = cases.shares @ each
            scale = np.sqrt(counts / (chance * (1 - chance)))
            self._root = sp.diags_array(scale) @ cases.shares @ sp.diags_array(each * (1 - each)) @ cases.design
            precision = sp.csc_array(self._root.T @ self._root + sp.eye_array(len(self.weights)))
            self._precision = scipy.sparse.linalg.splu(precision, **_SYMMETRIC)
            step = self.covariance_times(self._root.T @ (scale * (truth - chance)) - self.weights)
            largest = abs(cases.design @ step).max(initial=0)
            self.weights += step / max(1, largest / 2)
            if largest < 0.03:
                break
