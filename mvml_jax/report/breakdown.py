"""One method in detail: which labels it gets right, what the views are worth, and what it relies on."""

import collections
import functools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import sklearn.metrics

from mvml_jax import metrics
from mvml_jax.report import curves
from mvml_jax.report.cases import Case, Row
from mvml_jax.report.figures import Figure
from mvml_jax.report.typesetting import Number, ReportTable
from mvml_jax.study.columns import HEADINGS
from mvml_jax.study.records import TestRows
from mvml_jax.study.results import Summary

_MOST_OPEN_ROWS = 20
_LABEL_SCORES = ("ROC AUC", "PR-AUC", "precision", "recall", "F1")


def details(case: Case, asked: str | None) -> Iterator[ReportTable | Figure | str]:
    """The tables of the method asked for, or else of the best on validation rows."""
    best = max(case.contenders, key=lambda row: (row.name == asked, row.merit))
    if not best.finished:
        return
    if tests := case.pooled(best):
        note = f"Test rows of {len(tests)} split(s) together, one seed each, against {case.header['scored_against']}."
        yield _by_label(best.name, tests, case.header["data"]["label_names"], note)
        yield from curves.of_labels(best.name, tests, case.header["data"]["label_names"], note)
        yield from _by_pattern(best.name, tests, case, note)
    else:
        yield "The runs' files hold no scores here, so there are none by label or by pattern of views."
    yield from _worth(best, case.header["data"]["view_names"])
    yield from _importances(best)


def _by_label(method: str, tests: Sequence[TestRows], names: Sequence[str], note: str) -> ReportTable:
    scores, labels, known = (np.vstack([getattr(test, x) for test in tests]).T for x in ("scores", "labels", "known"))
    predicted = np.vstack([test.scores > test.thresholds for test in tests]).T
    support = (labels & known).sum(axis=1)
    order = np.argsort(-support, kind="stable")
    figures = [_label_scores(*(x[at, known[at]] for x in (scores, labels, predicted))) for at in order]
    return ReportTable(
        f"Scores of {method} for each label",
        [
            ("label", [names[at] for at in order]),
            ("support", [Number(int(support[at]), style="d") for at in order]),
            *((name, [Number(own[at]) for own in figures]) for at, name in enumerate(_LABEL_SCORES)),
        ],
        f"{note} Support counts the true entries; scores on few of them are noisy.",
        folded=len(names) > _MOST_OPEN_ROWS,
    )


def _label_scores(scores: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> list[float | None]:
    hits, picks, support = int((true & predicted).sum()), int(predicted.sum()), int(true.sum())
    return [
        float(sklearn.metrics.roc_auc_score(true, scores)) if 0 < support < len(true) else None,
        float(sklearn.metrics.average_precision_score(true, scores)) if support else None,
        hits / picks if picks else None,
        hits / support if support else None,
        2 * hits / (picks + support) if picks + support else None,
    ]


@functools.partial(jax.jit, static_argnames="empty_rows")
def _each_row(scores: np.ndarray, labels: np.ndarray, known: np.ndarray, empty_rows: str) -> jax.Array:
    precision = functools.partial(metrics.average_precision, empty_rows=empty_rows)
    return jax.vmap(precision)(scores[:, None], labels[:, None], where=known[:, None])


def _by_pattern(method: str, tests: Sequence[TestRows], case: Case, note: str) -> Iterator[ReportTable]:
    present = np.vstack([test.present for test in tests])
    patterns, pattern_of, counts = np.unique(present, axis=0, return_inverse=True, return_counts=True)
    if len(patterns) < 2:
        return
    scores, labels = (np.vstack([getattr(test, name) for test in tests]) for name in ("scores", "labels"))
    known = np.vstack([test.known & test.ranked[:, None] for test in tests])
    precision = np.asarray(_each_row(scores, labels, known, case.header["empty_rows"]))
    order = np.lexsort((-counts, -patterns.sum(axis=1)))
    means = [Summary.of(precision[(pattern_of.ravel() == at) & ~np.isnan(precision)].tolist()).mean for at in order]
    views = np.array(case.header["data"]["view_names"])
    yield ReportTable(
        f"Scores of {method} by the views that a row has",
        [
            ("views", [", ".join(views[patterns[at]]) or "(none)" for at in order]),
            ("rows", [Number(int(counts[at]), style="d") for at in order]),
            (HEADINGS["average_precision"], list(map(Number, means))),
        ],
        note,
        folded=len(patterns) > _MOST_OPEN_ROWS,
    )


def _worth(row: Row, views: Sequence[str]) -> Iterator[ReportTable]:
    withheld = np.array([run.withheld for run in row.finished if run.withheld], float)
    if not np.isfinite(withheld).any():
        return
    columns = []
    for name, values in [
        ("with it", withheld[..., 0]),
        ("without it", withheld[..., 1]),
        ("worth", withheld @ [1, -1]),
    ]:
        summaries = [Summary.of(own[np.isfinite(own)].tolist()) for own in values.T]
        columns.append((name, [Number(summary.mean, summary.spread) for summary in summaries]))
    note = (
        "Row-wise AP of the test rows that have the view and another, with the view and with it withheld. "
        "The model is not trained again."
    )
    yield ReportTable(f"What each view is worth to {row.name}", [("view", list(views)), *columns], note)


def _importances(row: Row) -> Iterator[ReportTable]:
    table = next((run.importances for run in row.finished if run.importances), None)
    if not table or not table["label"]:
        return
    cells = collections.defaultdict(list)
    fields = (table[name] for name in ("label", "kind", "name", "importance", "effect"))
    for label, kind, name, size, effect in zip(*fields, strict=True):
        cells[label, kind].append(f"{name} ({size:.3f}{'' if kind == 'view' else f', {effect}'})")
    labels = list(dict.fromkeys(table["label"]))
    kinds = [kind for kind in ("column", "word", "view") if kind in table["kind"]]
    columns = [(f"{kind}s", ["; ".join(cells[label, kind]) for label in labels]) for kind in kinds]
    note = (
        "The three of each kind that matter most, on test rows of the first split. The figure is the typical (RMS) "
        "change of the score when that part is taken away. It shows what the model uses, not what causes the label."
    )
    title = f"What matters to {row.name} for the commonest labels"
    yield ReportTable(title, [("label", labels), *columns], note)
