"""The label regime: whether a blank entry is a label that nobody checked, or one left off a list of positives."""

import numpy as np
from jaxtyping import Bool

# Explicit zeros are a handful while the positives, and the blanks, outnumber them so many times.
_POSITIVES_TO_A_ZERO, _BLANKS_TO_A_ZERO = 5, 10
# Fewer positives than this may lack zeros by chance.
_ENOUGH_POSITIVES = 10


def listed_labels(
    labels: Bool[np.ndarray, "rows labels"],
    known: Bool[np.ndarray, "rows labels"],
    trusted: Bool[np.ndarray, " rows"] | None = None,
) -> Bool[np.ndarray, " labels"]:
    """The labels of which only positives are given, so that their known entries are no sample of the rows.

    Trusted rows do not decide it, nor do fully annotated rows while most positives are in other rows, nor does a
    handful of zeros. Usually all labels are listed or none is. Among annotated labels, one is listed if it has
    next to no zeros and is known far less often than they are.
    """
    if known.all():
        return np.zeros(labels.shape[1], bool)
    positives, annotated = np.count_nonzero(labels, axis=1), np.count_nonzero(known, axis=1)
    ordinary = np.ones(len(labels), bool) if trusted is None or trusted.all() else ~trusted
    complete = ordinary & (annotated == labels.shape[1]) & (annotated > np.maximum(positives, 1))
    if positives[ordinary & ~complete].sum() > positives[complete].sum():
        ordinary = ordinary & ~complete
    ones, given = (mask.sum(axis=0, where=ordinary[:, None]) for mask in (labels, known))
    zeros, blanks = given - ones, ordinary.sum() - given
    if _only_positives(ones.sum(), zeros.sum(), blanks.sum()):
        return np.ones(labels.shape[1], bool)
    suspects = _only_positives(ones, zeros, blanks) & (ones >= _ENOUGH_POSITIVES)
    others = given[~suspects & (zeros > 0)]
    return suspects & (2 * given < (np.median(others) if len(others) else 0))


def _only_positives(ones: np.ndarray, zeros: np.ndarray, blanks: np.ndarray) -> np.ndarray:
    return (ones > 0) & (blanks > 0) & (zeros * _POSITIVES_TO_A_ZERO <= ones) & (zeros * _BLANKS_TO_A_ZERO <= blanks)
