"""A saved model: a folder with model.json, and the files of plain arrays that it names. Loading runs no code."""

import contextlib
import dataclasses
import hashlib
import io
import json
import math
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mvml_jax
from mvml_jax import files, paths
from mvml_jax.data.readers.limits import check_memory, check_size
from mvml_jax.data.schema import Layout
from mvml_jax.encoders import Encoding
from mvml_jax.errors import InputError, unreadable
from mvml_jax.estimator.model import Model
from mvml_jax.models import registry
from mvml_jax.models.base import Method
from mvml_jax.models.decisions import Rules

FORMAT_VERSION = 2
_PARTS = re.compile(r"(?:arrays|training)-([0-9a-f]{16})(?:\.npz)?|\.lock")


@dataclasses.dataclass(frozen=True)
class Saved:
    """What a model's folder holds.

    Attributes:
        model: All that predicting needs.
        parameters: How it was fitted, as JSON values.
        training: What is kept of the training rows, as named arrays. It may be empty.
    """

    model: Model
    parameters: Mapping[str, Any]
    training: Mapping[str, np.ndarray]


def parameters(stated: Any, seed: int | None, objective: str | None, duplicates: str) -> dict[str, Any]:
    """How a model was fitted, by the Classifier's names. `stated` is the data, or else has its two switches."""
    switches = {name: bool(getattr(stated, name)) for name in ("candidates", "allow_copies")}
    return {**switches, "random_state": seed, "objective": objective, "duplicates": duplicates}


def check_destination(path: paths.Name, inputs: Iterable[object] = ()) -> Path:
    """The resolved path, if a model may be saved there: it must be new, an empty folder or a model."""
    folder = paths.output_folder(path, inputs)
    if folder.exists() and not paths.is_model(folder):
        names = [entry.name for entry in folder.iterdir()]
        if not all(_PARTS.fullmatch(name) or files.SCRATCH.fullmatch(name) for name in names):
            raise InputError(f"{path} exists, and is not a model to replace. Give a new folder.")
    return folder


def save(saved: Saved, path: paths.Name) -> None:
    """Write a model. If that fails or is killed, a model that was already there stays whole.

    The arrays go under new names and are read back. Only then does the record that names them replace the old one,
    so no folder is ever renamed, which bucket mounts cannot do in one step.
    """
    folder = check_destination(path)
    record, arrays = _describe(saved)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder):
        try:
            _write(folder, record, "arrays", np.savez, {str(at): array for at, array in enumerate(arrays)})
            if saved.training:
                _write(folder, record, "training", np.savez_compressed, saved.training)
            _restore(folder, record, saved.model.method, training=True)
            files.write_json(folder / paths.MODEL_RECORD, record | {"record_sha256": _record_checksum(record)})
        finally:
            _remove_unused(folder)
            if is_new and not any(folder.iterdir()):
                folder.rmdir()


def load(path: paths.Name, method: Method | None = None, *, training: bool = False) -> Saved:
    """A saved model, with what it keeps of its `training` rows if asked. A user's own method needs an instance."""
    folder = paths.resolved(path)
    with files.locked(folder, shared=True):
        record = _record(folder)
        with unreadable(path, "a saved model"):
            if method is None and not record["built_in"]:
                raise InputError(
                    f"{path} holds your own method {record['method']}, and loading imports no code. "
                    f"Use Classifier.load(path, method={record['method']}())."
                )
            if method is not None and registry.name_of(method) != record["method"]:
                raise InputError(f"{path} holds the method {record['method']}, not {registry.name_of(method)}.")
            return _restore(folder, record, registry.create(method or str(record["method"])), training)


def _describe(saved: Saved) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The model's record, in which each array is a number, and those arrays."""
    model = saved.model
    name, settings = registry.name_of(model.method), registry.settings_of(model.method)
    encoding, arrays = model.encoding.stored()
    leaves, structure = jax.tree.flatten([model.state, model.novelty])
    state, novelty = jax.tree.unflatten(structure, range(len(arrays), len(arrays) + len(leaves)))
    try:
        if not all(isinstance(leaf, np.ndarray | np.generic | int | float) for leaf in leaves):
            raise TypeError
        arrays += map(np.asarray, leaves)
        if json.loads(json.dumps([state, settings]))[0] != state or any(a.dtype.kind not in "buif" for a in arrays):
            raise TypeError
    except TypeError:
        raise InputError(
            f"{name} cannot be saved, as a saved model holds no code: its state must be dictionaries of numeric "
            "arrays, and its settings plain values. Pickle the Classifier instead."
        ) from None
    record = {
        "format": paths.MODEL_KIND,
        "format_version": FORMAT_VERSION,
        "written_by": mvml_jax.__version__,
        "method": name,
        "revision": model.method.revision,
        "built_in": name in registry.METHODS and type(model.method) is type(registry.create(name)),
        "settings": settings,
        "parameters": dict(saved.parameters),
        "label_names": model.label_names,
        "thresholds": model.thresholds.tolist(),
        "rules": dataclasses.asdict(model.rules),
        "notes": model.notes,
        "layout": dataclasses.asdict(model.layout),
        "encoding": encoding,
        "novelty": novelty,
        "state": state,
        "token": secrets.token_hex(8),
        "sha256": {},
    }
    return json.loads(json.dumps(record)), arrays


def _restore(folder: Path, record: dict[str, Any], method: Method, training: bool) -> Saved:
    if record["format_version"] == 1:
        arrays = _orbax_arrays(folder, record)
        record = record | {"revision": 1, "encoding": [], "rules": {"within": [], "unannotated": []}, "sha256": {}}
    else:
        arrays = list(_read(folder, record, "arrays").values())
    if record["revision"] > method.revision:
        raise InputError(f"{folder} holds a later revision of the method {record['method']}. Upgrade its package.")
    older, current = record["revision"] < method.revision, registry.settings_of(method)
    settings = {name: value for name, value in record["settings"].items() if name in current or not older}
    method = registry.create(method, {name: tuple(v) if isinstance(v, list) else v for name, v in settings.items()})
    state, names = jax.tree.map(arrays.__getitem__, record["state"]), tuple(record["label_names"])
    model = Model(
        method,
        method.upgrade(state, record["revision"]) if older else state,
        np.array(record["thresholds"], float).reshape(len(names)),
        names,
        Layout.from_json(record["layout"]),
        tuple(record["notes"]),
        Rules(
            tuple(map(tuple, record["rules"]["within"])),
            tuple(record["rules"]["unannotated"]),
            tuple(map(tuple, record["rules"].get("calibration", ()))),
        ),
        Encoding.restored(record["encoding"], arrays),
        jax.tree.map(arrays.__getitem__, record.get("novelty")),
    )
    kept = training and "training" in record["sha256"] and _part(folder, record, "training").exists()
    return Saved(model, record["parameters"], _read(folder, record, "training") if kept else {})


def _record(folder: Path) -> dict[str, Any]:
    file = folder / paths.MODEL_RECORD
    record = files.read_versioned(file, FORMAT_VERSION) if file.is_file() else {}
    if record.get("format") != paths.MODEL_KIND:
        raise InputError(f"{folder} is not a saved model. Give the folder that `mvml fit` or `save` wrote.")
    checksum = record.pop("record_sha256", None)
    if (checksum or record["format_version"] != 1) and checksum != _record_checksum(record):
        raise InputError(
            f"{file} was edited or damaged after it was saved. Copy or fit the model again. "
            "To change thresholds, set thresholds_ on the loaded model and save it."
        )
    return record


def _record_checksum(record: Mapping[str, Any]) -> str:
    """A hash of the record's values, which other spacing or line ends leave alone."""
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _part(folder: Path, record: Mapping[str, Any], part: str, suffix: str = ".npz") -> Path:
    return folder / f"{part}-{bytes.fromhex(record['token']).hex()}{suffix}"


def _write(folder: Path, record: dict[str, Any], part: str, pack: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Write one file of arrays in a single pass, as bucket mounts need, and enter its hash in the record."""
    packed = io.BytesIO()
    pack(packed, **arrays)
    record["sha256"][part] = hashlib.sha256(packed.getbuffer()).hexdigest()
    with files.replacing(_part(folder, record, part), like=folder / paths.MODEL_RECORD) as file:
        file.write(packed.getbuffer())


def _read(folder: Path, record: Mapping[str, Any], part: str) -> dict[str, np.ndarray]:
    with _part(folder, record, part).open("rb") as file:
        _require_checksum(folder, hashlib.file_digest(file, "sha256").hexdigest(), record["sha256"][part])
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            check_memory(f"The model {folder}", sum(entry.file_size for entry in archive.zip.infolist()))
            return dict(archive)


def _orbax_arrays(folder: Path, record: Mapping[str, Any]) -> list[np.ndarray]:
    """The arrays of a version 1 model: an Orbax checkpoint, which leaves out the empty ones."""
    import orbax.checkpoint as ocp

    if sorted(jax.tree.leaves(record["state"])) != list(range(len(record["arrays"]))):
        raise InputError(f"{folder / paths.MODEL_RECORD} was edited or damaged. Copy or fit the model again.")
    for shape, _ in record["arrays"]:
        check_size(f"An array of {folder}", (1,), math.prod(shape))
    arrays = [np.empty(shape, np.dtype(kind)) for shape, kind in record["arrays"]]
    with paths.plainly_named(_part(folder, record, "arrays", "")) as checkpoint:
        filled = {str(at): array for at, array in enumerate(arrays) if array.size}
        stored = ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(checkpoint, filled)
    arrays = [np.asarray(stored.get(str(at), array), array.dtype) for at, array in enumerate(arrays)]
    _require_checksum(folder, hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest(), record["sha256"])
    return arrays


def _require_checksum(folder: Path, found: str, recorded: str) -> None:
    if found != recorded:
        raise InputError(f"The arrays in {folder} are not those that were saved. Copy or fit the model again.")


def _remove_unused(folder: Path) -> None:
    """Delete the arrays that the record does not name: an earlier model's, and those of failed or killed saves."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = folder / paths.MODEL_RECORD
        token = json.loads(record.read_bytes())["token"] if record.exists() else ""
        for entry in folder.iterdir():
            if (part := _PARTS.fullmatch(entry.name)) and part[1] != token:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
