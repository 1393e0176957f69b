"""The variables of a MATLAB file: versions 4 to 7 through SciPy, and 7.3 through h5py."""

import functools
import io
import math
import struct
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy
import scipy.sparse as sp

from mvml_jax.data.readers.limits import check_memory, check_size
from mvml_jax.data.readers.matrices.lazy import Unusable, Variables, deferred
from mvml_jax.data.readers.streams import reopener
from mvml_jax.errors import InputError, unreadable

_KIND = "a MATLAB variable"
_HEADER_BYTES = 128
_COMPRESSED = 15
# What Python needs for each item of a cell, beyond its values.
_BYTES_PER_ITEM = 300

Readers = dict[str, Callable[[], Any]]


def read_variables(path: Path) -> Variables:
    """Each variable as a matrix, a sparse matrix, a text, or a list for a cell. Structs give `name.field`."""
    with unreadable(path, "a MATLAB file"):
        opened = reopener(path)
        with opened() as file:
            version = scipy.io.matlab.matfile_version(file)[0]
            if version == 2:
                import h5py

                with h5py.File(file) as store:
                    return Variables(_hdf5_readers(store, path, opened))
            check_memory(str(path), file.seek(0, io.SEEK_END))
            file.seek(0)
            if version == 1:
                pieces = scipy.io.matlab.varmats_from_mat(file)
            else:
                whole = io.BytesIO(file.read())
                pieces = [(name, whole) for name, *_ in scipy.io.whosmat(whole)]
    readers: Readers = {}
    for name, piece in pieces:
        readers |= _scipy_readers(name, piece, path) if name else {}
    return Variables(readers)


def _scipy_readers(name: str, piece: io.BytesIO, path: Path) -> Readers:
    """A reader for a variable that a file of its own holds. A struct is read now, to find its fields."""
    reader = deferred(path, name, _KIND, _from_piece, name, piece, path)
    try:
        is_struct = name == "None" or (name, "struct") in [(own, kind) for own, _, kind in scipy.io.whosmat(piece)]
    except Exception:  # The reader tells of the damage, if the variable is needed.
        is_struct = False
    if not is_struct:
        return {name: reader}
    value = reader()
    # SciPy gives the name None to an object, such as a table, and keeps the real one inside it.
    return _flattened(value if name == "None" and isinstance(value, dict) else {name: value})


def _from_piece(name: str, piece: io.BytesIO, path: Path) -> Any:
    what = f"{name} in {path}"
    for own, shape, kind in scipy.io.whosmat(piece) if name != "None" else []:
        if own == name:
            itemsize = _BYTES_PER_ITEM if kind in ("cell", "struct") else 1
            check_size(what, shape, 0 if kind in ("sparse", "logical") else None, itemsize)
    check_memory(what, 2 * _unpacked_bytes(piece))
    with warnings.catch_warnings(action="error", category=scipy.io.matlab.MatReadWarning):
        value = scipy.io.loadmat(piece, variable_names=[name], spmatrix=False)[name]
    if isinstance(value, scipy.io.matlab.MatlabOpaque) and name == "None":
        name = bytes(value[0][0]).decode()
        return {name: _an_object(f"{name} in {path}")}
    return _from_scipy(value, what)


def _unpacked_bytes(piece: io.BytesIO) -> int:
    """The size that a compressed variable declares in its first bytes. It covers all that a cell holds."""
    piece.seek(0)
    head = piece.read(_HEADER_BYTES + 4096)
    order = {b"IM": "<", b"MI": ">"}.get(head[_HEADER_BYTES - 2 : _HEADER_BYTES])
    if not order or struct.unpack_from(f"{order}I", head, _HEADER_BYTES)[0] != _COMPRESSED:
        return 0
    return int(struct.unpack(f"{order}II", zlib.decompressobj().decompress(head[_HEADER_BYTES + 8 :], 8))[1])


def _flattened(variables: dict[str, Any], prefix: str = "") -> Readers:
    flat: Readers = {}
    for name, value in variables.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = functools.partial(lambda known: known, value)
    return flat


def _from_scipy(value: Any, what: str) -> Any:
    if sp.issparse(value):
        matrix = sp.csc_array(value)
        matrix.check_format()
        return matrix
    if value is None:
        return {}
    if type(value) is not np.ndarray:
        return _an_object(what)
    if value.dtype.names:
        if value.size != 1:
            return Unusable(f"{what} is an array of structs. Save its matrices as variables, or in a cell.")
        return {name: _from_scipy(value[name].item(), what) for name in value.dtype.names}
    if value.dtype == object:
        return [_from_scipy(item, what) for item in value.ravel("F")]
    return _texts(value.ravel().tolist()) if value.dtype.kind == "U" else value


def _hdf5_readers(group: Any, path: Path, opened: Callable[[], IO[bytes]], depth: int = 0) -> Readers:
    import h5py

    def read(place: str, name: str) -> Any:
        with opened() as file, h5py.File(file) as store:
            return _from_hdf5(store[place], f"{name} in {path}", [0])

    readers: Readers = {}
    for child in group:
        if child.startswith("#") or not isinstance(group.get(child, getlink=True), h5py.HardLink):
            continue
        node = group[child]
        if isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs:
            readers |= _hdf5_readers(node, path, opened, depth + 1) if depth < 4 else {}
        else:
            name = node.name.lstrip("/").replace("/", ".")
            readers[name] = deferred(path, name, _KIND, read, node.name, name)
    return readers


def _from_hdf5(node: Any, what: str, spent: list[int]) -> Any:
    """`spent` counts the bytes of the variable so far, as the items of a cell may all refer to one matrix."""
    import h5py

    sparse = "MATLAB_sparse" in node.attrs
    if "MATLAB_object_decode" in node.attrs or (isinstance(node, h5py.Group) and not sparse):
        return _an_object(what)
    parts = list(node.values()) if sparse else [node]
    if any(part.external or part.is_virtual for part in parts):
        raise InputError(f"{what} takes its values from another file. Save it with its values.")
    is_cell = not sparse and h5py.check_ref_dtype(node.dtype)
    shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1) if sparse else node.shape[::-1]
    cells = max(math.prod(part.shape) for part in parts)
    itemsize = _BYTES_PER_ITEM if is_cell else sum(part.dtype.itemsize for part in parts)
    check_size(what, shape, cells, itemsize)
    spent[0] += cells * itemsize
    check_memory(what, spent[0])
    if sparse:
        if "data" not in node:
            return sp.csc_array(shape)
        matrix = sp.csc_array((node["data"][()], node["ir"][()].astype(int), node["jc"][()].astype(int)), shape=shape)
        matrix.check_format()
        return matrix
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if is_cell:
        return [_from_hdf5(node.file[reference], what, spent) for reference in node[()].ravel()]
    values = node[()].T
    if node.attrs.get("MATLAB_class") == b"char":
        return _texts([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    return values


def _an_object(what: str) -> Unusable:
    return Unusable(
        f"{what} is a MATLAB object, such as a table or a string array. Convert it with table2array or cellstr."
    )


def _texts(rows: list[str]) -> str | list[str]:
    rows = [row.rstrip() for row in rows] or [""]
    return rows[0] if len(rows) == 1 else rows
