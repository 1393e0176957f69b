"""Choosing the reader for each file."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mvml_jax import paths
from mvml_jax.data.conform import conform
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers import named
from mvml_jax.data.readers.contents import Contents, to_dataset
from mvml_jax.data.readers.matrices import files as matrix_files
from mvml_jax.data.readers.options import NAMES, VARIABLES_ONLY, Options, terms
from mvml_jax.data.readers.streams import is_packed, uncompressed
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, listed, unknown_name

if TYPE_CHECKING:
    from mvml_jax.data.readers.tables.columns import Table

_TABLE_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], "feather"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    ".arff": "arff",
}
_FORMATS = _TABLE_FORMATS | matrix_files.FORMATS


def read(source: Any, options: Options, model: Layout | None) -> Dataset:
    """A file, a data frame, a public set or the demo as a Dataset. With no source, the views' own files."""
    given: list[Any] = [options.labels, *(options.views or {}).values()]
    if any(map(is_frame, given)):
        raise InputError("labels and views name columns or files, not data frames. Merge the frames into one.")
    if is_frame(source):
        return to_dataset(_tables(source, options, model), options, "data", model)
    if source is None and not any(map(is_file, (options.views or {}).values())):
        raise InputError("There is no data to read. Give --data=FILE, or --view=NAME=FILE for each view.")
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"Cannot load a {type(source).__name__}. Give a path or a frame, or use Dataset.from_arrays.")
    notes = []
    path = None if source is None else paths.local(source)
    if path and not path.is_file():
        if str(source) == "demo":
            return _demo(options, model)
        if (name := str(source).lower()) in named.SETS:
            path, notes = named.fetch(name), [named.credit(name)]
        elif not path.is_dir():
            raise _no_file(path, f", or one of {listed(['demo', *named.SETS])}")
    files = [paths.local(file) for file in given if is_file(file)]
    files = [path, *files] if path else files
    if any(format_of(file, options) in _TABLE_FORMATS.values() for file in files if file.suffix.lower() != ".xml"):
        contents = _tables(path, options, model)
    else:
        contents = matrix_files.read(path, format_of(files[0], options), options, model)
    contents.notes[:0] = notes
    return to_dataset(contents, options, uncompressed(files[0]).stem, model)


def is_frame(value: Any) -> bool:
    """Whether a value is a table in memory: a frame of pandas, Polars or Arrow, or an array with named fields."""
    kinds = {"pandas": ["DataFrame"], "polars": ["DataFrame"], "pyarrow": ["Table", "RecordBatch"]}
    classes = tuple(getattr(sys.modules[name], kind) for name in kinds if name in sys.modules for kind in kinds[name])
    return isinstance(value, classes) or (isinstance(value, np.ndarray) and value.dtype.names is not None)


def _demo(options: Options, model: Layout | None) -> Dataset:
    from mvml_jax.data.demo import demo

    options.refuse([name for name in NAMES if name not in ("candidates", "allow_copies")], "the demo")
    return conform(demo(), model) if model else demo()


def _tables(source: Any, options: Options, model: Layout | None) -> Contents:
    from mvml_jax.data.readers.tables import frames, roles
    from mvml_jax.data.readers.tables.gathering import Sources

    options.refuse(VARIABLES_ONLY, "tables")
    files = {name: file for name, file in (options.views or {}).items() if is_file(file)}
    labels_file = is_file(options.labels) and not str(options.labels).lower().endswith(".xml")
    table_names = [*files, "data", "labels"]
    for name in terms(options.transpose):
        if name not in table_names:
            raise unknown_name("table in --transpose:", name, table_names)
    turned = table_names if options.samples == "columns" else terms(options.transpose)
    views = {name: open_table(file, options, name in turned) for name, file in files.items()}
    labels = open_table(options.labels, options, "labels" in turned) if labels_file else None
    is_arff = isinstance(source, Path) and format_of(source, options) == "arff"
    data: Any
    if is_arff:
        data, options = _arff(source, options, not labels_file and not (model and model.views[0].columns))
    elif is_frame(source):
        data = frames.as_table(source, "The frame")
        data.objects = None  # The options of `load` are the remedies, as they are for a file.
    else:
        data = source and open_table(source, options, "data" in turned)
    if hasattr(data, "shape"):
        views, data = {"view1": data, **views}, None
        options = dataclasses.replace(options, views={"view1": str(source), **(options.views or {})})
    if hasattr(labels, "shape"):
        labels = _label_table(labels, str(options.labels), Sources(data, None, views).tables[0], options)
    contents = roles.arrange(Sources(data, labels, views), options, model)
    if (is_arff or (labels and labels.numbers is not None)) and options.unlisted == "unknown":
        contents.unlisted = None
    return contents


def _arff(path: Path, options: Options, find_labels: bool) -> tuple["Table", Options]:
    """An ARFF file, and the options with the labels and the weights that it states."""
    from mvml_jax.data.readers.matrices import arff_files

    table, relation = arff_files.read_arff(path, options)
    if find_labels:
        options = dataclasses.replace(options, labels=arff_files.label_names(path, table, relation, options.labels))
    if arff_files.WEIGHTS in table.names:
        ignore = [*terms(options.ignore), arff_files.WEIGHTS]
        options = dataclasses.replace(options, weights=options.weights or arff_files.WEIGHTS, ignore=ignore)
    return table, options


def open_table(file: Any, options: Options, transposed: bool) -> Any:
    """A file as a Table or, if it holds one plain matrix, as that."""
    from mvml_jax.data.readers.tables import delimited, formats, headers

    path = paths.local(file)
    if not path.is_file() and not path.is_dir():
        raise _no_file(path)
    kind = format_of(path, options)
    if kind not in _TABLE_FORMATS.values():
        matrix = matrix_files.read_matrix(path)
        return matrix.T if transposed else matrix
    if kind == "csv":
        table = delimited.read_table(path, options, transposed)
    elif kind == "excel":
        from mvml_jax.data.readers.tables import workbooks

        table = workbooks.read_table(path, options, transposed)
    elif kind == "arff":
        raise InputError(f"{path} can be joined with other files only as --data. Give it so, or save it as CSV.")
    else:
        if kind == "parquet":
            from mvml_jax.data.readers.tables import parquet

            table = parquet.read_table(path)
        else:
            table = formats.read_feather(path) if kind == "feather" else formats.read_json(path, options.encoding)
        if transposed:
            table = headers.transpose(table.source, list(table.names), [*map(table.column, table.names)], options)
    table.folder = path.parent
    return table


def _label_table(matrix: Any, source: str, first: "Table", options: Options) -> "Table":
    """A matrix of labels as a Table that has the rows, and so the ids, of the first table."""
    from mvml_jax.data.readers.tables.columns import Table

    if matrix.shape[0] != first.rows:
        raise InputError(
            f"{source} has {matrix.shape[0]:,} rows, and {first.source} has {first.rows:,}. "
            "Give one for each or, if its samples are its columns, give --transpose=labels."
        )
    places = {f"label{at + 1}": at for at in range(matrix.shape[1])}
    ids = {name: first.column(name)} if (name := first.find(options.id or "")) else {}
    return Table(source, [*ids, *places], ids, numbers=matrix, places=places)


def is_file(value: Any) -> bool:
    """Whether an option's value names a file, and not columns or a variable."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    path = Path(os.path.expanduser(value) or ".")
    if path.suffix.lower() in _FORMATS or is_packed(path) or "://" in value:
        return True
    return ("." in value and os.path.isfile(path)) or (os.sep in value and os.path.isdir(path))


def is_table(value: Any, options: Options) -> bool:
    """Whether a value names a file that `open_table` gives as a Table."""
    return is_file(value) and format_of(paths.local(value), options) in {*_TABLE_FORMATS.values()} - {"arff"}


def format_of(path: Path, options: Options) -> str:
    """A file's format: the one stated, or that of its name."""
    by_name = "parquet" if path.is_dir() else _FORMATS.get(uncompressed(path).suffix.lower())
    if kind := options.format or by_name:
        return kind
    if not path.exists():
        raise _no_file(path)
    raise InputError(
        f"The name of {path} does not tell its format. Save it as one of {listed(_FORMATS, 30)}, or give --format."
    )


def _no_file(path: Path, others: str = "") -> InputError:
    return InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Name a data file{others}.")
