"""A sheet of an Excel or OpenDocument workbook as a Table."""

import datetime
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from mvml_jax.data.readers import streams
from mvml_jax.data.readers.limits import check_memory, check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import headers
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.errors import InputError, listed, unknown_name, unreadable

_BYTES_FOR_A_CELL = 120


def read_table(path: Path, options: Options, transposed: bool) -> Table:
    """The sheet that `options.sheet` names, or the only visible one that holds more than a note."""
    with unreadable(path, "a workbook"), streams.reopener(path)() as stream:
        _check_sizes(stream, path)
        book = CalamineWorkbook.from_filelike(stream)
        sheet = chosen_sheet(book, path, options.sheet)
        rows = sheet.to_python(skip_empty_area=options.skip_rows is None)[options.skip_rows :]
    if not rows:
        raise InputError(f"{path} has no rows of data. Check the file.")
    columns = list(zip(*rows, strict=True))
    grid = [pa.chunked_array([[*map(cell_text, column)]], pa.string()) for column in columns]
    skipped = sheet.start[0] if options.skip_rows is None else options.skip_rows
    table = headers.with_header(grid, str(path), options, skipped, transposed)
    if options.sheet is None and len(book.sheet_names) > 1:
        table.notes.append(f"{path}: the sheet {sheet.name!r} was read. For another, give --sheet.")
    if not transposed:
        # The sheet says which cells are numbers, so no decimal mark has to be guessed for them.
        kept = [column for column, texts in zip(columns, grid, strict=True) if options.headerless or _filled(texts)]
        numeric = [all(type(cell) in (int, float) or cell == "" for cell in column[-table.rows :]) for column in kept]
        table.cells = {
            name: texts.cast(pa.float64()) if is_numeric else texts
            for (name, texts), is_numeric in zip(table.cells.items(), numeric, strict=True)
        }
    return table


def _filled(texts: Any) -> bool:
    return texts.null_count < len(texts)


def chosen_sheet(book: Any, path: Path, wanted: str | int | None) -> Any:
    names = book.sheet_names
    if wanted is not None:
        numbered = {str(at + 1): name for at, name in enumerate(names)}
        if (name := str(wanted) if str(wanted) in names else numbered.get(str(wanted))) is None:
            raise unknown_name(f"sheet of {path}:", str(wanted), names)
        return book.get_sheet_by_name(name, load_merged_cells=False)
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in visible]
    filled = [sheet for sheet in sheets if sheet.start is not None] or sheets[:1]
    filled = [sheet for sheet in filled if sheet.width > 1 and sheet.height > 1] or filled
    if len(filled) > 1:
        raise InputError(f"{path} has the sheets {listed(sheet.name for sheet in filled)}. Choose one with --sheet.")
    return filled[0]


def _check_sizes(stream: IO[bytes], path: Path) -> None:
    """Refuse a zipped workbook by the sizes that it declares. One stray cell can make a sheet vast."""
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            check_memory(str(path), 3 * sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                with archive.open(name) as member:
                    found = re.search(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"', member.read(4096))
                if found:
                    width = sum((letter - ord("@")) * 26**at for at, letter in enumerate(found[1][::-1]))
                    check_size(f"A sheet of {path}", (int(found[2]), width), itemsize=_BYTES_FOR_A_CELL)
    stream.seek(0)


def cell_text(cell: Any) -> str | None:
    """A cell as text, with a whole number written as one, or None if it is empty."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else repr(cell)
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds():f} sec"
    return str(cell) or None
