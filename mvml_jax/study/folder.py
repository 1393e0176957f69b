"""Reading a study's folder back."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mvml_jax import files
from mvml_jax.errors import unreadable
from mvml_jax.study import records, results
from mvml_jax.study.records import Record

FILE = "results.json"
_HEADER = ("config", "data", "scored_against", "empty_rows", "versions", "device", "timings")


def read(folder: Path) -> tuple[dict[str, Any], list[Record]]:
    """The keywords of `Results.of`, and every run in the table's order.

    A run whose file is gone comes from results.json, without its curve, notes and withheld views.
    """
    stored = files.read_versioned(folder / FILE, results.FORMAT_VERSION)
    with unreadable(folder, "a folder of results"):
        whole = {record.name: record for record in records.load_all(folder)}
        listed = [
            dataclasses.replace(whole.pop(record.name, record), setting=record.setting, settings=record.settings)
            for result in stored["results"]
            for record in _summarised(result)
        ]
        return {name: stored[name] for name in _HEADER}, [*listed, *whole.values()]


def _summarised(result: dict[str, Any]) -> Iterator[Record]:
    finished = [run for run in result["runs"] if not run["failure"]]

    def figure(summary: dict[str, Any], run: dict[str, Any]) -> float | None:
        # A summary leaves out undefined figures, and then does not tell whose the others are.
        aligned = not run["failure"] and len(summary["runs"]) == len(finished)
        return summary["runs"][finished.index(run)] if aligned else None

    for run in result["runs"]:
        yield Record(
            entry=Path(run["file"]).stem.removesuffix(records.run_name("", run["split"], run["seed"])),
            **{
                name: result[name]
                for name in ("method", "setting", "settings", "revision", "options")
                if name in result
            },
            **{name: run[name] for name in ("split", "split_hash", "seed", "failure")},
            metrics={name: figure(summary, run) for name, summary in result["metrics"].items() if not run["failure"]},
            validation=figure(result["validation"], run),
            counts=run["rows"],
        )
