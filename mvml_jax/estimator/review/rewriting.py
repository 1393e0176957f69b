"""A table's file with some cells replaced. Text files and workbooks keep every other byte of their content."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pyarrow as pa

from mvml_jax.data.readers import sources, streams
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables.columns import Table
from mvml_jax.errors import InputError

Edits: TypeAlias = Mapping[tuple[int, str], Any]
"""For a line of a Table and a column's name, the new value."""
Splice: TypeAlias = tuple[int, int, str]


def rewritten(path: Path, table: Table, edits: Edits, options: Options) -> bytes:
    """The content of the file that `table` was read from, unpacked, with the edits made."""
    kind, suffix = sources.format_of(path, options), streams.uncompressed(path).suffix.lower()
    if path.is_dir() or (kind == "excel" and suffix not in (".xlsx", ".xlsm")):
        raise InputError(f"{path} cannot be written back. Save it as one .csv, .xlsx or .parquet file.")
    with streams.open_bytes(path) as file:
        content = file.read()
    if kind == "excel":
        return _workbook(content, path, table, edits, options)
    if kind in ("parquet", "feather"):
        return _typed(content, kind, edits)
    text = content.decode(encoding := options.encoding or "utf-8")
    return _spliced(text, _json(text, edits) if kind == "json" else _delimited(text, table, edits)).encode(encoding)


def _spliced(text: str, splices: Iterator[Splice]) -> str:
    parts, done = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[done:start], new]
        done = end
    return "".join(parts) + text[done:]


def _place(name: str, header: Sequence[str]) -> int:
    """A column's position. In a file with no header its name tells."""
    names = [own.strip('\ufeff \t"') for own in header]
    return names.index(name) if name in names else int(re.sub(r"\D", "", name) or 0) - 1


def _delimited(text: str, table: Table, edits: Edits) -> Iterator[Splice]:
    """The table's rows are the last records of the file, and its header is the one before."""
    mark = re.escape(table.delimiter or ",")
    # In a file of tabs that has one line for each row, a quotation mark may be just text.
    plain = table.delimiter == "\t" and not any("\n" in str(v) for name in table.names for v in table.values(name))
    quoted = "" if plain else r'(?: *"(?:[^"]|"")*+")?+'
    cell = re.compile(rf"{quoted}[^{mark}\r\n]*+")
    records = [
        own
        for own in re.finditer(rf"{cell.pattern}(?:{mark}{cell.pattern})*+", text)
        if own[0].strip(" ") or (own[0] and len(table.names) == 1)
    ]

    def cells(line: int) -> Iterator[re.Match[str]]:
        at, end = records[line].span()
        while at <= end and (found := cell.match(text, at, end)):
            yield found
            at = found.end() + 1

    first = len(records) - table.rows
    header = [found[0].replace('""', '"') for found in cells(first - 1)] if first > 0 else []
    for (line, name), value in edits.items():
        old, new = [*cells(first + line)][_place(name, header)], (value or "").strip()
        if old[0].lstrip().startswith('"') or (not plain and re.search(f'[{mark}"\r\n]', new)):
            new = '"' + new.replace('"', '""') + '"'
        yield old.end() - len(old[0].lstrip(" ")), old.end(), new


def _json(text: str, edits: Edits) -> Iterator[Splice]:
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\s:,]*")
    starts, at = [], 0
    while (at := text.find("{", at)) >= 0:
        starts.append(at)
        at = decode(text, at)[1]
    for (line, name), value in edits.items():
        at, new = starts[line] + 1, json.dumps(value, ensure_ascii=text.isascii())
        while text[at := gap.match(text, at).end()] != "}":  # type: ignore[union-attr]
            key, at = decode(text, at)
            start = gap.match(text, at).end()  # type: ignore[union-attr]
            at = decode(text, start)[1]
            if key.strip() == name:
                yield start, at, new
                break
        else:
            yield at, at, f", {json.dumps(name)}: {new}"


def _typed(content: bytes, kind: str, edits: Edits) -> bytes:
    from pyarrow import feather, parquet

    whole, packed = (parquet if kind == "parquet" else feather).read_table(pa.BufferReader(content)), io.BytesIO()
    for at, field in enumerate(whole.schema):
        if own := {line: value for (line, name), value in edits.items() if name == field.name.strip()}:
            values = [own.get(line, value) for line, value in enumerate(whole.column(at).to_pylist())]
            column = pa.array(values, None if pa.types.is_null(field.type) else field.type)
            whole = whole.set_column(at, field.with_type(column.type), column)
    (parquet.write_table if kind == "parquet" else feather.write_feather)(whole, packed)
    return packed.getvalue()


def _workbook(content: bytes, path: Path, table: Table, edits: Edits, options: Options) -> bytes:
    """Only the cells' own XML is replaced, as libraries that load and save a workbook drop its charts."""
    from python_calamine import CalamineWorkbook

    from mvml_jax.data.readers.tables.workbooks import cell_text, chosen_sheet

    sheet = chosen_sheet(CalamineWorkbook.from_filelike(io.BytesIO(content)), path, options.sheet)
    rows, packed = sheet.to_python(skip_empty_area=False), io.BytesIO()
    first = len(rows) - table.rows
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w") as new:
        book, links = (
            ElementTree.fromstring(old.read(f"xl/{own}")) for own in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        [named] = (own.attrib for own in book.iterfind(".//{*}sheet") if own.get("name") == sheet.name)
        [link] = (value for key, value in named.items() if key.endswith("}id"))
        [part] = (own.attrib["Target"].removeprefix("/").removeprefix("xl/") for own in links if own.get("Id") == link)
        xml, splices = old.read(f"xl/{part}").decode(), []
        for (line, name), value in edits.items():
            column = _place(name, [cell_text(cell) or "" for cell in rows[first - 1]])
            # Beside a word such as "?", a column's numbers and truth values were read as text.
            typed = {cell_text(row[column]): row[column] for row in rows[first:] if row[column] != ""}
            if any(isinstance(cell, bool) for cell in typed.values()):
                typed |= {"True": True, "False": False}
            value = typed.get(value, value)
            splices.append((column, _cell(xml, first + line + 1, column + 1, value)))
        xml = _spliced(xml, (splice for _, splice in sorted(splices)))
        for member in old.infolist():
            new.writestr(member, xml if member.filename == f"xl/{part}" else old.read(member))
    return packed.getvalue()


def _cell(xml: str, row: int, column: int, value: Any) -> Splice:
    """What puts a value into a sheet's cell, which keeps its style. An empty cell may not be there yet."""
    from openpyxl.utils import column_index_from_string, get_column_letter

    line = re.search(rf'<row\b[^>]*\br="{row}"[^>]*>(.*?)</row>', xml, re.DOTALL)
    if line is None:
        raise InputError("This workbook does not number its rows. Save it again in a spreadsheet, or as .csv.")
    start, end, style = line.end(1), line.end(1), ""
    for old in re.compile(r'<c\b([^>]*?\br="([A-Z]+)\d+"[^>]*?)(?:/>|>.*?</c>)', re.DOTALL).finditer(
        xml, *line.span(1)
    ):
        if (place := column_index_from_string(old[2])) >= column:
            # Other cells may share its formula, and Excel would find its list of formulas damaged.
            if place == column and re.search(r"<f\b", old[0]):
                raise InputError(f"The cell {old[2]}{row} holds a formula. Paste its column as values first.")
            start, end = old.start(), old.end() if place == column else old.start()
            style = "".join(re.findall(r' s="\d+"', old[1] if place == column else ""))
            break
    if isinstance(value, str):
        kind, body = ' t="inlineStr"', f"<is><t>{escape(value)}</t></is>"
    else:
        kind, body = ' t="b"' * isinstance(value, bool), "" if value is None else f"<v>{value:g}</v>"
    return start, end, f'<c r="{get_column_letter(column)}{row}"{style}{kind}>{body}</c>'
