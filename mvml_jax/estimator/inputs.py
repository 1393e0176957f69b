"""What users pass to a Classifier, as a Dataset: arrays, sparse matrices, DataFrames, or lists of them."""

import dataclasses
import itertools
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers.contents import zero_rows
from mvml_jax.data.schema import Column, Layout, View
from mvml_jax.errors import InputError, unknown_name


def training_data(features: Any, labels: Any, groups: Any, views: Any, candidates: bool) -> Dataset:
    """The arguments of `fit` as a Dataset, with the Layout that later input must match."""
    if isinstance(features, Dataset):
        if labels is not None or groups is not None or views is not None:
            raise InputError("A Dataset holds its own labels, groups and views. Give it alone.")
        return dataclasses.replace(features, candidates=features.candidates or candidates)
    if labels is None:
        raise InputError("fit needs the labels: a matrix of 1, 0, and NaN for unknown.")
    parts = _parts(features)
    _refuse_other_order([*(parts or {"": features}).values(), labels])
    if parts is not None and views is not None:
        raise InputError("views= cuts one wide matrix, but X is already a list of views. Give one or the other.")
    if views is None:
        read = {name: _whole(part) for name, part in (parts or {"view1": features}).items()}
        wide = None
    else:
        read, wide = _cut(features, views)
    names = None
    if _is_frame(labels) or _is_frame(labels, "Series"):
        labels = labels.to_frame() if labels.ndim == 1 else labels
        names, labels = list(labels.columns), _frame_numbers(labels, "The labels")
    data = Dataset.from_arrays(
        [matrix for matrix, _, _ in read.values()],
        labels,
        view_names=list(read),
        label_names=names,
        groups=groups,
        candidates=candidates,
        name="X",
    )
    described = tuple(
        View(name, view.shape[1], columns, parts is not None, positions)
        for (name, (_, columns, positions)), view in zip(read.items(), data.views, strict=True)
    )
    return dataclasses.replace(data, layout=Layout(described, wide))


def new_data(features: Any, layout: Layout) -> Dataset:
    """The argument of `predict` as a Dataset. A view that is None, or that a dictionary lacks, is missing."""
    data = layout.conform(features if isinstance(features, Dataset) else _as_dataset(features, layout))
    return dataclasses.replace(data, present=data.present & ~zero_rows(data)) if layout.zero_rows == "missing" else data


def _as_dataset(features: Any, layout: Layout) -> Dataset:
    parts = _parts(features)
    if parts is None and not (_is_frame(features) and all(view.columns for view in layout.views)):
        return Dataset.from_arrays([_unnamed(features)], name="X")
    known = [view.name for view in layout.views]
    if parts is None:
        from mvml_jax.estimator.frames import Frame

        frame = Frame(features)
        matrices = [frame.read(view.columns) for view in layout.views]
    else:
        if isinstance(features, Mapping):
            for name in parts.keys() - known:
                raise unknown_name("view", name, known)
        elif len(parts) != len(known):
            raise InputError(
                f"The model takes {len(known)} views, but X has {len(parts)}. Give None for a missing one."
            )
        given = [parts.get(name) for name in known] if isinstance(features, Mapping) else list(parts.values())
        _refuse_other_order(given)
        matrices = [part if part is None else _part(part, view) for part, view in zip(given, layout.views, strict=True)]
    rows = next((np.shape(matrix)[0] for matrix in matrices if matrix is not None), 0)
    if not rows:
        raise InputError("X has no rows, or no view. Give at least one of each.")
    present = np.tile([matrix is not None for matrix in matrices], (rows, 1))
    filled = [sp.csr_array((rows, w)) if x is None else x for x, w in zip(matrices, layout.widths, strict=True)]
    return Dataset.from_arrays(filled, present=present, view_names=known, layout=layout, name="X")


def ordered_labels(labels: Any, names: Sequence[str]) -> Any:
    """Labels to score against, with a DataFrame's columns in the model's order if it has their names."""
    if not _is_frame(labels):
        return labels
    own = [str(name) for name in labels.columns]
    ordered = labels.iloc[:, [own.index(name) for name in names]] if set(names) <= set(own) else labels
    return _frame_numbers(ordered, "The labels")


def _is_frame(value: Any, kind: str = "DataFrame") -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _parts(features: Any) -> dict[str, Any] | None:
    """The views by name if `features` is several matrices, and None if it is one."""
    if isinstance(features, Mapping) and not sp.issparse(features):
        return {str(name): part for name, part in features.items()}
    if isinstance(features, list | tuple) and features and all(x is None or np.ndim(x) == 2 for x in features):
        return {f"view{at + 1}": part for at, part in enumerate(features)}
    return None


def _whole(part: Any) -> tuple[Any, tuple[Column, ...], tuple[int, ...]]:
    if not _is_frame(part):
        return _unnamed(part), (), ()
    from mvml_jax.estimator.frames import Frame

    return *Frame(part).infer(range(part.shape[1]), chosen=False), ()


def _part(part: Any, view: View) -> Any:
    if not (_is_frame(part) and view.columns):
        return _unnamed(part)
    from mvml_jax.estimator.frames import Frame

    return Frame(part).read(view.columns)


def _unnamed(matrix: Any) -> Any:
    if np.ndim(matrix) != 2:
        raise InputError(f"X has shape {np.shape(matrix)}; it must be rows x features. For one row, give X[None].")
    return _frame_numbers(matrix, "X") if _is_frame(matrix) else matrix


def _frame_numbers(frame: Any, what: str) -> np.ndarray:
    try:
        return frame.astype("Float32").to_numpy(np.float32, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold numbers: {error}. Convert them, or read the file with load.") from error


def _cut(features: Any, views: Any) -> tuple[dict[str, tuple[Any, tuple[Column, ...], tuple[int, ...]]], int | None]:
    """One wide matrix as views, each with its columns and their positions; and the matrix's width."""
    named = dict(views) if isinstance(views, Mapping) else {f"view{at + 1}": own for at, own in enumerate(views)}
    frame = None
    if _is_frame(features):
        from mvml_jax.estimator.frames import Frame

        frame = Frame(features)
    else:
        features = Dataset.from_arrays([_unnamed(features)]).views[0]
    width = features.shape[1]
    if all(isinstance(own, numbers.Integral) for own in named.values()):
        if sum(named.values()) != width:
            raise InputError(f"views gives widths that add up to {sum(named.values())}, but X has {width} columns.")
        edges = itertools.pairwise(itertools.accumulate([0, *named.values()]))
        named = {name: slice(*own) for name, own in zip(named, edges, strict=True)}
    read = {}
    for name, own in named.items():
        if frame and not isinstance(own, slice) and all(isinstance(item, str) for item in own):
            positions = frame.positions(own if isinstance(own, str) else list(own))
        else:
            positions = _positions(own, width, name)
        matrix, columns = frame.infer(positions, chosen=True) if frame else (features[:, positions], ())
        read[str(name)] = matrix, columns, tuple(positions)
    plain = all(matrix.shape[1] == len(positions) for matrix, _, positions in read.values())
    return read, width if plain else None


def _positions(selector: Any, width: int, name: str) -> list[int]:
    try:
        if isinstance(selector, slice) and (selector.stop or 0) > width:
            raise IndexError
        return np.ravel(np.arange(width)[selector if isinstance(selector, slice) else np.array(selector)]).tolist()
    except (IndexError, TypeError):
        raise InputError(
            f"The view {name!r} is {selector!r}, but X has {width} columns. "
            "Give positions or a slice within them or, for a DataFrame, names."
        ) from None


def _refuse_other_order(parts: Sequence[Any]) -> None:
    indexes = [part.index for part in parts if _is_frame(part) or _is_frame(part, "Series")]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and len(index) == len(indexes[0]) and index.isin(indexes[0]).all():
            raise InputError("The DataFrames have the same index in different orders. Align them with reindex.")
