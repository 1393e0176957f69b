"""The labels as they were given, and a model of how they differ from the truth."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Bool, Float

from mvml_jax.errors import InputError

if TYPE_CHECKING:
    from mvml_jax.data.splits import Split

_FLOOR_SHARE = 0.3


@dataclasses.dataclass(frozen=True, eq=False)
class Annotations:
    """Some rows' labels. Outside trusted rows, a true label is given with probability `recall`, and a false one
    with its row's false rate, so a label that is true with probability p is given with probability
    `p * recall + (1 - p) * false rate`. `candidates` says whether the user expects false positives.
    """

    labels: Bool[np.ndarray, "rows labels"]
    known: Bool[np.ndarray, "rows labels"]
    trusted: Bool[np.ndarray, " rows"]
    false_rates: Float[np.ndarray, " rows"]
    recall: float = 1.0
    candidates: bool = False

    @classmethod
    def of(cls, split: "Split", prevalence: float) -> Self:
        """All of a split's rows. In tag lists every unlisted label counts as known, and `recall` explains it."""
        none_false = np.zeros(len(split.labels), np.float32)
        known, rows = split.counted, np.concatenate([split.train, split.validation])
        if not split.positives_only or split.trusted[rows].all():
            return cls(split.labels, known, split.trusted, none_false, 1.0, split.candidates)
        listed = split.labels[rows[~split.trusted[rows]]].mean()
        if 0 < prevalence < listed and not split.candidates:
            raise InputError(
                f"prevalence is {prevalence:g}, but {listed:.3g} of all entries are listed as true. Give at least that."
            )
        recall = min(1.0, listed / prevalence) if prevalence else 1.0
        return cls(split.labels, known, split.trusted, none_false, recall, split.candidates)

    def __getitem__(self, rows: Any) -> Self:
        own = (self.labels[rows], self.known[rows], self.trusted[rows], self.false_rates[rows])
        return type(self)(*own, self.recall, self.candidates)

    def without(self, rows: Bool[np.ndarray, " rows"]) -> Self:
        """These labels, with some rows as if nobody had annotated them."""
        kept = ~rows[:, None]
        return dataclasses.replace(
            self, labels=self.labels & kept, known=self.known & kept, trusted=self.trusted & ~rows
        )

    @property
    def noisy(self) -> bool:
        """Whether some positives are taken to be false."""
        return bool(self.false_rates.any())

    @property
    def exact(self) -> bool:
        """Whether the labels are complete and right, so that there is nothing to repair."""
        return self.recall == 1 and not self.noisy and bool(self.known.all())

    def rates(self) -> Float[np.ndarray, " labels"]:
        """Each label's rate among its known entries, with one imagined row at the mean rate."""
        positives, known = self.labels.sum(axis=0), self.known.sum(axis=0)
        return ((positives + (positives.sum() + 0.5) / (known.sum() + 1)) / (known + 1)).astype(np.float32)

    def filled(self) -> Float[np.ndarray, "rows labels"]:
        """The labels, with each label's rate where they are unknown."""
        return np.where(self.known, self.labels, self.rates())

    def likelihoods(self) -> tuple[Float[np.ndarray, "rows labels"], Float[np.ndarray, "rows labels"]]:
        """The probability of each given entry if the label is true, and if it is false. Both are 1 where unknown."""

        def of_entries(rate: Any, when_trusted: int) -> np.ndarray:
            given = np.where(self.trusted, when_trusted, rate).astype(np.float32)[:, None]
            return np.where(self.known, np.where(self.labels, given, 1 - given), 1)

        return of_entries(self.recall, 1), of_entries(self.false_rates, 0)

    def posterior(self, probabilities: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, "rows labels"]:
        """Bayes' rule: the probability that each label is true, once the given entry is seen too."""
        if_true, if_false = self.likelihoods()
        probabilities = np.clip(probabilities, 1e-7, 1 - 1e-6)
        return probabilities * if_true / (probabilities * if_true + (1 - probabilities) * if_false)

    def with_false_rates(self, held_out: Float[np.ndarray, "rows labels"]) -> Self:
        """These labels as candidates, with the false rates that their held-out scores show."""
        return dataclasses.replace(self, false_rates=self.estimate_false_rates(held_out))

    def estimate_false_rates(self, held_out: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, " rows"]:
        """The rate of candidates among each row's lowest held-out scores, where few can be true.

        Rows with more true labels tend to get more false ones, so the rate is a line in the row's mean score.
        """
        share = int(_FLOOR_SHARE * held_out.shape[1])
        doubtful = self.known & ~self.trusted[:, None]
        cut = np.partition(held_out, share - 1)[:, [share - 1]] if share else np.quantile(held_out, _FLOOR_SHARE)
        lowest = doubtful & (held_out <= cut)
        asked, found = lowest.sum(axis=1), (lowest & self.labels).sum(axis=1)
        # Where the features say nothing the floor is the mean, which would leave no label true.
        most = 0.8 * self.labels.sum(where=doubtful) / max(doubtful.sum(), 1)
        floor = (found.sum() + 0.5) / (asked.sum() + 1)
        load = held_out.mean(axis=1, dtype=np.float64)
        load -= load @ asked / max(asked.sum(), 1)
        spread, covariance = load**2 @ asked + 1e-12, load @ (found - floor * asked)
        # The slope loses one standard error, so chance alone seldom gives one.
        slope = np.clip((covariance - np.sqrt(floor * spread)) / spread, 0, 1) if share else 0
        return (np.clip(floor + slope * load, floor / 10, 0.9) * min(1, most / floor)).astype(np.float32)
