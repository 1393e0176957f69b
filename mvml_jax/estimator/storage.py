"""A saved model: a folder with model.json, and the Orbax checkpoint that it names. Loading runs no code from it."""

import dataclasses
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

import mvml_jax
from mvml_jax import files
from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.schema import Layout
from mvml_jax.errors import InputError, unreadable
from mvml_jax.estimator.model import Model
from mvml_jax.models import registry
from mvml_jax.models.base import Method

FORMAT_VERSION = 1
_KIND = "mvml_jax model"
_RECORD = "model.json"


def check_destination(path: str | os.PathLike[str]) -> Path:
    """The absolute path, if a model may be saved there: it must be new, an empty folder or a model."""
    folder = Path(path).resolve()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        try:
            _record(folder)
        except InputError:
            raise InputError(f"{path} exists, and is not a model to replace. Give a new folder.") from None
    return folder


def save(model: Model, path: str | os.PathLike[str], parameters: dict[str, Any]) -> None:
    """Write a model. If that fails or is killed, a model that was already there stays whole.

    `parameters` are JSON values that `load` gives back.
    """
    folder = check_destination(path)
    record, arrays = _describe(model)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        new, name = Path(scratch, "model"), _arrays_folder(record)
        new.mkdir()
        try:
            _checkpointer().save(new / name, _filled(arrays))
        except ValueError as error:  # TensorStore reports a full disk as a ValueError.
            raise OSError(f"Could not write {path}: {str(error)[:200]}") from error
        for marker in (new / name).glob("commit_success.txt"):
            marker.write_bytes(b"")  # Orbax puts this machine's path in it, and only asks that it exists.
        files.write_json(new / _RECORD, record | {"parameters": parameters})
        if not (folder / _RECORD).exists():
            new.replace(folder)
            return
        # A folder cannot take another's place in one step, but the record that names the arrays can.
        with filelock.FileLock(folder / ".lock"):
            (new / name).rename(folder / name)
            (new / _RECORD).replace(folder / _RECORD)
            for old in set(folder.glob("arrays-" + "?" * 16)) - {folder / name}:
                shutil.rmtree(old)


def load(path: str | os.PathLike[str], method: Method | None = None) -> tuple[Model, dict[str, Any]]:
    """A saved model and its parameters. One of a user's own method needs an instance of that method."""
    folder = Path(path).resolve()
    record = _record(folder)
    with unreadable(path, "a saved model"):
        if method is None and not record["built_in"]:
            raise InputError(
                f"{path} holds your own method {record['method']}, and loading imports no code. "
                f"Use Classifier.load(path, method={record['method']}())."
            )
        if method is not None and registry.name_of(method) != record["method"]:
            raise InputError(f"{path} holds the method {record['method']}, not {registry.name_of(method)}.")
        settings = {name: tuple(v) if isinstance(v, list) else v for name, v in record["settings"].items()}
        method = registry.create(str(record["method"]) if method is None else method, settings)
        for shape, _ in record["arrays"]:
            check_size(f"An array of {path}", (1,), int(np.prod(shape, dtype=object)))
        arrays = [np.empty(shape, np.dtype(kind)) for shape, kind in record["arrays"]]
        stored = _checkpointer().restore(folder / _arrays_folder(record), _filled(arrays))
        arrays = [np.asarray(stored.get(str(at), array), array.dtype) for at, array in enumerate(arrays)]
        if _checksum(arrays) != record["sha256"]:
            raise InputError(f"The arrays in {path} are not those that were saved. Copy or fit the model again.")
        state = jax.tree.map(arrays.__getitem__, record["state"])
        names, layout = tuple(record["label_names"]), Layout.from_json(record["layout"])
        thresholds = np.array(record["thresholds"], np.float32).reshape(len(names))
        return Model(method, state, thresholds, names, layout, tuple(record["notes"])), record["parameters"]


def _describe(model: Model) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The model's record, in which the state's arrays are numbers, and those arrays."""
    leaves, structure = jax.tree.flatten(model.state)
    name = registry.name_of(model.method)
    tree, settings = jax.tree.unflatten(structure, range(len(leaves))), registry.settings_of(model.method)
    try:
        if not all(isinstance(leaf, np.ndarray | np.generic | int | float) for leaf in leaves):
            raise TypeError
        arrays = [np.asarray(leaf) for leaf in leaves]
        if json.loads(json.dumps([tree, settings]))[0] != tree or any(a.dtype.kind not in "buif" for a in arrays):
            raise TypeError
    except TypeError:
        raise InputError(
            f"{name} cannot be saved, as a saved model holds no code: its state must be dictionaries of numeric "
            "arrays, and its settings plain values. Pickle the Classifier instead."
        ) from None
    record = {
        "format": _KIND,
        "format_version": FORMAT_VERSION,
        "written_by": mvml_jax.__version__,
        "method": name,
        "built_in": name in registry.METHODS and type(model.method) is type(registry.create(name)),
        "settings": settings,
        "label_names": model.label_names,
        "thresholds": model.thresholds.tolist(),
        "notes": model.notes,
        "layout": dataclasses.asdict(model.layout),
        "state": tree,
        "arrays": [(array.shape, array.dtype.name) for array in arrays],
        "token": secrets.token_hex(8),
        "sha256": _checksum(arrays),
    }
    return record, arrays


def _record(folder: Path) -> dict[str, Any]:
    record = files.read_versioned(folder / _RECORD, FORMAT_VERSION) if (folder / _RECORD).is_file() else {}
    if record.get("format") != _KIND:
        raise InputError(f"{folder} is not a saved model. Give the folder that `mvml fit` or `save` wrote.")
    return record


def _arrays_folder(record: dict[str, Any]) -> str:
    return f"arrays-{bytes.fromhex(record['token']).hex()}"


def _filled(arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays by number, without the empty ones, which Orbax refuses."""
    return {str(at): array for at, array in enumerate(arrays) if array.size}


def _checksum(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    return ocp.Checkpointer(ocp.StandardCheckpointHandler())
