"""Choosing the reader for each file."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mvml_jax.data.conform import conform
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers import named
from mvml_jax.data.readers.contents import Contents, to_dataset
from mvml_jax.data.readers.matrices import matlab, npz, variables
from mvml_jax.data.readers.options import NAMES, TABLES_ONLY, VARIABLES_ONLY, Options, terms
from mvml_jax.data.readers.streams import uncompressed
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, listed, unknown_name

if TYPE_CHECKING:
    from mvml_jax.data.readers.tables.columns import Table

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".svm", ".svmlight", ".libsvm"], "svmlight"),
    **{f".{name}": name for name in ("mat", "npz", "arff")},
}
_TABLE_FORMATS = ("csv", "parquet", "arff")


def read(source: str | os.PathLike[str] | None, options: Options, model: Layout | None) -> Dataset:
    """A file, a public set or the demo as a Dataset. With no source, the views' own files."""
    if source is None and not any(map(_is_file, (options.views or {}).values())):
        raise InputError("There is no data to read. Give --data=FILE, or --view=NAME=FILE for each view.")
    notes = []
    path = None if source is None else Path(source).expanduser()
    if path and not path.is_file():
        if str(source) == "demo":
            return _demo(options, model)
        if (name := str(source).lower()) not in named.SETS:
            raise _no_file(path, f", or one of {listed(['demo', *named.SETS])}")
        path, notes = named.fetch(name), [named.credit(name)]
    contents = _contents(path, options, model)
    contents.notes[:0] = notes
    files = [path, options.labels, *(options.views or {}).values()]
    name = next(uncompressed(Path(str(file))).stem for file in files if _is_file(file))
    return to_dataset(contents, options, name, model)


def _demo(options: Options, model: Layout | None) -> Dataset:
    from mvml_jax.data.demo import demo

    options.refuse([name for name in NAMES if name != "candidates"], "the demo")
    return conform(demo(), model) if model else demo()


def _contents(path: Path | None, options: Options, model: Layout | None) -> Contents:
    kind = _format(path, options) if path else "csv"
    if path is None or kind in _TABLE_FORMATS:
        options.refuse(VARIABLES_ONLY, "tables")
        return _tables(path, options, model)
    if kind == "svmlight":
        from mvml_jax.data.readers.matrices.svmlight import read_svmlight

        usable = ("candidates", "unlisted", "zero_rows", "format", "encoding")
        options.refuse([name for name in NAMES if name not in usable], "an svmlight file")
        return read_svmlight(path, options, model)
    options.refuse([*TABLES_ONLY, "encoding"], f"a .{kind} file")
    values = (npz if kind == "npz" else matlab).read_variables(path)
    return variables.arrange(values, str(path), options, (model.widths[0], model.total_width) if model else None)


def _tables(path: Path | None, options: Options, model: Layout | None) -> Contents:
    from mvml_jax.data.readers.tables import roles

    views = {name: file for name, file in (options.views or {}).items() if _is_file(file)}
    labels_file = _is_file(options.labels) and not str(options.labels).lower().endswith(".xml")
    table_names = [*views, "data", "labels"]
    for name in terms(options.transpose):
        if name not in table_names:
            raise unknown_name("table in --transpose:", name, table_names)
    turned = table_names if options.samples == "columns" else terms(options.transpose)
    data = None
    if path and _format(path, options) == "arff":
        from mvml_jax.data.readers.matrices import arff_files

        data, relation = arff_files.read_arff(path, options)
        if not labels_file and not (model and model.views[0].columns):
            options = dataclasses.replace(options, labels=arff_files.label_names(path, data, relation, options.labels))
    elif path:
        data = _table(path, options, "data" in turned)
    labels = _table(options.labels, options, "labels" in turned) if labels_file else None
    own_files = {name: _table(file, options, name in turned) for name, file in views.items()}
    contents = roles.arrange(roles.Sources(data, labels, own_files), options, model)
    if data and data.numbers is not None and options.unlisted == "unknown":
        contents.unlisted = None
    return contents


def _table(file: Any, options: Options, transposed: bool) -> "Table":
    from mvml_jax.data.readers.tables import formats

    path = Path(file).expanduser()
    if not path.is_file():
        raise _no_file(path)
    kind = _format(path, options)
    if kind == "csv":
        return formats.read_text(path, options, transposed)
    if kind != "parquet":
        raise InputError(f"{path} cannot be joined with other files. Save it as CSV or Parquet.")
    table = formats.read_parquet(path)
    if transposed:
        return formats.transpose(table.source, list(table.names), list(table.cells.values()), options)
    return table


def _is_file(value: Any) -> bool:
    """Whether an option's value names a file, and not columns or a variable."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return uncompressed(Path(value or ".")).suffix.lower() in _FORMATS or ("." in value and os.path.isfile(value))


def _format(path: Path, options: Options) -> str:
    if kind := options.format or _FORMATS.get(uncompressed(path).suffix.lower()):
        return kind
    raise InputError(
        f"The name of {path} does not tell its format. Save it as one of {listed(_FORMATS, 20)}, or give --format."
    )


def _no_file(path: Path, others: str = "") -> InputError:
    return InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Name a data file{others}.")
