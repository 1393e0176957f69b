"""Another program's predictions on our exported splits, scored into a study's folder."""

import dataclasses
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mvml_jax import outputs
from mvml_jax.data.readers.matrices import lazy, matlab, npz
from mvml_jax.data.readers.tables import delimited
from mvml_jax.data.splits import Split
from mvml_jax.errors import InputError, unreadable
from mvml_jax.jobs import compile_cache
from mvml_jax.jobs.folder import claimed
from mvml_jax.jobs.progress import Progress
from mvml_jax.models import registry
from mvml_jax.study import description, folder, records, scoring
from mvml_jax.study.keys import Keys, Recipe
from mvml_jax.study.records import Record
from mvml_jax.study.results import Results
from mvml_jax.study.split_file import SplitFile

_NOT_PROBABILITIES = "The scores are not all from 0 to 1, so there is no Hamming loss and no calibration error."


@compile_cache.in_use()
def score(
    exported: SplitFile,
    matrices: Sequence[np.ndarray],
    out: Path,
    *,
    name: str,
    seed: int = 0,
    threshold: float = 0.5,
    empty_rows: str = "skip",
) -> Results:
    """Add a run for each split to `out`, which is new or holds a study on the same splits.

    A matrix has a row for each test row, in their order, or for each row of the data; or it is that transposed.
    """
    began = time.monotonic()
    if name in registry.METHODS or not name.strip():
        raise InputError(f"The name {name!r} is empty or one of our methods'. Give another, such as {name}_authors.")
    if len(matrices) != len(exported.splits):
        raise InputError(
            f"There are {len(exported.splits)} splits and {len(matrices)} matrices of scores. "
            "Give one for each split, or name the splits with --only."
        )
    key, scored = Keys(records.load_all(out)).of(Recipe(name)), []
    for split, matrix in zip(exported.splits, matrices, strict=True):
        scores = _test_rows(matrix, split)
        record = Record(key, name, {}, {}, split.index, scoring.split_hash(split), seed)
        record, test = scoring.score(record, split, exported.reference, scores, threshold, empty_rows)
        if record.failure:
            raise InputError(f"Some test scores of split {split.index + 1} are NaN or infinite. Give numbers.")
        if scores.min() < 0 or scores.max() > 1:
            figures = record.metrics | {"hamming_loss": None, "calibration_error": None}
            record = dataclasses.replace(record, metrics=figures, notes=[_NOT_PROBABILITIES])
        scored.append((record, test))

    with claimed(out, exported.identity | {"empty_rows": empty_rows}, description.EARLIER):
        header, present = folder.read(out) if (out / folder.FILE).exists() else ({}, records.load_all(out))
        runs = {record.name: record for record in present}
        if any(record.method == name and (record.entry != key or record.settings) for record in present) or any(
            not records.agree(runs.setdefault(record.name, record), record) for record, _ in scored
        ):
            raise InputError(f"{out} already holds other scores of {name}. Give another --name, --seed or folder.")
        for record, test in scored:
            records.save(out, record, test)
        for note in {note for record, _ in scored for note in record.notes}:
            Progress.say(note)
        own = {
            "config": exported.config,
            "data": exported.data,
            "scored_against": exported.reference.name,
            "empty_rows": empty_rows,
            "versions": description.versions(),
            "device": "another program's",
            "timings": {"seconds": time.monotonic() - began},
        }
        results = Results.of(list(runs.values()), **(header or own))
        results.save(out)
    return results


def read_scores(paths: Sequence[Path], label_names: Sequence[str]) -> list[np.ndarray]:
    """The matrices in the files. Names in a shell's order, with 10 before 2, are put in the order of their numbers."""
    if list(paths) == sorted(paths):
        paths = sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    matrices = []
    for path in paths:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check --scores.")
        with unreadable(path, "scores"):
            value = _read(path, label_names)
            matrices += [np.asarray(one, np.float64) for one in (value if _is_stack(value) else [value])]
    return matrices


def _is_stack(value: Any) -> bool:
    return isinstance(value, list) or np.ndim(value) == 3


def _read(path: Path, label_names: Sequence[str]) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix in (".mat", ".npz"):
        variables = (matlab if path.suffix == ".mat" else npz).read_variables(path)
        if len(variables) != 1 and "scores" not in variables:
            raise InputError(f"{path} holds {', '.join(variables)}. Save the scores alone, or name them scores.")
        return lazy.usable(variables["scores" if "scores" in variables else next(iter(variables))])
    cells = delimited.read_cells(path)
    header = cells[0].tolist()
    for names in (label_names, list(map(outputs.as_text, label_names)), list(map(str, range(len(label_names))))):
        if set(names) <= set(header):
            return cells[1:, [header.index(name) for name in names]]
    if not all(map(_is_number, header)):
        raise InputError(f"The header of {path} lacks some of the labels' names. Give all of them, or no header.")
    return cells


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _test_rows(matrix: np.ndarray, split: Split) -> np.ndarray:
    rows, labels = split.labels.shape
    for upright in (matrix, matrix.T):
        if upright.shape in ((len(split.test), labels), (rows, labels)):
            return (upright[split.test] if len(upright) == rows else upright).astype(np.float32)
    raise InputError(
        f"The scores of split {split.index + 1} have the shape {matrix.shape}. Give {len(split.test)} test rows, "
        f"or all {rows} rows, by {labels} labels."
    )
