"""Figures of how scores move: with the epoch, with a setting, and with the protocol."""

import collections
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from mvml_jax.report import figures
from mvml_jax.report.cases import Case, Row, differences, varying
from mvml_jax.report.figures import Figure, Line, Panel
from mvml_jax.report.typesetting import Number, ReportTable
from mvml_jax.study.columns import HEADINGS

_CURVES = {"loss": "training loss"} | {f"validation_{key}": f"validation {name}" for key, name in HEADINGS.items()}
_RATES = ("missing_views", "missing_labels", "noise", "train_fraction")
_MOST_CURVES = 10
_BARS = "Bars are one standard deviation over runs."


def learning_curves(case: Case) -> Iterator[Figure]:
    """Each method's mean curves."""
    rows = case.contenders if len(case.contenders) <= _MOST_CURVES else case.methods
    panels = []
    for key, name in _CURVES.items():
        lines = {row.name: line for row in rows if (line := _curve(row, key)).x}
        panels += [Panel("epoch", name, lines)] if lines else []
    if panels:
        note = "Means over runs, until the first of them stops. Methods have different losses: compare only shapes."
        yield figures.lines("Learning curves", panels, note)


def _curve(row: Row, key: str) -> Line:
    curves = ([point[key] for point in run.curve if key in point] for run in row.finished)
    means = [statistics.fmean(points) for points in zip(*filter(None, curves), strict=False)]
    return Line(range(1, len(means) + 1), means)


def _line(x: Sequence[Any], rows: Sequence[Row], metric: str) -> Line:
    summaries = [row.summary(metric) for row in rows]
    return Line(x, [summary.mean for summary in summaries], [summary.spread for summary in summaries])


def sweeps(case: Case, metric: str) -> Iterator[Figure]:
    """For each method with several settings, a line for each swept setting, and a heat map if there are two."""
    for method, rows in case.settings.items():
        runs = [run for row in rows for run in row.runs]
        swept = {name: _in_order([run.settings.get(name) for run in runs]) for name in varying(runs)}

        def at(runs: Any = runs, /, **values: Any) -> Row:
            return Row("", [run for run in runs if all(run.settings.get(k) == v for k, v in values.items())])

        ticks = {name: [f"{x:g}" if isinstance(x, float) else str(x) for x in values] for name, values in swept.items()}
        panels = []
        for name, values in swept.items():
            along = [at(**{name: value}) for value in values]
            lines = {"test": _line(ticks[name], along, metric)}
            if metric == runs[0].metric:
                lines["validation"] = _line(ticks[name], along, "validation")
            panels.append(Panel(name, HEADINGS[metric], lines))
        if panels:
            note = f"{_BARS} Validation rows are scored on the labels that the method could see."
            pooled = " Each panel pools the other swept settings." * (len(panels) > 1)
            yield figures.lines(f"Sweep of {method}", panels, note + pooled)
        if len(swept) == 2:
            down, across = swept
            grid = [[at(**{down: y, across: x}).summary(metric).mean for x in swept[across]] for y in swept[down]]
            title = f"Sweep of {method}: test {HEADINGS[metric]}"
            yield figures.heat_maps(title, {"": grid}, *ticks.values(), axis_labels=list(swept))


def _in_order(values: Sequence[Any]) -> list[Any]:
    distinct = {repr(value): value for value in values}.values()
    return sorted(distinct, key=lambda x: (0, x, "") if isinstance(x, int | float) else (1, 0, str(x)))


def protocol_sweeps(cases: Sequence[Case], metric: str) -> Iterator[Figure]:
    """A panel for each data set whose cases differ in one rate of damage, and in nothing else."""
    by_data = collections.defaultdict(list)
    for case in cases:
        by_data[case.header["data"]["hash"]].append(case)
    panels = []
    for same in by_data.values():
        rate, *others = differences(same) or [""]
        if rate not in _RATES or others or any(case.header["config"][rate] is None for case in same):
            continue
        points: dict[str, dict[float, Row]] = collections.defaultdict(dict)
        for case in sorted(same, key=lambda case: case.header["config"][rate]):
            for row in case.methods:
                points[row.name][float(case.header["config"][rate])] = row
        lines = {name: _line(list(rows), list(rows.values()), metric) for name, rows in points.items()}
        panels.append(Panel(rate.replace("_", " "), HEADINGS[metric], lines, same[0].header["data"]["name"]))
    if panels:
        yield figures.lines("Scores as the protocol changes", panels, _BARS)


def measurements(cases: Sequence[Case]) -> Iterator[ReportTable | Figure]:
    """The heat maps and series that the cases' study files hold. Series of one title share a table and a plot."""
    by_title: dict[str, dict[str, dict[str, list[Any]]]] = collections.defaultdict(dict)
    for case in cases:
        for title, maps in case.study.heat_maps.items():
            names, note = maps["names"], " ".join(case.study.notes)
            yield figures.heat_maps(f"{case.name}: {title}", maps["panels"], names, names, note=note, signed=True)
        for title, series in case.study.series.items():
            by_title[title][case.name] = series
    for title, by_case in by_title.items():
        keys = list(next(iter(by_case.values())))
        owners = [name for name, series in by_case.items() for _ in series[keys[0]]]
        columns = [(key, [Number(x, style=".3g") for series in by_case.values() for x in series[key]]) for key in keys]
        lines = {name: Line(series[keys[0]], series[keys[-1]]) for name, series in by_case.items()}
        note = " ".join(dict.fromkeys(note for case in cases for note in case.study.notes))
        yield figures.lines(f"{title}: {keys[-1]}", [Panel(keys[0], keys[-1], lines)])
        yield ReportTable(title, [("case", owners), *columns], note)
