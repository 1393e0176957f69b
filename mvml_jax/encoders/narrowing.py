"""Wide sparse views made narrower: without their unused columns, or as a few dense ones."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float, Int

_MOST_DIRECTIONS = 1024
_MOST_WEIGHTS = 2**25
_MOST_COLUMNS = 2**16
_MOST_ROWS = 30_000


@dataclasses.dataclass(frozen=True, eq=False)
class UsedColumns:
    """Keeps the columns in which some training row has a value."""

    columns: Int[np.ndarray, " used"]

    @classmethod
    def fit(cls, training: sp.csr_array) -> "UsedColumns":
        used = np.unique(training.indices[training.data != 0])
        return cls(used.astype(np.int32) if len(used) else np.zeros(1, np.int32))

    def apply(self, view: Any) -> sp.csr_array:
        view = sp.csr_array(view)
        return renumbered(view, places_in(self.columns, view.indices), len(self.columns))


@dataclasses.dataclass(frozen=True, eq=False)
class CountWeights:
    """Weighs a user's sparse features as a text's are, so that no unit or wild value decides a projection.

    Attributes:
        typical: Each column's geometric mean, over the sizes of its values other than 0.
        rarity: Each column's inverse document frequency.
    """

    typical: Float[np.ndarray, " columns"]
    rarity: Float[np.ndarray, " columns"]

    @classmethod
    def fit(cls, training: sp.csr_array) -> "CountWeights":
        filled = np.abs(training.data) > 0
        columns, width = training.indices[filled], training.shape[1]
        users = np.bincount(columns, minlength=width)
        logs = np.bincount(columns, np.log(np.abs(training.data[filled])), width)
        return cls(np.exp(logs / np.maximum(users, 1)).astype(np.float32), rarity(users, training.shape[0]))

    def apply(self, view: sp.csr_array) -> sp.csr_array:
        # Rows that are not present may hold anything.
        values = np.arcsinh(np.nan_to_num(view.data).astype(np.float64) / self.typical[view.indices])
        weighted = (values * self.rarity[view.indices]).astype(np.float32)
        return unit_rows(sp.csr_array((weighted, view.indices, view.indptr), shape=view.shape))


@dataclasses.dataclass(frozen=True, eq=False)
class Projection:
    """Projects rows on the training rows' leading singular directions, as latent semantic analysis does.

    Attributes:
        columns: The columns that take part: those that most training rows use.
        directions: In half precision, which halves a saved model.
    """

    columns: Int[np.ndarray, " used"]
    directions: Float[np.ndarray, "used directions"]

    @classmethod
    def fit(cls, training: sp.csr_array) -> "Projection":
        columns = commonest(np.bincount(training.indices, minlength=training.shape[1]), _MOST_COLUMNS)
        if not training.nnz:
            return cls(columns, np.zeros((len(columns), 1), np.float16))
        generator = np.random.default_rng(0)
        sample = training[np.sort(generator.permutation(training.shape[0])[:_MOST_ROWS])][:, columns]
        # With nearly a direction for each row, the last ones describe single rows and tell nothing of new ones.
        most = min(_MOST_DIRECTIONS, _MOST_WEIGHTS // len(columns), max(8, sample.shape[0] // 2))
        # A power of two, so that the splits of a study mostly share their compiled programs.
        return cls(columns, _singular_directions(sample, 2 ** (most.bit_length() - 1), generator).astype(np.float16))

    def apply(self, view: sp.csr_array) -> np.ndarray:
        return np.asarray(view[:, self.columns] @ self.directions.astype(np.float32))


def _singular_directions(matrix: sp.csr_array, count: int, generator: np.random.Generator) -> np.ndarray:
    """At most `count` leading right singular vectors, as columns, by randomised subspace iteration.

    Only matrices with a row for each of `matrix`'s rows are factored, which for text are far the smaller.
    """
    import scipy.linalg

    basis = generator.standard_normal((matrix.shape[0], count + 16), np.float32)
    for _ in range(2):
        basis = scipy.linalg.qr(matrix @ (matrix.T @ basis), mode="economic", check_finite=False)[0]
    spanned = matrix.T @ basis
    squares, turn = np.linalg.eigh((spanned.T @ spanned).astype(np.float64))
    kept = np.flatnonzero(squares > 1e-5 * squares[-1])[::-1][:count]
    return np.asarray(spanned @ (turn[:, kept] / np.sqrt(squares[kept])).astype(np.float32))


def rarity(users: np.ndarray, rows: int) -> np.ndarray:
    """The smoothed inverse document frequency of columns that so many of the rows use."""
    return (1 + np.log((1 + rows) / (1 + users))).astype(np.float32)


def commonest(users: np.ndarray, most: int) -> np.ndarray:
    """The columns with most users, in their own order."""
    return np.sort(np.argsort(-users, kind="stable")[:most]).astype(np.int32)


def places_in(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted value in a sorted array, or -1."""
    places = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    return np.where(ordered[places] == wanted, places, -1).astype(np.int32)


def renumbered(matrix: sp.csr_array, columns: np.ndarray, width: int) -> sp.csr_array:
    """`matrix` with a new column for each stored entry, and without the entries whose column is -1."""
    kept = np.flatnonzero(columns >= 0)
    starts = np.searchsorted(kept, matrix.indptr).astype(matrix.indptr.dtype)
    return sp.csr_array((matrix.data[kept], columns[kept], starts), shape=(matrix.shape[0], width))


def unit_rows(matrix: sp.csr_array) -> sp.csr_array:
    """Scale each row that is not all zeros to length 1, in place."""
    squares = sp.csr_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
    lengths = np.sqrt(squares @ np.ones(matrix.shape[1], np.float32))
    matrix.data /= np.repeat(np.maximum(lengths, np.float32(1e-20)), np.diff(matrix.indptr))
    return matrix
