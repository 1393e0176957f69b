"""Carrying verdicts back into the user's table."""

import contextlib
import dataclasses
import functools
import importlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mvml_jax import outputs, paths
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.hashes import row_hashes
from mvml_jax.data.readers import sources, streams, verdicts
from mvml_jax.data.readers.keys import Subject, retyped
from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells, join, tags
from mvml_jax.data.readers.tables.columns import Table, select
from mvml_jax.data.schema import Names, plain
from mvml_jax.errors import InputError, listed
from mvml_jax.estimator.review import rewriting, source, spelling

# Counting a column's values is quicker than finding that each of a feature's is no mark.
_MOST_MARKS = 100


@dataclasses.dataclass(frozen=True)
class Change:
    """A label that was put right, in a row counted from 1."""

    row: int
    id: str | None
    label: str
    true: bool


class _Columns:
    """Labels with a column each."""

    def __init__(self, table: Table, names: Sequence[str], reviewed: Sequence[str], options: Options) -> None:
        self.names = names
        self._marks = spelling.Marks.of(_marks_in(table, reviewed), _marks_in(table, names), options)
        self._values = functools.cache(table.values)
        self._spelled = functools.cache(lambda name: self._marks.spelled(self._values(name), _one(table.column(name))))

    def value(self, line: int, label: int) -> float:
        return self._marks.meaning(self._values(self.names[label])[line])

    def write(self, edits: dict[tuple[int, str], Any], line: int, label: int, true: bool) -> bool:
        name = self.names[label]
        if self.value(line, label) == true:
            return False
        edits[line, name] = self._spelled(name)[true]
        return True


class _Tags:
    """Labels in one column of tag lists."""

    def __init__(self, table: Table, column: str, options: Options) -> None:
        self.column, self.cells, self.read = (
            column,
            table.values(column),
            tags.read(table, column, options.tag_separator),
        )
        self.names, self._typed = tags.names_of([self.read], 1), pa.types.is_nested(table.column(column).type)
        self._separator = options.tag_separator or (";" if table.delimiter == "," else ",")
        self._lookup, self._now = Names(self.names), dict[int, list[Any]]()
        self._longest = int(np.argmax(np.array([*map(len, self.read.lists)])[self.read.places]))

    def value(self, line: int, label: int) -> float:
        return float(label in map(self._lookup.find, self._listed(line)))

    def write(self, edits: dict[tuple[int, str], Any], line: int, label: int, true: bool) -> bool:
        if self.value(line, label) == true:
            return False
        own = self._now.get(line, (self.cells[line] or []) if self._typed else self._listed(line))
        example = self.cells[self._longest][0] if self._typed else ""
        own = self._now[line] = spelling.changed_tags(own, self.names[label], true, example)
        like = line if len(self._listed(line)) > 1 else self._longest
        as_text = (
            own if self._typed else spelling.tag_text(own, str(self.cells[like]), self._listed(like), self._separator)
        )
        edits[line, self.column] = as_text
        return True

    def _listed(self, line: int) -> Sequence[str]:
        return self.read.lists[self.read.places[line]]


def correct(data: Any, options: Options, reviewed: Any, out: Path, load: Callable[[], Dataset]) -> list[Change]:
    """Write a copy of the table that holds the labels, with the verdicts applied, and say what changed.

    Without `options.id` and `options.labels`, the batches tell those columns. `load` reads the whole data, whose
    features identify rows that have no id.
    """
    holder: Any = options.labels if sources.is_file(options.labels) else data
    path = paths.local(holder)
    table, batches = source.open_table(path, options, "mvml correct"), verdicts.open_batches(reviewed)
    _check_name(out, path, options)
    id_name, labels = options.id or _id_column(table, batches), _labels(table, batches, options)
    if id_name:
        names, [lines], [codes] = join.id_codes([table], id_name, options.match_ids)
        ids, hashes = names[codes].tolist(), None
    else:
        ids, hashes = None, row_hashes(load()) if options.labels else None
        lines = np.arange(table.rows) if hashes is not None and len(hashes) == table.rows else source.filled_rows(table)
    if isinstance(labels, _Tags):
        single = ids and max(map(len, labels.read.lists)) == 1
        long = single and len({*zip(ids or (), labels.read.places[lines], strict=True)}) > len({*(ids or ())})
        if long or labels.read.as_marks() is not None:
            form = "a line for each tag" if long else "vectors of marks"
            raise InputError(
                f"{path} has {form}, which cannot be written back. Give the verdicts to fit as --reviewed."
            )
    subject = Subject(str(path), len(lines), ids, hashes, labels.names, lambda row, at: labels.value(lines[row], at))
    # Where only its number tells a row, an entry that looks corrected may as well be another row's.
    found = verdicts.read(batches, subject, as_given=ids is None and hashes is None).answered
    edits: dict[tuple[int, str], Any] = {}
    changes = [
        Change(row + 1, ids and ids[row], labels.names[label], truth == 1)
        for row, label, truth in zip(found.rows.tolist(), found.labels.tolist(), found.truth.tolist(), strict=True)
        if labels.write(edits, int(lines[row]), label, truth == 1)
    ]
    content = rewriting.rewritten(path, table, edits, options)
    _check_copy(content, path, table, edits, options)
    if packer := outputs.COMPRESSORS.get(out.suffix.lower()):
        content = importlib.import_module(packer).compress(content)
    with outputs.replacing(out) as scratch:
        scratch.write_bytes(content)
    return changes


def _check_name(out: Path, path: Path, options: Options) -> None:
    suffix = streams.uncompressed(path).suffix
    if paths.is_stream(out) or options.format:
        return
    if out.suffix.lower() == ".zip" or streams.uncompressed(out).suffix.lower() != suffix.lower():
        raise InputError(f"The copy has the format of {path}, so --out must end in {suffix}.")


def _cells(batches: Sequence[Table], name: str) -> set[str]:
    return {cell for batch in batches for cell in verdicts.column(batch, name)} - {""}


def _is_plain(column: Any) -> bool:
    return not (pa.types.is_nested(column.type) or cells.is_bytes(column))


def _holds_marks(column: Any) -> bool:
    return _is_plain(column) and len(column.unique()) <= _MOST_MARKS and not tags.holds_tags(column)


def _marks_in(table: Table, names: Sequence[str]) -> set[float | None]:
    columns = filter(_holds_marks, map(table.column, names))
    return {cells.mark(text) for column in columns for text in cells.distinct(column)[0]}


def _one(column: Any) -> Any:
    """1 in a column's type."""
    return 1 if pa.types.is_null(column.type) else pa.array([1], pa.int8()).cast(column.type)[0].as_py()


def _id_column(table: Table, batches: Sequence[Table]) -> str | None:
    """The column that holds the batches' ids: most of them in the rows stated, or else most of them anywhere."""
    pairs = {pair for own in batches for pair in zip(*(verdicts.column(own, n) for n in ("row", "id")), strict=True)}
    if not (ids := {id for _, id in pairs} - {""}):
        return None
    lines, fits = source.filled_rows(table), {}
    stated = [(lines[int(row) - 1], id) for row, id in pairs if row.isdecimal() and 0 < int(row) <= len(lines)]
    for name in table.names:
        if _is_plain(table.column(name)):
            texts, places = cells.distinct(table.column(name))
            in_place = sum(retyped(texts[places[line]], id) for line, id in stated)
            fits[name] = max(in_place, len(ids.intersection(texts))), in_place, plain(name) == "id"
    best = [name for name, fit in fits.items() if fit == max(fits.values()) and fit[0]]
    if len(best) != 1:
        raise InputError(
            f"{table.source} has {len(best) or 'no'} columns with the batches' ids. Name theirs with --id."
        )
    return best[0]


def _labels(table: Table, batches: Sequence[Table], options: Options) -> _Columns | _Tags:
    if not options.unlisted and "unknown" in _cells(batches, "given"):
        options = dataclasses.replace(options, unlisted="unknown")
    if options.labels and not sources.is_file(options.labels):
        names = [name for _, name in select([table], options.labels, "labels")]
        if len(names) == 1 and tags.holds_tags(table.column(names[0])):
            return _Tags(table, names[0], options)
        return _Columns(table, names, names, options)
    wanted = _cells(batches, "label")
    named = filter(None, (table.find(name.removeprefix("'")) for name in wanted))
    if (reviewed := [name for name in named if _holds_marks(table.column(name))]) or not wanted:
        return _Columns(table, table.names, reviewed, options)
    fits = {}
    for name in table.names:
        with contextlib.suppress(InputError):
            if tags.holds_tags(table.column(name)):
                own = _Tags(table, name, options)
                fits[own] = len({*map(plain, wanted)} & {*map(plain, own.names)})
    best = [own for own, fit in fits.items() if fit == max(fits.values()) > 0]
    if len(best) != 1:
        found = f"several columns ({listed(own.column for own in best)})" if best else "no column"
        raise InputError(f"{table.source} has {found} with the labels {listed(sorted(wanted), 3)}. Give --labels.")
    return best[0]


def _check_copy(content: bytes, path: Path, table: Table, edits: rewriting.Edits, options: Options) -> None:
    """Read the copy back, and refuse it unless it differs from the table by just the edits."""

    def texts(values: Sequence[Any]) -> list[str]:
        return ["" if value is None else str(value).strip() for value in values]

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InputError):
        (file := Path(folder, streams.uncompressed(path).name)).write_bytes(content)
        copy, edited = sources.open_table(file, options, False), {name for _, name in edits}
        for name in table.names:
            if name not in copy.names:
                break
            if name in edited or not copy.column(name).equals(table.column(name)):
                wanted = [edits.get((line, name), value) for line, value in enumerate(table.values(name))]
                if texts(copy.values(name)) != texts(wanted):
                    break
        else:
            return
    raise InputError(f"{path} is laid out in a way that cannot be edited safely. Save it as a plain table first.")
