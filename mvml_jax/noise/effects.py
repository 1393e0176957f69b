"""The noise before any verdict, and the ways in which verdicts may show it to differ."""

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Float
from scipy.special import expit

from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.entries import Entries
from mvml_jax.noise.evidence import Evidence

# Until verdicts tell, this share of the true labels is taken to be missed.
_MISSED = 0.17
# People err most where the features mislead, so their errors depend less on the evidence than random ones would.
# This slope remains, in log odds, within about _MIXED of the centre of the positives, and that of the zeros.
_TEMPER, _MIXED, _CENTRES = 0.45, 3, np.array([1, -2], np.float32)
# The prior deviation of each effect, in log odds. The slope has one for zeros and one for positives.
_LEVEL, _SLOPE, _RARITY, _BEND, _ROW = 1.2, np.array([0.2, 0.45]), 0.5, 0.4, 0.25
_LABEL, _LABEL_SLOPE, _PAIR = 0.6, 0.15, 0.35
_SHARED = 13


class Effects:
    """An entry's log odds of being true, once its given value is seen: `start + design @ weights`.

    `start` is Bayes' rule under the first guess at the noise. Each column of `design` is an effect, scaled so that
    its weight has a standard normal prior. Zeros and positives each have a level, a curve over `start`, and effects of
    the label's rate and of the row's other labels. Each label has its own levels and slopes, and each pair of a label
    and another positive of its row has a level.

    Args:
        given: The labels.
        evidence: What they show.
        sample: Entries that stand for all, on which the effects are centred.
        checked: The entries whose truth is known. Pairs of labels that none of them has would have no weight.
    """

    def __init__(self, given: Annotations, evidence: Evidence, sample: Entries, checked: Entries) -> None:
        # What would have been given in a trusted row is unseen, so its other labels say nothing of the noise.
        self.given, self.evidence = given, evidence
        self.positives = sp.csr_array(given.labels & ~given.trusted[:, None])
        self.rates = evidence.rates
        recall = given.recall if given.recall < 1 else 1 - _MISSED
        self._missed, self._false = np.float32(np.log((1 - recall) / recall)), -np.log(evidence.false_rates)
        # The floor's false labels are random, so for them Bayes' rule holds as it is.
        self._temper = _TEMPER + (1 - _TEMPER) * np.float32(evidence.floor) / evidence.false_rates
        truth = expit(self._first(evidence.logits, given.labels, slice(None)))
        self.wrong = abs(given.labels - truth) * given.known
        false = self.wrong.sum(axis=1, where=given.labels)
        self.row_totals = given.labels.sum(axis=1), false, self.wrong.sum(axis=1) - false
        self.means, self.deviations = np.zeros((2, 2, 7))
        for side in (False, True):
            clues = self._clues(sample, np.full(len(sample), side))
            doubt = sample.weights * (sample.of(given.labels) == side) * expit(clues[:, 0]) * expit(-clues[:, 0])
            doubt /= doubt.sum() + 1e-30
            self.means[int(side)] = doubt @ clues
            self.deviations[int(side)] = np.sqrt(doubt @ (clues - doubt @ clues) ** 2 + 0.01)
        self.pairs = np.unique(self._pairs(checked)[1])

    def start(self, entries: Entries, sides: Bool[np.ndarray, " entries"]) -> Float[np.ndarray, " entries"]:
        """The log odds before any verdict, if the entries were given as `sides` says."""
        return self._first(entries.of(self.evidence.logits), sides, entries.labels)

    def design(self, entries: Entries, sides: Bool[np.ndarray, " entries"]) -> sp.csr_array:
        """Entries x effects."""
        side, label, count, labels = sides.astype(int), entries.labels, len(entries), len(self.rates)
        centred = self._clues(entries, sides) - self.means[side]
        scaled = np.clip(centred / self.deviations[side], -3, 3)
        scaled[self.given.trusted[entries.rows], 2:] = 0
        bends = np.exp(-0.5 * ((scaled[:, :1] - np.arange(-2, 3)) / 0.8) ** 2)
        level, slope = np.full(count, _LEVEL), _SLOPE[side] * centred[:, 0]
        shared = np.column_stack([level, slope, _RARITY * centred[:, 1], _BEND * bends, _ROW * scaled[:, 2:]])
        own = np.column_stack([np.full((count, 2), _LABEL), _LABEL_SLOPE * scaled[:, 0]])
        own_columns = 2 * _SHARED + 5 * label[:, None] + np.column_stack([0 * side, 1 + side, 3 + side])
        columns = np.hstack([side[:, None] * _SHARED + np.arange(_SHARED), own_columns])
        starts = np.arange(count + 1) * columns.shape[1]
        single = sp.csr_array(
            (np.hstack([shared, own]).ravel(), columns.ravel(), starts), (count, 2 * _SHARED + 5 * labels)
        )
        entry, pair = self._pairs(entries)
        sizes, seen = _PAIR / np.sqrt(np.bincount(entry)[entry]), np.isin(pair, self.pairs)
        places = entry[seen], 2 * np.searchsorted(self.pairs, pair[seen]) + side[entry[seen]]
        return sp.hstack([single, sp.csr_array((sizes[seen], places), (count, 2 * len(self.pairs)))], format="csr")

    def _first(self, logits: np.ndarray, positive: np.ndarray, labels: np.ndarray | slice) -> np.ndarray:
        """Bayes' rule under the first guess at the noise, tempered.

        Log odds are flattened where the evidence is mixed. Where it is clear, their slope returns to 1.
        """
        odds = logits + np.where(positive, self._false[labels], self._missed)
        centre, temper = np.where(positive, *_CENTRES), np.where(positive, self._temper[labels], _TEMPER)
        return odds - (1 - temper) * _MIXED * np.tanh((odds - centre) / _MIXED)

    def _clues(self, entries: Entries, sides: np.ndarray) -> np.ndarray:
        """The first log odds, the label's rate, and what the row's other entries hold and how doubtful they are."""
        logits, own, wrong = (entries.of(values) for values in (self.evidence.logits, self.given.labels, self.wrong))
        others, false, missed = (
            np.maximum(total[entries.rows] - part, 0)
            for total, part in zip(self.row_totals, (own, wrong * own, wrong * ~own), strict=True)
        )
        first, rate = self.start(entries, sides), np.log(self.rates)[entries.labels]
        related = logits - entries.of(self.evidence.scores)
        return np.column_stack([first, rate, np.log1p(others), others == 0, np.sqrt(false), np.sqrt(missed), related])

    def _pairs(self, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
        """For each other positive in an entry's row: the entry's position, and a number for the two labels."""
        entry, other = self.positives[entries.rows].nonzero()
        differs = other != entries.labels[entry]
        return entry[differs], (entries.labels[entry] * len(self.rates) + other)[differs]
