"""People's answers about single entries."""

import dataclasses
import hashlib
from typing import Any, Self, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

Mask: TypeAlias = Bool[np.ndarray, "rows labels"]


@dataclasses.dataclass(frozen=True, eq=False)
class Verdicts:
    """Whether some labels are true, with at most one verdict for an entry.

    Attributes:
        rows: Each entry's row.
        labels: Each entry's label.
        given: What the data said when the entry was reviewed: 1, 0, or NaN for unknown.
        truth: The verdict: 1, 0, or NaN where the entry was passed over.
    """

    rows: Int[np.ndarray, " verdicts"] = dataclasses.field(default_factory=lambda: np.empty(0, int))
    labels: Int[np.ndarray, " verdicts"] = dataclasses.field(default_factory=lambda: np.empty(0, int))
    given: Float[np.ndarray, " verdicts"] = dataclasses.field(default_factory=lambda: np.empty(0, float))
    truth: Float[np.ndarray, " verdicts"] = dataclasses.field(default_factory=lambda: np.empty(0, float))

    @classmethod
    def of(cls, table: Any) -> Self:
        """From a row, a label, a given value and a verdict for each entry."""
        rows, labels, given, truth = np.asarray(table, float).reshape(-1, 4).T
        return cls(rows.astype(np.int64), labels.astype(np.int64), given, truth)

    def table(self) -> Float[np.ndarray, "verdicts 4"]:
        """The inverse of `of`."""
        return np.column_stack([self.rows, self.labels, self.given, self.truth]).astype(float)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Self:
        return self.of(self.table()[which])

    def __add__(self, later: Self) -> Self:
        """Both, in the order of their entries. A later answer replaces an earlier one, but not its given value."""
        merged: dict[tuple[float, float], list[float]] = {}
        for row, label, given, truth in [*self.table().tolist(), *later.table().tolist()]:
            entry = merged.setdefault((row, label), [row, label, given, truth])
            entry[3] = entry[3] if np.isnan(truth) else truth
        return self.of([merged[entry] for entry in sorted(merged)])

    @property
    def answered(self) -> Self:
        """Without the entries that were passed over."""
        return self[~np.isnan(self.truth)]

    @property
    def errors(self) -> int:
        """How many entries were found wrong. A blank that is true counts."""
        return int((self.truth == (self.given != 1)).sum())

    def among(self, rows: Int[np.ndarray, " some"]) -> Self:
        """The verdicts on these rows."""
        return self[np.isin(self.rows, rows)]

    def mask(self, shape: tuple[int, ...]) -> Mask:
        """Which entries these are."""
        mask = np.zeros(shape, bool)
        mask[self.rows, self.labels] = True
        return mask

    def applied(self, labels: Mask, known: Mask) -> tuple[Mask, Mask]:
        """Copies of the labels and of their mask, in which each answered entry is known and as its verdict says."""
        return self.answered._written(self.answered.truth, labels, known)

    def undone(self, labels: Mask, known: Mask) -> tuple[Mask, Mask]:
        """Copies in which each answered entry is as it was given, whether or not it has been corrected since."""
        return self.answered._written(self.answered.given, labels, known)

    def fingerprint(self) -> str:
        """A hash of the answers, whatever their order."""
        return hashlib.sha256(np.nan_to_num((self.answered + type(self)()).table(), nan=-1).tobytes()).hexdigest()

    def _written(self, values: np.ndarray, labels: Mask, known: Mask) -> tuple[Mask, Mask]:
        labels, known = labels.copy(), known.copy()
        labels[self.rows, self.labels], known[self.rows, self.labels] = values == 1, ~np.isnan(values)
        return labels, known
