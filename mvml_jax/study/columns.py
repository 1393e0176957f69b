"""The metrics as tables show them: their headings, the usual columns, and the sentence on what was scored."""

from collections.abc import Iterable, Mapping, Sequence

from mvml_jax.errors import InputError, unknown_name

HEADINGS = {
    "average_precision": "row-wise AP",
    "ranking_loss": "ranking loss",
    "coverage": "coverage",
    "one_error": "one-error",
    "hamming_loss": "Hamming loss",
    "adapted_auc": "adapted AUC",
    "mean_average_precision": "label-wise mAP",
    "macro_auc": "macro AUC",
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "calibration_error": "calibration error",
}
USUAL = ("average_precision", "ranking_loss", "mean_average_precision", "macro_auc", "micro_f1", "macro_f1")
PAPERS = ("average_precision", "ranking_loss", "coverage", "one_error", "hamming_loss", "adapted_auc", "micro_f1")
_MEANINGS = {
    "average_precision": "Row-wise AP ranks the labels within each row.",
    "mean_average_precision": "Label-wise mAP, the mean PR-AUC, ranks the rows for each label.",
}


def parse(metric: str | Sequence[str] | None) -> list[str]:
    """The columns that a name, a list or text with commas asks for."""
    asked = USUAL if metric is None else metric.split(",") if isinstance(metric, str) else metric
    names = list(dict.fromkeys(str(name).strip() for name in asked))
    if not names:
        raise InputError("No metric was given. Name one, such as macro_auc.")
    for name in names:
        if name not in HEADINGS:
            raise unknown_name("metric", name, HEADINGS)
    return names


def meanings(shown: Sequence[str]) -> str:
    """What tells the two average precisions apart, as far as they are shown."""
    return " ".join(words for name, words in _MEANINGS.items() if name in shown)


def what_was_scored(against: str, empty_rows: str, counts: Iterable[Mapping[str, int]]) -> str:
    """What the test rows were scored against and which were left out, from each run's counts of rows."""
    rule = "skip rows with no true label"
    if empty_rows == "count":
        rule = "count rows with no true label, as the multi-view papers' code does"
    most = max((own.get("test_without_known_negative", 0) for own in counts), default=0)
    others = f", and skip those with no known negative (up to {most} in a split)" if most else ""
    return f"Test rows are scored against {against}. Row-wise measures {rule}{others}."
