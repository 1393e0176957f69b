"""study.json: what a result folder is part of, and what a report should show beside its runs."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

from mvml_jax import files
from mvml_jax.errors import InputError, unreadable

FILE = "study.json"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class StudyFile:
    """The content of study.json. A report makes one section of the folders that share a title.

    Attributes:
        title: The study's name.
        claim: What the study tests.
        case: The folder's data set, and what sets its protocol apart.
        notes: What a reader must know, such as that the study was reduced.
        order: The study's place among the sections.
        published: For each method and metric, the published [mean, standard deviation], or [mean].
        published_note: Their source, and how their conditions differ from ours.
        published_empty_rows: Their rule for rows with no true label.
        heat_maps: For each figure's title, {"names": [...], "panels": {panel's title: square matrix}}.
        series: For each table's title, its columns by name. The last is plotted against the first.
    """

    title: str = ""
    claim: str = ""
    case: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)
    order: int = 0
    published: dict[str, dict[str, list[float]]] = dataclasses.field(default_factory=dict)
    published_note: str = ""
    published_empty_rows: str = "skip"
    heat_maps: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    series: dict[str, dict[str, list[Any]]] = dataclasses.field(default_factory=dict)

    def save(self, folder: Path) -> None:
        files.write_json(folder / FILE, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> "StudyFile":
        """The folder's study.json, or an empty one."""
        if not (folder / FILE).exists():
            return cls()
        with unreadable(folder / FILE, "a study's description"):
            stored = files.read_versioned(folder / FILE, FORMAT_VERSION)
            return cls(**{name: value for name, value in stored.items() if name != "format_version"})


def read_published(path: Path, note: str) -> dict[str, dict[str, Any]]:
    """For each data set in a CSV file, the `published` fields of its StudyFile.

    The columns are data_set, method, empty_rows, and each metric under its name, with or without NAME_std.
    """
    found: dict[str, dict[str, Any]] = {}
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    with unreadable(path, "a table with the columns data_set, method, empty_rows and metrics"):
        for row in csv.DictReader(lines):
            data_set, method, rule = (row.pop(name) for name in ("data_set", "method", "empty_rows"))
            fields = found.setdefault(data_set, {"published": {}, "published_note": note, "published_empty_rows": rule})
            if rule not in ("skip", "count") or rule != fields["published_empty_rows"]:
                raise InputError(f"In {path}, empty_rows must be skip for all of {data_set}, or count for all.")
            fields["published"][method] = {
                name: [float(text) for text in (mean, row.get(f"{name}_std")) if text]
                for name, mean in row.items()
                if mean and not name.endswith("_std")
            }
    return found
