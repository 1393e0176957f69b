"""Files of matrices, alone or several side by side, whose rows are matched by position."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

from mvml_jax import paths
from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.matrices import matlab, npz, variables
from mvml_jax.data.readers.matrices.lazy import Variables, usable
from mvml_jax.data.readers.options import NAMES, TABLES_ONLY, Options
from mvml_jax.data.readers.streams import uncompressed
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, listed

FORMATS = {".mat": "mat", ".npz": "npz", ".npy": "npy"} | dict.fromkeys([".svm", ".svmlight", ".libsvm"], "svmlight")

_READERS = {"mat": matlab.read_variables, "npz": npz.read_variables, "npy": npz.read_array}
_FOR_SVMLIGHT = ("candidates", "unlisted", "zero_rows", "format", "encoding", "allow_copies")
# Options that may name a file with one matrix, in place of a variable.
_ROLES = ("truth", "present", "known", "id", "groups", "trusted", "parts", "weights")


def read(path: Path | None, kind: str | None, options: Options, model: Layout | None) -> Contents:
    """A file of one of the FORMATS, with the further files that `options` name. With no path, the views' files."""
    if path and kind == "svmlight":
        from mvml_jax.data.readers.matrices.svmlight import read_svmlight

        options.refuse([name for name in NAMES if name not in _FOR_SVMLIGHT], "an svmlight file")
        return read_svmlight(path, options, model)
    options.refuse([*TABLES_ONLY, "encoding"], f"a .{kind} file" if path else "files of matrices")
    own = _READERS[str(kind)](path) if path else Variables({})
    readers = {name: functools.partial(own.__getitem__, name) for name in own}
    changes: dict[str, Any] = {}
    if len(own) == 1 and not options.features and not options.views:
        changes["features"] = list(own)

    def added(value: Any, usual: tuple[str, ...] = ()) -> Any:
        """An option's value, with a file replaced by the name under which its matrix is now a variable."""
        if not (file := _file(value)):
            return value
        readers[str(file)] = functools.partial(_only, _variables(file), file, usual)
        return [str(file)]

    changes |= {role: added(getattr(options, role)) for role in _ROLES}
    if options.views:
        changes["views"] = {name: added(value, variables.FEATURES) for name, value in options.views.items()}
        if path and all(map(_file, options.views.values())):
            changes["views"] = _own_views(own, readers, options) | changes["views"]
            changes["features"] = None
    if (file := _file(options.labels)) and not model:
        changes["labels"] = _add_labels(readers, own, file, options)
    elif file:
        changes["labels"] = None

    matlab_among = kind == "mat" or any(_kind(_file(view)) == "mat" for view in (options.views or {}).values())
    source = str(path) if path else "the files given"
    widths = (model.widths[0], model.total_width) if model else None
    options = dataclasses.replace(options, **changes)
    return variables.arrange(Variables(readers), source, options, widths, prefer_rows=not matlab_among)


def read_matrix(path: Path, rows: int | None = None) -> Any:
    """The one matrix of a file, dense or sparse, in its own precision. It is turned if only its columns are `rows`."""
    matrix = variables.as_matrix(_only(_variables(path), path, ()), str(path))
    return matrix.T if matrix.shape[0] != rows and matrix.shape[1] == rows else matrix


def _kind(path: Path | None) -> str | None:
    return FORMATS.get(uncompressed(path).suffix.lower()) if path else None


def _file(value: Any) -> Path | None:
    """The file that an option names, if it names no variable."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        return None
    path = paths.local(value)
    return path if _kind(path) or (path.suffix and os.path.isfile(path)) else None


def _variables(path: Path) -> Variables:
    if (kind := _kind(path)) not in _READERS:
        raise InputError(f"{path} cannot be joined with files of matrices. Save it as .npy, .npz or .mat.")
    return _READERS[kind](path)


def _only(values: Variables, path: Path, usual: tuple[str, ...]) -> Any:
    """A file's only variable, or its only one with a usual name."""
    names = list(values) if len(values) == 1 else variables.matching(values, usual)
    if len(names) != 1:
        raise InputError(f"{path} holds {listed(values) or 'nothing'}. Beside other files, give one with one matrix.")
    value = usable(values[names[0]])
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _own_views(own: Variables, readers: dict[str, Any], options: Options) -> dict[str, list[str]]:
    """The views of the main file, which stay when every --view names a further file."""
    named = options.features or (list(own) if len(own) == 1 else None)
    [part, *others] = variables.find_views(own, "the data", named)
    if others:
        raise InputError("--view=NAME=FILE cannot be added to a file in several parts. Give one matrix for each view.")
    for name in variables.matching(own, variables.FEATURES):
        del readers[name]
    readers |= {name: functools.partial(part.__getitem__, name) for name in part}
    return {f"view{at + 1}": [name] for at, name in enumerate(part)}


def _add_labels(readers: dict[str, Any], own: Variables, file: Path, options: Options) -> list[str] | None:
    """Put the variables of a file of labels in place of the data's own. The result is the option's new value."""
    values = _variables(file)
    for name in variables.matching(own, variables.OF_LABELS):
        readers.pop(name, None)
    if len(values) == 1 and not variables.matching(values, variables.OF_LABELS):
        readers[str(file)] = functools.partial(_only, values, file, ())
        return [str(file)]
    if not variables.matching(values, variables.LABELS):
        raise InputError(f"Cannot tell which variable of {file} holds the labels: {listed(values)}. Name it labels.")
    ids = options.id if isinstance(options.id, str) else "ids"
    if ids in own and ids in values and variables.texts(own[ids]) != variables.texts(values[ids]):
        raise InputError(
            f"The {ids} of {file} are not those of the data, in their order. Files of matrices are joined by "
            "position, so sort them alike, or save them as tables."
        )
    others = set(variables.matching(values, variables.FEATURES)) | readers.keys()
    readers |= {name: functools.partial(values.__getitem__, name) for name in values if name not in others}
    return None
