"""Writing results: tables in the format that the suffix names, whole or not at all, with names that stay text."""

import contextlib
import csv
import importlib
import io
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from mvml_jax import files, paths
from mvml_jax.errors import InputError, listed

Columns: TypeAlias = Sequence[tuple[str, np.ndarray]]

_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?!\d+\Z))")
_BLOCK_CELLS = 2**18
_SHEET = (2**20 - 1, 2**14)
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
# Any other suffix, such as .txt or a temporary file's, names no format, and gets CSV.
_UNWRITTEN = (
    ".7z .arff .avro .db .gzip .h5 .hdf5 .htm .html .ipc .libsvm .mat .ods .orc .parq .pdf .pickle .pkl .sqlite .svm "
    ".svmlight .tar .tgz .xls .xlsb .xlsm .xml .zip .zst"
)


def as_text(name: str) -> str:
    """`name` for a CSV cell: with an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


@contextlib.contextmanager
def replacing(path: paths.Name) -> Iterator[Path]:
    """A scratch path that takes the place of a user's `path` if the block succeeds. A pipe is written directly."""
    path = paths.output_file(path)
    if paths.is_stream(path):
        yield path
        return
    path = paths.resolved(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as scratch:
        yield Path(scratch.name)


def check_format(path: paths.Name | None, needs_names: bool = False) -> None:
    """Raise InputError, before any work, if the suffix names a format that cannot take the table."""
    if _format(Path(path or ""))[0] is _npy and needs_names:
        raise InputError(f"{path} could hold only numbers, and this table has names in its cells. Write .npz or .csv.")


def write_table(path: paths.Name | None, columns: Columns) -> None:
    """Write named columns in the format that the suffix names, or print them as CSV if there is no path.

    In text, real numbers get seven digits, and NaN is an empty cell.
    """
    if path is None or str(path) == "/dev/stdout":
        csv.writer(sys.stdout, lineterminator="\n").writerows(_rows(columns, as_text, str))
        return
    write, compressor = _format(Path(path))
    with replacing(path) as scratch, scratch.open("wb") as file:
        if compressor is None:
            write(file, columns)
            return
        with importlib.import_module(compressor).open(_Unnamed(file), "wb") as compressed:
            write(compressed, columns)


class _Unnamed:
    """A file without its name, which gzip would record as the name to unpack to."""

    def __init__(self, file: IO[bytes]) -> None:
        self.write, self.flush = file.write, file.flush


def _format(path: Path) -> tuple[Callable[[IO[bytes], Columns], None], str | None]:
    compressor = COMPRESSORS.get(path.suffix.lower())
    suffix = Path(path.stem if compressor else path).suffix.lower()
    if suffix in _UNWRITTEN.split() or (compressor and suffix in _BINARY):
        raise InputError(f"{path} names a format that is not written. End it with {listed(_TEXT | _BINARY, 20)}.")
    return (_TEXT | _BINARY).get(suffix, _csv), compressor


def _rows(columns: Columns, text: Callable[[str], Any], real: Callable[[str], Any]) -> Iterator[tuple[Any, ...]]:
    """The header, then each row: whole numbers, `real` of seven digits, None for NaN, and `text` of all else."""

    def cells(values: np.ndarray) -> list[Any]:
        if values.dtype.kind == "f":
            return [real(f"{value:.7g}") if value == value else None for value in values.tolist()]
        if values.dtype.kind in "biu":
            return values.astype(np.int64).tolist()
        return [None if value is None else text(str(value)) for value in values.tolist()]

    yield tuple(text(name) for name, _ in columns)
    step = max(1, _BLOCK_CELLS // len(columns))
    for start in range(0, len(columns[0][1]), step):
        yield from zip(*(cells(values[start : start + step]) for _, values in columns), strict=True)


def _csv(file: IO[bytes], columns: Columns, delimiter: str = ",") -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    csv.writer(text, lineterminator="\n", delimiter=delimiter).writerows(_rows(columns, as_text, str))
    text.detach()


def _tsv(file: IO[bytes], columns: Columns) -> None:
    _csv(file, columns, "\t")


def _records(columns: Columns) -> Iterator[bytes]:
    rows, names = _rows(columns, str, float), _distinct_names(columns)
    next(rows)
    return (json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False).encode() for row in rows)


def _json_lines(file: IO[bytes], columns: Columns) -> None:
    file.writelines(record + b"\n" for record in _records(columns))


def _json(file: IO[bytes], columns: Columns) -> None:
    file.write(b"[")
    file.writelines((b",\n" if at else b"\n") + record for at, record in enumerate(_records(columns)))
    file.write(b"\n]\n")


def _arrow_table(columns: Columns) -> Any:
    import pyarrow as pa

    return pa.table([pa.array(values) for _, values in columns], _distinct_names(columns))


def _parquet(file: IO[bytes], columns: Columns) -> None:
    from pyarrow import parquet

    parquet.write_table(_arrow_table(columns), file)


def _feather(file: IO[bytes], columns: Columns) -> None:
    from pyarrow import ipc

    table = _arrow_table(columns)
    with ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def _excel(file: IO[bytes], columns: Columns) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(columns[0][1]) > _SHEET[0] or len(columns) > _SHEET[1]:
        raise InputError(f"A sheet holds {_SHEET[0]:,} rows of {_SHEET[1]:,} columns. Write .parquet or .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"  # Otherwise text that starts with = becomes a formula.
        return cell

    for row in _rows(columns, text, float):
        sheet.append(row)
    book.save(file)


def _npy(file: IO[bytes], columns: Columns) -> None:
    """A matrix of the columns that hold numbers: ids and names have no place in it."""
    np.save(file, np.column_stack([values for _, values in columns if values.dtype.kind in "biuf"]))


def _npz(file: IO[bytes], columns: Columns) -> None:
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, (_, values) in zip(_distinct_names(columns), columns, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, values if values.dtype.kind in "biuf" else values.astype(str))


def _distinct_names(columns: Columns) -> list[str]:
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"Two columns would be named {twice!r}. Write a .csv file, or rename one in the data.")
    return names


_TEXT = {".csv": _csv, ".tsv": _tsv, ".tab": _tsv, ".jsonl": _json_lines, ".ndjson": _json_lines, ".json": _json}
_BINARY = {
    ".parquet": _parquet,
    ".pq": _parquet,
    ".feather": _feather,
    ".arrow": _feather,
    ".xlsx": _excel,
    ".npy": _npy,
    ".npz": _npz,
}
