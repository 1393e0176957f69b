"""One finished run, and its file in a study's folder."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from mvml_jax import files, metrics
from mvml_jax.errors import InputError
from mvml_jax.study.measuring import measure


@dataclasses.dataclass(frozen=True, eq=False)
class TestRows:
    """A run's test rows, with their scores and what they were scored against. Row-wise metrics take `ranked` rows."""

    __test__ = False

    rows: Int[np.ndarray, " rows"]
    scores: Float[np.ndarray, "rows labels"]
    labels: Bool[np.ndarray, "rows labels"]
    known: Bool[np.ndarray, "rows labels"]
    present: Bool[np.ndarray, "rows views"]
    thresholds: Float[np.ndarray, " labels"]
    ranked: Bool[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """The figures of one run. A figure that is not defined is None.

    Attributes:
        entry: The key of its method and settings.
        method: The method's name.
        setting: The settings that were asked for.
        settings: Every setting.
        split: The split's number.
        split_hash: Equal for runs that saw the same rows and masks, which may be paired.
        seed: The training seed.
        failure: Why the run has no figures, or None.
        metrics: The test metrics.
        validation: The selecting metric on the validation rows, against the labels that the method could see.
        withheld: For each view, the average precision [with it, without it] of the test rows that have it
            and another view.
        counts: Rows in each part, and rows left out.
        curve: The learning curve.
        notes: The method's notes.
        seconds: The time since the run before it finished. Runs that train together share it unevenly.
        revision: The method's revision.
        options: The study's `metric` and `objective`, where they are not the defaults.
        importances: In the first run of a kept study, the table of `importance.measure`, by column.
    """

    entry: str
    method: str
    setting: dict[str, Any]
    settings: dict[str, Any]
    split: int
    split_hash: str
    seed: int
    failure: str | None = None
    metrics: dict[str, float | None] = dataclasses.field(default_factory=dict)
    validation: float | None = None
    withheld: list[list[float | None]] = dataclasses.field(default_factory=list)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    revision: int = 1
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    importances: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return run_name(self.entry, self.split, self.seed)

    @property
    def metric(self) -> str:
        """The metric that selected its epochs, and that `validation` is."""
        return self.options.get("metric", metrics.DEFAULT_METRIC)

    @property
    def merit(self) -> float:
        """`validation` such that more is better, and 0 if there is none."""
        if self.validation is None:
            return 0.0
        return 1 - self.validation if self.metric in metrics.LOWER_IS_BETTER else self.validation


def agree(one: Record, other: Record) -> bool:
    """Whether two runs have the same figures, but for rounding."""
    figures = np.array([[record.metrics.get(name) for name in metrics.NAMES] for record in (one, other)], float)
    return np.allclose(figures[0], figures[1], rtol=0, atol=1e-5, equal_nan=True)


def run_name(entry: str, split: int, seed: int) -> str:
    return f"{entry}-split{split}-seed{seed}"


def path_of(folder: Path, name: str) -> Path:
    return folder / "runs" / f"{name}.npz"


def save(folder: Path, record: Record, test: TestRows | None) -> None:
    """Write the run's file. Once it is whole and names no failure, the run is finished."""
    path = path_of(folder, record.name)
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as file:
        np.savez(file, record=json.dumps(vars(record), allow_nan=False).encode(), **(vars(test) if test else {}))


def load_all(folder: Path) -> list[Record]:
    """Every run in a folder."""
    return list(filter(None, map(load, sorted((folder / "runs").glob("[!.]*.npz")))))


def load(path: Path) -> Record | None:
    """A run's record, or None if its file is absent or was cut short, as on a mount that renames by copying."""
    if not zipfile.is_zipfile(path):
        return None
    with np.load(path) as stored:
        if "record" not in stored:
            raise InputError(f"{path} is not a run of this study. Move it out of that folder.")
        record, first_format = Record(**json.loads(stored["record"].item())), "ranked" not in stored
    if first_format and record.counts.get("test_without_known_negative"):
        # Format 1 left those rows out of the metrics over labels too.
        test = load_test_rows(path)
        anew = measure(test.scores, test.labels, test.known, test.ranked, test.thresholds, "skip")
        kept = {name: old for name, old in record.metrics.items() if name in metrics.WITHIN_ROWS or old is None}
        record = dataclasses.replace(record, metrics=anew | kept)
    return record


def load_test_rows(path: Path) -> TestRows:
    """The test rows of a run that did not fail."""
    with np.load(path) as stored:
        arrays = {name: stored[name] for name in stored if name != "record"}
    if "ranked" not in arrays:  # Format 1 marked the positives of rows that it did not rank as unknown.
        arrays |= {"ranked": arrays["known"].any(axis=1), "known": arrays["known"] | arrays["labels"]}
    return TestRows(**arrays)
