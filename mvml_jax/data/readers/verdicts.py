"""Filled batches as Verdicts."""

import dataclasses
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from mvml_jax import paths
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers import sources, streams
from mvml_jax.data.readers.keys import Misfit, Subject
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells, frames
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.errors import InputError
from mvml_jax.noise.verdicts import Verdicts

_NAMED = 5
_PASSED = ("?", "skip", "unsure", "unknown")


def with_verdicts(data: Dataset, batches: Any) -> Dataset:
    """`data` with the verdicts of filled batches added to its own."""
    return dataclasses.replace(data, verdicts=data.verdicts + read(open_batches(batches), Subject.of(data)))


def open_batches(batches: Any) -> list[Table]:
    """A file or a data frame, or a list of them, as Tables."""
    tables = [_open(batch) for batch in (batches if isinstance(batches, list | tuple) else [batches])]
    for table in tables:
        has = {name for name in ("verdict", "key", "label", "id", "row") if table.find(name)}
        if "verdict" not in has or not ("key" in has or ("label" in has and has & {"id", "row"})):
            raise InputError(
                f"{table.source} is not a batch. It needs the columns verdict, label, and id or row, "
                "as `mvml audit --batch` writes them."
            )
    return tables


def read(batches: list[Table], subject: Subject, as_given: bool = False) -> Verdicts:
    """The verdicts, each checked against the data, whose entry may be as given or, unless `as_given`, corrected.

    A blank above a file's last verdict was passed over. The blanks below it were not reached, and are left out.
    """
    found: dict[tuple[int, int], tuple[float, float, str]] = {}
    problems = []
    for table in batches:
        columns = {name: column(table, name) for name in ("key", "row", "id", "label", "given", "verdict")}
        last = max((at for at, cell in enumerate(columns["verdict"]) if _is_filled(cell)), default=-1)
        for at in range(last + 1):
            key, row, id, label, given, verdict = (own[at] for own in columns.values())
            where = f"{table.source}, entry {at + 1:,} ({f'id {id!r}' if id else f'row {row}'}, label {label!r})"
            truth = math.nan
            try:
                truth = _verdict(verdict)
                entry = subject.find(key, row, id, label)
                was = _given(given, subject.value(*entry), math.nan if as_given else truth)
                was, earlier, place = found.setdefault(entry, (was, truth, where))
                if earlier == 1 - truth:
                    raise Misfit(f"it contradicts {place}")
                found[entry] = was, np.fmax(earlier, truth), place
            except Misfit as problem:
                problems += [f"{where}: {problem}"] * (not cells.is_empty(verdict))
    if problems:
        more = f"; and {len(problems) - _NAMED:,} more" * (len(problems) > _NAMED)
        raise InputError(
            f"Some verdicts do not fit {subject.name}. {'; '.join(problems[:_NAMED])}{more}. "
            "Give the data that was audited, or mend or empty these verdicts."
        )
    return Verdicts.of([(*entry, was, truth) for entry, (was, truth, _) in sorted(found.items())])


def _is_filled(verdict: str) -> bool:
    """Whether someone wrote in a verdict's cell. Programs save one that is empty as NA, nan or null."""
    return verdict in _PASSED or not cells.is_empty(verdict)


def column(table: Table, name: str) -> list[str]:
    """A column's cells as text, which is empty if the table lacks the column."""
    found = table.find(name)
    return cells.text(table.column(found)).fill_null("").to_pylist() if found else [""] * table.rows


def _open(batch: Any) -> Table:
    if sources.is_frame(batch):
        return frames.as_table(batch, "The batch")
    if not isinstance(batch, str | os.PathLike):
        raise InputError(f"A batch is a file or a data frame, not a {type(batch).__name__}.")
    path = paths.local(batch)
    if path.suffix.lower() in (".html", ".htm"):
        raise InputError(f"{path} is the page. Give the file that its Save button writes.")
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a batch whose verdicts are filled in.")
    if sources.format_of(path, Options()) != "csv":
        return sources.open_table(path, Options(), False)
    # Keys and verdicts are ASCII, so it does not matter what became of the other letters.
    with streams.open_bytes(path) as file, tempfile.TemporaryDirectory() as folder:
        text, copy = file.read().decode("utf-8-sig", "replace"), Path(folder, streams.uncompressed(path).name)
        if "\0" in text:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as .xlsx.")
        copy.write_bytes(text.encode())
        try:
            return dataclasses.replace(sources.open_table(copy, Options(), False), source=str(path))
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from None


def _verdict(cell: str) -> float:
    meaning = math.nan if cell.lower() in _PASSED else cells.mark(cell)
    # An x may mean "true" or "wrong".
    if meaning is None or meaning < 0 or cell.lower() == "x":
        raise Misfit(f"its verdict is {cell!r}, where 1 means that the label is true, 0 that it is false, and ? unsure")
    return meaning


def _given(cell: str, now: float, corrected: float) -> float:
    """What the entry was when it was reviewed."""
    was = cells.mark(cell) if cell else now
    if was is None or was < 0:
        raise Misfit(f"its given value is {cell!r}, and not 1, 0 or unknown")
    if (now == 1) not in (was == 1, corrected):
        raise Misfit(f"it was given as {cell}, and is now {'unknown' if math.isnan(now) else int(now)}")
    return was
