"""A study's runs summed up: what `evaluate` returns, results.json, and the printed table."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tabulate

from mvml_jax import files
from mvml_jax.study import columns
from mvml_jax.study.keys import named_apart
from mvml_jax.study.records import Record

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Summary:
    """A figure over the runs that have it. `std` is the sample standard deviation, 0 for one run."""

    mean: float | None
    std: float | None
    runs: list[float]

    @classmethod
    def of(cls, figures: Sequence[float | None]) -> "Summary":
        runs = [figure for figure in figures if figure is not None]
        if not runs:
            return cls(None, None, [])
        return cls(statistics.fmean(runs), statistics.stdev(runs) if len(runs) > 1 else 0.0, runs)

    def __str__(self) -> str:
        return "-" if self.mean is None else f"{self.mean:.3f}" + (f" ± {self.std:.3f}" if len(self.runs) > 1 else "")

    @property
    def spread(self) -> float | None:
        """`std`, or None where there are too few runs to tell."""
        return self.std if len(self.runs) > 1 else None


@dataclasses.dataclass(frozen=True)
class Result:
    """One method at one setting. `runs` lists its runs by split, then seed, failed ones included."""

    method: str
    setting: dict[str, Any]
    settings: dict[str, Any]
    metrics: dict[str, Summary]
    validation: Summary
    finished: int
    runs: list[dict[str, Any]]
    revision: int = 1
    options: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Result":
        first = records[0]
        ordered = sorted(records, key=lambda record: (record.split, record.seed))
        good = [record for record in ordered if not record.failure]
        metrics = {name: Summary.of([r.metrics[name] for r in good]) for name in (good[0].metrics if good else ())}
        runs = [
            {"split": r.split, "seed": r.seed, "file": f"runs/{r.name}.npz", "failure": r.failure, "rows": r.counts}
            | {"split_hash": r.split_hash}
            for r in ordered
        ]
        validation = Summary.of([record.validation for record in good])
        figures = (metrics, validation, len(good), runs)
        return cls(first.method, first.setting, first.settings, *figures, first.revision, first.options)


@dataclasses.dataclass(frozen=True)
class Choice:
    """The choice among one method's settings, made on validation rows.

    Attributes:
        method: The method's name.
        setting: The setting with the best mean validation score.
        metrics: Test metrics when each split takes the setting that is best on its own validation rows. One
            split's validation rows are another's test rows, so this is the figure to publish.
    """

    method: str
    setting: dict[str, Any]
    metrics: dict[str, Summary]


@dataclasses.dataclass(frozen=True)
class Results:
    """A study. Its fields are the keys of results.json."""

    config: dict[str, Any]
    data: dict[str, Any]
    scored_against: str
    empty_rows: str
    versions: dict[str, str]
    device: str
    timings: dict[str, Any]
    results: list[Result]
    chosen: list[Choice]

    @classmethod
    def of(cls, records: Sequence[Record], **header: Any) -> "Results":
        """Sum up records, keeping the order in which their entries first appear."""
        records = named_apart(records)
        by_entry = grouped(records, "entry")
        chosen = [_choose(own) for own in grouped(records, "method") if len(grouped(own, "entry")) > 1]
        return cls(**header, results=[Result.of(own) for own in by_entry], chosen=[c for c in chosen if c])

    def to_dict(self) -> dict[str, Any]:
        """The content of results.json."""
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    def save(self, folder: Path) -> None:
        files.write_json(folder / "results.json", self.to_dict())

    def __str__(self) -> str:
        """The table of means and standard deviations, and the rules behind it."""
        best = {choice.method: choice.setting for choice in self.chosen}
        shown, lines = self.config.get("metric", columns.USUAL), []
        for result in self.results:
            mark = " *" if best.get(result.method) == result.setting else ""
            lines.append([label(result.method, result.setting) + mark, f"{result.finished}/{len(result.runs)}"])
            lines[-1] += [str(result.metrics.get(name, "-")) for name in shown]
        lines += [
            [f"{c.method}, chosen in each split", "", *(str(c.metrics.get(n, "-")) for n in shown)] for c in self.chosen
        ]
        counts = (run["rows"] for result in self.results for run in result.runs)
        scored = columns.what_was_scored(self.scored_against, self.empty_rows, counts)
        notes = [f"{self.data['name']}: {scored}", columns.meanings(shown)]
        if self.chosen:
            by = {r.options.get("metric", columns.USUAL[0]) for r in self.results if r.method in best}
            names = " or ".join(columns.HEADINGS[name] for name in sorted(by))
            notes.append(f"* The best setting by mean validation {names}. No test row chose a setting.")
        header = ["method", "finished", *(columns.HEADINGS[name] for name in shown)]
        return "\n".join(filter(None, [tabulate.tabulate(lines, header, disable_numparse=True), *notes]))


def label(method: str, setting: dict[str, Any]) -> str:
    """A method with its settings, such as "dcl alpha=0.1"."""
    return " ".join([method, *(f"{name}={value}" for name, value in setting.items())])


def grouped(records: Sequence[Record], field: str) -> list[list[Record]]:
    """The records with each value of a field, in the order in which the values first appear."""
    groups = collections.defaultdict(list)
    for record in records:
        groups[getattr(record, field)].append(record)
    return list(groups.values())


def best_entry(records: Sequence[Record]) -> list[Record]:
    """The runs of the entry with the best mean validation score."""
    # Entries are compared on the runs that they all have, and a failed run scores 0.
    entries = grouped(records, "entry")
    common = set.intersection(*({(r.split, r.seed) for r in own} for own in entries))
    scores = [[r.merit for r in own if (r.split, r.seed) in common or not common] for own in entries]
    return entries[max(range(len(entries)), key=lambda at: statistics.fmean(scores[at]))]


def best_in_each_split(records: Sequence[Record]) -> list[Record]:
    """For each split, the runs of the entry that is best on that split's validation rows."""
    return [record for own in grouped(records, "split") for record in best_entry(own)]


def _choose(records: Sequence[Record]) -> Choice | None:
    if all(record.validation is None for record in records):
        return None
    return Choice(records[0].method, best_entry(records)[0].setting, Result.of(best_in_each_split(records)).metrics)
