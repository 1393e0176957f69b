"""Named matrices, from a MATLAB or NPZ file, as features and labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.raw import RawView
from mvml_jax.data.readers.contents import Contents
from mvml_jax.data.readers.limits import check_size
from mvml_jax.data.readers.matrices.lazy import Unusable, usable
from mvml_jax.data.readers.options import Options, terms
from mvml_jax.errors import InputError, listed, unknown_name

FEATURES = ("X", "data", "dataMVML", "view", "views", "features")
_TARGETS = ("label", "labels", "target", "targets", "Y")
_CANDIDATES = ("partial_labels", "candidate_labels", "partial_target", "candidates")
# For files that hold their own split: the training features and labels, then the test features and labels.
_PARTS = (
    ("train_data", "train_target", "test_data", "test_target"),
    ("xt", "yt", "xs", "ys"),
    ("X_train", "Y_train", "X_test", "Y_test"),
)
LABELS = (*_TARGETS, *_CANDIDATES, *(name for names in _PARTS for name in names[1::2]))
"""The usual names of labels."""
OF_LABELS = (*LABELS, "truth", "known", "has_candidates", "label_name", "label_names")
"""The usual names of the labels and of all that describes them."""
# A field of the Dataset, the option that names its variable, and the usual names.
_COLUMNS = (
    ("ids", "id", ("ids",)),
    ("groups", "groups", ("groups",)),
    ("trusted", "trusted", ("trusted",)),
    ("parts", "parts", ("parts",)),
    ("weights", "weights", ()),
)


class _Finder:
    """A file's variables, found by a name that the user gave or by their usual names."""

    def __init__(self, values: Mapping[str, Any], source: str) -> None:
        self.values, self.source = values, source
        self.used: set[str] = set()

    def matching(self, names: Sequence[str]) -> list[str]:
        return matching(self.values, names)

    def find(self, given: Any, usual: Sequence[str] = (), flag: str = "") -> list[str]:
        """The names that the user gave, or else the one usual name that the file has, or none."""
        if given:
            found = terms(given)
        else:
            found = [name for name in self.matching(usual) if name not in self.used]
            # Beside a cell of views, a plain matrix is their concatenation or a note of their widths.
            found = [name for name in found if isinstance(self.values[name], list)] or found
            if len(found) > 1:
                raise InputError(f"{self.source} has both {' and '.join(found)}. Choose one with --{flag}=NAME.")
        for name in found:
            if name not in self.values:
                raise unknown_name(f"variable of {self.source}:", name, self.values)
        self.used.update(found)
        return found

    def one(self, given: Any, usual: Sequence[str], flag: str) -> Any:
        return next((usable(self.values[name]) for name in self.find(given, usual, flag)), None)

    def names(self, usual: Sequence[str]) -> list[str]:
        """The texts of a variable that only gives names. One that cannot be read is left unused."""
        for name in self.matching(usual):
            if not isinstance(self.values[name], Unusable):
                self.used.add(name)
                return texts(self.values[name])
        return []

    def matrix(self, value: Any, name: str) -> Any:
        return as_matrix(value, name if name == self.source else f"{name} in {self.source}")


def matching(values: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """The variables with one of these names, in any case."""
    wanted = {name.lower() for name in names}
    return [name for name in values if name.lower() in wanted]


def as_matrix(value: Any, what: str) -> Any:
    """A variable that must be a matrix of real numbers, or a raw view. A vector is one column."""
    if isinstance(usable(value), RawView):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value[:, None]
    if not (sp.issparse(value) or isinstance(value, np.ndarray)) or value.dtype.kind not in "buif":
        raise InputError(f"{what} is not a matrix of real numbers. Name another variable.")
    if value.ndim != 2 or 0 in value.shape:
        raise InputError(f"{what} has shape {value.shape}; it must be a matrix, not empty.")
    if not isinstance(value, np.memmap):
        check_size(what, value.shape, value.size, itemsize=0)
    return value


def find_views(values: Mapping[str, Any], source: str, features: Any) -> list[dict[str, Any]]:
    """The views of each of a file's parts, by the names of their variables."""
    return _views(_Finder(values, source), features, Options())


def arrange(
    values: Mapping[str, Any], source: str, options: Options, widths: Sequence[int] | None, prefer_rows: bool = False
) -> Contents:
    """Find the features and labels among `values`. For a model, give the `widths` that the first view may have.

    With `prefer_rows`, the samples are the rows wherever the shapes allow it, as is NumPy's custom.
    """
    file = _Finder(values, source)
    features, labels = options.features, options.labels
    if not features and not options.views and not file.matching(FEATURES):
        for usual in _PARTS:
            found = [file.matching([name]) for name in usual]
            if all(len(names) == 1 for names in (found[::2] if widths else found)):
                features, labels = ",".join(found[0] + found[2]), labels or found[1] + found[3]
                break
    parts = _views(file, features, options)
    targets = {} if widths else _targets(file, labels, options)
    for role, names in targets.items():
        if len(names) != len(parts):
            raise InputError(f"--{role} names {len(names)} variables for {len(parts)} of features. Give one for each.")

    notes: list[str] = []
    views, matrices = [], []
    for index, part in enumerate(parts):
        named = {names[index]: file.matrix(values[names[index]], names[index]) for names in targets.values()}
        upright = prefer_rows and _may_be_upright([*part.values(), *named.values()], widths)
        own = dataclasses.replace(options, samples="rows") if upright and not options.samples else options
        rows = _count_rows(part, named, source, own, widths, notes)
        views.append(_upright_views(part, rows, own, notes))
        matrices.append({role: _upright(named[names[index]], rows) for role, names in targets.items()})
    if len({len(part) for part in views}) > 1:
        raise InputError(f"The training and test parts of {source} differ in their number of views.")
    stacked = [_stacked(blocks, source) for blocks in zip(*views, strict=True)]
    fields = {role: _stacked([part[role] for part in matrices], source) for role in targets}
    fields["candidates"] = bool(targets and file.matching(_CANDIDATES) == targets["labels"])
    if len(parts) > 1:
        sizes = [part[0].shape[0] for part in views]
        fields["parts"] = np.repeat(["train", "test"] if len(parts) == 2 else ["train", "validation", "test"], sizes)
    fields |= _side_fields(file, options, stacked[0].shape[0], bool(targets))
    view_names = file.names(("view_name", "view_names"))
    if options.views or not view_names or len(set(view_names)) != len(stacked):
        view_names = list(options.views or (f"view{i + 1}" for i in range(len(stacked))))
    feature_names = tuple(tuple(file.names([f"feature_names/{name}"])) for name in view_names)
    fitting = all(len(names) in (0, view.shape[1]) for names, view in zip(feature_names, stacked, strict=True))
    if fitting and any(feature_names):
        fields["feature_names"] = feature_names
    for name in file.find(None, ["has_candidates"]):
        fields["candidates"] = bool(np.any(usable(values[name])))
    if "truth" in targets and not options.truth and targets["truth"] != ["truth"]:
        notes.append(f"{targets['labels'][0]} holds the candidates and {targets['truth'][0]} the truth.")
    unused = [name for name in values if name not in file.used]
    if unused and not widths:
        notes.append(f"Variables that were not used: {listed(unused)}.")
    views_by_name = dict(zip(view_names, stacked, strict=True))
    return Contents(views_by_name, fields.pop("labels", None), fields=fields, notes=list(dict.fromkeys(notes)))


def _views(file: _Finder, features: Any, options: Options) -> list[dict[str, Any]]:
    """The views of each of the file's parts, by the names of their variables."""
    if options.views:
        options.refuse(["features"], "views that --view names")
        names = [file.find(variable) for variable in options.views.values()]
        if len({len(parts) for parts in names}) > 1 or len({name for parts in names for name in parts}) < len(names):
            raise InputError("Each --view needs a variable of its own, or one for each of the file's parts.")
        parts = [{name: file.values[name] for name in part} for part in zip(*names, strict=True)]
    else:
        parts = []
        for name in file.find(features, FEATURES, "features"):
            value = file.values[name]
            cell = isinstance(value, list) and value
            parts.append({f"{name}{{{i + 1}}}": x for i, x in enumerate(value)} if cell else {name: value})
    if not 1 <= len(parts) <= 3:
        raise InputError(
            f"Cannot tell which variable of {file.source} holds the features: {listed(file.values, 20)}. "
            "Name them with --features=NAME or --view=NAME=VARIABLE, and the labels with --labels=NAME."
        )
    return [{name: file.matrix(value, name) for name, value in part.items()} for part in parts]


def _targets(file: _Finder, labels: Any, options: Options) -> dict[str, list[str]]:
    """The variables of the labels and, where there is one, of the truth."""
    truth = file.find(options.truth, ("truth",), "truth")
    given = file.find(labels, _CANDIDATES, "labels")
    if given and not truth and given == file.matching(_CANDIDATES):
        truth = file.find(None, _TARGETS, "truth")
    given = given or file.find(None, _TARGETS, "labels")
    return {role: names for role, names in [("labels", given), ("truth", truth)] if given and names}


def _may_be_upright(matrices: Sequence[Any], widths: Sequence[int] | None) -> bool:
    return len({matrix.shape[0] for matrix in matrices}) == 1 and (not widths or matrices[0].shape[1] in widths)


def _count_rows(
    views: dict[str, Any],
    labels: dict[str, Any],
    source: str,
    options: Options,
    widths: Sequence[int] | None,
    notes: list[str],
) -> int:
    """The number of samples: the one size that every matrix shares."""
    matrices = views | labels
    first = next(iter(views.values())).shape
    shared = set.intersection(*(set(matrix.shape) for matrix in matrices.values()))
    if options.samples:
        shared &= {first[options.samples == "columns"]}
    if not shared:
        shapes = ", ".join(f"{name} is {x.shape[0]} x {x.shape[1]}" for name, x in matrices.items())
        raise InputError(f"The matrices of {source} do not agree on a number of samples: {shapes}.")
    if len(shared) == 1:
        return shared.pop()
    if widths:
        return first[1] if first[0] in widths and first[1] not in widths else first[0]
    if labels:
        notes.append(
            f"The shapes allow {min(shared):,} or {max(shared):,} samples, and the larger was taken. "
            f"For the other, give --samples={'rows' if first[0] < first[1] else 'columns'}."
        )
    return max(shared) if labels else first[0]


def _upright_views(views: dict[str, Any], rows: int, options: Options, notes: list[str]) -> list[Any]:
    """The views with a row for each sample. A square one lies as the others do."""
    sideways = {x.shape[0] != rows for x in views.values() if x.shape[0] != x.shape[1]}
    turn_square = options.samples == "columns" if options.samples else sideways == {True}
    upright = []
    for name, view in views.items():
        square = view.shape[0] == view.shape[1]
        if square and not options.samples and len(sideways) != 1:
            notes.append(f"{name} is square, and its rows were taken as the samples. Otherwise give --samples=columns.")
        upright.append(view.T if square and turn_square else _upright(view, rows))
    return upright


def _upright(matrix: Any, rows: int) -> Any:
    return matrix if matrix.shape[0] == rows else matrix.T


def _stacked(blocks: Sequence[Any], source: str) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if len({block.shape[1] for block in blocks}) > 1:
        raise InputError(f"The parts of {source} differ in columns: {[block.shape[1] for block in blocks]}.")
    return sp.vstack([sp.csr_array(x) for x in blocks]) if any(map(sp.issparse, blocks)) else np.concatenate(blocks)


def _side_fields(file: _Finder, options: Options, rows: int, labelled: bool) -> dict[str, Any]:
    """Masks, ids, groups and names."""
    fields = {}
    for mask in ["present", "known"] if labelled else ["present"]:
        for name in file.find(getattr(options, mask), (mask,), mask):
            matrix = _upright(file.matrix(file.values[name], name), rows)
            check_size(f"{name} in {file.source}", matrix.shape)
            fields[mask] = matrix.toarray() if sp.issparse(matrix) else matrix
            if not np.isin(fields[mask], (0, 1)).all():
                raise InputError(f"{name} in {file.source} must hold only 0 and 1, as it marks what is {mask}.")
    for field, option, usual in _COLUMNS:
        # In other files, a variable with this name often weighs the views or the features.
        usual = ("weights",) if field == "weights" and "present" in fields and "view_names" in file.values else usual
        value = file.one(getattr(options, option), usual, option)
        if value is not None:
            fields[field] = _vector(value) if field in ("trusted", "weights") else texts(value)
    if labelled and (label_names := file.names(("label_name", "label_names"))):
        fields["label_names"] = label_names
    return fields


def texts(value: Any) -> list[str]:
    """A vector or a cell as texts, with whole numbers written as such, and nothing for NaN or an empty item."""
    return [_text(item) for item in (value if isinstance(value, list) else _vector(value).tolist())]


def _text(item: Any) -> str:
    if isinstance(usable(item), np.ndarray) and item.size <= 1:
        item = item.item() if item.size else ""
    if isinstance(item, float):
        return "" if np.isnan(item) else str(int(item) if item.is_integer() else item)
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)


def _vector(value: Any) -> np.ndarray:
    if sp.issparse(value):
        check_size("A sparse variable", value.shape)
    return np.ravel(value.toarray() if sp.issparse(value) else usable(value))
