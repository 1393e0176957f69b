"""A batch: the entries most worth a verdict, with what a person needs to give one."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.raw import RawView
from mvml_jax.data.readers.keys import Subject
from mvml_jax.errors import InputError
from mvml_jax.noise.batches import Remaining, next_batch, remaining

if TYPE_CHECKING:
    import pandas as pd

    from mvml_jax.estimator.fitting import Training

_LONGEST_CELL = 32_000  # A spreadsheet's cell holds 32,767 letters.


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """Entries of `data` to review, the likeliest errors first.

    Attributes:
        data: The data, with the verdicts so far.
        rows: Each entry's row.
        labels: Each entry's label.
        confidence: The probability that it is true.
        remaining: How many errors are left, those in this batch among them.
        shown: For some columns of the user's table, each entry's cell.
    """

    data: Dataset
    rows: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    remaining: Remaining
    shown: Mapping[str, list[str]]

    @classmethod
    def of(cls, training: "Training", size: int, shown: Mapping[str, Any] | None = None) -> "Batch":
        """The next `size` entries. `shown` has a cell for each row of the data; by default, its texts and images."""
        if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 1:
            raise InputError(f"The batch is {size!r}; give a number of entries, 1 or more.")
        data, noise = training.data, training.noise_model()
        chosen, raw = next_batch(noise, size), _raw_views(data)
        columns = {view.column: view.values for view in raw if view.kind == "image" or shown is None}
        columns = dict(shown or {}) | columns
        cells = {
            name: ["" if own[row] is None else str(own[row]) for row in chosen.rows] for name, own in columns.items()
        }
        return cls(data, chosen.rows, chosen.labels, noise.confidence_of(chosen), remaining(noise), cells)

    @property
    def images(self) -> dict[str, RawView]:
        """The shown columns that hold paths of images."""
        return {view.column: view for view in _raw_views(self.data) if view.kind == "image"}

    def positives(self) -> list[list[str]]:
        """For each entry, the labels that its row has, by the data and the verdicts so far."""
        labels = self.data.verdicts.applied(self.data.labels, self.data.known)[0]
        return [[self.data.label_names[at] for at in np.flatnonzero(labels[row])] for row in self.rows]

    def columns(self) -> dict[str, np.ndarray]:
        """The batch as a table. Texts are put on one line."""
        data, entries, subject = self.data, (self.rows, self.labels), Subject.of(self.data)
        own = {
            "row": self.rows + 1,
            **({} if data.ids is None else {"id": data.ids[self.rows]}),
            "label": np.array(data.label_names, object)[self.labels],
            "given": np.where(data.known[entries], np.where(data.labels[entries], "1", "0"), "unknown"),
            "verdict": np.full(len(self.rows), np.nan),
            "confidence": self.confidence.astype(np.float32),
            "row_labels": np.array(["; ".join(names) for names in self.positives()], object),
        }
        for name, cells in self.shown.items():
            taken = name.lower() in (*own, "id", "key")
            lines = [" ".join(cell.splitlines())[:_LONGEST_CELL] for cell in cells]
            own[f"data.{name}" if taken else name] = np.array(lines, object)
        return own | {"key": np.array([*map(subject.key, *entries)], object)}

    def frame(self) -> "pd.DataFrame":
        """The table for Python, in which `given` is a number: 1, 0, or NaN for unknown."""
        import pandas as pd

        frame, left = pd.DataFrame(self.columns()), self.remaining
        frame["given"] = pd.to_numeric(frame["given"], errors="coerce")
        frame.attrs |= {"remaining": left.estimate, "interval": (left.low, left.high)}
        return frame

    def summary(self) -> str:
        """How far the review has come."""
        verdicts, left = self.data.verdicts.answered, self.remaining
        found = f"{len(verdicts):,} verdicts have found {verdicts.errors:,} errors. " if verdicts else ""
        guess = "" if verdicts else " Until there are verdicts, this is only a first guess."
        return f"{found}About {left.estimate:,} errors remain (90% interval: {left.low:,} to {left.high:,}).{guess}"


def _raw_views(data: Dataset) -> list[RawView]:
    return [view for view in data.views if isinstance(view, RawView)]
