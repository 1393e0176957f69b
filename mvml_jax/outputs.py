"""Writing results: files that appear whole or not at all, and names that stay text in a spreadsheet."""

import contextlib
import csv
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from mvml_jax import files
from mvml_jax.errors import InputError

_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?!\d+\Z))")
_BLOCK_CELLS = 2**18


def as_text(name: str) -> str:
    """`name` for a CSV cell: with an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that takes the place of a user's `path` if the block succeeds. A pipe is written directly."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as scratch:
        yield Path(scratch.name)


def write_csv(path: str | os.PathLike[str] | None, columns: Sequence[tuple[str, np.ndarray]]) -> None:
    """Write named columns as CSV, or print them if there is no path. Real numbers get seven digits."""
    if path is None:
        _write_columns(sys.stdout, columns)
        return
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        _write_columns(file, columns)


def _write_columns(file: IO[str], columns: Sequence[tuple[str, np.ndarray]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(as_text(name) for name, _ in columns)
    step = max(1, _BLOCK_CELLS // len(columns))
    for start in range(0, len(columns[0][1]), step):
        writer.writerows(zip(*(_cells(values[start : start + step]) for _, values in columns), strict=True))


def _cells(values: np.ndarray) -> list[object]:
    if values.dtype.kind == "f":
        return [f"{value:.7g}" for value in values.tolist()]
    return values.tolist() if values.dtype.kind in "iu" else [as_text(str(value)) for value in values.tolist()]
