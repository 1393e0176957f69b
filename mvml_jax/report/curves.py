"""Precision-recall and calibration curves, from the test rows' scores."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.metrics import precision_recall_curve

from mvml_jax.report import figures
from mvml_jax.report.cases import Case
from mvml_jax.report.figures import Figure, Line, Panel
from mvml_jax.study.records import TestRows

_MOST_LINES = 12
_RECALLS = np.linspace(0.005, 1, 200)
_BINS, _FEWEST_IN_A_BIN = 10, 10


def precision_recall(true: np.ndarray, scores: np.ndarray) -> Line:
    """For evenly spaced recalls, the precision at the highest threshold that reaches each."""
    precision, recall = (values[::-1] for values in precision_recall_curve(true, scores)[:2])
    return Line(_RECALLS.tolist(), precision[np.searchsorted(recall, _RECALLS)].tolist())


def calibration(true: np.ndarray, scores: np.ndarray) -> Line:
    """The mean score and the share of true entries in equal bins, leaving out those too empty to tell."""
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    kept = counts >= _FEWEST_IN_A_BIN
    means, shares = ((np.bincount(bins, values)[kept] / counts[kept]).tolist() for values in (scores, true))
    return Line(means, shares)


def of_methods(case: Case) -> Iterator[Figure]:
    """Both curves of each method, over all known entries together."""
    ranking, calibrated = {}, {}
    for row in case.methods[:_MOST_LINES]:
        if not (tests := case.pooled(row)):
            continue
        true, scores = _known_entries(tests, slice(None))
        if true.any():
            ranking[row.name] = precision_recall(true, scores)
            if scores.min() >= 0 and scores.max() <= 1:
                calibrated[row.name] = calibration(true, scores)
    note = f"All labels and splits together, one seed each, against {case.header['scored_against']}."
    if ranking:
        yield figures.lines("Precision-recall curve", [Panel("recall", "precision", ranking, shares=True)], note)
    if calibrated:
        panel = Panel("mean probability", "share that is true", calibrated, shares=True, diagonal=True)
        note += f" Scores that can be read as probabilities lie on the diagonal. {_BINS} equal bins, without those of"
        yield figures.lines("Calibration curve", [panel], f"{note} under {_FEWEST_IN_A_BIN} entries.")


def of_labels(method: str, tests: Sequence[TestRows], names: Sequence[str], note: str) -> Iterator[Figure]:
    """One method's precision-recall curve for each of the most common labels."""
    support = np.sum([(test.labels & test.known).sum(axis=0) for test in tests], axis=0)
    common = [at for at in np.argsort(-support, kind="stable")[:_MOST_LINES] if support[at]]
    if len(common) > 1:
        lines = {names[at]: precision_recall(*_known_entries(tests, at)) for at in common}
        note += f" Only the {len(common)} most common labels are shown." * (len(common) < len(names))
        title = f"Precision and recall of {method} for each label"
        yield figures.lines(title, [Panel("recall", "precision", lines, shares=True)], note)


def _known_entries(tests: Sequence[TestRows], labels: int | slice) -> tuple[np.ndarray, np.ndarray]:
    true, scores = (
        np.concatenate([getattr(test, name)[:, labels][test.known[:, labels]] for test in tests])
        for name in ("labels", "scores")
    )
    return true, scores
