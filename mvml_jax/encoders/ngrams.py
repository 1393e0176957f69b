"""The built-in encoder of text: TF-IDF weights of word and letter n-grams."""

import dataclasses
import weakref

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float, UInt64

from mvml_jax.data.raw import RawView
from mvml_jax.encoders import tokens
from mvml_jax.encoders.narrowing import commonest, places_in, rarity, renumbered, unit_rows

MOST_NGRAMS = 2**17

# Counting fits nothing, so every split of a study shares it.
_COUNTED: weakref.WeakKeyDictionary[RawView, tokens.Counts] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Ngrams:
    """A vocabulary, as ascending hashes, and the weight of each of its n-grams."""

    hashes: UInt64[np.ndarray, " ngrams"]
    weights: Float[np.ndarray, " ngrams"]

    @classmethod
    def fit(cls, view: RawView, rows: np.ndarray) -> "Ngrams":
        """Keep the n-grams that two or more of these rows hold, or the commonest of them."""
        counts = _counts(view)
        users = np.bincount(counts.matrix[rows].indices, minlength=len(counts.hashes))
        shared = np.flatnonzero(users >= 2)
        if not len(shared):
            return cls(np.zeros(1, np.uint64), np.zeros(1, np.float32))
        kept = shared[commonest(users[shared], MOST_NGRAMS)]
        return cls(counts.hashes[kept], rarity(users[kept], len(rows)))

    def apply(self, view: RawView) -> sp.csr_array:
        """Rows of unit length, to which words and letters give equal parts. A row with no known n-gram is 0."""
        counts = _counts(view)
        columns = places_in(self.hashes, counts.hashes)[counts.matrix.indices]
        matrix = renumbered(counts.matrix, columns, len(self.hashes))
        matrix.data = (1 + np.log(matrix.data)) * self.weights[matrix.indices]
        # Within a row the words come first, so with a further start between the families each is a row of its own.
        is_word = matrix.indices < np.searchsorted(self.hashes, tokens.FIRST_OF_LETTERS)
        starts = np.repeat(matrix.indptr, 2)[:-1]
        starts[1::2] += np.diff(np.searchsorted(np.flatnonzero(is_word), matrix.indptr)).astype(starts.dtype)
        families = sp.csr_array((matrix.data, matrix.indices, starts), shape=(len(starts) - 1, matrix.shape[1]))
        matrix.data = unit_rows(families).data
        return unit_rows(matrix)


def _counts(view: RawView) -> tokens.Counts:
    if view not in _COUNTED:
        _COUNTED[view] = tokens.count(view.values.tolist())
    return _COUNTED[view]
