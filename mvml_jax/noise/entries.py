"""A weighted sample of entries, which stands for all of them at a cost that does not grow with the data."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclasses.dataclass(frozen=True, eq=False)
class Entries:
    """Some entries, in the order of their rows, and how many entries each stands for."""

    rows: Int[np.ndarray, " entries"]
    labels: Int[np.ndarray, " entries"]
    weights: Float[np.ndarray, " entries"]

    @classmethod
    def drawn(cls, chance: Float[np.ndarray, "rows labels"], generator: np.random.Generator) -> Self:
        """Each entry with its own chance."""
        rows, labels = np.nonzero(generator.random(chance.shape, np.float32) < chance)
        return cls(rows, labels, 1 / chance[rows, labels].astype(float))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(self.rows[which], self.labels[which], self.weights[which])

    def of(self, values: np.ndarray) -> np.ndarray:
        """These entries of a matrix."""
        return values[self.rows, self.labels]


def chances(
    interest: Float[np.ndarray, "rows labels"], among: Bool[np.ndarray, "rows labels"], size: int
) -> Float[np.ndarray, "rows labels"]:
    """Chances that draw up to about `size` of the entries `among`, mostly by their interest. If they fit, all are 1."""
    if (count := np.count_nonzero(among)) <= size:
        return among.astype(np.float32)
    mean = interest.sum(where=among, dtype=float) / count + 1e-12
    return np.minimum(1, (interest + np.float32(0.2 * mean)) * np.float32(size / count / (1.2 * mean))) * among
