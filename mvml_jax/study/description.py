"""What a study says about itself: its identity, its protocol in words, and the head of results.json."""

import dataclasses
import hashlib
import importlib.metadata
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mvml_jax
from mvml_jax import paths
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Split

# What a folder means by an option that did not exist when it was made.
EARLIER = {field.name: field.default for field in dataclasses.fields(Protocol)} | {"duplicates": "independent"}


def identity(data_hash: str, protocol: Protocol, empty_rows: str) -> dict[str, Any]:
    """All that must stay the same in one folder."""
    fold_file = protocol.fold_file and hashlib.sha256(paths.local(protocol.fold_file).read_bytes()).hexdigest()[:16]
    own = protocol_identity(dataclasses.asdict(protocol) | {"split": protocol.kind})
    return own | {"data": data_hash[:16], "empty_rows": empty_rows, "fold_file": fold_file}


def protocol_identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The options in force that decide the splits. More holdouts may be added, but more folds are other folds."""
    options = {name: config.get(name, earlier) for name, earlier in EARLIER.items()}
    if options["fold_file"]:
        options |= {"fold_file": Path(options["fold_file"]).name, "duplicates": "independent"}
    return options | {
        "folds": (options["folds"] or 5) if options["split"] == "kfold" else None,
        "train_fraction": (options["train_fraction"] or 0.7) if options["split"] == "holdout" else None,
    }


def about_data(data: Dataset) -> dict[str, Any]:
    return {
        "name": data.name,
        "hash": data.fingerprint(),
        "rows": len(data),
        "rows_without_view": int((~data.present.any(axis=1)).sum()),
        "view_names": list(data.view_names),
        "view_widths": [view.shape[1] for view in data.views],
        "label_names": list(data.label_names),
    }


def about_protocol(data: Dataset, protocol: Protocol, splits: Sequence[Split]) -> dict[str, Any]:
    """The protocol in force, with the noise rate that rounding up reached, and a sentence that says it."""
    first = splits[0]
    train = first.train
    reached = None
    if protocol.noise:
        given = (data.labels & first.known)[train].sum()
        reached = round(100 * float(first.labels[train].sum() - given) / max(1, int(given)), 1)
    kind = {"kfold": "-fold cross-validation", "holdout": " holdout(s)"}.get(
        protocol.kind, " split(s) of the data's own"
    )
    hidden = {
        "views": 1 - first.present.sum() / data.present.sum(),
        "training labels": 1 - first.known[train].sum() / data.known[train].sum(),
    }
    groups = len(np.unique(first.groups))
    kept = "distinct rows, each kept with its repeats" if data.groups is None else "groups kept whole"
    words = [
        f"{len(splits)}{f' fold(s) of {Path(protocol.fold_file).name}' if protocol.fold_file else kind}",
        f"{len(train)} training, {len(first.validation)} validation and {len(first.test)} test rows in the first",
        *(f"{share:.0%} of the {what} hidden" for what, share in hidden.items() if share > 0),
        *([f"{protocol.noise:g}% noise ({reached:g}% reached)"] if protocol.noise else []),
        *([f"{groups} {kept}"] if groups < len(data) else []),
        *([f"{first.purged} rows left out of training, as they repeat a test row"] if first.purged else []),
    ]
    in_force = {"split": protocol.kind, "folds": len(splits), "noise_reached": reached, "protocol": "; ".join(words)}
    return dataclasses.asdict(protocol) | in_force


def versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    own = {"mvml_jax": mvml_jax.__version__, "python": platform.python_version()}
    return own | {name: importlib.metadata.version(name) for name in libraries}
