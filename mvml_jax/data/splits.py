"""What a method may see of a Dataset: one Split, and a Run on it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int

from mvml_jax.noise.regime import listed_labels
from mvml_jax.noise.verdicts import Verdicts

if TYPE_CHECKING:
    from mvml_jax.jobs.job import Job


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Row indices, and masks in the Dataset's row order. It holds no truth and no label of a test row.

    Attributes:
        index: The split's number in its protocol. With the seed, it fixes a run's randomness.
        train: Rows to learn from. Each has a view.
        validation: Rows for early stopping and other choices. Each has a view. There may be none.
        test: Rows to score.
        present: Which views each row has, after hiding.
        labels: The positives that a method may see. False where unknown.
        known: Which labels a method may see.
        candidates: Whether the positives may be false, outside trusted rows.
        trusted: Rows whose labels are right.
        groups: A group number for each row: the given groups, joined by repeated rows. Inner splits and
            leave-one-out must keep groups whole.
        reserved: Whether the validation rows are for choices only. They are when the protocol hid
            training labels and left theirs complete: learning from them would undo the hiding.
        weights: How much each row counts in training, with a mean of 1. None counts all alike.
        listed: For each label, whether only its positives are given. By default the training and validation rows
            decide. Inner splits inherit it.
        stratified: Whether inner splits spread each label evenly over their parts.
        purged: How many rows were left out of training and validation because they repeat a held-out row.
        verdicts: What a review found in the training and validation rows. `labels` and `known` already follow it.
    """

    index: int
    train: Int[np.ndarray, " train"]
    validation: Int[np.ndarray, " validation"]
    test: Int[np.ndarray, " test"]
    present: Bool[np.ndarray, "rows views"]
    labels: Bool[np.ndarray, "rows labels"]
    known: Bool[np.ndarray, "rows labels"]
    candidates: bool
    trusted: Bool[np.ndarray, " rows"]
    groups: Int[np.ndarray, " rows"]
    reserved: bool = False
    weights: Float[np.ndarray, " rows"] | None = None
    listed: Bool[Any, " labels"] = None
    stratified: bool = False
    purged: int = 0
    verdicts: Verdicts = dataclasses.field(default_factory=Verdicts)

    def __post_init__(self) -> None:
        if self.listed is None:
            seen = np.concatenate([self.train, self.validation])
            object.__setattr__(self, "listed", listed_labels(self.labels[seen], self.known[seen], self.trusted[seen]))

    @property
    def learnable(self) -> Int[np.ndarray, " learnable"]:
        """The rows to learn from, for a method that needs no validation rows."""
        return self.train if self.reserved else np.concatenate([self.train, self.validation])

    @property
    def positives_only(self) -> bool:
        """Whether the labels are lists of positives, apart from checked rows and a handful of zeros."""
        return bool(self.listed.all())

    @functools.cached_property
    def counted(self) -> Bool[np.ndarray, "rows labels"]:
        """The entries that count in a loss: the known ones and, as false, the blanks of listed labels."""
        if not self.listed.any():
            return self.known
        counted = self.known.copy()
        counted[np.concatenate([self.train, self.validation])] |= self.listed
        return counted

    def reviewed(self, verdicts: Verdicts) -> "Split":
        """With the verdicts on its training and validation rows, and no others. Their zeros do not change `listed`."""
        if not (own := verdicts.answered.among(np.concatenate([self.train, self.validation]))):
            return self
        labels, known = own.applied(self.labels, self.known)
        return dataclasses.replace(self, labels=labels, known=known, verdicts=own)

    def weights_of(self, rows: Int[np.ndarray, " some"]) -> Float[np.ndarray, " some"]:
        """These rows' weights, which are 1 if the data has none."""
        return np.ones(len(rows), np.float32) if self.weights is None else self.weights[rows]

    def resampled(self, rows: Int[np.ndarray, " some"], generator: np.random.Generator) -> Int[np.ndarray, " some"]:
        """As many rows again, each as often as its weight asks, to within one. It weights any loss or learner.

        With no weights, `rows` come back as they are and `generator` is not used.
        """
        if self.weights is None or not len(rows):
            return rows
        ends = self.weights[rows].cumsum(dtype=np.float64)
        marks = (np.arange(len(rows)) + generator.random()) * (ends[-1] / len(rows))
        return rows[np.searchsorted(ends[:-1], marks, side="right")]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One training: a split, a seed, and values for some of the method's real-valued settings.

    Its `job`, if it has one, shows its progress and keeps its checkpoints. `metric` names the figure on validation
    rows by which epochs and settings are chosen.
    """

    split: Split
    seed: int = 0
    setting: Mapping[str, float] = dataclasses.field(default_factory=dict)
    job: "Job | None" = None
    metric: str = "average_precision"

    def report(self, stage: str, share: float) -> None:
        """Tell the user which stage has begun, and what share of this run is done."""
        if self.job:
            self.job.report(self, stage, share)

    def generator(self, *purpose: int) -> np.random.Generator:
        """Host randomness that depends on this run's seed and split, and on nothing else."""
        return np.random.default_rng([self.seed, self.split.index, *purpose])
