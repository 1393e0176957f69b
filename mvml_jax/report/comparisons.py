"""Which differences between methods are more than chance."""

import collections
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from mvml_jax.metrics import LOWER_IS_BETTER
from mvml_jax.report import figures
from mvml_jax.report.cases import Case, Row
from mvml_jax.report.figures import Figure
from mvml_jax.report.scores import PAPERS_METRICS
from mvml_jax.report.significance import LEVEL, Paired, friedman_test, paired_t_test
from mvml_jax.report.typesetting import Number, ReportTable
from mvml_jax.study.columns import HEADINGS

_OUTCOMES = ("win", "tie", "loss")
_TESTS = (
    f"Two-sided paired t-tests at {LEVEL}, with seeds averaged within a split. The corrected test (Nadeau and "
    "Bengio) allows for the training rows that splits share; the papers' test does not, and finds too many wins."
)


def reference_of(cases: Sequence[Case], asked: str | None) -> str:
    """The method that the others are tested against: the one asked for if it is here, or else the first."""
    names = [row.name for case in cases for row in case.contenders]
    return asked if asked in names else names[0]


def _pairs(case: Case, reference: str, metric: str) -> dict[str, tuple[int, Paired]]:
    """The reference against each other method, on the splits that both finished, with their count."""
    rows = {row.name: row for row in case.contenders}
    if (first := rows.pop(reference, None)) is None:
        return {}
    own, tests = first.by_split(metric), {}
    for name, row in rows.items():
        differences = [own[split] - figure for split, figure in row.by_split(metric).items() if split in own]
        if len(differences) > 1:
            sizes = [run.counts for run in first.finished]
            ratio = statistics.fmean(size["test"] / (size["train"] + size["validation"]) for size in sizes)
            tests[name] = len(differences), paired_t_test(np.array(differences), ratio)
    return tests


def _outcome(difference: float, p: float, metric: str) -> str:
    return "tie" if p >= LEVEL else "win" if (difference < 0) == (metric in LOWER_IS_BETTER) else "loss"


def t_tests(case: Case, reference: str, metric: str) -> Iterator[ReportTable | str]:
    """The reference against each other method, in one case and metric."""
    pairs = _pairs(case, reference, metric)
    if not pairs:
        if len(case.contenders) > 1:
            yield f"There is no t-test here: it needs two splits that {reference} and another method both finished."
        return
    counts, tests = zip(*pairs.values(), strict=True)
    yield ReportTable(
        f"{reference} against each other method: {HEADINGS[metric]}",
        [
            ("against", list(pairs)),
            ("splits", [Number(count, style="d") for count in counts]),
            ("difference", [Number(test.difference, style="+.4f") for test in tests]),
            ("p", [Number(test.p, style=".2g") for test in tests]),
            ("papers' test", [_outcome(test.difference, test.p, metric) for test in tests]),
            ("corrected p", [Number(test.corrected_p, style=".2g") for test in tests]),
            ("corrected test", [_outcome(test.difference, test.corrected_p, metric) for test in tests]),
        ],
        _TESTS,
    )


def win_tie_loss(cases: Sequence[Case], reference: str) -> Iterator[ReportTable]:
    """The tests' outcomes, counted over the cases and the papers' metrics."""
    tallies: dict[str, collections.Counter[tuple[str, str]]] = collections.defaultdict(collections.Counter)
    for case in cases:
        for metric in PAPERS_METRICS:
            for name, (_, test) in _pairs(case, reference, metric).items():
                for kind, p in [("papers' test", test.p), ("corrected test", test.corrected_p)]:
                    tallies[name][kind, _outcome(test.difference, p, metric)] += 1
    columns = [
        (kind, [" / ".join(str(tally[kind, outcome]) for outcome in _OUTCOMES) for tally in tallies.values()])
        for kind in ("papers' test", "corrected test")
    ]
    if tallies:
        note = f"Counted over {len(cases)} case(s) and the papers' {len(PAPERS_METRICS)} metrics. {_TESTS}"
        yield ReportTable(f"Win / tie / loss of {reference}", [("against", list(tallies)), *columns], note)


def _blocks(cases: Sequence[Case], metric: str) -> dict[str, list[float]]:
    """The figures of each method that has them all: its mean in each case or, with one case, in each split."""

    def on_common_splits(rows: Sequence[Row]) -> dict[str, list[float]]:
        by_row = {row.name: own for row in rows if (own := row.by_split(metric))}
        common = sorted(set.intersection(*map(set, by_row.values()))) if by_row else []
        return {name: [own[split] for split in common] for name, own in by_row.items() if common}

    first, *others = (on_common_splits(case.contenders) for case in cases)
    if not others:
        return first
    everywhere = (name for name in first if all(name in other for other in others))
    return {name: [statistics.fmean(case[name]) for case in (first, *others)] for name in everywhere}


def friedman(cases: Sequence[Case], metric: str) -> Iterator[ReportTable | Figure]:
    """The Friedman test of each metric, and the critical-difference diagram of one. It needs three methods."""
    tests = {}
    for name in dict.fromkeys([metric, *PAPERS_METRICS]):
        blocks = _blocks(cases, name)
        values = np.array(list(blocks.values())).T
        if len(blocks) > 2 and len(values) > 1:
            tests[name] = list(blocks), len(values), friedman_test(values if name in LOWER_IS_BETTER else -values)
    if metric not in tests:
        return
    names, count, main = tests[metric]
    note = f"Ranks in {count} {'cases' if len(cases) > 1 else 'splits of one data set'}."
    if len({case.header["data"]["hash"] for case in cases}) < count:
        note += " Some share their rows and are not independent, so the test finds too many differences."
    if absent := sorted({row.name for case in cases for row in case.contenders} - set(names)):
        note += f" Left out, as they lack figures: {', '.join(absent)}."
    columns = [
        (heading, [Number(getattr(test, field), style=style) for _, _, test in tests.values()])
        for heading, field, style in [
            ("F", "statistic", ".2f"),
            (f"critical F at {LEVEL}", "critical_value", ".2f"),
            ("p", "p", ".2g"),
        ]
    ]
    yield ReportTable("Friedman test", [("metric", [HEADINGS[name] for name in tests]), *columns], note)
    note += f" A bar joins methods that Nemenyi's test cannot tell apart at {LEVEL}."
    if main.p >= LEVEL:
        note += " The Friedman test found no difference, so read none into this."
    ranks = dict(zip(names, main.ranks, strict=True))
    yield figures.critical_difference(f"Mean ranks in {HEADINGS[metric]}", ranks, main.critical_difference, note)
