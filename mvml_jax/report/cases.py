"""Finding result folders, and merging those that share their splits."""

import collections
import dataclasses
import functools
import statistics
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mvml_jax.errors import InputError
from mvml_jax.study import description, folder, records, results, study_file
from mvml_jax.study.keys import Keys, Recipe, named_apart
from mvml_jax.study.records import Record, TestRows
from mvml_jax.study.results import Summary
from mvml_jax.study.study_file import StudyFile


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """The runs behind one row of a table."""

    name: str
    runs: list[Record]

    @property
    def finished(self) -> list[Record]:
        return [run for run in self.runs if not run.failure]

    @property
    def merit(self) -> float:
        """The mean validation score, such that more is better."""
        return statistics.fmean(run.merit for run in self.runs)

    def summary(self, metric: str) -> Summary:
        """A test metric, or "validation", over the finished runs."""
        return Summary.of([_figure(run, metric) for run in self.finished])

    def by_split(self, metric: str) -> dict[str, float]:
        """The mean over seeds, under each split's hash. Seeds share their test rows, so they are one observation."""
        figures = collections.defaultdict(list)
        for run in self.finished:
            if (figure := _figure(run, metric)) is not None:
                figures[run.split_hash].append(figure)
        return {split: statistics.fmean(own) for split, own in figures.items()}


@dataclasses.dataclass(eq=False)
class Case:
    """One data set under one protocol. Its runs may be paired. A study that trains no table has no header."""

    name: str
    study: StudyFile
    header: dict[str, Any]
    folders: list[Path]
    runs: dict[str, Record] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    files: dict[str, Path] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def settings(self) -> dict[str, list[Row]]:
        """For each method, a row for each of its settings, named by the settings in which they differ."""
        rows = {}
        for own in results.grouped(named_apart(list(self.runs.values())), "method"):
            method, swept = own[0].method, varying(own)
            rows[method] = [
                Row(
                    results.label(method, {name: runs[0].settings[name] for name in swept if name in runs[0].settings}),
                    runs,
                )
                for runs in results.grouped(own, "entry")
            ]
        return rows

    @functools.cached_property
    def methods(self) -> list[Row]:
        """A row for each method. Where it has several settings, each split takes its best on validation rows."""
        return [
            Row(method, results.best_in_each_split([run for row in rows for run in row.runs]))
            for method, rows in self.settings.items()
        ]

    @property
    def contenders(self) -> list[Row]:
        """What tests compare: the methods or, if there is only one, its settings."""
        return self.methods if len(self.settings) != 1 else next(iter(self.settings.values()))

    def pooled(self, row: Row) -> list[TestRows]:
        """The test rows of each split that still has them, from its first seed."""
        first_seeds = {run.split: run for run in sorted(row.finished, key=lambda run: -run.seed)}
        return [test for run in first_seeds.values() if (test := self.test_rows(run))]

    def test_rows(self, run: Record) -> TestRows | None:
        """A run's scores, if one of the folders still has them."""
        return records.load_test_rows(self.files[run.name]) if run.name in self.files else None


def varying(runs: Sequence[Record]) -> list[str]:
    """The settings that differ between the runs."""
    values = {name: value for run in runs for name, value in run.settings.items()}
    return [name for name, value in values.items() if any(run.settings.get(name, value) != value for run in runs)]


def collect(paths: Sequence[Path]) -> tuple[list[list[Case]], list[Path]]:
    """The cases in and below the folders, as one list for each study, and the folders that have no results yet."""
    sections: dict[str, list[Case]] = {}
    unfinished = []
    for source in dict.fromkeys(found for path in paths for found in _folders(path)):
        about = StudyFile.load(source)
        if (source / folder.FILE).exists():
            _add(sections.setdefault(about.title, []), source, about)
        elif (source / study_file.FILE).exists():
            sections.setdefault(about.title, []).append(Case(about.case or source.name, about, {}, [source]))
        else:
            unfinished.append(source)
    if not sections:
        raise InputError(f"{unfinished[0]} has no results.json yet. Run its command again, to finish it.")
    # The titles' prefixes keep each paper's studies together.
    ordered = sorted(sections.values(), key=lambda own: (own[0].study.title.partition(":")[0], own[0].study.order))
    for cases in ordered:
        _tell_apart(cases)
    return ordered, unfinished


def _folders(path: Path) -> list[Path]:
    path = path.parent if path.name == folder.FILE and path.is_file() else path
    found = {file.parent.resolve() for name in (folder.FILE, study_file.FILE, "job.json") for file in path.rglob(name)}
    if not found:
        raise InputError(f"There are no results in {path}. Give a folder that evaluate or score wrote, or one above.")
    return sorted(found)


def _add(cases: list[Case], source: Path, about: StudyFile) -> None:
    header, runs = folder.read(source)
    case = next((case for case in cases if case.header and _belongs(case, source, header, runs)), None)
    if case is None:
        cases.append(case := Case(about.case or header["data"]["name"], about, header, []))
    case.folders.append(source)
    case.notes += [note for note in about.notes if note not in case.notes]
    keys, differing = Keys(case.runs.values()), set()
    for own in results.grouped(runs, "entry"):
        key = keys.of(Recipe.of(own[0]), own[0].entry)
        for stored in own:
            run, file = dataclasses.replace(stored, entry=key), records.path_of(source, stored.name)
            if run.name not in case.runs or case.runs[run.name].failure:
                case.runs[run.name] = run
            if not run.failure and not records.agree(case.runs[run.name], run):
                differing.add(run.method)
            elif not run.failure and zipfile.is_zipfile(file):
                case.files.setdefault(run.name, file)
    if differing:
        case.notes.append(f"{source.name} repeats runs of {', '.join(sorted(differing))}; the first figures are kept.")


def _belongs(case: Case, source: Path, header: dict[str, Any], runs: Sequence[Record]) -> bool:
    """Whether a folder has the case's splits. Shards of one study may have no split in common."""
    if (header["data"]["hash"], header["empty_rows"]) != (case.header["data"]["hash"], case.header["empty_rows"]):
        return False
    hashes = {run.split: run.split_hash for run in case.runs.values()}
    agree = [hashes[run.split] == run.split_hash for run in runs if run.split in hashes]
    if not agree:
        return _protocol(header) == _protocol(case.header)
    if not all(agree) and _protocol(header) == _protocol(case.header):
        raise InputError(
            f"{source} and {case.folders[0]} name one protocol but hold different splits, so their results cannot be "
            "paired. Report them apart, or run them on the same splits."
        )
    return all(agree)


def _protocol(header: dict[str, Any]) -> dict[str, Any]:
    return description.protocol_identity(header["config"]) | {"empty_rows": header["empty_rows"]}


def differences(cases: Sequence[Case]) -> list[str]:
    """The options of the protocol in which the cases differ."""
    protocols = [_protocol(case.header) for case in cases]
    return [name for name in protocols[0] if any(other[name] != protocols[0][name] for other in protocols)]


def _tell_apart(cases: list[Case]) -> None:
    """Give cases of one name different names, and say why their runs are not paired."""
    by_name = collections.defaultdict(list)
    for case in (case for case in cases if case.header):
        by_name[case.name].append(case)
    for name, same in by_name.items():
        options = differences(same)
        for number, case in enumerate(same if len(same) > 1 else (), start=1):
            protocol = _protocol(case.header)
            case.name = results.label(name, {key: protocol[key] for key in options if protocol[key] is not None})
            if len({tuple(_protocol(other.header).values()) for other in same}) < len(same):
                case.name += f" ({number})"
            cause = ", ".join(options) or "the data"
            case.notes.append(f"Not paired with the other results on {name}: different splits or rules ({cause}).")


def _figure(run: Record, metric: str) -> float | None:
    return run.validation if metric == "validation" else run.metrics.get(metric)
