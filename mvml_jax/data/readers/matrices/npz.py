"""NumPy's files: one array, named arrays, SciPy's sparse matrix, and the layout in which a Dataset is saved."""

import itertools
import json
import math
import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from mvml_jax import outputs
from mvml_jax.data import disk
from mvml_jax.data.dataset import Dataset, exact_view
from mvml_jax.data.raw import RawView
from mvml_jax.data.readers.limits import MAX_SIDE, check_size
from mvml_jax.data.readers.matrices.lazy import Variables, deferred, usable
from mvml_jax.data.readers.streams import is_packed, reopener
from mvml_jax.errors import InputError, unreadable

FORMAT_VERSION = 2
_KIND = "a NumPy array"
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_SCIPY_PARTS = (*_SPARSE_PARTS, "format", "_is_array", "row", "col", "coords", "offsets")


def save(data: Dataset, path: str | os.PathLike[str]) -> None:
    """Write a Dataset as an NPZ file that `load` reads back."""
    arrays: dict[str, Any] = {"view_names": data.view_names, "present": data.present}
    for at, name in enumerate(data.view_names):
        arrays |= {f"views/{at}{part}": array for part, array in _view_arrays(exact_view(data, at)).items()}
        if data.feature_names and data.feature_names[at]:
            arrays[f"feature_names/{name}"] = data.feature_names[at]
    if data.label_names:
        arrays |= {field: getattr(data, field) for field in ("labels", "known", "label_names", "truth")}
        arrays["has_candidates"] = data.candidates
        if data.truth is not None and data.truth_known is not None:
            arrays["truth"] = np.where(data.truth_known, data.truth, np.nan).astype(np.float32)
    arrays |= {field: getattr(data, field) for field in ("trusted", "groups", "ids", "parts", "weights")}
    # A file that needs nothing of version 2 stays open to releases that read only version 1.
    newer = any(isinstance(view, RawView) for view in data.views)
    arrays["format_version"] = 2 if newer or data.weights is not None or data.truth_known is not None else 1
    with outputs.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **{name: value for name, value in arrays.items() if value is not None})


def read_array(path: Path) -> Variables:
    """The one array of a .npy file, under the file's name. A large one is mapped, and not read."""
    with unreadable(path, "a .npy file"), reopener(path)() as file:
        array = _array(file, str(path), None if is_packed(path) else path)
    return Variables({path.name: lambda: array})


def read_variables(path: Path) -> Variables:
    """The arrays by name, with the parts of sparse matrices put together and `views/0`, ... as one list."""
    with unreadable(path, "an NPZ file"):
        opened = reopener(path)
        with opened() as file, zipfile.ZipFile(file) as archive:
            names = dict.fromkeys(name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy"))

    def member(name: str) -> np.ndarray:
        with opened() as file, zipfile.ZipFile(file) as archive, archive.open(f"{name}.npy") as content:
            return _array(content, f"{name} in {path}")

    def view(name: str) -> Any:
        if f"{name}/indptr" in names:
            return _sparse(lambda part: member(f"{name}/{part}"), "csr", f"{name} in {path}")
        return _raw_view(lambda part: member(f"{name}/{part}")) if f"{name}/raw" in names else member(name)

    def scipys() -> Any:
        layout = member("format").astype(str).item() if "format" in names else None
        return _sparse(lambda part: member(part) if part in names else None, layout, str(path))

    lone = [name for name in names if name in _SCIPY_PARTS] if _holds_scipys_matrix(set(names)) else []
    wholes = dict.fromkeys(re.sub(r"/(indptr|raw)$", "", name) for name in names if name not in lone)
    parts = {f"{name}/{part}" for name in wholes if name not in names for part in (*_SPARSE_PARTS, "ends", "about")}
    readers = {name: deferred(path, name, _KIND, view, name) for name in wholes if name not in parts}
    if lone:
        readers["features"] = deferred(path, "the sparse matrix", "SciPy's sparse matrix", scipys)
    numbered = itertools.takewhile(readers.__contains__, (f"views/{at}" for at in itertools.count()))
    if views := [readers.pop(name) for name in numbered]:
        readers["views"] = lambda: [read() for read in views]
    if "format_version" in readers:
        with unreadable(path, "an NPZ file"):
            if (version := int(usable(readers.pop("format_version")()))) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade mvml_jax."
                )
    return Variables(readers)


def _view_arrays(view: Any) -> dict[str, Any]:
    if isinstance(view, np.ndarray | disk.DiskView):
        return {"": view}
    if not isinstance(view, RawView):
        return {f"/{part}": getattr(view, part) for part in _SPARSE_PARTS}
    if not isinstance(view.encoder, str):
        raise InputError(
            f"{view.column!r} has your own encoder, and a data file holds no code. Encode the column yourself, "
            "or keep the table."
        )
    texts = [(value or "").encode(errors="surrogatepass") for value in view.values]
    about = json.dumps({"kind": view.kind, "encoder": view.encoder, "column": view.column})
    return {
        "/raw": np.frombuffer(b"".join(texts), np.uint8),
        "/ends": np.cumsum(list(map(len, texts))),
        "/about": about,
    }


def _raw_view(part: Callable[[str], np.ndarray]) -> RawView:
    content, about = part("raw").tobytes(), json.loads(part("about").item())
    edges = itertools.pairwise([0, *part("ends").tolist()])
    texts = (content[start:end].decode(errors="surrogatepass") for start, end in edges)
    return RawView.of(texts, about["kind"], about["encoder"], about["column"])


def _holds_scipys_matrix(names: set[str]) -> bool:
    """Whether these are the arrays of `scipy.sparse.save_npz`, or those of a CSR matrix saved by hand."""
    return {"data", "shape"} <= names and ("format" in names or {"indices", "indptr"} <= names)


def _sparse(part: Callable[[str], Any], layout: str | None, what: str) -> Any:
    shape, values = tuple(part("shape").tolist()), part("data")
    check_size(what, shape, values.size, values.itemsize + 8)
    if layout == "dia":
        return sp.dia_array((values, part("offsets")), shape=shape).tocsr()
    if layout == "coo":
        places = part("coords")
        return sp.coo_array((values, (part("row"), part("col")) if places is None else tuple(places)), shape).tocsr()
    starts = part("indptr")
    layout = layout or ("csr" if len(starts) == shape[0] + 1 else "csc")
    kind = {"csr": sp.csr_array, "csc": sp.csc_array, "bsr": sp.bsr_array}[layout]
    matrix = kind((values, part("indices"), starts), shape=shape)
    matrix.check_format()
    return matrix.tocsr()


def _array(file: IO[bytes], what: str, path: Path | None = None) -> np.ndarray:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{what} holds pickled objects, which are never loaded. Save numbers or text, as with .astype(float) "
            "or .astype(str), and a sparse matrix with scipy.sparse.save_npz."
        )
    if path and (math.prod(shape) > disk.MOST_IN_MEMORY or max(shape, default=0) > MAX_SIDE):
        return np.load(path, mmap_mode="r")
    # The values of a sparse matrix are one long vector, which only the limit on cells applies to.
    check_size(what, shape if len(shape) != 1 else (1, min(shape[0], 1)), math.prod(shape), dtype.itemsize)
    file.seek(0)
    array = np.lib.format.read_array(file)
    return array.astype(dtype.newbyteorder("="), copy=False)
