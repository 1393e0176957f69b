"""NPZ files: any named arrays, and the layout in which a Dataset is saved."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax import outputs
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers.limits import check_size
from mvml_jax.errors import InputError, unreadable

FORMAT_VERSION = 1
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def save(data: Dataset, path: str | os.PathLike[str]) -> None:
    """Write a Dataset as an NPZ file that `load` reads back."""
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "view_names": data.view_names, "present": data.present}
    for at, (name, view) in enumerate(zip(data.view_names, data.views, strict=True)):
        if isinstance(view, np.ndarray):
            arrays[f"views/{at}"] = view
        else:
            arrays |= {f"views/{at}/{part}": getattr(view, part) for part in _SPARSE_PARTS}
        if data.feature_names:
            arrays[f"feature_names/{name}"] = data.feature_names[at]
    if data.label_names:
        arrays |= {field: getattr(data, field) for field in ("labels", "known", "label_names", "truth")}
        arrays["has_candidates"] = data.candidates
    arrays |= {field: getattr(data, field) for field in ("trusted", "groups", "ids", "parts")}
    with outputs.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **{name: value for name, value in arrays.items() if value is not None})


def read_variables(path: Path) -> dict[str, Any]:
    """The arrays by name, with the parts of sparse matrices put together and `views/0`, ... as one list."""
    with path.open("rb") as file, unreadable(path, "an NPZ file"), np.lib.npyio.NpzFile(file) as archive:
        for name in archive.files:
            _check_header(archive, name, path)
        arrays: dict[str, Any] = dict(archive)
        if (version := arrays.pop("format_version", 0)) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade mvml_jax.")
        for name in [key.removesuffix("/indptr") for key in arrays if key.endswith("/indptr")]:
            *parts, shape = (arrays.pop(f"{name}/{part}") for part in _SPARSE_PARTS)
            check_size(f"{name} in {path}", shape.tolist(), len(parts[0]))
            arrays[name] = sp.csr_array(tuple(parts), shape=tuple(shape))
            arrays[name].check_format()
    while (name := f"views/{len(arrays.get('views', []))}") in arrays:
        arrays["views"] = [*arrays.get("views", []), arrays.pop(name)]
    return arrays


def _check_header(archive: Any, name: str, path: Path) -> None:
    with archive.zip.open(f"{name}.npy") as member:
        first_version = np.lib.format.read_magic(member) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(member)
    if dtype.hasobject:
        raise InputError(f"{name} in {path} holds pickled objects, which are never loaded. Save numbers or text.")
    # The values of a sparse matrix are one long vector, which only the limit on cells applies to.
    check_size(f"{name} in {path}", shape if len(shape) != 1 else (1,), int(np.prod(shape, dtype=object)))
