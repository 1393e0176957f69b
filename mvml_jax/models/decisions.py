"""From any method's scores to decisions: rules that the labels obey, and thresholds for what the user wants."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.splits import Split
from mvml_jax.errors import InputError, listed
from mvml_jax.models.base import Fitted
from mvml_jax.noise.calibration import calibrated

# The chance that unrelated labels yield any rule at all, and the fewest groups on which a rule may rest.
_FALSE_RULE_CHANCE = 0.01
_FEWEST_GROUPS = 10
# A capped score falls just below its broader label's, so that the two do not tie in a row's ranking.
_MARGIN = 1e-6
# A label with this many positives trusts its own held-out labels and the curve that all labels share equally.
_BORROWED_POSITIVES = 20


@dataclasses.dataclass(frozen=True)
class Rules:
    """What the training labels say of every row's scores.

    Attributes:
        within: Pairs of a narrower label and a broader one that it never scores above. They are transitive.
        unannotated: Labels that no training row has a value for. They score 0.
        calibration: After a review, each label's offset and each label's slope in log odds. They come first.
    """

    within: tuple[tuple[int, int], ...] = ()
    unannotated: tuple[int, ...] = ()
    calibration: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def of(cls, split: Split) -> Self:
        """The rules that the learnable rows show beyond chance."""
        rows = split.learnable
        unannotated = tuple(np.flatnonzero(~split.known[rows].any(axis=0)).tolist())
        return cls(_implications(split.labels[rows], split.counted[rows], split.groups[rows]), unannotated)

    def apply(self, scores: Float[Any, "rows labels"]) -> Float[Any, "rows labels"]:
        """The scores, made to obey the rules. They may be NumPy's or, under `jit`, JAX's."""
        if self.calibration:
            scores = calibrated(np.array(self.calibration, np.float32), scores, scores.__array_namespace__())
        if self.unannotated:
            scores = scores * ~np.isin(np.arange(scores.shape[1]), self.unannotated)
        if not self.within:
            return scores
        narrow, broad = np.array(self.within).T
        depth = np.bincount(narrow, minlength=scores.shape[1])
        caps = scores[:, broad] * (1 - _MARGIN * (depth[narrow] - depth[broad])).astype(np.float32)
        if not isinstance(scores, np.ndarray):
            return scores.at[:, narrow].min(caps)
        scores = scores.copy()
        np.minimum.at(scores.T, narrow, caps.T)
        return scores

    def notes(self, names: Sequence[str]) -> list[str]:
        """The rules, for the user."""
        never = listed(names[label] for label in self.unannotated)
        pairs = listed((f"{names[narrow]} within {names[broad]}" for narrow, broad in self.within), 5)
        return [
            *([f"No training row was annotated for these labels, so they score 0: {never}."] if never else []),
            *([f"These labels always came with a broader one, and never score above it: {pairs}."] if pairs else []),
        ]


@dataclasses.dataclass(frozen=True)
class Objective:
    """What thresholds aim at: "micro_f1", "macro_f1", or a `level` of "recall" or "precision" for every label."""

    kind: str
    level: float = 0.0

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        """An objective from text such as "macro_f1" or "recall=0.9". None stands for the method's own thresholds."""
        if text is None:
            return None
        kind, _, level = (part.strip() for part in str(text).lower().partition("="))
        if kind in ("micro_f1", "macro_f1") and not level:
            return cls(kind)
        if kind in ("recall", "precision") and level.replace(".", "", 1).isdecimal() and 0 < float(level) <= 1:
            return cls(kind, float(level))
        raise InputError(
            f"The objective is {text!r}. Give micro_f1, macro_f1, recall=P or precision=P, with P above 0 and up to 1."
        )

    def __str__(self) -> str:
        return f"{self.kind}={self.level:g}" if self.level else self.kind

    def threshold(self, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
        """The best threshold for weighted entries, given the chance that each is true. 1 flags nothing."""
        found, hits, flagged = cuts(scores, truth, weights)
        if not hits.any():
            return 1.0
        if self.kind == "recall":
            chosen = np.flatnonzero(hits >= self.level * hits[-1])[:1]
        elif self.kind == "precision":
            chosen = np.flatnonzero(hits >= self.level * flagged)[-1:]
        else:
            chosen = (hits / (flagged + hits[-1])).argmax(keepdims=True)
        return next(map(float, found[chosen]), 1.0)


def thresholds(
    fitted: Fitted,
    objective: Objective | None = None,
    held_out: Float[np.ndarray, "rows labels"] | None = None,
    truth: Float[np.ndarray, "rows labels"] | None = None,
) -> Float[np.ndarray, " labels"]:
    """A threshold for each label: the method's own, or the objective's on `held_out` scores that obey the rules.

    A label with no positive in training, or whose precision is out of reach, gets 1, which flags nothing.
    `truth` is the chance that each label is true, if a review has told more than the labels do.
    """
    split, rows = fitted.run.split, fitted.run.split.learnable
    found = np.full(split.labels.shape[1], fitted.thresholds, float)
    seen = split.labels[rows].any(axis=0)
    if objective is not None and held_out is not None and seen.any():
        rows = np.union1d(rows, split.validation)
        scores, weights = held_out[rows], split.counted[rows] * split.weights_of(rows)[:, None] * seen
        truth = _truth(scores, split, rows) if truth is None else truth[rows]
        if objective.kind == "micro_f1":
            found[:] = objective.threshold(scores.ravel(), truth.ravel(), weights.ravel())
        else:
            borrowed = _BORROWED_POSITIVES / (_BORROWED_POSITIVES + (truth * weights).sum(axis=0))
            truth += borrowed * (_shared_curve(scores, truth, weights) - truth)
            found[:] = list(map(objective.threshold, scores.T, truth.T, weights.T))
    return np.where(seen, found, 1.0)


def cuts(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every threshold between distinct scores, falling, with the weight of the true entries above it and of all."""
    order = np.flatnonzero(weights)[np.argsort(-scores[weights > 0])]
    falling = scores[order].astype(float)
    last_of_ties = np.flatnonzero(np.diff(falling, append=-1))
    hits, flagged = (part[order].cumsum(dtype=float)[last_of_ties] for part in (truth * weights, weights))
    return (falling + np.append(falling[1:], 0)[: len(falling)])[last_of_ties] / 2, hits, flagged


def _truth(scores: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
    """The chance that each given label is true. A candidate counts as far as it rises above the floor of false ones."""
    truth = split.labels[rows].astype(np.float32)
    if split.candidates:
        from mvml_jax.noise.annotations import Annotations
        from mvml_jax.noise.evidence import Evidence

        given = Annotations.of(split, 0)[rows]
        truth *= np.where(given.trusted[:, None], 1, Evidence.of(given, scores).above_floor())
    return truth


def _shared_curve(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each entry's chance of being true, by a logistic curve with one slope for all labels and an offset for each."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    logits = logit(np.clip(scores, 1e-6, 1 - 1e-6), dtype=float)
    logits -= logits.mean(axis=0)
    positives = (truth * weights).sum(axis=0)
    # Scaled by each label's count, so that the optimiser sees rare and common labels alike.
    scale = 1 / np.sqrt(np.append(positives, positives.sum()) + 1)

    def odds(values: np.ndarray) -> np.ndarray:
        return (values * scale)[:-1] + values[-1] * scale[-1] * logits

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        at = odds(values)
        error = (expit(at) - truth) * weights
        gradient = np.append(error.sum(axis=0), (error * logits).sum())
        return ((np.logaddexp(0, at) - truth * at) * weights).sum(), gradient * scale

    start = np.append(logit((positives + 0.5) / (weights.sum(axis=0) + 1)), 0) / scale
    bounds = [(None, None)] * scores.shape[1] + [(0, 5 / scale[-1])]
    return expit(odds(minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-5}).x))


def _implications(labels: np.ndarray, known: np.ndarray, groups: np.ndarray) -> tuple[tuple[int, int], ...]:
    """Pairs in which the first label never came without the second, too often for the second's rate to explain."""
    positives = sp.csc_array(labels).astype(np.float32)
    together = (positives.T @ positives).tocoo()
    enough = (together.data >= _FEWEST_GROUPS) & (together.row != together.col)
    rate, count = labels.sum(axis=0) / np.maximum(known.sum(axis=0), 1), labels.shape[1]
    broader: dict[int, set[int]] = {}
    for narrow in np.unique(together.row[enough]).tolist():
        rows = positives.indices[positives.indptr[narrow] : positives.indptr[narrow + 1]]
        others = together.col[enough & (together.row == narrow)]
        both = np.ix_(rows, others)
        for broad in others[(labels[both] == known[both]).all(axis=0)].tolist():
            occasions = len(np.unique(groups[rows[labels[rows, broad]]]))
            if occasions >= _FEWEST_GROUPS and rate[broad] ** occasions * count * (count - 1) < _FALSE_RULE_CHANCE:
                broader.setdefault(narrow, set()).add(broad)
    for middle in broader:
        for above in broader.values():
            if middle in above:
                above |= broader[middle]
    return tuple((narrow, broad) for narrow, above in broader.items() for broad in sorted(above - {narrow}))
