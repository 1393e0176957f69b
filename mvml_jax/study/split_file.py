"""Our splits as a MATLAB file for other programs: the field's fold-file layout, and all that scoring needs."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from mvml_jax import outputs
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.readers.matrices.matlab import read_variables
from mvml_jax.data.splits import Split
from mvml_jax.errors import InputError, unreadable
from mvml_jax.study import description
from mvml_jax.study.scoring import Reference, split_hash

FORMAT_VERSION = 2
_ABOUT = "mvml_jax"
_PARTS = {"train": "folds_train", "validation": "folds_validation", "test": "folds_test"}
_MASKS = {"present": "folds_data", "labels": "folds_candidates", "known": "folds_known"}


@dataclasses.dataclass(frozen=True, eq=False)
class SplitFile:
    """A file's splits, what their test rows are scored against, and what a study's folder says about them."""

    splits: list[Split]
    reference: Reference
    identity: dict[str, Any]
    config: dict[str, Any]
    data: dict[str, Any]


def write(path: Path, data: Dataset, protocol: Protocol) -> str:
    """Write the protocol's splits, and return it in words. A file that holds anything else is left alone."""
    splits, reference, about_data = protocol.splits(data), Reference.of(data), description.about_data(data)
    about: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "identity": description.identity(about_data["hash"], protocol, "skip"),
        "config": description.about_protocol(data, protocol, splits),
        "data": about_data,
        "scored_against": reference.name,
        "splits": [[split_hash(split), bool(split.candidates), bool(split.reserved)] for split in splits],
    }
    if path.exists() and not _holds(path, about):
        raise InputError(f"{path} exists, and does not hold these splits. Name another file, or remove it.")
    everything = np.arange(len(data))
    listed = [np.concatenate([getattr(split, part) for part in _PARTS]) for split in splits]
    variables = {
        "folds_sample_index": _cell([np.append(rows, np.setdiff1d(everything, rows)) + 1 for rows in listed]),
        "folds_label": _cell([split.known & np.isin(everything, split.train)[:, None] for split in splits]),
        **{name: _cell([getattr(split, part) + 1 for split in splits]) for part, name in _PARTS.items()},
        **{name: _cell([getattr(split, mask) for split in splits]) for mask, name in _MASKS.items()},
        **{f"reference_{name}": _numbers(getattr(reference, name)) for name in ("labels", "known", "skipped")},
        "trusted": _numbers(splits[0].trusted),
        "groups": _numbers(splits[0].groups + 1),
        "label_names": np.array(data.label_names, object),
        _ABOUT: json.dumps(about),
    }
    with outputs.replacing(path) as scratch:
        scipy.io.savemat(scratch, variables, appendmat=False, do_compression=True)
    return about["config"]["protocol"]


def read(path: Path) -> SplitFile:
    """A file that `write` wrote."""
    variables = read_variables(path)
    if _ABOUT not in variables:
        raise InputError(f"{path} was not written by mvml split. For a fold file, run mvml split --fold_file first.")
    with unreadable(path, "a file of splits"):
        about = json.loads(variables[_ABOUT])
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has format {about['format_version']}, from a later release. Upgrade mvml_jax.")
        splits = []
        for index, (digest, candidates, reserved) in enumerate(about["splits"]):
            fields = {part: variables[name][index].ravel().astype(int) - 1 for part, name in _PARTS.items()}
            fields |= {mask: variables[name][index] > 0 for mask, name in _MASKS.items()}
            fields |= {"trusted": variables["trusted"].ravel() > 0, "groups": variables["groups"].ravel() - 1}
            splits.append(Split(index, candidates=candidates, reserved=reserved, **fields))
            if split_hash(splits[-1]) != digest:
                raise InputError(f"Split {index + 1} of {path} was changed after mvml split wrote it. Write it again.")
        labels, known, skipped = (variables[f"reference_{name}"] > 0 for name in ("labels", "known", "skipped"))
        # Format 1 marked the positives of the skipped rows as unknown.
        known |= labels
        reference = Reference(about["scored_against"], labels, known, skipped.ravel())
        return SplitFile(splits, reference, about["identity"], about["config"], about["data"])


def _holds(path: Path, about: dict[str, Any]) -> bool:
    stored = json.loads(read_variables(path).get(_ABOUT, "{}"))
    return stored.get("splits") == about["splits"] and stored["data"]["hash"] == about["data"]["hash"]


def _numbers(values: np.ndarray) -> np.ndarray:
    return np.atleast_2d(values).astype(np.uint8 if values.dtype == bool else np.int32)


def _cell(matrices: Sequence[np.ndarray]) -> np.ndarray:
    return np.fromiter(map(_numbers, matrices), object, len(matrices))
