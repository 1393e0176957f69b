"""Text tables. The first lines tell the delimiter and where the table starts, and Arrow parses the rest strictly."""

import collections
import io
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvml_jax.data.readers import streams
from mvml_jax.data.readers.limits import check_memory, check_size
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import headers
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.errors import InputError, unreadable

_DELIMITERS = "\t;,|"
_HEAD_LINES = 64
_HEAD_LETTERS = 2**21
_LONGEST_LINE = 2**25
_BLOCK_BYTES = 2**24


def read_table(path: Path, options: Options, transposed: bool) -> Table:
    """A text table, with every cell as text, or null where it is empty."""
    grid, delimiter, skipped = _grid(path, options)
    table = headers.with_header(grid.columns, str(path), options, skipped, transposed)
    table.delimiter = delimiter
    return table


def read_cells(path: Path) -> np.ndarray:
    """Every row of a text file of numbers, a header included, as texts. Spaces may separate them too."""
    grid, delimiter, _ = _grid(path, Options(skip_rows=0))
    rows = np.stack([column.fill_null("").to_numpy() for column in grid.columns], axis=1)
    if grid.num_columns == 1:
        words = [row[0].split() for row in rows if row[0].strip()]
        rows = np.array(words, object) if len(set(map(len, words))) == 1 else rows
    if delimiter != ",":
        rows = np.frompyfunc(lambda cell: re.sub(r"^(\s*[-+]?\d+),(?=\d)", r"\1.", cell), 1, 1)(rows)
    return rows


def _grid(path: Path, options: Options) -> tuple[Any, str, int]:
    """The cells as an Arrow table, the delimiter, and the number of lines above them."""
    with unreadable(path, "a table"):
        head = _head(path, options)
        delimiter, skipped = _dialect(path, head, options)
        try:
            grid = _parse(path, head, delimiter, skipped, options, '"')
            _refuse_swallowed_lines(path, grid, delimiter)
        except InputError as error:
            # Tab-separated files are mostly written with no quoting at all, so a quotation mark is then just text.
            if delimiter != "\t":
                raise
            try:
                grid = _parse(path, head, delimiter, skipped, options, False)
            except InputError:
                raise error from None
    if skipped and options.skip_rows is None and head[skipped - 1].count(delimiter) == grid.num_columns - 2 > 0:
        raise InputError(
            f"Line {skipped} of {path} has one cell fewer than the next. If it is a header above row names, as R "
            f"writes, put a name and a delimiter at its start. If it is a title, give --skip_rows={skipped}."
        )
    return grid, delimiter, skipped


def _head(path: Path, options: Options) -> list[str]:
    head: list[str] = []
    skipped, letters = options.skip_rows or 0, 0
    with streams.open_text(path, options.encoding) as file:
        while line := file.readline(_LONGEST_LINE + 1):
            if len(line) > _LONGEST_LINE:
                raise InputError(f"{path} has a line of over {_LONGEST_LINE:,} letters. Check that it is a table.")
            head.append(line)
            letters += len(line)
            if len(head) >= skipped + (3 if letters > _HEAD_LETTERS else _HEAD_LINES):
                break
    if not "".join(head[skipped:]).strip():
        raise InputError(f"{path} has no rows of data. Check the file.")
    if "\0" in head[0]:
        raise streams.wrong_encoding(path, options.encoding)
    return head


def _dialect(path: Path, head: list[str], options: Options) -> tuple[str, int]:
    """The delimiter under which the most rows have one number of cells, and the lines above the first of them."""
    given = "\t" if options.delimiter in ("tab", "\\t") else options.delimiter
    start = options.skip_rows or 0
    if options.skip_rows is None and (stated := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):
        given, start = given or stated[1], 1
    text = "".join(head[start:])
    if not given and streams.uncompressed(path).suffix.lower() in (".tsv", ".tab") and "\t" in text:
        given = "\t"
    best = (0.0, given or ",", 0)
    for delimiter in given or _DELIMITERS:
        widths = _widths(text, delimiter)
        counts = collections.Counter(width for width in widths.values() if width > 1)
        if not counts:
            continue
        width = max(counts, key=lambda width: (counts[width], width))
        lines = [line for line in widths if widths[line] == width]
        # A title is short. Any other line above may be the header, and the line that does not fit it is then named.
        first = min([lines[0], *(line for line in widths if widths[line] > width)])
        below = [line for line in widths if line >= first]
        if first != min(widths) and (options.skip_rows is not None or 2 * len(lines) <= max(2, len(below))):
            continue
        if (share := len(lines) / len(widths)) > best[0]:
            best = share, delimiter, first
    return best[1], start + (best[2] if options.skip_rows is None else 0)


def _widths(text: str, delimiter: str) -> dict[int, int]:
    """The number of cells in each row that is not blank, by the line in which it starts."""
    if delimiter not in text:
        return {}
    quoted = rf'(?:^|(?<={re.escape(delimiter)})) *"(?:[^"]|"")*+(?:"|\Z)'
    bare = (
        re.sub(quoted, lambda cell: "q" + "\0" * cell[0].count("\n"), text, flags=re.MULTILINE) if '"' in text else text
    )
    widths, line = {}, 0
    # The last row is either empty or cut short, unless the file has no other.
    *rows, last = bare.split("\n")
    for row in rows if "\0" in last and rows else [*rows, last]:
        if row.strip(" "):
            widths[line] = row.count(delimiter) + 1
        line += 1 + row.count("\0")
    return widths


def _parse(path: Path, head: list[str], delimiter: str, skipped: int, options: Options, quote: Any) -> Any:
    from pyarrow import csv

    most_columns = max([*_widths("".join(head), delimiter).values(), *(line.count(delimiter) + 1 for line in head)])
    check_size(str(path), (1, most_columns), itemsize=1000)
    ragged = []

    def on_ragged(row: Any) -> str:
        ragged.extend([row] * bool(row.text.strip()))
        return "error" if ragged else "skip"

    reading = csv.ReadOptions(
        use_threads=False,
        block_size=max(_BLOCK_BYTES, min(2**28, 256 * max(map(len, head)))),
        skip_rows=skipped,
        autogenerate_column_names=True,
        encoding=options.encoding or "utf8",
    )
    parsing = csv.ParseOptions(
        delimiter=delimiter, quote_char=quote, newlines_in_values=bool(quote), invalid_row_handler=on_ragged
    )
    types = {f"f{index}": pa.string() for index in range(most_columns)}
    converting = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    batches, rows, size = [], 0, 0
    try:
        with _opened(path, head, delimiter, options) as stream:
            for batch in csv.open_csv(stream, reading, parsing, converting):
                batches.append(batch)
                rows, size = rows + len(batch), size + batch.nbytes
                check_size(str(path), (rows, batch.num_columns))
                check_memory(str(path), 2 * size)
    except pa.ArrowInvalid as error:
        for row in ragged[:1]:
            raise InputError(
                f"{path} has {row.expected_columns} columns, but {row.actual_columns} cells in line {row.number}: "
                f"{row.text[:60]!r}. Mend or delete that line, or check --delimiter and --skip_rows."
            ) from None
        raise streams.wrong_encoding(path, options.encoding) if "UTF8" in str(error) else error from None
    return pa.Table.from_batches(batches)


def _opened(path: Path, head: list[str], delimiter: str, options: Options) -> IO[bytes]:
    """The file's bytes. Arrow takes a quotation mark only at the very start of a cell, so spaces before one go."""
    spaces = rf'(?<={re.escape(delimiter)}) +(?=")'
    if not re.search(spaces, re.sub(r'"[^"]*"', '""', "".join(head))):
        return streams.open_bytes(path)
    with streams.open_text(path, options.encoding) as file:
        text = re.sub(rf'("[^"]*")|{spaces}', r"\1", file.read())
    return io.BytesIO(text.encode(options.encoding or "utf8"))


def _refuse_swallowed_lines(path: Path, grid: Any, delimiter: str) -> None:
    """A stray quotation mark makes one cell of the lines up to the next mark. Those lines look like whole rows."""
    last = grid.num_columns - 1
    for at, column in enumerate(grid.columns):
        # Searching the buffers is quick where, as nearly always, no cell has a line break.
        if not any(b"\n" in (chunk.buffers()[2] or pa.py_buffer(b"")).to_pybytes() for chunk in column.chunks):
            continue
        values = column.filter(pc.match_substring(column, "\n")).to_pylist()
        for value in values:
            first, *rows = (line.split(delimiter) for line in value.rstrip("\r\n").splitlines() or [""])
            if not (last and rows and len(first) > last - at and all(len(row) == last + 1 for row in rows[:-1])):
                continue
            if len(rows[-1]) != at + 1 and not (len(rows[-1]) == last + 1 and value == column[-1].as_py()):
                continue
            if _resemble(rows, grid, at, by_default=len(values) < 3):
                raise InputError(
                    f"{path} has a quotation mark that is never closed in its own line, before {value[:40]!r}, "
                    "and the rows after it would be lost. Close or delete it."
                )


def _resemble(rows: list[list[str]], grid: Any, skipped: int, by_default: bool) -> bool:
    """Whether these cells have digits where the table's columns always do. Verses with commas have none."""
    agreement = [
        not row[at].strip() or bool(re.search(r"\d", row[at]))
        for at, column in enumerate(grid.columns[:_HEAD_LINES])
        if at != skipped and pc.all(pc.match_substring_regex(column[1:_HEAD_LINES], r"\d"), min_count=1).as_py()
        for row in rows
        if at < len(row)
    ]
    return all(agreement) if agreement else by_default
