"""The variables of a MATLAB file: versions 4 to 7 through SciPy, and 7.3 through h5py."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from mvml_jax.data.readers.limits import check_size
from mvml_jax.errors import unreadable


def read_variables(path: Path) -> dict[str, Any]:
    """Each variable as a matrix, a sparse matrix, a text, or a list for a cell. Structs give `name.field`."""
    with path.open("rb") as file, unreadable(path, "a MATLAB file"):
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            import h5py

            with h5py.File(path) as store:
                return _flattened(_from_hdf5(store))
        for name, shape, kind in scipy.io.whosmat(file):
            check_size(f"{name} in {path}", shape, 0 if kind in ("sparse", "logical") else None)
        variables = scipy.io.loadmat(file, spmatrix=False)
        return _flattened({name: _from_scipy(value) for name, value in variables.items() if name[:2] != "__"})


def _flattened(variables: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in variables.items():
        if isinstance(value, dict):
            flat.update(_flattened(value, f"{prefix}{name}."))
        elif value is not None:
            flat[prefix + name] = value
    return flat


def _from_scipy(value: Any) -> Any:
    if sp.issparse(value):
        return value
    if value.dtype.names:
        return {name: _from_scipy(value[name].item()) for name in value.dtype.names} if value.size == 1 else None
    if value.dtype == object:
        return [_from_scipy(np.asanyarray(item) if np.ndim(item) == 0 else item) for item in value.ravel("F")]
    return _texts(value.ravel().tolist()) if value.dtype.kind == "U" else value


def _from_hdf5(node: Any) -> Any:
    import h5py

    what = f"{node.name.lstrip('/')} in {node.file.filename}"
    if "MATLAB_sparse" in node.attrs:
        shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        check_size(what, shape, max(len(part) for part in node.values()))
        if "data" not in node:
            return sp.csc_array(shape)
        matrix = sp.csc_array((node["data"][()], node["ir"][()].astype(int), node["jc"][()].astype(int)), shape=shape)
        matrix.check_format()
        return matrix
    if isinstance(node, h5py.Group):
        return {name: _from_hdf5(child) for name, child in node.items() if not name.startswith("#")}
    check_size(what, node.shape[::-1])
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if h5py.check_ref_dtype(node.dtype):
        return [_from_hdf5(node.file[reference]) for reference in node[()].ravel()]
    values = node[()].T
    if node.attrs.get("MATLAB_class") == b"char":
        return _texts([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    return None if "MATLAB_object_decode" in node.attrs else values


def _texts(rows: list[str]) -> str | list[str]:
    rows = [row.rstrip() for row in rows] or [""]
    return rows[0] if len(rows) == 1 else rows
