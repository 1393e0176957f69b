"""Tables of means and standard deviations, ours and the published ones."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from mvml_jax.metrics import LOWER_IS_BETTER
from mvml_jax.report.cases import Case, Row
from mvml_jax.report.typesetting import Number, ReportTable, with_best
from mvml_jax.study.columns import HEADINGS, PAPERS, USUAL, meanings, what_was_scored
from mvml_jax.study.results import best_entry

PAPERS_METRICS = [metric for metric in PAPERS if metric != "micro_f1"]
_PUBLISHED_AS_COMPLEMENT = {"hamming_loss": "1-HL", "ranking_loss": "1-RL"}


def heading(metric: str) -> str:
    """A metric's name, with an arrow towards better."""
    return f"{HEADINGS[metric]} {'↓' if metric in LOWER_IS_BETTER else '↑'}"


def number(row: Row | None, metric: str) -> Number:
    """A row's mean and standard deviation."""
    summary = row and row.summary(metric)
    return Number(summary.mean, summary.spread) if summary else Number(None)


def conventions(case: Case) -> str:
    """What the case's figures were scored against, and under which rule."""
    counts = (run.counts for run in case.runs.values())
    return what_was_scored(case.header["scored_against"], case.header["empty_rows"], counts)


def shown_metrics(case: Case) -> list[str]:
    """The columns that the case's study asked for."""
    return list(case.header["config"].get("metric", USUAL))


def overview(cases: Sequence[Case], metric: str) -> ReportTable:
    """One metric of every method in every case."""
    by_case = [{row.name: row for row in case.contenders} for case in cases]
    names = list(dict.fromkeys(name for rows in by_case for name in rows))
    columns = [
        (case.name, with_best([number(rows.get(name), metric) for name in names], metric in LOWER_IS_BETTER))
        for case, rows in zip(cases, by_case, strict=True)
    ]
    note = " ".join(dict.fromkeys(map(conventions, cases)))
    return ReportTable(f"All cases: {heading(metric)}", [("method", names), *columns], note)


def of_case(case: Case) -> Iterator[ReportTable]:
    """The methods' test metrics, and those of each setting where a method has several."""
    swept = {method: settings for method, settings in case.settings.items() if len(settings) > 1}
    rows = [Row(f"{row.name}, chosen in each split", row.runs) if row.name in swept else row for row in case.methods]
    note = f"Mean ± standard deviation over runs; the best is bold. {conventions(case)}"
    if len({frozenset(run.split_hash for run in row.finished) for row in rows}) > 1:
        note += " The methods finished different splits, so compare them by the paired tests."
    shown = shown_metrics(case)
    yield _table("Test scores", rows, shown, note)
    if more := [metric for metric in HEADINGS if metric not in shown]:
        yield dataclasses.replace(_table("More test scores", rows, more, note), folded=True)
    for method, settings in swept.items():
        best = best_entry([run for row in settings for run in row.runs])
        chosen = next(row.name for row in settings if row.runs[0] in best)
        note = (
            f"The validation rows choose {chosen}. One split's validation rows are another's test rows, so publish "
            f"the row 'chosen in each split'. No test row chose a setting. {conventions(case)}"
        )
        table = _table(f"Settings of {method}", settings, shown[:4], note)
        metric = best[0].metric
        validation = with_best([number(row, "validation") for row in settings], metric in LOWER_IS_BETTER)
        yield dataclasses.replace(table, columns=[*table.columns, (f"validation {heading(metric)}", validation)])


def _table(title: str, rows: Sequence[Row], metrics: Sequence[str], note: str) -> ReportTable:
    figures = [(heading(m), with_best([number(row, m) for row in rows], m in LOWER_IS_BETTER)) for m in metrics]
    note = f"{note} {meanings(metrics)}".strip()
    finished = [f"{len(row.finished)} of {len(row.runs)}" for row in rows]
    return ReportTable(title, [("method", [row.name for row in rows]), ("finished", finished), *figures], note)


def beside_published(case: Case) -> Iterator[ReportTable | str]:
    """Each published method in a column of its own, after our runs of the method of that name."""
    about = case.study
    if not about.published:
        return
    if about.published_empty_rows != case.header["empty_rows"]:
        rule = about.published_empty_rows
        yield f"The published figures are not shown, as their rule for empty rows differs. Use --empty_rows={rule}."
        return
    metrics = [metric for metric in HEADINGS if any(metric in figures for figures in about.published.values())]

    def column(numbers: list[Number]) -> list[Number]:
        return [
            Number(1 - one.value, one.std) if metric in _PUBLISHED_AS_COMPLEMENT and one.value is not None else one
            for metric, one in zip(metrics, numbers, strict=True)
        ]

    def ours(rows: Sequence[Row]) -> list[tuple[str, list[Number]]]:
        return [(f"{row.name} (measured)", column([number(row, metric) for metric in metrics])) for row in rows]

    def stem(name: str) -> str:
        return re.split(r"[,\s]", name.lower())[0]

    def given(mean: float | None = None, std: float | None = None) -> Number:
        return Number(mean, std)

    theirs = {
        name: (f"{name} (published)", column([given(*figures.get(metric, [])) for metric in metrics]))
        for name, figures in about.published.items()
    }
    columns = []
    for name in dict.fromkeys(stem(row.name) for row in case.methods):
        matched = [theirs.pop(other) for other in list(theirs) if stem(other) == name]
        columns += [*ours([row for row in case.methods if stem(row.name) == name]), *matched] if matched else []
    names = [f"{_PUBLISHED_AS_COMPLEMENT[m]} ↑" if m in _PUBLISHED_AS_COMPLEMENT else heading(m) for m in metrics]
    note = " ".join([about.published_note, *about.notes, conventions(case), "Published figures enter no test."])
    yield ReportTable(
        "Beside the published figures", [("metric", names), *(columns or ours(case.methods)), *theirs.values()], note
    )
