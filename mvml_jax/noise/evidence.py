"""What the given labels show of each entry and of the noise, before any verdict."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy
from jaxtyping import Float
from scipy.special import expit, logit

from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.entries import Entries, chances
from mvml_jax.noise.relations import Surprises
from mvml_jax.noise.row_noise import RowNoise

_SAMPLE = 20_000
_MOST_ENTRIES = 2**20
_LOWEST_SHARE = 0.3
_FOLDS = 7
_MANY = 4
# As shares of the labels' rate: the highest floor, and the lowest that is believed with no test of chance.
_MOST_FLOOR, _LEAST_FLOOR = 0.8, 0.1
# Until verdicts tell, this share of the positives is taken to be false, unless the floor alone explains more.
_FALSE, _LEAST_BEYOND = 0.3, 0.02


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """An entry is given with probability `floor + (1 - floor) * sigmoid(logits)`. It is no evidence about itself.

    Attributes:
        scores: The logits of the held-out scores.
        logits: Those, fitted to the given labels, with what the row's other labels say.
        floor: The rate of positives where nothing speaks for them: false labels that fall on all entries alike.
            It is 0 unless the labels clearly show one.
        rates: Each label's rate above the floor.
    """

    scores: Float[np.ndarray, "rows labels"]
    logits: Float[np.ndarray, "rows labels"]
    floor: float
    rates: Float[np.ndarray, " labels"]

    @classmethod
    def of(cls, given: Annotations, held_out: Float[np.ndarray, "rows labels"], groups: Any = None) -> Self:
        """Fit by maximum likelihood. The scores need only rank, so those of any method will do.

        How labels go together is learned, for each row, without the rows that share its number in `groups`.
        """
        scores, rates = score_logits(held_out), given.rates()
        doubted = given.known & ~given.trusted[:, None]
        shown = doubted if doubted.any() else given.known
        ones, zeros = shown & given.labels, shown & ~given.labels
        sample = Entries.drawn(
            chances(held_out, ones, _SAMPLE) + chances(held_out, zeros, _SAMPLE), np.random.default_rng(0)
        )
        floor = _floor(given.labels, shown, held_out, given.candidates)
        # Some scores are of the truth, and others of the given labels. The further curves can put a floor of false
        # labels back under the first kind, and take it from under the second, so that both give the same evidence.
        curves = [scores, score_logits(held_out + (1 - held_out) * rates.mean() / 2)]
        curves += [np.arcsinh(50 * (held_out - floor))] if floor else []
        own: list[Any] = [np.float32(1), *curves, logit(rates)]

        def fitted(*more: np.ndarray) -> np.ndarray:
            design = np.column_stack([sample.of(np.broadcast_to(clue, scores.shape)) for clue in [*own, *more]])
            weights = _regression(design.astype(float), floor, sample.of(given.labels), sample.weights, len(curves))
            return np.asarray(
                sum(np.float32(weight) * clue for weight, clue in zip(weights, [*own, *more], strict=True))
            )

        plain = expit(fitted())
        residuals = np.where(shown, given.labels * _above(plain, floor) - plain, 0)
        fold = (np.arange(len(scores)) if groups is None else groups) % _FOLDS
        folds, moments = [fold == at for at in np.unique(fold)], residuals.T @ residuals
        surprises = [Surprises(moments - residuals[rows].T @ residuals[rows]) for rows in folds]

        def related(by_count: bool) -> np.ndarray:
            surprise = np.empty_like(residuals)
            for rows, regression in zip(folds, surprises, strict=True):
                surprise[rows] = regression.of(residuals[rows], False, by_count)
            return fitted(np.arcsinh(surprise / (plain * (1 - plain) + 0.02)), np.arcsinh(10 * surprise))

        # How many other labels a row has must not speak against a given one. It may fill in an unknown one.
        logits = related(by_count=False)
        logits -= _by_count(logits - logit(plain.clip(1e-9, 1 - 1e-6)), ones)
        logits = logits if given.known.all() else np.where(given.known, logits, related(by_count=True))
        return cls(scores, logits, floor, expit(logits).mean(axis=0) + np.float32(1e-6))._with_row_noise(given)

    @property
    def false_rates(self) -> Float[np.ndarray, " labels"]:
        """A first guess at how often a false label is given: the floor, and a share of the label's own rate."""
        beyond = max(_FALSE / (1 - _FALSE) - self.floor / self.rates.mean(), _LEAST_BEYOND)
        return (self.floor + beyond * self.rates).astype(np.float32)

    def above_floor(self) -> Float[np.ndarray, "rows labels"]:
        """The chance that a given positive is not one of the floor's."""
        return _above(expit(self.logits), self.floor)

    def _with_row_noise(self, given: Annotations) -> Self:
        """The floor is higher in some rows than in others. That counts as far as the floor explains false labels."""
        if not self.floor:
            return self
        share = np.float32(self.floor) / self.false_rates
        even = dataclasses.replace(given, false_rates=np.full(len(given.labels), self.floor, np.float32), recall=1.0)
        probabilities, some = expit(self.logits), slice(None, None, 1 + self.logits.size // _MOST_ENTRIES)
        shift = RowNoise(probabilities[some], even[some]).shift(probabilities, even)
        return dataclasses.replace(self, logits=self.logits - np.log(share * np.exp(-shift) + 1 - share))


def _by_count(shift: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The part of `shift` that, among the positives, follows from the number of other positives in the row."""
    others = np.minimum(positives.sum(axis=1, keepdims=True, dtype=np.int32) - positives, _MANY)
    own, centred = others[positives], shift[positives] - shift[positives].sum() / max(positives.sum(), 1)
    means = np.bincount(own, centred, _MANY + 1) / (np.bincount(own, minlength=_MANY + 1) + 10)
    return means.astype(np.float32)[others]


def _above(probabilities: np.ndarray, floor: float) -> np.ndarray:
    return probabilities / (floor + (1 - floor) * probabilities + 1e-30)


def score_logits(scores: Float[np.ndarray, "*entries"]) -> Float[np.ndarray, "*entries"]:
    """Logits that are finite for scores of 0 and 1."""
    return logit(np.clip(scores, 1e-6, 1 - 1e-6, dtype=np.float32))


def _floor(labels: np.ndarray, shown: np.ndarray, held_out: np.ndarray, candidates: bool) -> float:
    """The rate of false labels that is the same for all labels, from the positives among each one's lowest scores.

    False labels that follow their label's rate, and true ones that the scores miss, are found there too. So those
    rates are a line in the labels' own rates, and the floor is where a label would have nothing else. Where the
    labels' rates are too alike to show a line, there is a floor only among `candidates`.
    """
    some = slice(None, None, 1 + labels.size // _MOST_ENTRIES)
    labels, shown, held_out = labels[some], shown[some], held_out[some]
    lowest = shown & (held_out <= np.quantile(held_out, _LOWEST_SHARE, axis=0))
    rates, low = ((labels & among).sum(axis=0) / np.maximum(among.sum(axis=0), 1) for among in (shown, lowest))
    precision = np.sqrt(lowest.sum(axis=0) / (rates + 1e-3))
    prior = [0, 3] if candidates else [5 / (rates.mean() + 1e-9), 0]
    design = np.vstack([np.column_stack([precision, precision * rates]), prior])
    level, slope = scipy.optimize.nnls(design, np.append(precision * low, 0))[0]
    share = level / (1 - min(slope, 0.5)) / (rates.mean() + 1e-9)
    error = np.sqrt(np.linalg.pinv(design.T @ design)[0, 0] * low.mean() / (rates.mean() + 1e-9))
    return float(min(share, _MOST_FLOOR) * rates.mean()) if share >= _LEAST_FLOOR or level > 2.5 * error else 0.0


def _regression(design: np.ndarray, floor: float, given: np.ndarray, counts: np.ndarray, rising: int) -> np.ndarray:
    """The weights of a logistic regression that rises from a floor. A weak prior keeps it near the second column.

    The `rising` columns after the first are scores, and cannot count against a label: a held-out score that is lower
    than its label's rate would betray the entry that was held out.
    """
    start, scale = np.eye(design.shape[1])[1], counts @ given + 1

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        above = expit(design @ weights).clip(1e-12, 1 - 1e-12)
        chance = floor + (1 - floor) * above
        gradient = (counts * (chance - given) * above / chance) @ design + weights - start
        value = (weights - start) @ (weights - start) / 2 - counts @ np.log(np.where(given, chance, 1 - chance))
        return value / scale, gradient / scale

    bounds = [(None, None), (0.05, None), *[(0, None)] * (rising - 1), *[(None, None)] * (len(start) - rising - 1)]
    return scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 60}).x
