"""What a method may see of a Dataset: one Split, and a Run on it."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int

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
        groups: A group number for each row. Inner splits and leave-one-out must keep groups whole.
        reserved: Whether the validation rows are for choices only. They are when the protocol hid
            training labels and left theirs complete: learning from them would undo the hiding.
        weights: How much each row counts in training, with a mean of 1. None counts all alike.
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

    @property
    def learnable(self) -> Int[np.ndarray, " learnable"]:
        """The rows to learn from, for a method that needs no validation rows."""
        return self.train if self.reserved else np.concatenate([self.train, self.validation])

    @property
    def positives_only(self) -> bool:
        """Whether the training rows have unknown labels and no known negative."""
        known = self.known[self.train]
        return not known.all() and not (known & ~self.labels[self.train]).any()


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One training: a split, a seed, and values for some of the method's real-valued settings.

    Its `job`, if it has one, shows its progress and keeps its checkpoints.
    """

    split: Split
    seed: int = 0
    setting: Mapping[str, float] = dataclasses.field(default_factory=dict)
    job: "Job | None" = None

    def report(self, stage: str, share: float) -> None:
        """Tell the user which stage has begun, and what share of this run is done."""
        if self.job:
            self.job.report(self, stage, share)

    def generator(self, *purpose: int) -> np.random.Generator:
        """Host randomness that depends on this run's seed and split, and on nothing else."""
        return np.random.default_rng([self.seed, self.split.index, *purpose])
