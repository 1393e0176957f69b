"""Scoring a run's test rows. This is the only place that reads the truth of a row that is not trusted."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from mvml_jax import encoders
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.splits import Split
from mvml_jax.models import decisions, importance, reviewing
from mvml_jax.models.base import Fitted, Method
from mvml_jax.study.measuring import measure
from mvml_jax.study.records import Record, TestRows

# Importances cost a prediction for each row and part, and each label brings parts of its own.
_EXPLAINED_ROWS, _EXPLAINED_LABELS = 1000, 20


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """What test rows are scored against.

    Attributes:
        name: What it is, for every table to say.
        labels: Its positives.
        known: The entries that count.
        skipped: The rows that row-wise metrics leave out: short of a complete answer, those with no known negative,
            whose labels would be in the right order whatever their scores.
    """

    name: str
    labels: np.ndarray
    known: np.ndarray
    skipped: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Reference":
        if data.truth is not None:
            labels, known = data.truth, np.ones_like(data.known) if data.truth_known is None else data.truth_known
            complete = bool(known.all())
            name = "the truth" if complete else "the known entries of the truth"
        else:
            labels, known, complete = data.labels, data.counted, bool(data.known.all()) and not data.candidates
            name = "the candidates" if data.candidates else "the given labels" if complete else "the known labels"
            if known.all() and not data.known.all():
                name = "the listed positives, with unlisted labels as false"
            elif (known != data.known).any():
                name += ", with blanks as false in the labels that list only positives"
        return cls(name, labels, known, ~(complete | (known & ~labels).any(axis=1)))


def split_hash(split: Split) -> str:
    """A hash of the split's rows and masks."""
    digest = hashlib.sha256()
    for rows in (split.train, split.validation, split.test):
        digest.update(rows.astype(np.int64).tobytes() + b"|")
    for mask in (split.present, split.labels, split.known):
        digest.update(np.packbits(mask).tobytes())
    return digest.hexdigest()[:16]


def score(
    record: Record, split: Split, reference: Reference, scores: np.ndarray, thresholds: Any, empty_rows: str
) -> tuple[Record, TestRows | None]:
    """`record` with the metrics and counts of the test rows' scores. Scores that are not finite fail the run."""
    rows = split.test
    if not np.isfinite(scores).all():
        return dataclasses.replace(record, failure="Some test scores are not finite."), None
    thresholds = np.broadcast_to(np.asarray(thresholds, np.float32), scores.shape[1:])
    against = (reference.labels[rows], reference.known[rows])
    test = TestRows(rows, scores, *against, split.present[rows], thresholds, ~reference.skipped[rows])
    counts = {
        "train": len(split.train),
        "validation": len(split.validation),
        "test": len(rows),
        "test_without_known_negative": int(reference.skipped[rows].sum()),
        "test_without_true_label": int((~test.labels.any(axis=1) & ~reference.skipped[rows]).sum()),
    }
    figures = measure(scores, test.labels, test.known, test.ranked, thresholds, empty_rows)
    return dataclasses.replace(record, metrics=figures, counts=counts), test


def needs_held_out(record: Record, split: Split) -> bool:
    """Whether the run's thresholds are set on held-out scores."""
    return bool(record.options.get("objective") or split.verdicts)


def score_fitted(
    record: Record, method: Method, fitted: Fitted, data: Dataset, reference: Reference, empty_rows: str
) -> tuple[Record, TestRows | None]:
    """`record` with all the figures of a fitted run."""
    notes = [*record.notes, *fitted.notes]
    record = dataclasses.replace(record, failure=fitted.failure, curve=list(fitted.curve), notes=notes)
    if fitted.failure:
        return record, None
    split, thresholds, rules = fitted.run.split, fitted.thresholds, decisions.Rules()
    objective = decisions.Objective.parse(record.options.get("objective"))
    if needs_held_out(record, split):
        fitted.run.report("thresholds", 1)
        rules = decisions.Rules.of(split) if objective else rules
        held_out = rules.apply(method.held_out(data.views, fitted))
        if split.verdicts:
            rules, thresholds = reviewing.decided(method, fitted, held_out, rules, objective)
        else:
            thresholds = decisions.thresholds(fitted, objective, held_out)

    def scores(rows: np.ndarray, present: np.ndarray = split.present) -> np.ndarray:
        return rules.apply(np.asarray(method.scores(fitted.state, data.views, present, rows), np.float32))

    record, test = score(record, split, reference, scores(split.test), thresholds, empty_rows)
    if test is None:
        return record, None

    def figure(metric: str, values: Any, labels: Any, known: Any, ranked: Any) -> float | None:
        return measure(values, labels, known, ranked, test.thresholds, empty_rows, (metric,))[metric]

    validation, rows = None, split.validation
    if len(rows):
        held_out = scores(rows) if fitted.validation_scores is None else fitted.validation_scores
        known = split.counted[rows] & ~np.isnan(held_out)
        validation = figure(record.metric, held_out, split.labels[rows], known, np.ones(len(rows), bool))
    withheld = []
    for view in range(len(data.views) if len(data.views) > 1 else 0):
        ranked = test.ranked & test.present[:, view] & (test.present.sum(axis=1) > 1)
        pair = (test.scores, scores(split.test, split.present & (np.arange(len(data.views)) != view)))
        withheld.append([figure("average_precision", own, test.labels, test.known, ranked) for own in pair])
    return dataclasses.replace(record, validation=validation, withheld=withheld), test


def with_importances(record: Record, method: Method, fitted: Fitted, data: Dataset) -> Record:
    """`record` with what moves the commonest labels' scores on its test rows. `data` is not yet encoded."""
    split = fitted.run.split
    rows = fitted.run.generator().permutation(split.test)[:_EXPLAINED_ROWS]
    common = np.argsort(-split.labels.sum(axis=0), kind="stable")[:_EXPLAINED_LABELS]
    seen = dataclasses.replace(data, present=split.present, label_names=tuple(data.label_names[at] for at in common))

    def scores(*arguments: Any) -> np.ndarray:
        return method.scores(fitted.state, *arguments)[:, common]

    try:
        table = importance.measure(seen, encoders.fit(data, split, method), scores, rows, top=3, edits=3000)
    except ValueError as error:  # A column is taken away by emptying it, which a user's method may refuse.
        return dataclasses.replace(record, notes=[*record.notes, f"Importances were not measured: {str(error)[:200]}"])
    return dataclasses.replace(record, importances={name: column.tolist() for name, column in table.items()})
